//! Deletes a folder that a tenant has written to.
//!
//! `std::fs::remove_dir_all` recurses, so a deep enough tree overflows its stack. This moves every
//! subfolder up to the top instead, holds two folders open at most, and follows no link.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, openat, renameat, unlinkat};
use rustix::io::Errno;

/// Bounds the work of one call, in case the tree is huge or still growing. The next call goes on.
const MOST_STEPS: u32 = 200_000;

pub fn remove_tree(path: &Path) -> io::Result<()> {
    let top = match open_dir(CWD, path) {
        Err(Errno::NOENT) => return Ok(()),
        Err(Errno::NOTDIR | Errno::LOOP) => return std::fs::remove_file(path),
        opened => opened?,
    };
    let mut steps = 0;
    loop {
        let before = steps;
        for_each_subfolder(&top, &mut steps, |name, steps| {
            let folder = open_dir(&top, name)?;
            for_each_subfolder(&folder, steps, |inner, _| {
                // No other folder in the tree has this number, so the name is free unless chosen to clash.
                let inode = rustix::fs::statat(&folder, inner, AtFlags::SYMLINK_NOFOLLOW)?.st_ino;
                let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
                Ok(renameat(&folder, inner, &top, format!("{inode}-{now}"))?)
            })?;
            Ok(unlinkat(&top, name, AtFlags::REMOVEDIR)?)
        })?;
        if steps == before {
            return std::fs::remove_dir(path);
        }
    }
}

/// Unlinks everything else in the folder on the way.
fn for_each_subfolder(
    folder: &OwnedFd,
    steps: &mut u32,
    mut visit: impl FnMut(&CStr, &mut u32) -> io::Result<()>,
) -> io::Result<()> {
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        *steps += 1;
        if *steps > MOST_STEPS {
            return Err(io::Error::other("it holds too many files to delete at once"));
        }
        match unlinkat(folder, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(Errno::ISDIR) => visit(name, steps)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn open_dir(parent: impl AsFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn removes_a_deep_tree_and_nothing_that_its_links_point_at() {
        let dir = tempfile::tempdir().unwrap();
        let (tree, outside) = (dir.path().join("tree"), dir.path().join("outside"));
        fs::create_dir_all(tree.join("a/b")).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("kept"), "").unwrap();
        for link in ["link", "a/link", "a/b/link"] {
            std::os::unix::fs::symlink(&outside, tree.join(link)).unwrap();
        }
        let mut deepest = open_dir(CWD, &tree).unwrap();
        for _ in 0..3000 {
            rustix::fs::mkdirat(&deepest, "d", Mode::RWXU).unwrap();
            deepest = open_dir(&deepest, "d").unwrap();
        }
        drop(deepest);

        let small_stack = std::thread::Builder::new().stack_size(64 << 10);
        let path = tree.clone();
        small_stack.spawn(move || remove_tree(&path)).unwrap().join().unwrap().unwrap();
        assert!(!tree.exists() && outside.join("kept").exists());
    }
}
