//! Deletes the ledger folders and old libraries that no container can mount again, and tenants' litter.
//!
//! Deleting too late costs a little disk, and deleting too early breaks a pod. So every doubt keeps a file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Client;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tracing::{debug, info, warn};

use crate::cluster::{self, Pods};
use crate::kubelet::checkpoint::{Checkpoint, CheckpointFile};
use crate::store::{Store, ledger, remove_tree};

const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// Kubelet records an allocation a moment after the plugin has made its folder.
const UNRECORDED_FOR: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Sweeper {
    pub store: Arc<Store>,
    pub checkpoint: Arc<CheckpointFile>,
    pub client: Client,
    pub node_name: String,
    pub pods: watch::Receiver<Option<Pods>>,
}

impl Sweeper {
    pub async fn run(&self) -> anyhow::Result<()> {
        let mut unneeded_since = BTreeMap::new();
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let now = Instant::now();
            let unneeded = [self.unneeded_files().await, self.store.litter()].concat();
            unneeded_since.retain(|path, _| unneeded.contains(path));
            let is_due =
                |path: &PathBuf| now >= *unneeded_since.entry(path.clone()).or_insert(now) + UNRECORDED_FOR;
            remove(unneeded.into_iter().filter(is_due));
        }
    }

    /// Removes everything, unless containers that use the files are still on the node.
    pub async fn retire(&self) {
        remove(self.unneeded_files().await);
        match self.store.ledger_dirs().len() {
            0 => match block_in_place(|| self.store.remove_all()) {
                Ok(()) => info!("removed the agent's files"),
                Err(error) => warn!(%error, "cannot remove the agent's files"),
            },
            containers => warn!(containers, "keeping the agent's files for containers that still use them"),
        }
    }

    async fn unneeded_files(&self) -> Vec<PathBuf> {
        // In this order, a pod that kubelet has recorded is in the list unless it is really gone.
        let files = [self.store.ledger_dirs(), self.store.other_libraries()].concat();
        let Some(checkpoint) = self.checkpoint.read() else { return Vec::new() };
        let suspected = unneeded(&files, &checkpoint, self.pods.borrow().as_ref());
        if suspected.is_empty() {
            return suspected;
        }
        let listed = tokio::time::timeout(PATIENCE, cluster::list_pods(&self.client, &self.node_name)).await;
        let mut confirmed = unneeded(&suspected, &checkpoint, listed.ok().and_then(Result::ok).as_ref());
        // A pod that was deleted by force may still be running.
        confirmed.retain(|path| !ledger::is_in_use(path));
        confirmed
    }
}

fn unneeded(files: &[PathBuf], checkpoint: &Checkpoint, pods: Option<&Pods>) -> Vec<PathBuf> {
    let alive = checkpoint.alive(pods);
    let needed: Vec<_> = alive.flat_map(|found| found.library.iter().chain(&found.ledger_dir)).collect();
    files.iter().filter(|path| !needed.contains(path)).cloned().collect()
}

fn remove(paths: impl IntoIterator<Item = PathBuf>) {
    for path in paths {
        match block_in_place(|| remove_tree(&path)) {
            Ok(()) => debug!(?path, "removed"),
            Err(error) => warn!(?path, %error, "cannot remove"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::PodInfo;
    use crate::kubelet::checkpoint::Allocation;

    #[test]
    fn keeps_what_a_living_pod_may_mount_again() {
        let allocation = |pod: &str, library: &str| Allocation {
            pod_uid: pod.into(),
            ledger_dir: Some(pod.into()),
            library: Some(library.into()),
            ..Allocation::default()
        };
        let allocations =
            vec![allocation("running", "a.so"), allocation("ended", "a.so"), allocation("gone", "b.so")];
        let checkpoint = Checkpoint { allocations, registered: vec![] };
        let pod = |uid: &str, ended| (uid.to_string(), Arc::new(PodInfo { ended, ..PodInfo::default() }));
        let pods = Pods::from([pod("running", false), pod("ended", true)]);
        let files = ["running", "ended", "gone", "unrecorded", "a.so", "b.so"].map(PathBuf::from);

        let expected = ["ended", "gone", "unrecorded", "b.so"].map(PathBuf::from);
        assert_eq!(unneeded(&files, &checkpoint, Some(&pods)), expected);
        assert_eq!(unneeded(&files, &checkpoint, None), [PathBuf::from("unrecorded")]);
    }
}
