//! The agent's files on the node.
//!
//! ```text
//! <device plugin folder>/aliquot/     0700, so only mounts lead to what tenants can write
//!   v1/
//!     libraries/<sha256>.so           never rewritten: running processes have it mapped
//!     ld.so.preload
//!     ledgers/<name>/                 one for each container, writable by any UID
//! <run folder>/                       on a tmpfs: tenants write there a thousand times a second
//!   cards/                            shared by all containers, writable by any UID
//! ```
//!
//! Kubelet leaves folders there alone. The place survives a reboot, as kubelet's record of the mounts
//! does, and it is writable even where `/usr` is not.

pub mod ledger;
mod remove;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use aliquot_limits::paths;
use anyhow::{Context, ensure};
pub use remove::remove_tree;
use sha2::{Digest, Sha256};

const LARGEST_SHARED_FILE: u64 = 1 << 20;
/// Bounds the work of one look at the shared folder, which should hold a file for each card.
const MOST_SHARED_FILES: usize = 1024;

pub struct Store {
    root: PathBuf,
    layout: PathBuf,
    cards_dir: PathBuf,
    library_source: PathBuf,
    library: PathBuf,
}

/// What one container mounts.
pub struct ContainerFiles {
    pub library: PathBuf,
    pub loader_preload: PathBuf,
    pub ledger_dir: PathBuf,
    pub cards_dir: PathBuf,
}

impl Store {
    pub fn new(device_plugin_dir: &Path, run_dir: &Path, library_source: &Path) -> anyhow::Result<Self> {
        ensure!(
            device_plugin_dir.is_absolute() && device_plugin_dir.is_dir(),
            "{device_plugin_dir:?} is not kubelet's folder of device plugins; set --device-plugin-dir"
        );
        let digest = Sha256::digest(read_library(library_source)?);
        let hash: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        let root = device_plugin_dir.join("aliquot");
        let layout = root.join("v1");
        let library = layout.join("libraries").join(format!("{hash}.so"));
        let cards_dir = std::path::absolute(run_dir)?.join("cards");
        let store = Self { root, layout, cards_dir, library_source: library_source.into(), library };
        // A reboot empties the tmpfs, and kubelet restarts containers without asking the plugin again.
        store.prepare_cards_dir()?;
        Ok(store)
    }

    fn prepare_cards_dir(&self) -> anyhow::Result<()> {
        create_private(&self.cards_dir)?;
        // Sticky, so that one tenant cannot delete what another made.
        set_mode(&self.cards_dir, 0o1777)
    }

    /// Makes a fresh ledger folder, and whatever else is missing.
    pub fn prepare_container(&self) -> anyhow::Result<ContainerFiles> {
        let (loader_preload, cards_dir) = (self.layout.join("ld.so.preload"), self.cards_dir.clone());
        create_private(&self.layout.join("libraries"))?;
        create_private(&self.ledgers())?;
        self.prepare_cards_dir()?;
        if !self.library.exists() {
            install(&self.library, &read_library(&self.library_source)?, 0o555)?;
        }
        install(&loader_preload, format!("{}\n", paths::LIBRARY).as_bytes(), 0o444)?;
        let ledger_dir = self.fresh_ledger_dir()?;
        Ok(ContainerFiles { library: self.library.clone(), loader_preload, ledger_dir, cards_dir })
    }

    fn fresh_ledger_dir(&self) -> anyhow::Result<PathBuf> {
        let mut number = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        loop {
            let dir = self.ledgers().join(format!("{number:x}"));
            match fs::create_dir(&dir) {
                // Not sticky: the kernel may refuse to open another user's file in a sticky folder.
                Ok(()) => return set_mode(&dir, 0o777).map(|()| dir),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                Err(error) => return Err(error).with_context(|| format!("cannot create {dir:?}")),
            }
        }
    }

    pub fn ledger_dirs(&self) -> Vec<PathBuf> {
        list(&self.ledgers())
    }

    /// The libraries of other releases.
    pub fn other_libraries(&self) -> Vec<PathBuf> {
        let mut libraries = list(&self.layout.join("libraries"));
        libraries.retain(|library| library.file_stem() != self.library.file_stem());
        libraries
    }

    /// What a tenant has left in the shared folder that is no small file for all to write. It would fill
    /// the tmpfs, or stand where the next tenants need to meet.
    pub fn litter(&self) -> Vec<PathBuf> {
        let belongs = |file: fs::Metadata| {
            file.is_file() && file.len() <= LARGEST_SHARED_FILE && file.mode() & 0o666 == 0o666
        };
        let entries = fs::read_dir(&self.cards_dir).into_iter().flatten().flatten().take(MOST_SHARED_FILES);
        entries.filter(|entry| !entry.metadata().is_ok_and(belongs)).map(|entry| entry.path()).collect()
    }

    pub fn remove_all(&self) -> std::io::Result<()> {
        remove_tree(&self.root)?;
        remove_tree(&self.cards_dir)
    }

    fn ledgers(&self) -> PathBuf {
        self.layout.join("ledgers")
    }
}

fn read_library(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read the library {path:?}"))?;
    ensure!(bytes.starts_with(b"\x7fELF"), "the library {path:?} is not a shared object");
    Ok(bytes)
}

fn create_private(dir: &Path) -> anyhow::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| format!("cannot create {dir:?}"))
}

fn set_mode(dir: &Path, mode: u32) -> anyhow::Result<()> {
    fs::set_permissions(dir, Permissions::from_mode(mode))
        .with_context(|| format!("cannot set the mode of {dir:?}"))
}

/// The file appears whole or not at all, even if the power fails. One that exists is left alone.
fn install(path: &Path, bytes: &[u8], mode: u32) -> anyhow::Result<()> {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    if path.exists() {
        return Ok(());
    }
    let draft = path.with_extension("draft");
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write().with_context(|| format!("cannot install {path:?}"))
}

fn list(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(dir: &Path, library: &[u8]) -> Store {
        fs::write(dir.join("source.so"), library).unwrap();
        Store::new(dir, &dir.join("run"), &dir.join("source.so")).unwrap()
    }

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o7777
    }

    #[test]
    fn the_layout_is_pinned() {
        let dir = tempfile::tempdir().unwrap();
        let files = store(dir.path(), b"\x7fELF").prepare_container().unwrap();
        let layout = dir.path().join("aliquot/v1");
        assert_eq!(
            files.library,
            layout.join("libraries/3bdbb4fe8397cd2b842430b39ccff01a8663c751945ef5e9a09e267fb8b1d359.so")
        );
        assert_eq!(fs::read_to_string(layout.join("ld.so.preload")).unwrap(), "/aliquot/libaliquot.so\n");
        assert_eq!(files.ledger_dir.parent().unwrap(), layout.join("ledgers"));
        let modes =
            [&dir.path().join("aliquot"), &files.library, &files.ledger_dir, &dir.path().join("run/cards")];
        assert_eq!(modes.map(|path| mode(path)), [0o700, 0o555, 0o777, 0o1777]);
    }

    #[test]
    fn only_small_open_files_belong_in_the_shared_folder() {
        let dir = tempfile::tempdir().unwrap();
        let (store, cards) = (store(dir.path(), b"\x7fELF"), dir.path().join("run/cards"));
        for (name, length, mode) in [("good", 8192, 0o666), ("huge", 1 << 30, 0o666), ("private", 0, 0o600)] {
            File::create(cards.join(name)).unwrap().set_len(length).unwrap();
            set_mode(&cards.join(name), mode).unwrap();
        }
        std::os::unix::fs::symlink("good", cards.join("link")).unwrap();
        let mut litter = store.litter();
        litter.sort();
        assert_eq!(litter, ["huge", "link", "private"].map(|name| cards.join(name)));
    }

    #[test]
    fn an_upgrade_leaves_the_old_library_as_it_was() {
        let dir = tempfile::tempdir().unwrap();
        let old = store(dir.path(), b"\x7fELF old").prepare_container().unwrap();
        let upgraded = store(dir.path(), b"\x7fELF new");
        let new = upgraded.prepare_container().unwrap();
        assert_eq!(fs::read(&old.library).unwrap(), b"\x7fELF old");
        assert_eq!(fs::read(&new.library).unwrap(), b"\x7fELF new");
        assert_ne!(old.ledger_dir, new.ledger_dir);
        assert_eq!(upgraded.other_libraries(), [old.library]);
    }
}
