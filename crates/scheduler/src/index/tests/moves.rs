use k8s_openapi::jiff::Timestamp;

use super::*;
use crate::defrag::plan::{Outcome, Plan};
use crate::index::{Evicted, Goal, PLAN_LIMIT, Resize, ResizeReason, Unhelped};
use crate::objects::Immobile;

fn owned(pod: Value, kind: &str, controller: &str) -> Value {
    let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    let owner = json!({"apiVersion": version, "kind": kind, "name": controller, "uid": controller, "controller": true});
    with(pod, &["metadata", "ownerReferences"], json!([owner]))
}

fn replica(name: &str) -> Value {
    owned(pod(name, 4000), "ReplicaSet", "web")
}

fn terminating(pod: &Value) -> Value {
    with(pod.clone(), &["metadata", "deletionTimestamp"], "2030-01-01T00:00:00Z")
}

/// `mover` is on node1, a bare pod is on node2, and a pod of a whole card's memory waits.
struct Scene {
    world: World,
    mover: Value,
    fixed: Value,
    big: Value,
}

impl Scene {
    fn with_mover(mover: Value) -> Self {
        let mut world = World::new();
        let (mover, fixed) = (world.run_on("node1", mover), world.run_on("node2", pod("fixed", 4000)));
        let big = world.queue(pod("big", CARD_MIB));
        Self { world, mover, fixed, big }
    }

    fn new() -> Self {
        Self::with_mover(replica("web-1"))
    }

    fn plan(&self, goal: Goal) -> Plan {
        Plan::new(self.world.index.layout().propose(&goal, 8).steps, Timestamp::UNIX_EPOCH)
    }

    /// Returns the names of the pods to evict.
    fn advance(&mut self, seconds: u64) -> Vec<String> {
        self.world.now += Duration::from_secs(seconds);
        self.world.index.advance_moves(self.world.now).iter().map(|one| one.pod.name.to_string()).collect()
    }

    fn adopt(&mut self, plan: Plan) -> Vec<String> {
        self.world.index.on_plan(Some(plan), Duration::ZERO, self.world.now);
        self.advance(0)
    }

    /// The mover has gone, and all that its quota leaves is kept for its replacement.
    fn with_kept_quota() -> Self {
        let mut scene = Self::new();
        scene.world.delete(&scene.big);
        scene.world.quota("q", json!({"hard": {"nvidia.com/gpumem": "8000"}}));
        scene.evict_for(Goal::FreeCard { node: None, index: None });
        scene.world.delete(&scene.mover);
        scene
    }

    /// Takes a plan up to where the mover is terminating.
    fn evict_for(&mut self, goal: Goal) {
        assert_eq!(self.adopt(self.plan(goal)), ["web-1"]);
        self.world.index.move_answered("web-1", Evicted::Yes);
        self.mover = self.world.watch(terminating(&self.mover));
        assert!(self.advance(0).is_empty());
    }

    /// Of the first step, and of its move.
    fn outcomes(&self) -> [Option<Outcome>; 2] {
        let step = &self.world.index.plan().unwrap().steps[0];
        [step.outcome.clone(), step.moves[0].outcome.clone()]
    }

    #[track_caller]
    fn assert_failed(&self, cause: &str) {
        let [Some(Outcome::Failed(reason)), Some(_)] = self.outcomes() else {
            panic!("{:?}", self.outcomes())
        };
        assert!(reason.contains(cause), "{reason}");
        assert!(self.world.index.kept_rooms(None).is_empty());
    }

    #[track_caller]
    fn assert_kept_from_others_and_then_taken(&mut self) {
        let intruder = with(
            pod("intruder", 3000),
            &["spec"],
            json!({"containers": [{"name": "main"}], "priority": 9, "preemptionPolicy": "Never"}),
        );
        assert!(self.world.refusal(&intruder).reason.to_string().contains("is being moved"));
        assert_eq!(self.world.offered(&replica("web-2")), ["node2"]);
        let bound = self.world.bind(&replica("web-2"), "node2", Written::Yes);
        self.world.watch(bound);
        self.world.delete(&self.mover);
        self.advance(1);
        self.world.refusal(&intruder);
        assert_eq!(self.world.offered(&self.big), ["node1"]);
        self.advance(1);
        self.world.run_on("node1", self.big.clone());
        self.advance(1);
        assert_eq!(self.outcomes(), [Some(Outcome::Done), Some(Outcome::Done)]);
    }
}

#[test]
fn both_rooms_are_kept_from_everyone_else_until_their_pods_are_bound() {
    let mut scene = Scene::new();
    scene.evict_for(Goal::PlaceWaitingPods);
    let fixed = with(scene.fixed.clone(), &["metadata", "annotations", "nvidia.com/gpumem"], "7000");
    scene.world.watch(fixed);
    assert!(matches!(scene.world.wait(1).resizes[..], [crate::index::Resize::Refused { .. }]));
    scene.assert_kept_from_others_and_then_taken();
}

#[test]
fn a_new_leader_keeps_the_room_of_a_move_that_the_last_one_had_no_time_to_record() {
    let old = Scene::new();
    let plan = old.plan(Goal::PlaceWaitingPods);
    let mut scene = Scene { world: World::new(), mover: terminating(&old.mover), ..old };
    scene.world.relist(&[&scene.mover, &scene.fixed, &scene.big]);
    assert!(scene.adopt(plan).is_empty());
    scene.assert_kept_from_others_and_then_taken();
}

#[test]
fn a_replacement_does_not_return_to_a_card_that_is_to_be_idle() {
    let mut scene = Scene::new();
    scene.evict_for(Goal::FreeCard { node: None, index: None });
    let only_its_old_node = scene.world.index.filter(&typed(&replica("web-2")), &["node1"], scene.world.now);
    assert!(matches!(only_its_old_node, FilterResult::Refused(_)));
    scene.world.run_on("node2", replica("web-2"));
    scene.world.delete(&scene.mover);
    scene.advance(1);
    assert_eq!(
        (scene.outcomes(), scene.world.booked()),
        ([Some(Outcome::Done), Some(Outcome::Done)], [0, 8000])
    );
}

#[test]
fn an_idle_card_is_taken_only_to_clear_a_card_or_node_that_is_named() {
    let mut scene = Scene::new();
    scene.world.delete(&scene.fixed);
    let steps = |goal| scene.plan(goal).steps.len();
    let node1 = || Some("node1".to_owned());
    assert_eq!(
        [steps(Goal::FreeCard { node: None, index: None }), steps(Goal::EmptyNode { node: None })],
        [0, 0]
    );
    assert_eq!(
        [steps(Goal::FreeCard { node: node1(), index: Some(0) }), steps(Goal::EmptyNode { node: node1() })],
        [1, 1]
    );
}

#[test]
fn a_replacement_avoids_the_card_of_a_pod_that_was_simply_deleted() {
    let mut scene = Scene::new();
    scene.world.watch(terminating(&scene.mover));
    assert_eq!(scene.world.offered(&replica("web-2")), ["node2"]);
}

#[test]
fn a_plan_that_the_cluster_has_outrun_evicts_nobody() {
    let outrun = |change: fn(&mut Scene), cause: &str| {
        let mut scene = Scene::new();
        let plan = scene.plan(Goal::PlaceWaitingPods);
        change(&mut scene);
        assert!(scene.adopt(plan).is_empty(), "{cause}");
        scene.assert_failed(cause);
    };
    outrun(|scene| drop(scene.world.run_on("node2", pod("late", 3000))), "no longer free");
    outrun(|scene| drop(scene.world.run_on("node1", pod("late", 3000))), "other pods have come");
    fn taint(scene: &mut Scene, name: &str) {
        let taints = json!([{"key": "maintenance", "effect": "NoSchedule"}]);
        scene.world.index.on_node(Event::Apply(typed(&with(node(name), &["spec", "taints"], taints))));
    }
    outrun(|scene| taint(scene, "node2"), "no longer free");
    outrun(|scene| taint(scene, "node1"), "no longer takes the pod");
    outrun(|scene| scene.world.delete(&scene.big), "no longer waits");
    outrun(
        |scene| scene.world.publish("node2", |inventory| inventory.cards[0].healthy = false),
        "no longer free",
    );
    outrun(
        |scene| {
            let path = ["metadata", "annotations", "karpenter.sh/do-not-disrupt"];
            scene.world.watch(with(scene.mover.clone(), &path, "true"));
        },
        "may no longer be moved",
    );

    let mut scene = Scene::new();
    scene.world.index.on_plan(Some(scene.plan(Goal::PlaceWaitingPods)), PLAN_LIMIT, scene.world.now);
    assert!(scene.advance(0).is_empty());
    scene.assert_failed("ran out of time");
}

#[test]
fn room_is_let_go_after_a_refused_eviction_and_when_its_pod_does_not_come() {
    let mut scene = Scene::new();
    scene.adopt(scene.plan(Goal::PlaceWaitingPods));
    assert_eq!(scene.advance(1), ["web-1"], "an eviction with no answer is repeated");
    scene.world.index.move_answered("web-1", Evicted::Refused("no".into()));
    assert!(scene.advance(1).is_empty());
    scene.assert_failed("a pod in the way stays");
    assert!(
        scene.world.index.layout_for_pods_since(scene.world.now).is_none(),
        "it is not tried again at once"
    );

    let mut scene = Scene::new();
    scene.evict_for(Goal::PlaceWaitingPods);
    scene.advance(600);
    assert_eq!(scene.outcomes(), [None, None], "the pod is still terminating");
    scene.world.delete(&scene.mover);
    scene.advance(1);
    scene.advance(120);
    scene.assert_failed("did not take its room");
}

#[test]
fn only_pods_that_will_be_replaced_and_lose_nothing_are_moved() {
    let annotated = |pod, key: &str, value: &str| with(pod, &["metadata", "annotations", key], value);
    let safe = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let with_volume = |volume| with(replica("a"), &["spec", "volumes"], json!([volume]));
    let of_job = || owned(pod("a", 4000), "Job", "a");
    let propose = |mover| Scene::with_mover(mover).world.index.layout().propose(&Goal::PlaceWaitingPods, 8);
    for (mover, reason) in [
        (pod("a", 4000), Immobile::NoController),
        (of_job(), Immobile::MayNotBeReplaced),
        (annotated(owned(pod("a", 4000), "DaemonSet", "a"), safe, "true"), Immobile::MayNotBeReplaced),
        (annotated(replica("a"), safe, "false"), Immobile::OptedOut),
        (annotated(replica("a"), "scheduler.aliquot.dev/resized", "true"), Immobile::Resized),
        (with_volume(json!({"emptyDir": {}})), Immobile::HasScratchData),
    ] {
        let proposal = propose(mover);
        assert!(
            proposal.steps.is_empty() && proposal.immobile.contains_key(&reason),
            "{reason:?}: {proposal:?}"
        );
    }
    let on_its_node_alone = with_volume(json!({"persistentVolumeClaim": {"claimName": "a"}}));
    assert!(propose(on_its_node_alone.clone()).steps.is_empty());
    for mover in [
        annotated(of_job(), safe, "true"),
        annotated(on_its_node_alone, safe, "true"),
        with_volume(json!({"emptyDir": {"medium": "Memory"}})),
    ] {
        assert_eq!(propose(mover).steps.len(), 1);
    }
}

#[test]
fn nobody_moves_against_a_budget_or_for_a_pod_that_its_quota_or_other_rules_may_bar() {
    let unhelped = |change: fn(&mut Scene)| {
        let mut scene = Scene::new();
        change(&mut scene);
        let proposal = scene.world.index.layout().propose(&Goal::PlaceWaitingPods, 8);
        assert!(proposal.steps.is_empty());
        proposal.unhelped[0].1
    };
    let budget = |scene: &mut Scene| {
        let metadata = json!({"name": "all", "namespace": "team"});
        scene
            .world
            .index
            .on_budget(Event::Apply(typed(&json!({"metadata": metadata, "spec": {"selector": {}}}))));
    };
    assert_eq!(unhelped(budget), Unhelped::NoMoves);
    assert_eq!(
        unhelped(|scene| scene.world.quota("q", json!({"hard": {"nvidia.com/gpumem": "9000"}}))),
        Unhelped::NoMoves
    );
    let host_port = |scene: &mut Scene| {
        let containers = json!([{"name": "main", "ports": [{"hostPort": 80}]}]);
        scene.world.watch(with(scene.big.clone(), &["spec", "containers"], containers));
    };
    assert_eq!(unhelped(host_port), Unhelped::UnknownRules);
}

#[test]
fn the_quota_that_a_moved_pod_frees_is_kept_for_its_replacement() {
    let mut scene = Scene::new();
    scene.world.delete(&scene.big);
    let limit =
        |scene: &mut Scene, mib: &str| scene.world.quota("q", json!({"hard": {"nvidia.com/gpumem": mib}}));
    let goal = Goal::FreeCard { node: None, index: None };
    limit(&mut scene, "7000");
    assert!(scene.plan(goal.clone()).steps.is_empty(), "the replacement would be over the quota");
    limit(&mut scene, "8000");
    scene.evict_for(goal);
    scene.world.delete(&scene.mover);
    assert!(scene.world.refusal(&pod("older", 1000)).reason.is_quota());
    assert_eq!(scene.world.offered(&replica("web-2")), ["node2"]);
}

#[test]
fn a_pod_that_waits_for_kept_quota_is_requeued_when_that_is_given_up_and_not_before() {
    let mut scene = Scene::with_kept_quota();
    let older = scene.world.queue(pod("older", 1000));
    for _ in 0..3 {
        assert!(scene.world.refusal(&older).reason.is_quota());
        assert!(scene.world.wait(1).requeue.is_empty());
    }
    scene.world.index.on_plan(None, Duration::ZERO, scene.world.now);
    assert_eq!(names(&scene.world.wait(1).requeue), ["older"]);
}

#[test]
fn a_resize_cannot_take_the_quota_that_a_moved_pod_frees() {
    let mut scene = Scene::with_kept_quota();
    scene.world.watch(with(scene.fixed, &["metadata", "annotations", "nvidia.com/gpumem"], "5000"));
    let resizes = scene.world.wait(1).resizes;
    assert!(matches!(resizes[..], [Resize::Refused { reason: ResizeReason::Quota(..), .. }]), "{resizes:?}");
    assert_eq!(scene.world.offered(&replica("web-2")), ["node2"]);
}

#[test]
fn nobody_moves_for_a_member_of_a_gang_and_a_stateful_set_moves_one_pod_at_a_time() {
    let mut scene = Scene::new();
    scene.world.watch(with(scene.big.clone(), &["metadata", "labels", keys::POD_GROUP], "ddp"));
    assert!(scene.plan(Goal::PlaceWaitingPods).steps.is_empty());

    for (kind, steps) in [("ReplicaSet", 1), ("StatefulSet", 0)] {
        let mut scene = Scene::with_mover(owned(pod("db-0", 1000), kind, "db"));
        scene.world.run_on("node1", owned(pod("db-1", 1000), kind, "db"));
        assert_eq!(scene.plan(Goal::PlaceWaitingPods).steps.len(), steps, "{kind}");
    }
}

#[test]
fn a_concurrent_pod_moves_to_its_namespaces_card_and_keeps_its_way_of_sharing() {
    let concurrent = |pod| with(pod, &["metadata", "annotations", "aliquot.dev/sharing"], "concurrent");
    let mut world = World::new();
    let mover = world.run_on("node1", concurrent(replica("web-1")));
    let fixed = world.run_on("node2", concurrent(pod("fixed", 4000)));
    let big = world.queue(pod("time-sliced", 1000));
    let mut scene = Scene { world, mover, fixed, big };
    scene.evict_for(Goal::PlaceWaitingPods);
    assert_eq!(scene.world.offered(&concurrent(replica("web-2"))), ["node2"]);
    let stranger = with(concurrent(pod("stranger", 1000)), &["metadata", "namespace"], "other");
    scene.world.refusal(&stranger);
}
