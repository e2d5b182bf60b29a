use std::sync::atomic::{AtomicU64, Ordering};

use aliquot_model::{Card, CardUuid};

use crate::{CardSet, Demand, Host, Load, Placement};

/// A node's cards and host resources, and what is booked on them.
#[derive(Clone, Debug)]
pub struct Node {
    cards: Vec<BookedCard>,
    host: Host,
    host_booked: Host,
    stamp: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BookedCard {
    pub card: Card,
    /// The operator closed it to new pods.
    pub cordoned: bool,
    pub booked: Load,
}

impl BookedCard {
    /// Whether it takes new pods at all.
    pub fn is_open(&self) -> bool {
        self.card.healthy && !self.cordoned
    }

    pub fn free_mib(&self) -> u32 {
        self.card.offered_mib().saturating_sub(self.booked.memory_mib)
    }

    pub fn free_share(&self) -> u32 {
        100u32.saturating_sub(self.booked.share)
    }

    /// Whether `added` fits beside what is booked.
    pub fn holds(&self, added: Load) -> bool {
        self.holds_beside(self.booked, added)
    }

    pub(crate) fn holds_beside(&self, booked: Load, added: Load) -> bool {
        let after = booked + added;
        after.memory_mib <= self.card.offered_mib()
            && after.share <= 100
            && after.containers <= self.card.slots
            && (after.exclusive == 0 || after.containers == 1)
    }
}

impl Node {
    /// An empty node. Cards past [`CardSet::CAPACITY`] are left out.
    pub fn new(cards: impl IntoIterator<Item = Card>, host: Host) -> Self {
        let empty = |card| BookedCard { card, cordoned: false, booked: Load::default() };
        let cards = cards.into_iter().take(CardSet::CAPACITY).map(empty).collect();
        Self { cards, host, host_booked: Host::default(), stamp: next_stamp() }
    }

    pub fn cards(&self) -> &[BookedCard] {
        &self.cards
    }

    pub fn position(&self, uuid: CardUuid) -> Option<usize> {
        self.cards.iter().position(|booked| booked.card.uuid == uuid)
    }

    /// The CPU and memory that pods may book in all.
    pub fn host(&self) -> Host {
        self.host
    }

    pub fn host_free(&self) -> Host {
        self.host - self.host_booked
    }

    /// Two nodes with one stamp are alike in every way, so a scorer can key a cache by it.
    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    pub fn cordon(&mut self, at: usize) {
        self.change().cards[at].cordoned = true;
    }

    pub fn book_card(&mut self, at: usize, load: Load) {
        let card = &mut self.change().cards[at];
        card.booked = card.booked + load;
    }

    pub fn release_card(&mut self, at: usize, load: Load) {
        let card = &mut self.change().cards[at];
        card.booked = card.booked - load;
    }

    pub fn book_host(&mut self, request: Host) {
        self.change().host_booked = self.host_booked + request;
    }

    pub fn release_host(&mut self, request: Host) {
        self.change().host_booked = self.host_booked - request;
    }

    /// Books the cards that [`place`](crate::place) chose on this node, and the pod's CPU and memory.
    pub fn book(&mut self, demand: &Demand, placement: &Placement) {
        for (at, load) in placement.loads(self, demand) {
            self.book_card(at, load);
        }
        self.book_host(demand.host);
    }

    fn change(&mut self) -> &mut Self {
        self.stamp = next_stamp();
        self
    }
}

fn next_stamp() -> u64 {
    static STAMPS: AtomicU64 = AtomicU64::new(1);
    STAMPS.fetch_add(1, Ordering::Relaxed)
}
