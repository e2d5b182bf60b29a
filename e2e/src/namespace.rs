use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use crate::{Cluster, Outcome, Pod, eventually, run, try_run};

/// A test's own namespace. Dropping it frees what its pods booked, after describing them if the test failed.
pub struct Namespace<'a> {
    cluster: &'a Cluster,
    pub name: String,
}

impl<'a> Namespace<'a> {
    pub(crate) fn new(cluster: &'a Cluster, prefix: &str, security_level: &str) -> Self {
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {
                "generateName": format!("{prefix}-"),
                "labels": {"pod-security.kubernetes.io/enforce": security_level},
            },
        });
        let mut create = cluster.command("kubectl");
        create.args(["create", "--validate=false", "-f", "-", "-o", "jsonpath={.metadata.name}"]);
        let name = try_run(&mut create, &manifest.to_string()).expect("a namespace can be created");
        let namespace = Self { cluster, name };
        eventually("the default ServiceAccount", || {
            namespace.try_kubectl(&["get", "serviceaccount", "default"])
        });
        namespace
    }

    /// `kubectl`, in this namespace.
    pub fn command(&self) -> Command {
        let mut command = self.cluster.command("kubectl");
        command.args(["--namespace", &self.name]);
        command
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        run(self.command().args(arguments))
    }

    pub fn try_kubectl(&self, arguments: &[&str]) -> Outcome {
        try_run(self.command().args(arguments), "")
    }

    /// Creates any object, or a `List` of them.
    pub fn try_create(&self, manifest: &Value) -> Outcome {
        try_run(self.command().args(["create", "--validate=false", "-f", "-"]), &manifest.to_string())
    }

    /// Creates the pods, with one call of `kubectl`.
    #[track_caller]
    pub fn submit(&self, pods: impl IntoIterator<Item = Pod>) {
        let items: Vec<Value> = pods.into_iter().map(|pod| pod.0).collect();
        if let Err(error) = self.try_create(&json!({"apiVersion": "v1", "kind": "List", "items": items})) {
            panic!("pods were refused: {error}");
        }
    }

    /// Creates a GPU pod once a webhook can be reached. A kubelet that restarts marks its pods as not ready.
    #[track_caller]
    pub fn submit_when_admitted(&self, pod: Pod) {
        eventually("a webhook to answer", || match self.try_create(&pod.0) {
            Err(error) if error.contains("failed calling webhook") => Err(error),
            outcome => Ok(outcome),
        })
        .expect("the pod is admitted");
    }

    #[track_caller]
    pub fn pod(&self, name: &str) -> Value {
        self.cluster.get(&["pod", name, "--namespace", &self.name])
    }

    #[track_caller]
    pub fn pods(&self) -> Vec<Value> {
        self.cluster.list(&["pods", "--namespace", &self.name])
    }

    /// Waits for a phase such as `Running` or `Succeeded`, and returns the pod. Fails at once if the pod ends otherwise.
    #[track_caller]
    pub fn await_phase(&self, name: &str, phase: &str) -> Value {
        eventually(&format!("pod {name} to be {phase}"), || {
            let pod = self.pod(name);
            let now = pod["status"]["phase"].as_str().unwrap_or_default();
            assert!(
                now == phase || !matches!(now, "Succeeded" | "Failed"),
                "pod {name} is {now}, not {phase}"
            );
            if now == phase { Ok(pod) } else { Err(pod["status"].to_string()) }
        })
    }

    /// Waits until the pod's first container has logged `text`, and returns all that it has logged.
    #[track_caller]
    pub fn await_log(&self, name: &str, text: &str) -> String {
        eventually(&format!("pod {name} to log {text:?}"), || {
            containing(self.try_kubectl(&["logs", name])?, text)
        })
    }

    /// Waits until the pod's first container logs `text` once more than it has so far.
    #[track_caller]
    pub fn await_another_log(&self, name: &str, text: &str) {
        let count = || self.try_kubectl(&["logs", name]).map(|log| log.matches(text).count());
        let before = eventually(&format!("the log of pod {name}"), count);
        let what = format!("pod {name} to log {text:?} again");
        eventually(&what, || if count()? > before { Ok(()) } else { Err(format!("{before} times")) });
    }

    /// The pod's events, one a line, as `Reason: message`.
    pub fn events(&self, name: &str) -> String {
        let selector = format!("involvedObject.name={name}");
        let format = r#"jsonpath={range .items[*]}{.reason}: {.message}{"\n"}{end}"#;
        self.kubectl(&["get", "events", "--field-selector", &selector, "-o", format])
    }

    /// Waits until [`Namespace::events`] holds `text`, and returns them.
    #[track_caller]
    pub fn await_event(&self, name: &str, text: &str) -> String {
        eventually(&format!("an event on pod {name} with {text:?}"), || containing(self.events(name), text))
    }

    /// Waits until the pod's first container runs after this many restarts, and returns the pod.
    #[track_caller]
    pub fn await_restarts(&self, name: &str, count: u64) -> Value {
        eventually(&format!("pod {name} to run after {count} restarts"), || {
            let pod = self.pod(name);
            let status = &pod["status"]["containerStatuses"][0];
            let is_running = status["restartCount"] == count && status["state"]["running"].is_object();
            if is_running { Ok(pod) } else { Err(pod["status"].to_string()) }
        })
    }

    /// Runs a script in the pod's first container.
    pub fn try_exec(&self, name: &str, script: &str) -> Outcome {
        self.try_kubectl(&["exec", name, "--", "sh", "-c", script])
    }

    /// Deletes a pod, and waits until it is gone.
    #[track_caller]
    pub fn delete(&self, name: &str) {
        self.kubectl(&["delete", "pod", name, "--timeout=150s"]);
    }

    fn describe(&self) {
        let show = |arguments: &[&str]| {
            let output = self.try_kubectl(arguments).unwrap_or_else(|error| error);
            let lines: Vec<_> = output.lines().collect();
            eprintln!("{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        };
        show(&["get", "pods", "-o", "wide"]);
        show(&["get", "events", "--field-selector", "type=Warning"]);
        for pod in self.try_kubectl(&["get", "pods", "-o", "name"]).unwrap_or_default().lines().take(5) {
            show(&["logs", pod, "--all-containers", "--prefix", "--tail=10"]);
        }
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.describe();
        }
        // The namespace controller takes five seconds to start on the pods; the next test needs their cards sooner.
        let steps: [&[&str]; 2] = [
            &["delete", "namespace", &self.name, "--wait=false"],
            &["delete", "pods", "--all", "--grace-period=1", "--timeout=150s"],
        ];
        for step in steps {
            if let Err(error) = self.try_kubectl(step) {
                eprintln!("cleaning up {}: {error}", self.name);
            }
        }
    }
}

fn containing(output: String, text: &str) -> Outcome {
    if output.contains(text) { Ok(output) } else { Err(output) }
}
