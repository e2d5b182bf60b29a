//! Follows every change of the namespace's pods, and keeps its own account of the cards.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use aliquot_e2e::{CARD_MIB, Cluster, NODES, Namespace, Value};

use super::promises::{Promises, was_evicted};

const SLOTS: u64 = 10;

#[derive(Default)]
pub struct Audit {
    node_of_card: BTreeMap<String, &'static str>,
    pods: BTreeMap<String, Value>,
    first_grants: BTreeMap<String, String>,
    judged: BTreeSet<String>,
    excused: usize,
    /// The pods that had been bound when their node was hit. Kubelet may drop these, and no others.
    exposed: BTreeSet<String>,
    dropped: BTreeMap<String, String>,
    /// The release that runs does not keep pods from a node whose agent is down.
    pub exposes_all: bool,
    pub completed: usize,
    pub fullest_mib: u64,
    pub violations: BTreeSet<String>,
    pub promises: Promises,
}

impl Audit {
    pub fn new(cluster: &Cluster) -> Self {
        let cards =
            NODES.into_iter().flat_map(|node| cluster.cards(node).into_iter().map(move |card| (card, node)));
        Self { node_of_card: cards.collect(), ..Self::default() }
    }

    /// Another namespace's concurrent pods have this card, so it has no room for these, and none may get it.
    pub fn withhold(&mut self, card: &str) {
        self.node_of_card.remove(card);
    }

    /// The names of the churned pods that exist, and of those among them that have ended.
    pub fn tenants(&self) -> (Vec<String>, Vec<String>) {
        let present: Vec<_> = self.pods.keys().filter(|name| name.starts_with("tenant-")).cloned().collect();
        let ended = present.iter().filter(|name| has_ended(&self.pods[*name])).cloned().collect();
        (present, ended)
    }

    pub fn have_ended(&self, names: &[String]) -> bool {
        names.iter().all(|name| self.pods.get(name).is_some_and(has_ended))
    }

    /// These pods are about to be deleted, so how they end says nothing.
    pub fn excuse(&mut self, names: &[String]) {
        for name in names {
            self.excused += usize::from(self.judged.insert(name.clone()));
        }
    }

    pub fn expose(&mut self, names: impl Iterator<Item = String>) {
        self.exposed.extend(names);
    }

    /// The pods that kubelet dropped though they were still queued when their node was hit, and why.
    pub fn lost_from_the_queue(&self) -> Vec<(&String, &String)> {
        self.dropped.iter().filter(|(name, _)| !self.exposed.contains(*name)).collect()
    }

    pub fn summary(&self) -> String {
        let Self { completed, excused, fullest_mib, .. } = self;
        let turned_away = self.dropped.len();
        format!(
            "{completed} pods completed, up to {excused} were deleted early, kubelet dropped {turned_away} that were starting; \
             the fullest card had {fullest_mib} of {CARD_MIB} MiB booked; {} gangs started, and {} pods were moved",
            self.promises.whole_gangs.len(),
            self.promises.moved.len()
        )
    }

    fn replace_all(&mut self, pods: &[Value]) {
        self.pods.clear();
        pods.iter().for_each(|pod| self.apply(pod, false));
    }

    fn apply(&mut self, pod: &Value, deleted: bool) {
        let name = text(&pod["metadata"]["name"]).to_owned();
        if let Err(fault) = self.check_grant(&name, pod).and_then(|()| self.check_outcome(&name, pod)) {
            self.violations.insert(format!("{name}: {fault}"));
        }
        if deleted {
            self.pods.remove(&name);
        } else {
            self.pods.insert(name, pod.clone());
        }
        let owed = self.promises.owed(pod, &self.pods);
        self.check_cards(&owed);
    }

    fn check_grant(&mut self, name: &str, pod: &Value) -> Result<(), String> {
        let Some(node) = pod["spec"]["nodeName"].as_str() else { return Ok(()) };
        let line = annotation(pod, "grant.aliquot.dev/main");
        let first = self.first_grants.entry(name.into()).or_insert_with(|| line.into());
        if first != line {
            return Err(format!("the grant changed from {first:?} to {line:?}"));
        }
        let (card, memory, share) = grant(pod).ok_or_else(|| format!("bound with the grant {line:?}"))?;
        let asked = (annotation(pod, "nvidia.com/gpumem"), annotation(pod, "nvidia.com/gpucores"));
        if (Ok(memory), Ok(share)) != (asked.0.parse(), asked.1.parse()) {
            return Err(format!("asked for {asked:?} and got {line:?}"));
        }
        if self.node_of_card.get(card) != Some(&node) {
            return Err(format!("is on {node}, where it may not have the card {card}"));
        }
        Ok(())
    }

    fn check_outcome(&mut self, name: &str, pod: &Value) -> Result<(), String> {
        let status = &pod["status"];
        if !has_ended(pod) || was_evicted(pod) || !self.judged.insert(name.into()) {
            return Ok(());
        }
        if status["phase"] == "Succeeded" {
            self.completed += usize::from(name.starts_with("tenant-"));
        } else if kubelet_dropped(status) {
            let why = format!("{} {}", status["message"], status["containerStatuses"][0]["state"]);
            self.dropped.insert(name.into(), why);
            self.exposed.extend(self.exposes_all.then(|| name.into()));
        } else {
            return Err(format!("failed: {} {}", status["message"], status["containerStatuses"][0]["state"]));
        }
        Ok(())
    }

    /// No card is overbooked, and each pod that is `owed` room would fit one.
    fn check_cards(&mut self, owed: &[Value]) {
        let mut booked: BTreeMap<&str, (u64, u64, u64)> =
            self.node_of_card.keys().map(|card| (card.as_str(), (0, 0, 0))).collect();
        let stopped = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"].is_object();
        for (card, memory, share) in
            self.pods.values().filter(|pod| !has_ended(pod) && !stopped(pod)).filter_map(grant)
        {
            let sums = booked.entry(card).or_default();
            *sums = (sums.0 + memory, sums.1 + share, sums.2 + 1);
        }
        for pod in owed {
            let asks = |key| annotation(pod, key).parse::<u64>().expect("the pod asks by annotation");
            let has_room = |&(memory, share, tenants): &(u64, u64, u64)| {
                memory + asks("nvidia.com/gpumem") <= CARD_MIB
                    && share + asks("nvidia.com/gpucores") <= 100
                    && tenants < SLOTS
            };
            if !booked.values().any(has_room) {
                self.violations
                    .insert(format!("no room is left for {} or its replacement", pod["metadata"]["name"]));
            }
        }
        for (card, (memory, share, tenants)) in booked {
            self.fullest_mib = self.fullest_mib.max(memory);
            if memory > CARD_MIB || share > 100 || tenants > SLOTS {
                self.violations
                    .insert(format!("{card} is overbooked: {memory} MiB, {share}%, {tenants} tenants"));
            }
        }
    }
}

/// Feeds the audit until `stop`. It lists again only when a watch cannot resume, as after the API server's death.
pub fn follow(namespace: &Namespace, audit: &Mutex<Audit>, stop: &AtomicBool) {
    let path = format!("/api/v1/namespaces/{}/pods", namespace.name);
    let mut version = None;
    while !stop.load(Ordering::Relaxed) {
        let Some(since) = &version else {
            match namespace
                .try_kubectl(&["get", "--raw", &path])
                .map(|text| serde_json::from_str::<Value>(&text))
            {
                Ok(Ok(list)) => {
                    audit.lock().unwrap().replace_all(list["items"].as_array().expect("a list has items"));
                    version = Some(text(&list["metadata"]["resourceVersion"]).to_owned());
                }
                _ => sleep(Duration::from_millis(500)),
            }
            continue;
        };
        let url = format!("{path}?watch=true&timeoutSeconds=3&resourceVersion={since}");
        let mut command = namespace.command();
        let mut watch = command
            .args(["get", "--raw", &url])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let lines = BufReader::new(watch.stdout.take().unwrap()).lines().map_while(Result::ok);
        for event in lines.map_while(|line| serde_json::from_str::<Value>(&line).ok()) {
            version = event["object"]["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            if event["type"] != "ERROR" {
                audit.lock().unwrap().apply(&event["object"], event["type"] == "DELETED");
            }
        }
        if !watch.wait().unwrap().success() {
            version = None;
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn annotation<'a>(pod: &'a Value, key: &str) -> &'a str {
    text(&pod["metadata"]["annotations"][key])
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

/// Kubelet fails a pod that arrives while it has no device plugin, or whose start something cuts short.
fn kubelet_dropped(status: &Value) -> bool {
    let ending = &status["containerStatuses"][0]["state"]["terminated"];
    matches!(text(&status["reason"]), "UnexpectedAdmissionError" | "OutOfnvidia.com/gpu")
        || ending["reason"] == "StartError"
}

/// The card, MiB and share of a pod's grant. Read here, so that the product does not check itself.
fn grant(pod: &Value) -> Option<(&str, u64, u64)> {
    let word =
        annotation(pod, "grant.aliquot.dev/main").split(' ').find_map(|word| word.strip_prefix("card="))?;
    let mut parts = word.split(':');
    Some((parts.next()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}
