//! kube-scheduler's extender protocol, as it is spoken to an extender that is `nodeCacheCapable`.
//! The messages have the names that they have in `k8s.io/kube-scheduler/extender/v1`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize, Serializer};

use crate::index::PodRef;
use crate::objects::Pod;

/// The arguments of filter and of prioritize.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExtenderArgs<'a> {
    pub pod: Pod,
    #[serde(borrow)]
    pub node_names: Option<Vec<&'a str>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExtenderFilterResult<'a> {
    pub node_names: Vec<&'a str>,
    /// kube-scheduler may try its own preemption on these.
    pub failed_nodes: Failed<'a>,
    pub failed_and_unresolvable_nodes: Failed<'a>,
}

/// The nodes that failed. All get the same reason, since kube-scheduler's message lists each distinct one.
#[derive(Default)]
pub struct Failed<'a> {
    pub nodes: Vec<&'a str>,
    pub reason: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostPriority<'a> {
    pub host: &'a str,
    pub score: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExtenderBindingArgs {
    pod_name: String,
    pod_namespace: String,
    #[serde(rename = "PodUID")]
    pod_uid: String,
    pub node: String,
}

/// The arguments of preempt.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExtenderPreemptionArgs {
    pub pod: Pod,
    pub node_name_to_meta_victims: HashMap<String, Victims>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExtenderPreemptionResult {
    pub node_name_to_meta_victims: HashMap<String, Victims>,
}

#[derive(Deserialize, Serialize)]
pub struct Victims {
    #[serde(rename = "Pods")]
    pub pods: Option<Vec<Victim>>,
    #[serde(rename = "NumPDBViolations", default)]
    pub budget_violations: i64,
}

#[derive(Deserialize, Serialize)]
pub struct Victim {
    #[serde(rename = "UID")]
    pub uid: String,
}

/// The answer to bind, and to any call that fails. Empty is success.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExtenderBindingResult {
    #[serde(serialize_with = "serialize_reason")]
    pub error: String,
}

impl Serialize for Failed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let reason = spell_out(self.reason);
        serializer.collect_map(self.nodes.iter().map(|node| (node, &reason)))
    }
}

fn serialize_reason<S: Serializer>(reason: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&spell_out(reason))
}

/// Replaces `%`, since kube-scheduler takes a reason for a format string in its event, but not in the pod's condition.
fn spell_out(reason: &str) -> String {
    reason.replace('%', " percent")
}

impl ExtenderBindingArgs {
    pub fn pod(&self) -> PodRef {
        PodRef {
            namespace: self.pod_namespace.as_str().into(),
            name: self.pod_name.as_str().into(),
            uid: self.pod_uid.as_str().into(),
        }
    }
}

/// Accepts only what Kubernetes allows in a name, since names go into API paths and log lines.
pub fn check_name(field: &str, name: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    if name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.len() <= 253
        && name.bytes().all(is_allowed)
    {
        return Ok(());
    }
    Err(format!("{field} is {:?}, which is not a valid name", name.chars().take(80).collect::<String>()))
}

pub fn check_pod(pod: &PodRef) -> Result<(), String> {
    check_name("the pod's name", &pod.name)?;
    check_name("the pod's namespace", &pod.namespace)?;
    check_name("the pod's UID", &pod.uid)
}

#[cfg(test)]
mod tests {
    use serde_json::{json, to_value};

    use super::*;

    #[test]
    fn no_reason_has_a_percent_sign() {
        let (reason, spelt_out) = ("needs 35% compute", "needs 35 percent compute");
        assert_eq!(to_value(Failed { nodes: vec!["a"], reason }).unwrap(), json!({"a": spelt_out}));
        assert_eq!(
            to_value(ExtenderBindingResult { error: reason.into() }).unwrap(),
            json!({"Error": spelt_out})
        );
    }
}
