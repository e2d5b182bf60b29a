//! Answers requests for readings, and loads NVML afresh while something is wrong.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use aliquot_limits::CardUuid;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet, Nvml};
use tokio::sync::oneshot::Sender;

use super::discover::{self, Found};
use super::{CardInfo, CardReading, GpuProcess, Reading};
use crate::report::NO_NVML;

/// A card that was reset or plugged in again has a new handle, which only a new session finds.
/// Starting one is slow, so the wait doubles while the fault lasts.
const FIRST_RELOAD: Duration = Duration::from_secs(3);
const LATEST_RELOAD: Duration = Duration::from_secs(60);
const MOST_XIDS_A_READING: usize = 256;
/// The number that NVML gives an Xid that it does not know.
const UNKNOWN_XID: u64 = 999;

pub fn serve(requests: &Receiver<Sender<Reading>>) {
    let (mut seen, mut reload_after) = (BTreeMap::new(), FIRST_RELOAD);
    loop {
        let nvml = Nvml::init();
        let mut session = nvml.as_ref().map(Session::open);
        let opened = Instant::now();
        loop {
            let Ok(answer) = requests.recv() else { return };
            let (mut reading, sound) = match &mut session {
                Ok(session) => session.read(),
                Err(error) => (Reading { error: Some(explain(error)), ..Reading::default() }, false),
            };
            add_missing_cards(&mut reading, &mut seen);
            let _ = answer.send(reading);
            if sound {
                reload_after = FIRST_RELOAD;
            } else if opened.elapsed() > reload_after {
                reload_after = LATEST_RELOAD.min(2 * reload_after);
                break;
            }
        }
    }
}

fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) => NO_NVML.into(),
        error => format!("cannot start NVML: {error}"),
    }
}

/// A card that vanishes stays in the list, so that it is reported rather than forgotten.
fn add_missing_cards(reading: &mut Reading, seen: &mut BTreeMap<CardUuid, CardInfo>) {
    for card in &reading.cards {
        seen.insert(card.info.uuid, card.info.clone());
    }
    for info in seen.values() {
        if !reading.cards.iter().any(|card| card.info.uuid == info.uuid) {
            let fault = Some("the driver no longer lists it".into());
            reading.cards.push(CardReading { info: info.clone(), fault, ..CardReading::default() });
        }
    }
    reading.cards.sort_by_key(|card| card.info.index);
}

struct Session<'nvml> {
    nvml: &'nvml Nvml,
    driver_version: Option<String>,
    count: u32,
    cards: Vec<(Found<'nvml>, Option<EventSet<'nvml>>)>,
    error: Option<String>,
}

impl<'nvml> Session<'nvml> {
    fn open(nvml: &'nvml Nvml) -> Self {
        let count = nvml.device_count();
        let uncounted = count.as_ref().err().map(|error| format!("cannot count the cards: {error}"));
        let count = count.unwrap_or(0);
        let (found, error) = discover::cards(nvml, count);
        // A set for each card: a registration that fails frees the set, and the other cards' with it.
        let cards = found.into_iter().map(|card| {
            let set = nvml.create_event_set().ok();
            let set =
                set.and_then(|set| card.device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok());
            (card, set)
        });
        let driver_version = nvml.sys_driver_version().ok();
        Self { nvml, driver_version, count, cards: cards.collect(), error: uncounted.or(error) }
    }

    /// The reading, and whether this session can go on.
    fn read(&mut self) -> (Reading, bool) {
        let cards: Vec<_> =
            self.cards.iter().map(|(card, events)| read_card(card, events.as_ref())).collect();
        let sound = self.error.is_none()
            && self.nvml.device_count().is_ok_and(|count| count == self.count)
            && cards.iter().all(|card| card.fault.is_none());
        (Reading { driver_version: self.driver_version.clone(), error: self.error.clone(), cards }, sound)
    }
}

fn read_card(card: &Found, events: Option<&EventSet>) -> CardReading {
    let mut reading = CardReading { info: card.info.clone(), ..CardReading::default() };
    reading.xids = events.map(xids).unwrap_or_default();
    match card.device.memory_info() {
        Ok(memory) => reading.used_bytes = Some(memory.used),
        Err(NvmlError::NotSupported | NvmlError::NoPermission | NvmlError::FailedToLoadSymbol(_)) => {}
        Err(error) => reading.fault = Some(error.to_string()),
    }
    if card.mig {
        reading.fault = Some("it is in MIG mode, which is not supported".into());
    } else if card.info.memory_bytes == 0 {
        reading.fault.get_or_insert("the driver does not give its memory size".into());
    }
    if reading.fault.is_none() {
        reading.processes = processes(&card.device);
        reading.busy_percent = card.device.utilization_rates().ok().map(|rates| rates.gpu);
    }
    reading
}

fn xids(events: &EventSet) -> Vec<u64> {
    let waiting = std::iter::from_fn(|| events.wait(0).ok()).take(MOST_XIDS_A_READING);
    waiting
        .filter_map(|event| match event.event_data? {
            XidError::Value(xid) => Some(xid),
            XidError::Unknown => Some(UNKNOWN_XID),
        })
        .collect()
}

/// A process that both computes and draws is in both lists, with the same figure.
fn processes(device: &Device) -> Vec<GpuProcess> {
    let mut bytes_by_pid = BTreeMap::new();
    let lists = [device.running_compute_processes(), device.running_graphics_processes()];
    for process in lists.into_iter().flatten().flatten() {
        let bytes = match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => bytes,
            UsedGpuMemory::Unavailable => 0,
        };
        let known = bytes_by_pid.entry(process.pid).or_insert(0);
        *known = bytes.max(*known);
    }
    bytes_by_pid.into_iter().map(|(pid, bytes)| GpuProcess { pid, bytes }).collect()
}
