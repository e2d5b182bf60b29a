//! Pods that share a card under MPS.

use aliquot_e2e::{Cluster, Namespace, Pod, eventually, field};

const NODE: &str = "node1";
/// It has work on the card whenever it may, so a death that is not made safe is likely to be a fault.
const BUSY: &str = "aliquot-workload sizes kernel=100ms burn";

/// The nodes offer concurrent sharing, until dropped.
pub struct Offer<'a>(pub &'a Cluster);

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        let outcome = self.0.try_control(&["install"]);
        if std::thread::panicking() {
            return;
        }
        assert!(outcome.is_ok(), "cannot put the values back: {outcome:?}");
        // The new agents publish their cards some time after Helm has returned.
        eventually("the nodes to withdraw the offer", || {
            if is_offered(self.0) { Err("a node still makes it") } else { Ok(()) }
        });
    }
}

fn is_offered(cluster: &Cluster) -> bool {
    cluster.kubectl(&["get", "nodes", "-o", "json"]).contains(r#"\"mpsClients\":48"#)
}

pub fn concurrent(name: &str, script: &str, card: &str) -> Pod {
    Pod::new(name, script).slice(4096, 20).annotate("aliquot.dev/sharing", "concurrent").on_card(card)
}

#[track_caller]
pub fn assert_undisturbed(namespace: &Namespace, name: &str) {
    namespace.await_another_log(name, "burn ");
    let status = &namespace.pod(name)["status"]["containerStatuses"][0];
    assert!(status["restartCount"] == 0 && status["state"]["running"].is_object(), "{status}");
}

#[test]
fn concurrent_pods_stop_safely_outlive_an_upgrade_and_keep_their_faults_to_their_namespace() {
    let cluster = Cluster::exclusive();
    let _offer = Offer(&cluster);
    let cards = cluster.cards(NODE);
    let (team, other) = (cluster.namespace("concurrent"), cluster.namespace("other"));
    let exec_busy = format!("exec {BUSY}");

    team.submit([concurrent("steady", &exec_busy, &cards[0]).restarting()]);
    team.await_event("steady", "needs concurrent sharing");
    cluster.install(&["--set=node.concurrent=true"]);
    assert_eq!(field::<u64>(&team.await_log("steady", "sizes "), "sizes", "total_mib"), 4096);
    assert!(is_offered(&cluster));

    other.submit([
        concurrent("beside", &exec_busy, &cards[1]).restarting(),
        concurrent("intruder", BUSY, &cards[0]),
    ]);
    team.submit([Pod::new("sliced", BUSY).slice(4096, 20).on_card(&cards[0])]);
    other.await_event("intruder", "only its namespace's concurrent pods");
    team.await_event("sliced", "runs concurrent pods");
    other.delete("intruder");
    team.delete("sliced");
    assert!(cluster.try_aliquot(&["top", "-n", &team.name]).unwrap().contains("burst, concurrent"));
    assert!(cluster.try_aliquot(&["explain", "-n", &team.name, "steady"]).unwrap().contains(", concurrent"));

    a_resize_moves_the_share(&team, &cards[0]);
    stopping_disturbs_nobody(&team, &cards[0]);

    // The image tagged `next` holds a library with another hash, and its upgrade replaces every agent.
    cluster.install(&["--set=node.concurrent=true,image.tag=next"]);
    cluster.control(&["restart", NODE, "kubelet"]);
    assert_undisturbed(&team, "steady");

    a_crash_is_named_and_recovered_from(&team, &cards[0]);
    assert_undisturbed(&other, "beside");
    assert!(!other.events("beside").contains("GPUSharedFault"));

    // Both daemons become unreachable, so they are replaced, and their clients restarted.
    cluster.sh(NODE, "mv /run/aliquot /run/aliquot.gone; rm -rf /run/aliquot.gone");
    await_recovery(&other, "beside", "burn ");
    eventually("one daemon for each namespace", || {
        let count = cluster.sh(NODE, "grep -las 'mps-control.-[f]' /proc/[0-9]*/cmdline | wc -l");
        if count.trim() == "2" { Ok(()) } else { Err(count) }
    });
}

/// Left alone, the simulated card is split evenly. The bounds are loose, since a busy machine starves these programs.
fn a_resize_moves_the_share(team: &Namespace, card: &str) {
    team.submit([concurrent("growing", "exec aliquot-workload kernel=20ms burn", card)]);
    team.await_log("growing", "burn ");
    let await_share = |wanted: std::ops::Range<f64>| {
        eventually(&format!("a share of {wanted:?} for three seconds"), || {
            let log = team.try_kubectl(&["logs", "growing", "--tail=3"])?;
            let is_wanted =
                |line: &&str| line.starts_with("burn ") && wanted.contains(&field(line, "burn", "share"));
            if log.lines().filter(is_wanted).count() == 3 { Ok(()) } else { Err(log) }
        });
    };
    await_share(30.0..60.0);
    team.kubectl(&["annotate", "--overwrite", "pod", "growing", "nvidia.com/gpucores=80"]);
    await_share(60.0..95.0);
    team.delete("growing");
}

fn stopping_disturbs_nobody(team: &Namespace, card: &str) {
    let leaving = |name, script: &str, grace_seconds: u32| {
        let pod = concurrent(name, script, card).grace_seconds(grace_seconds);
        pod.edit(|pod| pod["spec"]["securityContext"]["runAsUser"] = 2000.into())
    };
    // A shell that is a container's first process ignores SIGTERM, and does not pass it on.
    let (at_once, deaf) = (format!("exec {BUSY}"), format!("{BUSY}; sleep 600"));
    team.submit([leaving("polite", &at_once, 30), leaving("deaf", &deaf, 4), leaving("forced", &deaf, 30)]);
    for name in ["polite", "deaf", "forced"] {
        team.await_log(name, "sizes ");
    }
    team.await_log("polite", "burn ");
    assert!(!team.kubectl(&["logs", "polite"]).contains("takes turns"), "any UID has a seat at the board");
    team.kubectl(&["delete", "pod", "forced", "--force", "--grace-period=0"]);
    team.kubectl(&["delete", "pod", "polite", "deaf"]);
    assert_undisturbed(team, "steady");
    assert!(!team.events("steady").contains("GPUSharedFault"));
}

/// The script of a pod for [`crash`].
pub const CRASHING: &str = r#"aliquot-workload sizes kernel=100s burn & trap "kill -KILL $!" USR1
    echo burn started; while :; do sleep 0.2; done"#;

/// Has the pod kill its program, once the one kernel has begun.
pub fn crash(namespace: &Namespace, name: &str) {
    namespace.await_log(name, "sizes ");
    namespace.try_exec(name, "sleep 3; kill -USR1 1").unwrap();
}

fn a_crash_is_named_and_recovered_from(team: &Namespace, card: &str) {
    // It makes no more calls, so it would never notice the fault, and would keep the server closed.
    let idle = concurrent("idle", "aliquot-workload alloc=1Gi hold", card).restarting();
    team.submit([idle]);
    team.await_log("idle", "hold ");
    team.submit([concurrent("crashing", CRASHING, card)]);
    team.await_log("crashing", "burn ");
    crash(team, "crashing");
    for name in ["steady", "idle"] {
        team.await_event(name, "The likely cause is pod crashing");
    }
    await_recovery(team, "idle", "hold ");
    await_recovery(team, "steady", "burn ");
}

/// Waits until the pod's container has restarted, and has logged `text` since.
fn await_recovery(namespace: &Namespace, name: &str, text: &str) {
    eventually(&format!("pod {name} to work again"), || {
        let status = namespace.pod(name)["status"]["containerStatuses"][0].clone();
        let has_restarted = status["restartCount"] != 0 && status["state"]["running"].is_object();
        let works = has_restarted && namespace.try_kubectl(&["logs", name])?.contains(text);
        if works { Ok(()) } else { Err(status.to_string()) }
    });
}
