# shellcheck shell=bash
# Gives each machine a cgroup tree of its own, on cgroup v1 (hybrid too) or v2, and takes it away again.
# shellcheck source=e2e/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# The folder under /sys/fs/cgroup for a hierarchy's name in /proc/self/cgroup.
hierarchy_folder() {
  local name=${1#name=}
  echo "/sys/fs/cgroup/${name:-unified}"
}

join_new_cgroup() {
  local file
  echo "$1" >>"$state/cgroups"
  mkdir "$1"
  for file in cpuset.cpus cpuset.mems; do
    if ! cgroup_v2 && [[ -e $1/$file ]]; then cat "$1/../$file" >"$1/$file"; fi
  done
  echo $$ >"$1/cgroup.procs"
}

# enter_cgroups NAME: on the host, moves this process into new cgroups.
enter_cgroups() {
  local hierarchies name path
  if cgroup_v2; then
    # A cgroup that holds processes cannot hand controllers down, so ours hangs from the root.
    for name in cpu memory pids; do
      grep -qw "$name" /sys/fs/cgroup/cgroup.subtree_control && continue
      echo "+$name" >/sys/fs/cgroup/cgroup.subtree_control || die "cannot enable the $name cgroup controller"
      echo "-$name" >>"$state/controllers"
    done
    join_new_cgroup "/sys/fs/cgroup/$1"
    return
  fi
  # Below the present cgroups, so that their limits still hold.
  hierarchies=$(</proc/self/cgroup)
  while IFS=: read -r _ name path; do
    if [[ -e $(hierarchy_folder "$name")/cgroup.procs ]]; then
      join_new_cgroup "$(hierarchy_folder "$name")${path%/}/$1"
    fi
  done <<<"$hierarchies"
}

# In a machine's own mount, network and cgroup namespaces: mounts a /sys that shows only that machine.
mount_sys() {
  local name folder mounted=() unified=false
  if cgroup_v2; then unified=true; fi
  while IFS=: read -r _ name _; do
    if [[ -e $(hierarchy_folder "$name")/cgroup.procs ]]; then mounted+=("$name"); fi
  done </proc/self/cgroup
  umount --recursive /sys
  mount -t sysfs sysfs /sys

  if $unified; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    return
  fi
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  for name in "${mounted[@]}"; do
    folder=$(hierarchy_folder "$name")
    mkdir "$folder"
    case $name in
      '') mount -t cgroup2 cgroup2 "$folder" ;;
      name=*) mount -t cgroup -o "none,$name" cgroup "$folder" ;;
      *) mount -t cgroup -o "$name" cgroup "$folder" ;;
    esac
  done
}

# In a machine, on v2: empties the root cgroup, so that kubelet's cgroups can have its controllers.
delegate_controllers() {
  local controllers
  cgroup_v2 || return 0
  mkdir /sys/fs/cgroup/init
  echo $$ >/sys/fs/cgroup/init/cgroup.procs
  controllers=$(</sys/fs/cgroup/cgroup.controllers)
  echo "+${controllers// / +}" >/sys/fs/cgroup/cgroup.subtree_control
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }

remove_cgroups() {
  local line
  if [[ -e $state/cgroups ]]; then
    while read -r line; do await 30 remove_cgroup "$line"; done <"$state/cgroups"
  fi
  if [[ -e $state/controllers ]]; then
    # The kernel refuses while anybody else uses the controller, which is as it should be.
    while read -r line; do echo "$line" >/sys/fs/cgroup/cgroup.subtree_control || true; done <"$state/controllers" 2>/dev/null
  fi
}
