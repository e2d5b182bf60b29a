//! Brings single files and folders to a wanted state, whatever stands in their place.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, XattrFlags};

use super::remove_tree;

const LABEL_ATTRIBUTE: &str = "security.selinux";
/// Under SELinux, containers may use only files with this label. Setting it fails only where none is needed.
const SHARED_LABEL: &[u8] = b"system_u:object_r:container_file_t:s0";

/// Missing parents are made private.
pub fn ensure_dir(path: &Path, mode: u32) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() && found.mode() & 0o7777 == mode => return Ok(()),
        Ok(found) if !found.is_dir() => fs::remove_file(path)?,
        _ => {}
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    share(path, mode)
}

/// The bytes of a plain file, if one of at most this length is at the path.
pub fn read_plain(path: &Path, most_bytes: u64) -> Option<Vec<u8>> {
    let found = fs::symlink_metadata(path).ok()?;
    if found.is_file() && found.len() <= most_bytes { fs::read(path).ok() } else { None }
}

/// Makes the file hold these bytes. A plain file keeps its inode, so the repair reaches the containers
/// that have it mounted. Returns whether its bytes were wrong.
pub fn ensure_file(path: &Path, bytes: &[u8], mode: u32) -> io::Result<bool> {
    let Some(found) = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file) else {
        return replace_file(path, bytes, mode).map(|()| true);
    };
    let is_wrong = read_plain(path, bytes.len() as u64).as_deref() != Some(bytes);
    if is_wrong {
        let file = File::options().write(true).open(path)?;
        file.write_all_at(bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
    }
    if found.mode() & 0o7777 != mode {
        share(path, mode)?;
    }
    Ok(is_wrong)
}

/// Makes an empty file if nothing is at the path. One that is there may be in use, and is left as it is.
pub fn ensure_some_file(path: &Path, mode: u32) -> io::Result<()> {
    match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => share_open(&made?, mode),
    }
}

/// The new file appears whole or not at all.
pub fn replace_file(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = path.with_extension("draft");
    remove_tree(&draft)?;
    let mut file = File::create_new(&draft)?;
    file.write_all(bytes)?;
    share_open(&file, mode)?;
    if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
        remove_tree(path)?;
    }
    fs::rename(&draft, path)
}

pub fn is_device(path: &Path, number: u64) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_char_device() && found.rdev() == number)
}

pub fn make_device(path: &Path, number: u64) -> io::Result<()> {
    rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), number)?;
    share(path, 0o666)
}

pub fn ensure_socket(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
        return Ok(());
    }
    remove_tree(path)?;
    Ok(rustix::fs::mknodat(CWD, path, FileType::Socket, Mode::empty(), 0)?)
}

pub fn ensure_link(path: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|found| found == target) {
        return Ok(());
    }
    remove_tree(path)?;
    std::os::unix::fs::symlink(target, path)
}

/// Through the descriptor: in a folder that a tenant can write to, the name may become a link.
fn share_open(file: &File, mode: u32) -> io::Result<()> {
    let _ = rustix::fs::fsetxattr(file, LABEL_ATTRIBUTE, SHARED_LABEL, XattrFlags::empty());
    file.set_permissions(Permissions::from_mode(mode))
}

/// For a path that only the agent can replace.
fn share(path: &Path, mode: u32) -> io::Result<()> {
    let _ = rustix::fs::lsetxattr(path, LABEL_ATTRIBUTE, SHARED_LABEL, XattrFlags::empty());
    fs::set_permissions(path, Permissions::from_mode(mode))
}
