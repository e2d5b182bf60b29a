#!/bin/sh
# Usage: unshare --mount contain.sh ROOT MACHINE USER PROGRAM
# Runs a program as a container would: in a read-only root with no /tmp, and with an empty environment.
set -e
root=$1
mount --bind "$root" "$root"
for folder in usr proc lib lib64 bin; do
  [ ! -e "/$folder" ] || mount --rbind "/$folder" "$root/$folder"
done
mount --bind "$2" "$root/run/aliquot-sim"
for folder in ledger cards; do
  mount --bind "$root/aliquot/$folder" "$root/aliquot/$folder"
done
mount -o remount,ro,bind "$root"
user=$3
shift 3
exec chroot --userspec="$user:$user" "$root" /usr/bin/env -i NVIDIA_VISIBLE_DEVICES=all "$@"
