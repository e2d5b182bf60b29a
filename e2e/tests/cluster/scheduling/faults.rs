//! The test plays a kube-scheduler that repeats and misorders its calls, against the real API server.

use std::path::PathBuf;
use std::process::{Child, Stdio};

use aliquot_e2e::{Cluster, Outcome, Pod, SYSTEM_NAMESPACE, Value, eventually, json, try_run};

use super::fleet::{Fleet, NODES, grant, name, pod};

const PORT: u16 = 19395;

/// A way to the leader's verbs, such as only the cluster's admin can open.
struct Verbs<'a> {
    cluster: &'a Cluster,
    forward: Child,
}

impl<'a> Verbs<'a> {
    fn open(cluster: &'a Cluster, leader: &str) -> Self {
        let mut forward = cluster.command("kubectl");
        forward.args(["port-forward", "--namespace", SYSTEM_NAMESPACE, leader, &format!("{PORT}:9395")]);
        let verbs = Self { cluster, forward: forward.stdout(Stdio::null()).spawn().unwrap() };
        eventually("the port to be forwarded", || match verbs.try_call("filter", "{}") {
            Err(error) if error.contains("missing field `Pod`") => Ok(()),
            other => Err(format!("{other:?}")),
        });
        verbs
    }

    fn try_call(&self, verb: &str, body: &str) -> Outcome {
        let mut call = self.cluster.command("kubectl");
        // At this verbosity kubectl shows the body of an error.
        call.args([
            "create",
            "-v=8",
            "--server",
            &format!("http://127.0.0.1:{PORT}"),
            "--raw",
            &format!("/{verb}"),
            "-f",
            "-",
        ]);
        try_run(&mut call, body)
    }

    fn call(&self, verb: &str, body: &Value) -> Value {
        serde_json::from_str(&self.try_call(verb, &body.to_string()).unwrap()).unwrap()
    }

    fn filter(&self, pod: &Value) -> Value {
        self.call("filter", &json!({"Pod": pod, "NodeNames": NODES}))["NodeNames"].take()
    }

    /// The error, which is empty on success.
    fn bind(&self, pod: &Value, node: &str) -> Value {
        let (namespace, uid) = (&pod["metadata"]["namespace"], &pod["metadata"]["uid"]);
        self.call(
            "bind",
            &json!({"PodName": name(pod), "PodNamespace": namespace, "PodUID": uid, "Node": node}),
        )["Error"]
            .take()
    }
}

impl Drop for Verbs<'_> {
    fn drop(&mut self) {
        self.forward.kill().and_then(|()| self.forward.wait()).ok();
    }
}

/// The real kube-scheduler finds no node for it, so it never asks the extender.
fn parked(name: &str, memory_mib: u64) -> Pod {
    pod(name, memory_mib).on_node("nowhere")
}

#[test]
fn repeated_late_and_malformed_calls_change_nothing() {
    let cluster = Cluster::exclusive();
    let fleet = Fleet::new(&cluster, "replay", 1);
    let lease = cluster.get(&["lease", "aliquot-scheduler", "--namespace", SYSTEM_NAMESPACE]);
    let (leader, _) = lease["spec"]["holderIdentity"].as_str().unwrap().split_once('_').unwrap();
    let verbs = Verbs::open(&cluster, leader);
    fleet.namespace.submit([parked("replayed", 6000), parked("reborn", 3000)]);

    let replayed = fleet.namespace.pod("replayed");
    assert_eq!([verbs.filter(&replayed), verbs.filter(&replayed)], [json!([NODES[0]]), json!([NODES[0]])]);
    assert_eq!(verbs.bind(&replayed, NODES[0]), "");
    let granted = grant(&fleet.namespace.pod("replayed"), "main");
    assert_eq!(verbs.filter(&replayed), json!([NODES[0]]));
    assert_eq!(verbs.bind(&replayed, NODES[0]), "");
    assert_ne!(verbs.bind(&replayed, NODES[1]), "");

    let first_life = fleet.namespace.pod("reborn");
    let chosen = verbs.filter(&first_life);
    fleet.await_booked(9000);
    fleet.release("reborn");
    fleet.namespace.submit([parked("reborn", 1000)]);
    assert_ne!(verbs.bind(&first_life, chosen[0].as_str().unwrap()), "");
    assert_eq!(grant(&fleet.namespace.pod("reborn"), "main"), []);

    let stray_name = json!({"PodName": "a/../b", "PodNamespace": "default", "PodUID": "1", "Node": NODES[0]});
    for (verb, body, cause) in [
        ("filter", "{\"Pod\":".into(), "EOF while parsing"),
        ("prioritize", json!({"Pod": replayed}).to_string(), "set nodeCacheCapable"),
        ("bind", stray_name.to_string(), "not a valid name"),
        ("preempt", "[]".into(), "the call is malformed"),
    ] {
        let error = verbs.try_call(verb, &body).unwrap_err();
        assert!(error.contains(cause), "{verb}: {error}");
    }
    fleet.await_booked(6000);
    assert_eq!((granted.len(), grant(&fleet.namespace.pod("replayed"), "main")), (1, granted));

    let by_address = |port| {
        cluster.try_kubectl(&[
            "get",
            "--raw",
            &format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods/{leader}:{port}/proxy/readyz"),
        ])
    };
    by_address(9394).unwrap();
    assert!(by_address(9395).unwrap_err().contains("connection refused"), "the verbs are for the pod alone");
}

#[test]
fn a_terminating_pod_keeps_its_memory_and_the_pod_that_waits_is_told_why() {
    let cluster = Cluster::exclusive();
    let fleet = Fleet::new(&cluster, "waiting", 1);
    fleet.namespace.submit([pod("leaving", 7000).on_node(NODES[0]), pod("staying", 6000).on_node(NODES[1])]);
    fleet.await_bound(2);
    fleet.namespace.kubectl(&["delete", "pod", "leaving", "--grace-period=600", "--wait=false"]);

    fleet.namespace.submit([pod("waiting", 8000)]);
    let reason = "needs 8000 MiB; the most free is 4000 on paper2 card 0";
    fleet.namespace.await_event("waiting", &format!("NoRoom: {reason}"));
    fleet.namespace.await_event("waiting", &format!("2 {reason}"));
    let explained =
        cluster.try_aliquot(&["explain", "waiting", "--namespace", &fleet.namespace.name]).unwrap();
    for line in [
        "paper1  no    needs 8000 MiB; the most free is 3000 on paper1 card 0",
        "node1   no    needs the node label aliquot-test/paper=true",
    ] {
        assert!(explained.contains(line), "{explained}");
    }

    fleet.release("leaving");
    fleet.await_node("waiting");
    let explained = cluster.try_aliquot(&["explain", &format!("{}/waiting", fleet.namespace.name)]).unwrap();
    assert!(explained.contains("It is on paper1.\n  main: 8000 MiB and 0% compute on card 0"), "{explained}");
}

#[test]
fn memory_that_a_process_outside_kubernetes_holds_is_not_offered() {
    let cluster = Cluster::exclusive();
    let (namespace, node) = (cluster.namespace("outside"), aliquot_e2e::NODES[0]);
    let release = cluster.scratch("outside").join("release");
    // The script ends its own child, since killing `nsenter` would leave that running.
    let script = r#"aliquot-workload alloc=40Gi hold & until [ -e "$0" ]; do sleep 0.2; done; kill $!"#;
    let mut outsider = cluster.command_on(node, "sh");
    let outsider =
        Outsider(outsider.args(["-c", script]).arg(&release).stdout(Stdio::null()).spawn().unwrap(), release);
    eventually("the node to publish the outsider's memory", || {
        let inventory = cluster.get(&["node", node])["metadata"]["annotations"]["aliquot.dev/cards"].take();
        let inventory: Value = serde_json::from_str(inventory.as_str().unwrap()).unwrap();
        if inventory["cards"][0]["outsideMiB"].as_u64() >= Some(40 << 10) { Ok(()) } else { Err(inventory) }
    });

    let on_that_card = Pod::new("large", "true").annotate("nvidia.com/use-gpuuuid", &cluster.cards(node)[0]);
    namespace.submit([on_that_card.annotate("nvidia.com/gpumem", 60 << 10)]);
    namespace.await_event("large", "card 0, where processes outside Kubernetes hold");
    drop(outsider);
    namespace.await_event("large", "Granted: 61440 MiB");
}

/// A script that runs until the file exists.
struct Outsider(Child, PathBuf);

impl Drop for Outsider {
    fn drop(&mut self) {
        std::fs::write(&self.1, "").and_then(|()| self.0.wait()).ok();
    }
}
