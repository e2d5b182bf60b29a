//! Joins the driver's processes, the node's pods and their ledgers into tenants.

use std::collections::BTreeMap;

use super::owner;
use super::tenant::Tenant;
use crate::cluster::Pods;
use crate::driver::CardReading;
use crate::kubelet::checkpoint::Checkpoint;
use crate::report::Owner;
use crate::store::ledger;

/// A process counts for its container once the pod's status names the container's ID.
pub fn tenants(cards: &[CardReading], pods: &Pods, checkpoint: Option<&Checkpoint>) -> Vec<Tenant> {
    let mut by_container: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for card in cards {
        for &process in &card.processes {
            let owner = owner::of_process(process.pid, |uid| pods.contains_key(uid));
            if let Owner::Pod { pod_uid, container_id: Some(id) } = owner {
                by_container.entry((pod_uid, id)).or_default().push((card.info.uuid, process));
            }
        }
    }
    let mut tenants = Vec::new();
    for pod in pods.values().filter(|pod| !pod.ended) {
        // The scheduler keeps a shrunk init container's old booking until it hears that nothing is used.
        for container in pod.containers.iter().filter(|found| !found.finished || found.booked_mib.is_some()) {
            let processes = container.id.clone().and_then(|id| by_container.remove(&(pod.uid.clone(), id)));
            if container.grant.is_none() && processes.is_none() {
                continue;
            }
            let mut allocations = checkpoint.iter().flat_map(|checkpoint| &checkpoint.allocations);
            let allocation =
                allocations.find(|found| found.pod_uid == pod.uid && found.container == container.name);
            tenants.push(Tenant {
                pod: pod.clone(),
                container: container.clone(),
                processes: processes.unwrap_or_default(),
                ledger: allocation
                    .map(|found| found.ledger_dir.as_deref().map(ledger::read).unwrap_or_default()),
            });
        }
    }
    tenants
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::{ContainerInfo, PodInfo};

    #[test]
    fn a_finished_init_container_counts_only_while_it_is_shrinking() {
        let finished = |name: &str, booked_mib| ContainerInfo {
            name: name.into(),
            finished: true,
            grant: Some(Box::default()),
            booked_mib,
            id: None,
        };
        let containers = vec![finished("settled", None), finished("shrinking", Some(40960))];
        let pods = Pods::from([("uid".into(), PodInfo { containers, ..PodInfo::default() }.into())]);
        assert!(tenants(&[], &pods, None).iter().map(|tenant| &tenant.container.name).eq(["shrinking"]));
    }
}
