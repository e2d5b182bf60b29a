//! Decides which cards are healthy.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use aliquot_limits::CardUuid;

use crate::driver::CardReading;

pub struct Health {
    ignored_xids: Vec<u64>,
    recovery: Duration,
    /// Each card's last Xid that counts.
    last_xid: BTreeMap<CardUuid, (u64, Instant)>,
}

impl Health {
    pub fn new(ignored_xids: Vec<u64>, recovery: Duration) -> Self {
        Self { ignored_xids, recovery, last_xid: BTreeMap::new() }
    }

    /// Why the card is unhealthy. It recovers once it answers and has had no such Xid for a while.
    pub fn fault(&mut self, card: &CardReading, now: Instant) -> Option<String> {
        if let Some(&xid) = card.xids.iter().rfind(|xid| !self.ignored_xids.contains(xid)) {
            self.last_xid.insert(card.info.uuid, (xid, now));
        }
        let recent = self.last_xid.get(&card.info.uuid).filter(|(_, at)| now <= *at + self.recovery);
        card.fault.clone().or(recent.map(|(xid, _)| format!("it raised Xid {xid}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn raising(xids: &[u64]) -> CardReading {
        CardReading { xids: xids.into(), ..CardReading::default() }
    }

    #[test]
    fn a_card_recovers_after_a_quiet_spell_and_only_if_it_answers() {
        let (mut health, start) = (Health::new(vec![13, 31], 5 * MINUTE), Instant::now());
        assert_eq!(health.fault(&raising(&[13, 31]), start), None);
        assert_eq!(health.fault(&raising(&[79, 13]), start).unwrap(), "it raised Xid 79");
        assert!(health.fault(&raising(&[48]), start + 4 * MINUTE).is_some());
        assert!(health.fault(&raising(&[]), start + 8 * MINUTE).is_some());
        let lost = CardReading { fault: Some("lost".into()), ..CardReading::default() };
        assert_eq!(health.fault(&lost, start + 10 * MINUTE).unwrap(), "lost");
        assert_eq!(health.fault(&raising(&[]), start + 10 * MINUTE), None);
    }
}
