//! Who may take room, and who makes it. Every process works this out for itself from the same claims.

use aliquot_limits::MIB;
use aliquot_pacer::{MILLISECOND, Nanos, SECOND};

use super::claim::Claim;

/// A process that has been silent for longer is stopped. It keeps what it has, and nobody waits for it.
const FRESH: Nanos = 2 * SECOND;
/// A process that has made no call for this long has no need of its stay.
const IDLE: Nanos = 250 * MILLISECOND;
/// Left free for what the driver takes unannounced.
const MARGIN: u64 = 64 * MIB;

/// The claims of all live processes, the caller's among them.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub now: Nanos,
    pub claims: &'a [Claim],
    /// What the card really has free.
    pub free: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    Room,
    /// This much must be parked first.
    Short(u64),
    /// There would be no room if all the others parked all that they can.
    Hopeless,
}

fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

impl<'a> Plan<'a> {
    fn fresh(self) -> impl Iterator<Item = &'a Claim> {
        self.claims.iter().filter(move |claim| self.now.abs_diff(claim.written_at) < FRESH)
    }

    /// What must leave the card before `more` can come.
    fn shortage(self, more: u64) -> u64 {
        let room = self.claims.iter().map(|claim| claim.room).min().unwrap_or(u64::MAX);
        let spare = room.saturating_sub(sum(self.claims.iter().map(|claim| claim.resident)));
        let excess = sum(self.claims.iter().map(|claim| claim.resident)).saturating_sub(room);
        let margin = if more > 0 { MARGIN } else { 0 };
        more.saturating_add(margin).saturating_sub(spare.min(self.free)).saturating_add(excess)
    }

    fn is_hopeless(self, asker: &Claim) -> bool {
        let others = || self.fresh().filter(|other| other.id != asker.id);
        self.shortage(asker.wanted) > sum(others().map(|other| other.movable))
    }

    /// Those who wait are served in order, apart from any whose turn could not come.
    fn queue(self) -> impl Iterator<Item = &'a Claim> {
        self.fresh().filter(move |claim| claim.wanted > 0 && (claim.taking || !self.is_hopeless(claim)))
    }

    pub fn prospect(self, me: &Claim) -> Prospect {
        let is_ahead =
            |other: &&Claim| other.taking || (other.wanted_since, other.id) < (me.wanted_since, me.id);
        let ahead =
            sum(self.queue().filter(|other| other.id != me.id).filter(is_ahead).map(|other| other.wanted));
        match self.shortage(ahead.saturating_add(me.wanted)) {
            0 => Prospect::Room,
            _ if self.is_hopeless(me) => Prospect::Hopeless,
            bytes => Prospect::Short(bytes),
        }
    }

    /// How much `me` should park: the longest idle go first, and only as far as the head of the queue needs.
    pub fn to_park(self, me: &Claim) -> u64 {
        // What a process is putting on the card shows in the card's figure before it does in its claim.
        if self.fresh().any(|claim| claim.taking) {
            return 0;
        }
        let head = self.queue().min_by_key(|claim| (claim.wanted_since, claim.id));
        let may_park = |claim: &Claim| {
            let is_staying = self.now < claim.stays_until && self.now.saturating_sub(claim.used_at) < IDLE;
            head.is_none_or(|head| head.id != claim.id) && !is_staying
        };
        let is_before = |other: &&Claim| may_park(other) && (other.used_at, other.id) < (me.used_at, me.id);
        let left = self
            .shortage(head.map_or(0, |head| head.wanted))
            .saturating_sub(sum(self.fresh().filter(is_before).map(|other| other.movable)));
        if may_park(me) { left.min(me.movable) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1024 * MIB;
    const NOW: Nanos = 100 * SECOND;

    fn holder(id: u64, gib: u64, idle_seconds: u64) -> Claim {
        let (resident, used_at) = (gib * GIB, NOW - idle_seconds * SECOND);
        Claim {
            id,
            written_at: NOW,
            room: 80 * GIB + MARGIN,
            resident,
            movable: resident,
            used_at,
            ..Claim::default()
        }
    }

    fn asker(id: u64, gib: u64, since: Nanos) -> Claim {
        Claim { wanted: gib * GIB, wanted_since: since, ..holder(id, 0, 0) }
    }

    fn plan(claims: &[Claim]) -> Plan<'_> {
        Plan { now: NOW, claims, free: u64::MAX }
    }

    fn parked_gib(claims: &[Claim]) -> Vec<u64> {
        claims.iter().map(|claim| plan(claims).to_park(claim) / GIB).collect()
    }

    #[test]
    fn the_longest_idle_parks_first_and_only_what_is_needed() {
        let claims = [holder(1, 32, 5), holder(2, 10, 60), holder(3, 32, 9), asker(4, 32, 1)];
        assert_eq!(parked_gib(&claims), [0, 10, 16, 0]);
        assert_eq!(plan(&claims).prospect(&claims[3]), Prospect::Short(26 * GIB));
    }

    #[test]
    fn a_busy_tenant_keeps_its_stay_and_an_idle_one_does_not() {
        let staying = |idle_seconds| Claim { stays_until: NOW + 1, ..holder(1, 60, idle_seconds) };
        assert_eq!(parked_gib(&[staying(0), asker(2, 60, 1)]), [0, 0]);
        assert_eq!(parked_gib(&[staying(1), asker(2, 60, 1)]), [40, 0]);
    }

    #[test]
    fn of_two_that_are_half_parked_the_later_makes_way() {
        let half = |id, since| Claim { wanted: 20 * GIB, wanted_since: since, ..holder(id, 40, 0) };
        assert_eq!(parked_gib(&[half(1, 7), half(2, 3)]), [20, 0]);
    }

    #[test]
    fn a_later_asker_leaves_room_for_an_earlier_or_taking_one() {
        let claims = [asker(1, 50, 1), asker(2, 50, 2), asker(3, 20, 0)];
        assert_eq!(claims.map(|claim| plan(&claims).prospect(&claim) == Prospect::Room), [true, false, true]);
        let raced = [asker(1, 50, 1), Claim { taking: true, ..asker(2, 50, 2) }];
        assert_ne!(plan(&raced).prospect(&raced[0]), Prospect::Room);
    }

    #[test]
    fn a_stopped_tenant_keeps_its_memory_and_a_hopeless_asker_holds_up_nobody() {
        let claims =
            [Claim { written_at: 0, ..holder(1, 50, 9) }, holder(2, 10, 9), asker(3, 40, 1), asker(4, 5, 2)];
        assert_eq!(plan(&claims).prospect(&claims[2]), Prospect::Hopeless);
        assert_eq!(plan(&claims).prospect(&claims[3]), Prospect::Room);
        assert_eq!(parked_gib(&claims), [0; 4]);
    }

    #[test]
    fn the_smallest_room_and_the_real_card_both_bind() {
        assert_eq!(parked_gib(&[holder(1, 40, 9), Claim { room: 60 * GIB, ..holder(2, 30, 1) }]), [10, 0]);
        let claims = [holder(1, 10, 9), asker(2, 8, 1)];
        assert_eq!(Plan { free: GIB + MARGIN, ..plan(&claims) }.to_park(&claims[0]), 7 * GIB);
    }
}
