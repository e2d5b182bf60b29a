//! Accidents to the agent's files and to kubelet's. No container may run without its limit, and none is lost.

use aliquot_e2e::{Cluster, Namespace, PLUGIN_DIR, Pod, eventually, field, on_each_node, try_run};

use super::{AgentPaused, Restore, agent, await_diagnosis, await_health, await_metric};

/// Each runs in the agent's folder.
const DAMAGE: [(&str, &str); 4] = [
    ("corrupt", "for file in v1/libraries/* v1/containers/*/ld.so.preload; do echo garbage >$file; done"),
    ("folders", "for file in v1/libraries/* v1/containers/*/ld.so.preload; do rm $file; mkdir $file; done"),
    ("ledgers", "for file in v1/ledgers/*/ledger; do echo garbage >$file; done"),
    ("missing", "rm -rf ../aliquot /run/aliquot /run/cdi/aliquot-*"),
];

/// The agent is stopped meanwhile, or its repairs would race with the script's steps.
fn damage(cluster: &Cluster, node: &str, script: &str) {
    let agent = agent(cluster, node);
    cluster.try_signal(&agent, "STOP").unwrap();
    let mut shell = cluster.command_on(node, "sh");
    let outcome = try_run(shell.args(["-ec", &format!("cd {PLUGIN_DIR}/aliquot; {script}")]), "");
    cluster.try_signal(&agent, "CONT").unwrap();
    outcome.unwrap();
}

/// It tries to fill the card at each start, with no help from `LD_PRELOAD`.
fn tenant(name: &str, node: &str) -> Pod {
    let script = "env -u LD_PRELOAD aliquot-workload sizes fill=64Mi; exec sleep 600";
    Pod::new(name, script).slice(4096, 0).on_node(node).restarting()
}

#[track_caller]
fn assert_held(output: &str, most_mib: u64) {
    assert_eq!(field::<u64>(output, "sizes", "total_mib"), 4096, "{output}");
    assert!((1..=most_mib).contains(&field::<u64>(output, "fill", "held_mib")), "{output}");
}

#[track_caller]
fn assert_held_after_restarts(namespace: &Namespace, name: &str, restarts: u64) {
    namespace.await_restarts(name, restarts);
    assert_held(&namespace.await_log(name, "fill "), 4096);
}

#[test]
fn a_container_that_restarts_on_damaged_files_is_held_to_its_limit() {
    let cluster = Cluster::exclusive();
    on_each_node(|node| {
        let namespace = cluster.namespace("damage");
        namespace.submit(DAMAGE.map(|(name, _)| tenant(name, node)));
        DAMAGE.iter().for_each(|(name, _)| assert_held_after_restarts(&namespace, name, 0));
        for (name, script) in DAMAGE {
            let pod = namespace.pod(name);
            damage(&cluster, node, script);
            cluster.try_kill(&pod).unwrap();
            assert_held_after_restarts(&namespace, name, 1);
            if name == "corrupt" {
                // A container that runs on has the very files mounted that were damaged.
                await_metric(&cluster, node, "aliquot_node_repairs_total", &[], |count| count >= 5.0);
                assert_held(
                    &namespace.try_exec("missing", "aliquot-workload sizes fill=64Mi").unwrap(),
                    4096,
                );
            }
        }
    });
}

/// After its own restart, kubelet does not ask a plugin that has yet to register.
#[test]
fn a_container_waits_while_nobody_can_check_its_files() {
    let cluster = Cluster::exclusive();
    let _restore = Restore { cluster: &cluster, reinstall: false };
    on_each_node(|node| {
        let namespace = cluster.namespace("unchecked");
        namespace.submit([tenant(node, node)]);
        assert_held_after_restarts(&namespace, node, 0);
        let paused = AgentPaused::on(&cluster, node);
        cluster.sh(node, &format!("rm {PLUGIN_DIR}/aliquot/v1/libraries/*"));
        cluster.control(&["restart", node, "kubelet"]);
        eventually("kubelet to have admitted the pod again", || namespace.try_exec(node, "true"));
        namespace.submit([Pod::new("marker", "true").on_node(node)]);
        namespace.await_phase("marker", "Succeeded");
        cluster.try_kill(&namespace.pod(node)).unwrap();
        namespace.await_event(node, "aliquot/v1/ready");
        await_diagnosis(&cluster, &format!("{}/{node}: ", namespace.name));
        drop(paused);
        assert_held_after_restarts(&namespace, node, 1);
    });
}

#[test]
fn running_containers_and_new_pods_outlive_the_loss_of_kubelets_checkpoint_and_of_its_whole_folder() {
    let cluster = Cluster::exclusive();
    let _restore = Restore { cluster: &cluster, reinstall: false };
    on_each_node(|node| {
        let namespace = cluster.namespace("forgotten");
        let lose = |paths: &str| {
            cluster.control(&["stop", node, "kubelet"]);
            // The agent makes its socket and its folders anew meanwhile.
            cluster.sh(node, &format!("until rm -rf {paths}; do :; done"));
            cluster.control(&["start", node, "kubelet"]);
        };
        let shares_its_limit_with_its_first_process = || {
            let output =
                eventually("exec", || namespace.try_exec("busy", "aliquot-workload sizes fill=64Mi"));
            assert_held(&output, 2048);
        };
        let before = cluster.ledger_folders(node);
        let busy = Pod::new("busy", "exec aliquot-workload alloc=2Gi hold").slice(4096, 0).on_node(node);
        namespace.submit([busy, tenant("idle", node), tenant("gone", node)]);
        namespace.await_log("busy", "hold ");
        ["idle", "gone"].iter().for_each(|name| assert_held_after_restarts(&namespace, name, 0));
        let mut folders = cluster.ledger_folders(node);
        folders.retain(|folder| !before.contains(folder));
        namespace.delete("gone");

        lose(&format!("{PLUGIN_DIR}/kubelet_internal_checkpoint"));
        let left = || folders.iter().filter(|folder| folder.exists()).count();
        eventually("a sweep", || if left() < 3 { Ok(()) } else { Err("all are there") });
        shares_its_limit_with_its_first_process();
        assert_eq!(left(), 2, "only the ledger of the pod that is gone may be deleted");

        lose(&format!("{PLUGIN_DIR} /run/aliquot"));
        shares_its_limit_with_its_first_process();
        await_health(&cluster, node, [true, true]);
        namespace.submit_when_admitted(tenant("late", node));
        assert_held_after_restarts(&namespace, "late", 0);
        cluster.try_kill(&namespace.pod("idle")).unwrap();
        assert_held_after_restarts(&namespace, "idle", 1);
        await_metric(&cluster, node, "aliquot_container_enforced", &[("pod", "busy")], |held| held == 1.0);
        assert!(!namespace.events("busy").contains("GPUWithoutLibrary"));
    });
}
