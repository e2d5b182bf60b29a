use aliquot_e2e::{Cluster, Pod, SYSTEM_NAMESPACE, eventually, json};

use super::fleet::{CARD_MIB, Fleet, NODES, assert_not_overbooked, grant, name, node_of, pod};

fn preferring(node: &str, pod: Pod) -> Pod {
    let term = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let preferred = json!([{"weight": 1, "preference": {"matchExpressions": [term]}}]);
    pod.edit(|pod| {
        pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = preferred
    })
}

/// Lets the pods onto the nodes in one go, since `kubectl` creates them more slowly than they bind.
fn burst(fleet: &Fleet, cluster: &Cluster, pods: impl IntoIterator<Item = Pod>) {
    let [first, second] = NODES;
    let closed = |pod: Pod| pod.edit(|pod| pod["spec"]["nodeSelector"]["aliquot-test/open"] = "true".into());
    fleet.namespace.submit(pods.into_iter().map(closed));
    cluster.kubectl(&["label", "nodes", first, second, "aliquot-test/open=true"]);
}

/// Those that a burst's pods met once they could be scheduled.
fn setbacks(fleet: &Fleet) -> Vec<String> {
    fleet
        .setbacks()
        .into_iter()
        .filter(|message| !message.contains("nodes are available") || message.contains("needs"))
        .collect()
}

#[test]
fn a_hundred_pods_towards_one_node_each_get_their_own_grant() {
    let cluster = Cluster::exclusive();
    let fleet = Fleet::new(&cluster, "burst", 8);
    let own =
        |at: u64| pod(&format!("p{at}"), 600 + at).annotate("nvidia.com/gpucores", at % 7).on_node(NODES[0]);
    burst(&fleet, &cluster, (0..100).map(own));
    let pods = fleet.await_bound(100);
    for pod in &pods {
        let (at, granted) = (name(pod)[1..].parse::<u64>().unwrap(), grant(pod, "main"));
        assert_eq!((granted.len(), granted[0].memory_mib, granted[0].share), (1, 600 + at, at % 7));
    }
    assert_not_overbooked(&pods);
    assert_eq!(setbacks(&fleet), [""; 0]);
    fleet.namespace.await_event("p42", "Granted: 642 MiB on paper1 card");
}

#[test]
fn a_burst_fills_the_node_that_it_prefers_and_spills_over() {
    let cluster = Cluster::exclusive();
    let fleet = Fleet::new(&cluster, "prefer", 2);
    // Packing alone would fill the other node first.
    fleet.namespace.submit([pod("first", CARD_MIB / 5).on_node(NODES[0])]);
    fleet.await_bound(1);
    fleet.namespace.submit((0..15).map(|at| preferring(NODES[1], pod(&format!("p{at}"), CARD_MIB / 5))));
    let pods = fleet.await_bound(16);
    assert_eq!(pods.iter().filter(|pod| node_of(pod) == Some(NODES[1])).count(), 10);
    assert_not_overbooked(&pods);
    assert_eq!(fleet.setbacks(), [""; 0]);
}

#[test]
fn a_new_leader_fills_the_cards_exactly_and_forgets_what_was_deleted_meanwhile() {
    let cluster = Cluster::exclusive();
    let fleet = Fleet::new(&cluster, "failover", 2);
    let leader = || {
        let lease = cluster.get(&["lease", "aliquot-scheduler", "--namespace", SYSTEM_NAMESPACE]);
        lease["spec"]["holderIdentity"].as_str().unwrap_or_default().split('_').next().unwrap().to_owned()
    };
    let fifth = |name: String| pod(&name, CARD_MIB / 5);
    fleet.namespace.submit((0..12).map(|at| fifth(format!("early{at}"))));
    fleet.await_bound(12);

    let old = leader();
    cluster.kubectl(&["delete", "pod", &old, "--namespace", SYSTEM_NAMESPACE, "--wait=false"]);
    eventually("the leader to step down", || if leader() == old { Err("it leads") } else { Ok(()) });
    fleet.release("early0");
    fleet.namespace.submit((0..10).map(|at| fifth(format!("late{at}"))));

    let pods = fleet.await_bound(20);
    let waiting = pods.iter().find(|pod| node_of(pod).is_none()).expect("one pod too many");
    fleet.namespace.await_event(name(waiting), "needs 2000 MiB; the most free is 0");
    assert_not_overbooked(&fleet.namespace.pods());
    cluster.control(&["ready"]);
}
