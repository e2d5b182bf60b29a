//! One step of one card's pacer, made by the monitor.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use aliquot_ledger::CardRecord;
use aliquot_limits::Policy;
use aliquot_pacer::{Account, Arbiter, Charge, Heartbeat, Load, Nanos, Pacer, Room, SECOND};

use super::concurrent;
use crate::container::Card;
use crate::container::pacing::Stepper;
use crate::sys;
use crate::sys::table::scatter;

/// Gives the time of the next step, if one is needed soon.
pub fn step(card: &'static Card) -> Option<Nanos> {
    let pacing = &card.pacing;
    let mut qos = (*pacing.qos.lock())?;
    let container = card.container;
    if container.limits.is_observing() {
        qos.policy = Policy::Disable;
    }
    let mut stepper = pacing.stepper.lock();
    let seat = concurrent::seat(card, &mut stepper).map(|board| &board.seat);
    let Stepper { pacer, arbiter, table, others, was_in_flight } = &mut *stepper;
    let began = sys::now();
    table.keep_open(&card.container.limits.cards_folder, card.uuid, began);
    others.clear();
    table.read(|bytes, _| _ = Heartbeat::decode(bytes, began).map(|heartbeat| sys::push(others, heartbeat)));
    others.retain(|other| arbiter.as_ref().is_none_or(|arbiter| !arbiter.covers(other)));
    pacing.noted.clear();
    // The lock is held while a context ends. Its streams cannot be asked then, so the last answer stands.
    if let Some(asking) = pacing.asking.try_lock() {
        *was_in_flight = pacing.poll_all(&asking, !container.captures.any(), began);
    }
    container.check().ok()?;
    let seed = || scatter(sys::now() ^ u64::from(sys::pid()));
    let pacer = pacer.get_or_insert_with(|| Pacer::new(container.membership.ledger.identity(), seed()));

    let mut streams = pacing.streams.lock();
    let now = sys::now();
    let mut load = Load::new(*was_in_flight, streams.list.iter().any(|tracked| tracked.waiting > 0));
    streams.list.iter_mut().for_each(|tracked| tracked.backlog.add_to(&mut load, now));
    let is_open = streams.rule.open;
    let arbitrate =
        |arbiter: &mut Arbiter| Some(arbiter.step(now, qos, &mut load, is_open, streams.costs()?, seat));
    let verdict = arbiter.as_mut().and_then(arbitrate).unwrap_or_default();
    let charge = pacer.observe(now, qos, &load, streams.list.iter_mut().map(|t| &mut t.backlog), others);
    let account = apply(card.record, &verdict.charge(charge, qos), now);
    let decision = verdict.amend(pacer.decide(now, qos, &load, account, others));
    if decision.forgive {
        card.record.paid_until.fetch_min(now, AcqRel);
    }
    pacing.paced.store(decision.paced, Relaxed);
    (streams.rule, streams.idle) = (decision.rule, decision.next_step.is_none());
    streams.drop_idle(now);
    let has_room = streams.list.iter().any(|t| t.waiting > 0 && streams.room(t.id) == Room::Free);
    drop(streams);
    if has_room {
        pacing.room.raise();
    }
    table.write(&decision.heartbeat.encode());
    decision.next_step
}

fn apply(record: &CardRecord, charge: &Charge, now: Nanos) -> Account {
    // Reset an account that was written in the future: the ledger is from before the machine restarted.
    if record.account_written.swap(now, Relaxed) > now + SECOND {
        record.paid_until.store(0, Relaxed);
    }
    record.gpu_nanos.fetch_add(charge.used, Relaxed);
    record.waited_nanos.fetch_add(charge.waited, Relaxed);
    let _ = record.paid_until.fetch_update(AcqRel, Acquire, |word| Some(charge.pay(word)));
    let _ = record.recent_use.fetch_update(AcqRel, Acquire, |word| Some(charge.record(word)));
    Account { paid_until: record.paid_until.load(Acquire), recent_use: record.recent_use.load(Acquire) }
}
