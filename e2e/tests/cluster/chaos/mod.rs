//! Churns pods on contended cards while each component is killed in turn, and the release is upgraded
//! and rolled back. `CHAOS_PODS` sets how many pods must run to their end; `make chaos` asks for 500.

mod audit;
mod churn;
mod faults;

use std::env;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use aliquot_e2e::{CARD_MIB, CARDS_PER_NODE, Cluster, NODES, Namespace, Pod, eventually, field};

use audit::Audit;
use faults::FAULTS;

/// One process holds memory throughout, while children of the container allocate, launch and exit.
const RESIDENT: &str = "aliquot-workload alloc=1Gi hold >/dev/null & holder=$!
    round=0
    while kill -0 $holder && aliquot-workload alloc=1Gi kernel=5ms free >/dev/null; do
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

#[test]
fn pods_keep_their_grants_while_everything_is_killed_in_turn() {
    let goal = env::var("CHAOS_PODS").map_or(40, |text| text.parse().expect("CHAOS_PODS is a number"));
    let cluster = Cluster::exclusive();
    let namespace = cluster.namespace("chaos");
    namespace.submit(NODES.map(|node| Pod::new(&resident(node), RESIDENT).slice(4096, 5).on_node(node)));
    for node in NODES {
        namespace.await_log(&resident(node), "round");
    }

    let audit = Mutex::new(Audit::new(&cluster));
    let (calm, churned) = (AtomicBool::new(false), AtomicBool::new(false));
    let started = Instant::now();
    let mut injected = 0;
    thread::scope(|scope| {
        scope.spawn(|| audit::follow(&namespace, &audit, &churned));
        scope.spawn(|| {
            let _done = RaiseOnDrop(&churned);
            churn::run(&namespace, &audit, &calm);
        });

        let _done = RaiseOnDrop(&calm);
        let completed = || audit.lock().unwrap().completed;
        for round in 0.. {
            for (name, inject) in FAULTS {
                assert!(!churned.load(Ordering::Relaxed), "the churn has failed");
                println!("{:4}s, {:3} pods done: {name}", started.elapsed().as_secs(), completed());
                inject(&cluster, NODES[round % NODES.len()]);
                injected += 1;
                let before = completed();
                eventually(&format!("pods to complete after \"{name}\""), || match completed() - before {
                    since if since >= goal / 20 => Ok(()),
                    since => Err(format!("{since} have")),
                });
            }
            if completed() >= goal {
                break;
            }
        }
    });

    let audit = audit.into_inner().unwrap();
    println!("{injected} faults in {} s; {}", started.elapsed().as_secs(), audit.summary());
    assert!(audit.violations.is_empty(), "{:#?}", audit.violations);
    assert!(audit.fullest_mib > CARD_MIB * 3 / 4, "no card was contended, so this proves little");
    for node in NODES {
        assert_still_working(&namespace, &resident(node));
    }
    cluster.control(&["ready"]);
    assert_nothing_leaked(&cluster, &namespace);
}

fn resident(node: &str) -> String {
    format!("resident-{node}")
}

fn assert_still_working(namespace: &Namespace, name: &str) {
    assert_eq!(namespace.pod(name)["status"]["phase"], "Running", "{name}");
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
