//! The record of what each pod has booked and for how long, which `aliquot usage` reads from Prometheus.
//!
//! A *span* is a stretch of time in which a pod's booking did not change. Each is a series whose value is
//! the time up to which it has lasted. So the last sample says all, and no sum depends on when scrapes fall.
//!
//! Every replica keeps the record, from watches of its own, so a change of leader leaves no gap.

mod leaving;
mod pod;
mod record;

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

use aliquot_service::{Service, watch_backoff};
use anyhow::ensure;
use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Client};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use record::Record;
use tracing::warn;

use crate::metrics::encode_gauges;

/// By span.
pub const UNTIL_METRIC: &str = "aliquot_booking_until_timestamp_seconds";
/// By pod, once it has ended.
pub const END_METRIC: &str = "aliquot_booking_end_timestamp_seconds";
/// Present while a replica keeps the record. Its label `keys` has the pod labels that it records.
pub const RECORDER_METRIC: &str = "aliquot_booking_recorder_up";

/// With the finished ones, since a pod that left a narrower selection would look like one deleted by force.
const BOUND: &str = "spec.nodeName!=";

#[derive(Clone, Debug, clap::Args)]
pub struct UsageLabels {
    /// The pod labels that are recorded with each booking, for `aliquot usage --by label=KEY`
    #[arg(long = "usage-labels", value_name = "KEY,...", value_delimiter = ',')]
    keys: Vec<String>,
}

/// The metric label that holds a pod label, named as kube-state-metrics does.
pub fn label_name(key: &str) -> String {
    format!("label_{}", key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

pub(crate) fn start(service: &mut Service, client: Client, labels: &UsageLabels) -> anyhow::Result<()> {
    let keys: Vec<_> = labels.keys.iter().filter(|key| !key.is_empty()).cloned().collect();
    let names: Vec<_> = keys.iter().map(|key| label_name(key)).collect();
    for (at, name) in names.iter().enumerate() {
        ensure!(!names[..at].contains(name), "two keys of --usage-labels would both be recorded as {name}");
    }
    let recorder = Recorder { keys: keys.join(","), names, record: Arc::new(Mutex::new(Record::new(keys))) };
    service.tenant_registry().register_collector(Box::new(recorder.clone()));
    service.spawn("bookings", recorder.follow(client));
    Ok(())
}

#[derive(Clone, Debug)]
struct Recorder {
    keys: String,
    names: Vec<String>,
    record: Arc<Mutex<Record>>,
}

impl Recorder {
    async fn follow(self, client: Client) -> anyhow::Result<()> {
        let mut pods = pin!(
            watcher(Api::all(client.clone()), watcher::Config::default().fields(BOUND))
                .backoff(watch_backoff())
        );
        let mut nodes = pin!(watcher(Api::all(client), watcher::Config::default()).backoff(watch_backoff()));
        loop {
            let applied = tokio::select! {
                Some(event) = pods.next() => event.map(|event| self.record().on_event(event, now())),
                Some(event) = nodes.next() => event.map(|event| self.record().on_node(event, now())),
                else => return Ok(()),
            };
            if let Err(error) = applied {
                warn!(%error, "cannot watch the bookings");
            }
        }
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Recorder {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        let (record, now) = (self.record(), now());
        if !record.is_listed() {
            return Ok(());
        }
        let up = [([("keys", self.keys.as_str())], 1.0)];
        encode_gauges(&mut page, (RECORDER_METRIC, "1 while this replica records bookings"), up.into_iter())?;

        let spans = record
            .pods()
            .flat_map(|(uid, pod)| pod.spans(now).map(move |(span, until)| (uid, pod, span, until)));
        let series = spans.map(|(uid, pod, span, until)| {
            let mut labels = vec![
                ("namespace", pod.namespace.clone()),
                ("pod", pod.name.clone()),
                ("uid", uid.to_owned()),
                ("workload", pod.workload.clone()),
                ("since", format!("{:.3}", span.since)),
                ("seen", format!("{:.3}", span.seen)),
                ("memory_mib", span.amounts.memory_mib.to_string()),
                ("share", span.amounts.share.to_string()),
            ];
            labels.extend(self.names.iter().map(String::as_str).zip(pod.labels.iter().cloned()));
            (labels, until)
        });
        encode_gauges(&mut page, (UNTIL_METRIC, "The time up to which a pod had this booking"), series)?;

        let ends = record
            .pods()
            .filter_map(|(uid, pod)| Some(([("namespace", &*pod.namespace), ("uid", uid)], pod.ended(now)?)));
        encode_gauges(&mut page, (END_METRIC, "When a pod's booking ended"), ends)
    }
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
