//! Kubelet's record of which container got which answer from `Allocate`.
//!
//! It is the only place that ties a ledger folder to a container, init containers included, and it
//! says exactly which files kubelet may mount again. The file is internal to kubelet, so the agent
//! uses it only to report and to tidy up. If it cannot be read, nothing is deleted.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use aliquot_limits::paths;
use k8s_openapi::ByteString;
use prost::Message;
use serde::Deserialize;
use tracing::warn;

use super::api::ContainerAllocateResponse;
use crate::cluster::Pods;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// It keeps those of ended pods until the next allocation.
    pub allocations: Vec<Allocation>,
    /// The devices that kubelet knows under the resource's name.
    pub registered: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub pod_uid: String,
    pub container: String,
    pub slots: Vec<String>,
    /// Both are absent where another plugin answered.
    pub library: Option<PathBuf>,
    pub ledger_dir: Option<PathBuf>,
}

/// Parses the file only when it has changed.
pub struct CheckpointFile {
    path: PathBuf,
    resource: String,
    cached: Mutex<(Stamp, Option<Arc<Checkpoint>>)>,
}

/// Inode, size and change time.
type Stamp = (u64, u64, i64, i64);

impl CheckpointFile {
    pub fn new(device_plugin_dir: &Path, resource: &str) -> Self {
        let path = device_plugin_dir.join("kubelet_internal_checkpoint");
        Self { path, resource: resource.into(), cached: Mutex::default() }
    }

    pub fn read(&self) -> Option<Arc<Checkpoint>> {
        let file = std::fs::metadata(&self.path).ok()?;
        let stamp = (file.ino(), file.size(), file.ctime(), file.ctime_nsec());
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        if cached.0 != stamp {
            let parsed = Checkpoint::parse(&std::fs::read(&self.path).ok()?, &self.resource);
            let parsed = parsed.inspect_err(|error| warn!(%error, "cannot read kubelet's checkpoint"));
            *cached = (stamp, parsed.ok().map(Arc::new));
        }
        cached.1.clone()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stored {
    data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    /// Null when empty. A missing field is a new format, and must not read as "no allocations".
    #[serde(deserialize_with = "Option::deserialize")]
    pod_device_entries: Option<Vec<Entry>>,
    registered_devices: Option<BTreeMap<String, Option<Vec<String>>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    container_name: String,
    resource_name: String,
    /// By NUMA node.
    #[serde(rename = "DeviceIDs")]
    device_ids: BTreeMap<String, Vec<String>>,
    alloc_resp: Option<ByteString>,
}

impl Checkpoint {
    /// The allocations of pods that may still run. Without a list of pods, that is all of them.
    pub fn alive<'a>(&'a self, pods: Option<&'a Pods>) -> impl Iterator<Item = &'a Allocation> {
        let may_run = move |uid| pods.is_none_or(|pods| pods.get(uid).is_some_and(|pod| !pod.ended));
        self.allocations.iter().filter(move |allocation| may_run(&allocation.pod_uid))
    }

    fn parse(bytes: &[u8], resource: &str) -> anyhow::Result<Self> {
        let Stored { data } = serde_json::from_slice(bytes)?;
        let mut allocations = Vec::new();
        for entry in data.pod_device_entries.unwrap_or_default() {
            let response = ContainerAllocateResponse::decode(&entry.alloc_resp.unwrap_or_default().0[..])?;
            let source = |target| {
                let mount = response.mounts.iter().find(|mount| mount.container_path == target);
                mount.map(|mount| PathBuf::from(&mount.host_path))
            };
            let (library, ledger_dir) = (source(paths::LIBRARY), source(paths::LEDGER_DIR));
            // Containers that started under an earlier name of the resource keep their files.
            let current = entry.resource_name == resource;
            if current || ledger_dir.is_some() {
                let slots = entry.device_ids.into_values().flatten().filter(|_| current).collect();
                let (pod_uid, container) = (entry.pod_uid, entry.container_name);
                allocations.push(Allocation { pod_uid, container, slots, library, ledger_dir });
            }
        }
        let registered = data.registered_devices.unwrap_or_default().remove(resource).flatten();
        Ok(Self { allocations, registered: registered.unwrap_or_default() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubelet::api::Mount;

    fn parse(stored: serde_json::Value) -> anyhow::Result<Checkpoint> {
        Checkpoint::parse(stored.to_string().as_bytes(), "nvidia.com/gpu")
    }

    #[test]
    fn ties_a_ledger_folder_to_its_container() {
        let mount =
            Mount { container_path: paths::LEDGER_DIR.into(), host_path: "/l/1".into(), read_only: false };
        let answer = ContainerAllocateResponse { mounts: vec![mount], ..Default::default() }.encode_to_vec();
        let checkpoint = parse(json!({"Checksum": 1, "Data": {
            "PodDeviceEntries": [
                {"PodUID": "u", "ContainerName": "main", "ResourceName": "nvidia.com/gpu",
                 "DeviceIDs": {"-1": ["aliquot-3"]}, "AllocResp": ByteString(answer)},
                {"PodUID": "u", "ContainerName": "main", "ResourceName": "example.com/nic",
                 "DeviceIDs": {"0": ["eth1"]}, "AllocResp": ""},
            ],
            "RegisteredDevices": {"nvidia.com/gpu": ["aliquot-3"], "example.com/nic": null},
        }}));
        let allocation = Allocation {
            pod_uid: "u".into(),
            container: "main".into(),
            slots: vec!["aliquot-3".into()],
            library: None,
            ledger_dir: Some("/l/1".into()),
        };
        let expected = Checkpoint { allocations: vec![allocation], registered: vec!["aliquot-3".into()] };
        assert_eq!(checkpoint.unwrap(), expected);
    }

    #[test]
    fn an_unknown_layout_is_not_an_empty_one() {
        let empty = json!({"Data": {"PodDeviceEntries": null, "RegisteredDevices": {}}});
        assert_eq!(parse(empty).unwrap(), Checkpoint::default());
        assert!(parse(json!({"Data": {"Entries": [], "RegisteredDevices": {}}})).is_err());
    }
}
