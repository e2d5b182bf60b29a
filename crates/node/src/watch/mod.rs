//! The agent's main loop: read the driver, judge what it says, and hand out the results.

mod announce;
mod gather;
mod health;
mod history;
mod offer;
mod outside;
pub mod owner;
mod tenant;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aliquot_limits::CardUuid;
use aliquot_service::{Events, Readiness};
pub use health::Health;
use history::{History, Verdict};
use outside::Outside;
use tenant::Tenant;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::cluster::evict::Eviction;
use crate::cluster::publish::Publication;
use crate::cluster::{NodeInfo, Pods};
use crate::driver::{CardReading, Driver, Reading};
use crate::kubelet::Link;
use crate::kubelet::checkpoint::CheckpointFile;
use crate::kubelet::slots::Slots;
use crate::metrics::XidCounts;
use crate::report::{self, CardReport, Report, Violation};
use crate::settings::Settings;

const READ_EVERY: Duration = Duration::from_secs(2);
/// Starting NVML can take a second a card. A driver that takes longer than this is stuck.
const PATIENCE: Duration = Duration::from_secs(45);

pub struct Config {
    pub node_name: String,
    pub resource: String,
    pub settings: Settings,
    pub evict_for: Vec<Violation>,
}

pub struct Inputs {
    pub driver: Driver,
    pub checkpoint: Arc<CheckpointFile>,
    pub node: watch::Receiver<Option<NodeInfo>>,
    pub pods: watch::Receiver<Option<Pods>>,
    pub link: watch::Receiver<Link>,
}

pub struct Outputs {
    pub slots: watch::Sender<Slots>,
    pub publication: watch::Sender<Option<Publication>>,
    pub report: watch::Sender<Report>,
    pub evictions: mpsc::Sender<Eviction>,
    pub events: Events,
    pub xids: XidCounts,
    pub ready: Readiness,
}

pub struct Watch {
    config: Config,
    inputs: Inputs,
    outputs: Outputs,
    health: Health,
    outside: BTreeMap<CardUuid, Outside>,
    histories: BTreeMap<(String, String), History>,
}

impl Watch {
    pub fn new(config: Config, inputs: Inputs, outputs: Outputs, health: Health) -> Self {
        Self { config, inputs, outputs, health, outside: BTreeMap::new(), histories: BTreeMap::new() }
    }

    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut reading = Reading::default();
        loop {
            reading = match timeout(PATIENCE, self.inputs.driver.read()).await {
                Ok(reading) => reading?,
                Err(_) => reading.into_stuck(),
            };
            tokio::task::block_in_place(|| self.handle(reading.clone()));
            let Inputs { node, pods, link, .. } = &mut self.inputs;
            let synced = async {
                node.wait_for(Option::is_some).await.is_ok() && pods.wait_for(Option::is_some).await.is_ok()
            };
            // The scheduler should hear at once when the node opens or closes.
            tokio::select! {
                () = sleep(READ_EVERY) => {}
                Ok(()) = link.changed() => {}
                true = synced, if self.outputs.publication.borrow().is_none() => {}
            }
        }
    }

    fn handle(&mut self, mut reading: Reading) {
        let now = Instant::now();
        let link = *self.inputs.link.borrow_and_update();
        let labels = self.inputs.node.borrow().as_ref().map(|node| node.labels.clone());
        let settings = self.config.settings.for_node(&labels.clone().unwrap_or_default());
        let pods = self.inputs.pods.borrow().clone();
        let checkpoint = self.inputs.checkpoint.read();
        reading.cards.retain(|card| !settings.hides(card.info.index, card.info.uuid));

        let slot_count = settings.slots_per_card * reading.cards.len() as u32;
        let slots = offer::slots(slot_count, labels.is_some(), checkpoint.as_deref(), pods.as_ref());
        self.outputs.ready.set(link.serving || slots.is_empty());
        replace(&self.outputs.slots, slots);

        let mut publication = Publication::default();
        let mut report = Report {
            version: report::VERSION,
            driver_version: reading.driver_version,
            driver_error: reading.error,
            registered: link.serving,
            rival_plugin: link.rival,
            ..Report::default()
        };
        let tenants = pods.as_ref().map(|pods| gather::tenants(&reading.cards, pods, checkpoint.as_deref()));
        for card in &reading.cards {
            self.outputs.xids.add(card);
            let uncovered = tenants.as_ref().map(|tenants| outside::uncovered_bytes(card, tenants));
            let outside =
                uncovered.map_or(0, |bytes| self.outside.entry(card.info.uuid).or_default().steady(bytes));
            let entry = card_report(card, self.health.fault(card, now), outside);
            let open = entry.fault.is_none() && link.serving;
            publication.inventory.cards.push(offer::card(&card.info, &settings, outside, open));
            report.cards.push(entry);
        }
        for verdict in self.judge(tenants.as_deref().unwrap_or_default(), &reading.cards, now) {
            publication.shrinking.containers.extend(verdict.shrinking);
            report.containers.push(verdict.report);
        }

        let Config { node_name, resource, .. } = &self.config;
        announce::node_changes(
            &self.outputs.events,
            node_name,
            resource,
            &self.outputs.report.borrow(),
            &report,
        );
        self.outputs.report.send_replace(report);
        replace(&self.outputs.publication, (labels.is_some() && pods.is_some()).then_some(publication));
    }

    /// Also sends the events and evictions that the verdicts call for.
    fn judge(&mut self, tenants: &[Tenant], cards: &[CardReading], now: Instant) -> Vec<Verdict> {
        let (mut earlier, mut verdicts) = (std::mem::take(&mut self.histories), Vec::new());
        for tenant in tenants {
            let mut history = earlier.remove(&tenant.key()).unwrap_or_default();
            let mut verdict = history.judge(tenant, cards, &self.config.evict_for, now);
            self.histories.insert(tenant.key(), history);
            for (kind, text) in verdict.news.drain(..) {
                announce::violation(&self.outputs.events, &tenant.pod, kind, text);
            }
            if let Some(why) = verdict.evict.take() {
                // If the queue is full, the verdict comes again.
                let _ = self.outputs.evictions.try_send(Eviction { pod: tenant.pod.clone(), why });
            }
            verdicts.push(verdict);
        }
        verdicts
    }
}

/// Wakes the readers only for a real change.
fn replace<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|known| std::mem::replace(known, value) != *known);
}

pub fn card_report(card: &CardReading, fault: Option<String>, outside_bytes: u64) -> CardReport {
    CardReport {
        uuid: card.info.uuid.to_string(),
        index: card.info.index,
        model: card.info.model.clone(),
        memory_bytes: card.info.memory_bytes,
        used_bytes: card.used_bytes,
        outside_bytes,
        busy_percent: card.busy_percent,
        fault,
    }
}
