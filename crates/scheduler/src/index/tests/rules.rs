//! kube-scheduler's preferences, cordons and quotas.

use super::*;
use crate::index::shortlist::MOST_SCORED;

fn spreading(key: &str, pod: Value) -> Value {
    let rule = json!({"topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway"});
    with(pod, &["spec", "topologySpreadConstraints"], json!([rule]))
}

#[test]
fn the_best_node_stands_for_those_that_a_preference_cannot_tell_from_it() {
    let mut world = World::new();
    world.run_on("node2", pod("first", 1000));
    assert_eq!(world.offered(&spreading("zone", pod("a", 1000))), ["node2"]);
    world.index.on_node(Event::Apply(typed(&with(node("node1"), &["metadata", "labels", "zone"], "b"))));
    assert_eq!(world.offered(&spreading("zone", pod("a", 1000))), NODES);

    let by_name =
        json!([{"weight": 1, "preference": {"matchFields": [{"key": "metadata.name", "operator": "In"}]}}]);
    let path = ["spec", "affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(world.offered(&with(pod("b", 1000), &path, by_name)), NODES);
}

#[test]
fn a_pod_with_preferences_is_offered_every_node_and_holds_up_the_next() {
    let (mut world, choosy) = (World::new(), spreading("host", pod("choosy", 1000)));
    world.run_on("node2", pod("first", 1000));
    assert_eq!(world.offered(&choosy), NODES);
    // One order is that of the offer, whose costs are kept.
    for nodes in [NODES, [NODES[1], NODES[0]]] {
        assert_eq!(world.index.prioritize(&typed(&choosy), &nodes), [("node2", 10), ("node1", 9)]);
    }
    assert!(world.index.is_undecided(&typed(&pod("next", 1000))));
    world.bind(&choosy, "node1", Written::Yes);
    assert!(!world.index.is_undecided(&typed(&pod("next", 1000))));
    assert_eq!(world.booked(), [1000, 1000]);
}

#[test]
fn another_pods_affinity_and_a_soft_taint_leave_the_choice_to_kube_scheduler() {
    let mut world = World::new();
    let selector = json!({"matchLabels": {"app": "noisy"}});
    let term = json!([{"podAffinityTerm": {"topologyKey": "host", "labelSelector": selector}}]);
    let path = ["spec", "affinity", "podAntiAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
    let shy = world.run_on("node1", with(pod("shy", 1000), &path, term));
    let noisy = with(pod("noisy", 1000), &["metadata", "labels", "app"], "noisy");
    assert_eq!(world.offered(&noisy), NODES);
    assert_eq!(world.offered(&pod("quiet", 1000)), ["node1"]);
    world.delete(&shy);
    assert_eq!(world.offered(&noisy), ["node1"]);

    let taints = json!([{"key": "spot", "effect": "PreferNoSchedule"}]);
    world.index.on_node(Event::Apply(typed(&with(node("node1"), &["spec", "taints"], taints))));
    assert_eq!(world.offered(&noisy), NODES);
}

#[test]
fn a_large_cluster_is_scored_in_turns_and_every_node_with_room_is_still_offered() {
    let mut world = World::new();
    let names: Vec<_> = (0..2 * MOST_SCORED).map(|at| format!("node-{at:04}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    names.iter().for_each(|name| world.index.on_node(Event::Apply(typed(&node(name)))));
    let (fullest, full) = (names[names.len() - 1], names[names.len() - 2]);
    world.run_on(fullest, pod("first", 1000));
    world.run_on(full, pod("second", CARD_MIB));

    let mut filter = |pod: &Value| world.index.filter(&typed(pod), &names, world.now);
    assert!((0..3).any(|_| filter(&pod("a", 1000)) == Verdict::Fits(vec![fullest])));
    let Verdict::Fits(offered) = filter(&spreading("host", pod("b", 1000))) else { panic!() };
    assert!(offered.len() == names.len() - 1 && !offered.contains(&full));
}

#[test]
fn a_cordoned_card_takes_no_new_pod() {
    let mut world = World::new();
    let cordoned =
        with(node("node1"), &["metadata", "annotations", "hami.io/device-cordon"], uuid("node1").to_string());
    world.index.on_node(Event::Apply(typed(&cordoned)));
    assert_eq!(world.offered(&pod("a", 1000)), ["node2"]);
}

#[test]
fn the_tightest_quota_wins_and_raising_it_calls_the_pod_back() {
    let mut world = World::new();
    world.quota("loose", json!({"hard": {"limits.nvidia.com/gpumem": "16Gi"}}));
    world.quota("tight", json!({"hard": {"requests.nvidia.com/gpumem": "7k"}}));
    world.run_on("node1", pod("a", 6000));
    assert_eq!(world.refusal(&pod("b", 2000)).reason, "needs 2000 MiB; its ResourceQuota leaves 1000");
    world.offered(&with(pod("elsewhere", 2000), &["metadata", "namespace"], "other"));
    assert!(world.wait(2).call_back.is_empty());
    world.quota("tight", json!({"hard": {"requests.nvidia.com/gpumem": "8k"}}));
    assert_eq!(names(&world.wait(2).call_back), ["b"]);
}

#[test]
fn a_scoped_quota_of_zero_blocks_only_the_pods_in_its_scope() {
    let mut world = World::new();
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["high"]});
    world.quota(
        "none",
        json!({"hard": {"limits.nvidia.com/gpumem": "0"}, "scopeSelector": {"matchExpressions": [scope]}}),
    );
    world.refusal(&with(pod("a", 1), &["spec", "priorityClassName"], "high"));
    world.offered(&pod("b", 1));
}

#[test]
fn a_pod_that_asks_for_no_gpu_or_is_ignored_gets_no_grant() {
    let mut world = World::new();
    let ignored = with(pod("a", 1000), &["metadata", "labels", "hami.io/webhook"], "ignore");
    assert_eq!(world.offered(&ignored), ["node1"]);
    assert_eq!(world.bind(&ignored, "node1", Written::Yes)["metadata"], ignored["metadata"]);
    assert_eq!(world.booked(), [0, 0]);
}

#[test]
fn init_containers_count_the_same_before_and_after_a_restart() {
    let asking = |name, mib: u32| json!({"name": name, "resources": {"limits": {"nvidia.com/gpumem": mib.to_string()}}});
    let spec = json!({
        "initContainers": [with(asking("sidecar", 1000), &["restartPolicy"], "Always"), asking("init", 7000)],
        "containers": [asking("main", 5000)],
    });
    let asking = with(with(pod("a", 0), &["metadata", "annotations"], json!({})), &["spec"], spec);
    let (mut world, mut restarted) = (World::new(), World::new());
    world.offered(&asking);
    restarted.relist(&[&world.bind(&asking, "node1", Written::Yes)]);
    assert_eq!([world.booked(), restarted.booked()], [[8000, 0]; 2]);
}

#[test]
fn a_pod_with_no_gpu_may_go_to_a_node_with_no_cards_or_one_not_yet_known() {
    let (mut world, plain) = (World::new(), with(pod("a", 0), &["metadata", "annotations"], json!({})));
    world.index.on_node(Event::Apply(typed(&json!({"metadata": {"name": "cpus"}}))));
    for node in ["cpus", "brand-new"] {
        assert_eq!(world.index.filter(&typed(&plain), &[node], world.now), Verdict::Fits(vec![node]));
    }
    world.bind(&plain, "brand-new", Written::Yes);
}
