use std::fs;
use std::os::unix::fs::MetadataExt;

use aliquot_e2e::{Cluster, Pod, Value, eventually, field};

use super::{Restore, agent, await_health, plugin_folder};

const NODE: &str = "node1";

/// Starts the API server again, even if the test fails.
struct ApiServerDown<'a>(&'a Cluster);

impl Drop for ApiServerDown<'_> {
    fn drop(&mut self) {
        self.0.try_control(&["start", "control", "apiserver"]).ok();
    }
}

/// The slots that kubelet has recorded, and when it last did.
fn recorded_slots(cluster: &Cluster) -> (Vec<String>, (i64, i64)) {
    let path = plugin_folder(cluster, NODE).join("kubelet_internal_checkpoint");
    let written = fs::metadata(&path).map(|file| (file.ctime(), file.ctime_nsec())).unwrap();
    let mut checkpoint: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let mut slots: Vec<String> =
        serde_json::from_value(checkpoint["Data"]["RegisteredDevices"]["nvidia.com/gpu"].take())
            .unwrap_or_default();
    slots.sort();
    (slots, written)
}

/// Waits until the plugin has made its socket anew, and kubelet has since recorded the same slots.
fn disturb(cluster: &Cluster, what: &str, action: impl FnOnce()) {
    let socket_made = || {
        fs::metadata(plugin_folder(cluster, NODE).join("aliquot.sock"))
            .map(|file| (file.ctime(), file.ctime_nsec()))
    };
    let ((slots, _), old_socket) = (recorded_slots(cluster), socket_made().unwrap());
    assert!(slots.len() >= 20, "{slots:?}");
    action();
    eventually(&format!("the plugin to register after {what}"), || {
        let (socket, (now, written)) =
            (socket_made().map_err(|error| error.to_string())?, recorded_slots(cluster));
        if socket != old_socket && written >= socket && now == slots {
            Ok(())
        } else {
            Err(format!("{now:?}"))
        }
    });
}

#[test]
fn pods_outlive_restarts_of_kubelet_and_of_the_plugin_without_the_api_server() {
    let cluster = Cluster::exclusive();
    let _restore = Restore { cluster: &cluster, reinstall: false };
    let namespace = cluster.namespace("restarts");
    let tenant = |name, mib| {
        Pod::new(name, "exec aliquot-workload sizes fill=64Mi hold").slice(mib, 0).on_node(NODE).restarting()
    };
    namespace.submit([tenant("steady", 2048), tenant("crashing", 3072)]);
    namespace.await_log("steady", "hold ");
    let first_run = namespace.await_log("crashing", "hold ");
    let (agent, crashing) = (agent(&cluster, NODE), namespace.await_phase("crashing", "Running"));

    {
        let _down = ApiServerDown(&cluster);
        cluster.control(&["stop", "control", "apiserver"]);
        disturb(&cluster, "its own crash", || drop(cluster.try_kill(&agent).unwrap()));
    }
    disturb(&cluster, "kubelet restarted twice", || {
        cluster.control(&["restart", NODE, "kubelet"]);
        cluster.control(&["restart", NODE, "kubelet"]);
    });

    cluster.try_kill(&crashing).unwrap();
    namespace.await_restarts("crashing", 1);
    let second_run = namespace.await_log("crashing", "hold ");
    assert_eq!(field::<u64>(&second_run, "sizes", "total_mib"), 3072);
    assert_eq!(field::<u64>(&second_run, "hold", "held_mib"), field::<u64>(&first_run, "hold", "held_mib"));
    namespace.await_restarts("steady", 0);

    await_health(&cluster, NODE, [true, true]);
    namespace.submit_when_admitted(tenant("late", 1024));
    assert_eq!(field::<u64>(&namespace.await_log("late", "hold "), "sizes", "total_mib"), 1024);
}
