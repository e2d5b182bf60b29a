use aliquot_e2e::{Cluster, PLUGIN_DIR, eventually};

use super::Storm;

/// Breaks something, on the given node where it has a choice.
type Fault = fn(&Storm, &str);

/// The only one of these faults that reaches MPS, whose sockets are there.
pub const RUN_FOLDER: &str = "delete the run folder";

pub const FAULTS: [(&str, Fault); 11] = [
    ("kill the device plugin", |storm, node| {
        kill(storm.cluster, "node", Some(node));
        storm.expose_pods_on(node);
    }),
    ("kill every extender", |storm, _| kill(storm.cluster, "scheduler", None)),
    ("kill every webhook", |storm, _| kill(storm.cluster, "webhook", None)),
    ("kill kubelet", |storm, node| restart_kubelet(storm, node, "true")),
    ("empty the store", |storm, node| delete(storm, node, &format!("{PLUGIN_DIR}/aliquot"))),
    // The image tagged `next` holds a library with another hash.
    ("helm upgrade", |storm, _| storm.cluster.install(&["--set", "image.tag=next,node.concurrent=true"])),
    (RUN_FOLDER, |storm, node| delete(storm, node, "/run/aliquot")),
    ("delete pods by force", |storm, _| storm.delete_running_pods_by_force()),
    ("kill the API server", |storm, _| drop(storm.cluster.control(&["restart", "control", "apiserver"]))),
    ("helm rollback", |storm, _| roll_back(storm.cluster)),
    ("lose kubelet's folder", |storm, node| restart_kubelet(storm, node, &format!("rm -rf {PLUGIN_DIR}"))),
];

pub fn roll_back(cluster: &Cluster) {
    cluster.helm(&["rollback", "aliquot"]);
    cluster.control(&["ready"]);
}

fn restart_kubelet(storm: &Storm, node: &str, meanwhile: &str) {
    storm.cluster.control(&["stop", node, "kubelet"]);
    storm.expose_pods_on(node);
    storm.cluster.sh(node, &format!("until {meanwhile}; do :; done"));
    storm.cluster.control(&["start", node, "kubelet"]);
}

/// In one step, since the agent makes it anew meanwhile.
fn delete(storm: &Storm, node: &str, folder: &str) {
    storm.cluster.sh(node, &format!("mv {folder} {folder}.gone; rm -rf {folder}.gone"));
    storm.expose_pods_on(node);
}

/// Sends SIGKILL to a service's `aliquot` processes, on one node or on all.
fn kill(cluster: &Cluster, component: &str, only_on: Option<&str>) {
    eventually(&format!("a {component} to kill"), || {
        let mut pods = cluster.service_pods(component);
        pods.retain(|pod| only_on.is_none_or(|node| pod["spec"]["nodeName"] == node));
        let killed = pods.iter().filter(|pod| cluster.try_kill(pod).is_ok()).count();
        if killed > 0 { Ok(()) } else { Err("none is running") }
    });
}
