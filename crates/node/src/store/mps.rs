//! The folders of the MPS daemons, and the links by which containers get their pipes.

use std::path::{Path, PathBuf};

use aliquot_limits::paths;
use anyhow::Context;

use super::{Store, cannot_write, files};

impl Store {
    pub fn mps_dir(&self) -> PathBuf {
        self.run_dir.join("mps")
    }

    pub fn mps_link(&self, name: &str) -> PathBuf {
        self.folder("containers").join(name).join("mps")
    }

    pub fn ensure_mps_pipes(&self, pipes: &Path) -> anyhow::Result<()> {
        let reached = self.host.reach(pipes);
        files::ensure_dir(&reached, 0o755).with_context(|| cannot_write(pipes))?;
        // Containers of any UID write to it.
        files::ensure_some_file(&reached.join(paths::BOARD_NAME), 0o666).with_context(|| cannot_write(pipes))
    }

    /// Kubelet is told of the mount before the container is known. So one that is not concurrent gets an empty folder.
    pub fn ensure_mps_link(&self, link: &Path, pipes: Option<&Path>) -> anyhow::Result<()> {
        let reached = self.make_way(link)?;
        match pipes {
            Some(pipes) => files::ensure_link(&reached, pipes),
            None => files::ensure_dir(&reached, 0o555),
        }
        .with_context(|| cannot_write(link))
    }
}
