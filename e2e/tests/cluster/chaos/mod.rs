//! Churns pods on contended cards while each component is killed in turn, and the release is upgraded
//! and rolled back. `CHAOS_PODS` sets how many pods must run to their end; `make chaos` asks for 500.

mod audit;
mod churn;
mod faults;
mod fleet;
mod mps;
mod promises;
mod upgrade;

use std::env;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use aliquot_e2e::{CARD_MIB, CARDS_PER_NODE, Cluster, NODES, Namespace, Pod, eventually, field};

use audit::Audit;
use faults::{FAULTS, RUN_FOLDER};
use mps::Team;

use crate::concurrent::Offer;

/// One process holds memory throughout, while children of the container allocate, launch and exit.
const RESIDENT: &str = "aliquot-workload alloc=1Gi hold >/dev/null & holder=$!
    round=0
    while kill -0 $holder && aliquot-workload alloc=1Gi kernel=5ms free >/dev/null &&
        aliquot-workload sizes | grep -q ' total_mib=4096 '; do
        round=$((round + 1)); echo round number=$round; sleep 1
    done
    exit 1";

/// Raises its flag when dropped, so that a panic in one thread ends the others.
struct RaiseOnDrop<'a>(&'a AtomicBool);

impl Drop for RaiseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// What a fault can reach while pods churn.
struct Storm<'a> {
    cluster: &'a Cluster,
    namespace: &'a Namespace<'a>,
    audit: &'a Mutex<Audit>,
    churn_has_ended: &'a AtomicBool,
}

impl Storm<'_> {
    fn completed(&self) -> usize {
        self.audit.lock().unwrap().completed
    }

    fn await_completions(&self, count: usize, after: &str) {
        let before = self.completed();
        eventually(&format!("pods to complete after \"{after}\""), || {
            assert!(!self.churn_has_ended.load(Ordering::Relaxed), "the churn has failed");
            match self.completed() - before {
                since if since >= count => Ok(()),
                since => Err(format!("{since} have")),
            }
        });
    }

    /// The names of the pods that match a field selector now.
    fn pods(&self, selector: &str) -> Vec<String> {
        let names = self.namespace.kubectl(&["get", "pods", "-o", "name", "--field-selector", selector]);
        names.lines().filter_map(|name| name.strip_prefix("pod/")).map(String::from).collect()
    }

    /// Those of them that are churned.
    fn tenants(&self, selector: &str) -> Vec<String> {
        self.pods(selector).into_iter().filter(|name| name.starts_with("tenant-")).collect()
    }

    /// To be called as soon as the node has been hit.
    fn expose_pods_on(&self, node: &str) {
        let bound = self.pods(&format!("spec.nodeName={node}"));
        self.audit.lock().unwrap().expose(bound.into_iter());
    }

    /// The pods that get their room check that they can use all of it.
    fn delete_running_pods_by_force(&self) {
        let running = eventually("a running pod", || match self.tenants("status.phase=Running") {
            names if names.is_empty() => Err("none runs"),
            names => Ok(names),
        });
        self.audit.lock().unwrap().excuse(&running);
        let mut delete = vec!["delete", "pods", "--force", "--grace-period=0", "--ignore-not-found"];
        delete.extend(running.iter().map(String::as_str));
        self.namespace.kubectl(&delete);
    }
}

/// Churns and audits pods while `disturb` runs.
fn churn_during(cluster: &Cluster, namespace: &Namespace, disturb: impl FnOnce(&Storm)) {
    let audit = Mutex::new(Audit::new(cluster));
    let (calm, churned) = (AtomicBool::new(false), AtomicBool::new(false));
    let started = Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| audit::follow(namespace, &audit, &churned));
        scope.spawn(|| {
            let _done = RaiseOnDrop(&churned);
            churn::run(namespace, &audit, &calm);
        });
        let _done = RaiseOnDrop(&calm);
        disturb(&Storm { cluster, namespace, audit: &audit, churn_has_ended: &churned });
    });

    let audit = audit.into_inner().unwrap();
    println!("in {} s, {}", started.elapsed().as_secs(), audit.summary());
    assert_eq!(audit.lost_from_the_queue(), []);
    assert!(audit.violations.is_empty(), "{:#?}", audit.violations);
    assert!(audit.fullest_mib > CARD_MIB * 3 / 4, "no card was contended, so this proves little");
}

#[test]
fn pods_keep_their_grants_while_everything_is_killed_in_turn() {
    let goal = env::var("CHAOS_PODS").map_or(40, |text| text.parse().expect("CHAOS_PODS is a number"));
    let cluster = Cluster::exclusive();
    let _offer = Offer(&cluster);
    cluster.install(&["--set=node.concurrent=true"]);
    let mut team = Team::start(&cluster);
    let namespace = cluster.namespace("chaos");
    let residents = start_residents(&namespace, "resident");
    fleet::start_movers(&namespace);
    churn_during(&cluster, &namespace, |storm| {
        storm.audit.lock().unwrap().withhold(&team.card);
        let calm = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| fleet::defragment(&cluster, &calm));
            for prefix in ["gang-a", "gang-b"] {
                scope.spawn(|| fleet::run_gangs(&namespace, storm.audit, prefix, &calm));
            }
            let _done = RaiseOnDrop(&calm);
            inject_faults(storm, &mut team, goal);
            eventually("a gang and a move, without which they are not tested", || {
                let promises = &storm.audit.lock().unwrap().promises;
                if promises.moved.is_empty() || promises.whole_gangs.is_empty() {
                    Err("one is missing")
                } else {
                    Ok(())
                }
            });
        });
    });
    namespace.kubectl(&["delete", "deployment", fleet::MOVER, "--cascade=foreground"]);
    residents.iter().for_each(|name| assert_still_working(&namespace, name));
    team.end();
    cluster.control(&["ready"]);
    assert_nothing_leaked(&cluster, &namespace);
}

fn inject_faults(storm: &Storm, team: &mut Team, goal: usize) {
    let mut nodes = NODES.iter().cycle();
    while storm.completed() < goal {
        // The number of faults is odd, so each hits the other node in the next round.
        for ((name, inject), node) in FAULTS.iter().zip(nodes.by_ref()) {
            println!("{:3} pods done: {name}", storm.completed());
            inject(storm, node);
            storm.await_completions(goal / 20, name);
            if (*name, *node) == (RUN_FOLDER, mps::NODE) {
                team.replace_failed_worker();
            }
            team.assert_undisturbed();
        }
        team.delete_a_busy_pod();
        team.crash_a_busy_pod();
    }
}

/// One on each node. Returns their names.
fn start_residents(namespace: &Namespace, prefix: &str) -> [String; 2] {
    let name = |node| format!("{prefix}-{node}");
    namespace
        .submit(NODES.map(|node| Pod::new(&name(node), RESIDENT).slice(4096, 5).on_node(node).restarting()));
    let names = NODES.map(name);
    names.iter().for_each(|name| drop(namespace.await_log(name, "round")));
    names
}

/// It has never restarted, and its limit holds.
fn assert_still_working(namespace: &Namespace, name: &str) {
    namespace.await_restarts(name, 0);
    let rounds: u32 = field(&namespace.await_log(name, "round"), "round", "number");
    namespace.await_log(name, &format!("number={}\n", rounds + 1));
}

/// Whole cards are granted only when nothing at all is booked on them.
fn assert_nothing_leaked(cluster: &Cluster, namespace: &Namespace) {
    namespace.kubectl(&["delete", "pods", "--all"]);
    let whole =
        |node| Pod::new(node, "exec aliquot-workload sizes hold").limit("nvidia.com/gpu", CARDS_PER_NODE);
    namespace.submit(NODES.map(|node| whole(node).on_node(node)));
    for node in NODES {
        namespace.await_log(node, "hold");
    }
    namespace.kubectl(&["delete", "pods", "--all"]);
    for node in NODES {
        eventually(&format!("{node} to remove its ledgers"), || match cluster.ledger_folders(node).len() {
            0 => Ok(()),
            left => Err(format!("{left} are left")),
        });
    }
}
