use aliquot_placement::Host;
use k8s_openapi::api::core::v1 as api;
use serde::Deserialize;

use super::{Lean, Quantities, host_of};

pub type Node = Lean<api::Node, Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub taints: Vec<api::Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub allocatable: Quantities,
}

impl Node {
    pub fn host(&self) -> Host {
        host_of(&self.status.allocatable)
    }

    /// Its kubelet is silent, so its pods cannot finish terminating.
    pub fn is_unreachable(&self) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == "node.kubernetes.io/unreachable")
    }
}
