use aliquot_e2e::{Cluster, eventually, try_run};

/// Breaks something, on the given node where it has a choice.
type Fault = fn(&Cluster, &str);

pub const FAULTS: [(&str, Fault); 7] = [
    ("kill the device plugin", |cluster, node| kill(cluster, "node", Some(node))),
    ("kill every extender", |cluster, _| kill(cluster, "scheduler", None)),
    ("kill every webhook", |cluster, _| kill(cluster, "webhook", None)),
    ("kill kubelet", |cluster, node| drop(cluster.control(&["restart", node, "kubelet"]))),
    // The image tagged `next` holds a library with another hash.
    ("helm upgrade", |cluster, _| cluster.install(&["--set", "image.tag=next"])),
    ("kill the API server", |cluster, _| drop(cluster.control(&["restart", "control", "apiserver"]))),
    ("helm rollback", |cluster, _| {
        cluster.helm(&["rollback", "aliquot"]);
        cluster.control(&["ready"]);
    }),
];

/// Sends SIGKILL to a service's `aliquot` processes, on one node or on all.
fn kill(cluster: &Cluster, component: &str, only_on: Option<&str>) {
    eventually(&format!("a {component} to kill"), || {
        let mut killed = 0;
        for pod in cluster.service_pods(component) {
            let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
            let containers = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
            let ours = containers.filter(|container| container["name"] != "kube-scheduler");
            let ids =
                ours.filter_map(|container| container["containerID"].as_str()?.strip_prefix("containerd://"));
            for id in ids.filter(|_| only_on.is_none_or(|only| only == node)) {
                let mut ctr = cluster.command_on(node, "ctr");
                ctr.args(["--namespace", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", id]);
                killed += usize::from(try_run(&mut ctr, "").is_ok());
            }
        }
        if killed > 0 { Ok(()) } else { Err("none is running") }
    });
}
