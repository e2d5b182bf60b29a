//! The default policy: put a pod where it takes the least from the pods that will follow.
//!
//! A node's *worth* is the card memory on it that later pods can be expected to use, if they resemble
//! those seen so far. A placement costs the worth that it destroys: its own size, and whatever it
//! leaves unusable. docs/packing.md explains the terms.

mod lanes;
mod mix;
mod outlook;

use crate::{Cost, Demand, Host, Load, Node, Scorer};
use mix::Mix;
use outlook::Outlook;

/// The extra worth of a node on which every card is idle: a pod may want them all, or it may be scaled away.
const IDLE_NODE_PREMIUM: f32 = 0.01;
/// Between equal costs the fuller card wins, and then the fuller node.
const FULLER_CARD: f32 = 0.003;
const FULLER_NODE: f32 = 0.0005;
/// A survey reads every card, so the pods between two of them grow with the cluster.
const CARDS_PER_POD_BETWEEN_SURVEYS: usize = 24;
const MOST_PODS_BETWEEN_SURVEYS: usize = 256;

/// Learns the mix of pod shapes, and places each pod where it wastes the least for that mix.
#[derive(Debug, Default)]
pub struct LeastWaste {
    mix: Mix,
    outlook: Outlook,
    pods_until_survey: usize,
    /// The cards of one node are scored one after another.
    last: Option<Appraisal>,
}

/// A node as it stands.
#[derive(Clone, Copy, Debug)]
struct Appraisal {
    stamp: u64,
    kind: usize,
    room: Room,
    worth: f32,
}

/// What some cards offer.
#[derive(Clone, Copy, Debug, Default)]
struct Room {
    free_mib: f32,
    /// The MiB that later pods can be expected to take, if the host holds them.
    usable_mib: f32,
    /// Extra worth, for a model that some pods insist on.
    premium: f32,
    idle_cards: f32,
}

impl Scorer for LeastWaste {
    fn observe(&mut self, demand: &Demand) {
        self.mix.add(demand);
        self.pods_until_survey = self.pods_until_survey.saturating_sub(1);
    }

    fn survey(&mut self, nodes: &mut dyn Iterator<Item = &Node>) {
        if self.pods_until_survey > 0 {
            return;
        }
        self.outlook = Outlook::of(&self.mix, nodes.flat_map(Node::cards).filter(|card| card.is_open()));
        self.last = None;
        // At first the mix changes with every pod.
        let pods = (self.outlook.cards() / CARDS_PER_POD_BETWEEN_SURVEYS).min(self.mix.pods_seen());
        self.pods_until_survey = pods.clamp(1, MOST_PODS_BETWEEN_SURVEYS);
    }

    fn cost(&mut self, node: &Node, demand: &Demand, added: &[(usize, Load)]) -> Cost {
        let Some(before) = self.appraise(node) else { return 0 };
        let (mut room, mut left_on_cards) = (before.room, 0.0);
        for &(at, load) in added {
            let card = &node.cards()[at];
            let kind = self.outlook.kind_of(&card.card, before.kind);
            let after = self.outlook.room(kind, card, card.booked + load);
            room = room.plus(self.outlook.room(kind, card, card.booked), -1.0).plus(after, 1.0);
            left_on_cards += after.free_mib;
        }
        let lost = before.worth - self.worth(node, before.kind, room, node.host_free() - demand.host);
        (16.0 * (lost + FULLER_CARD * left_on_cards + FULLER_NODE * room.free_mib)) as Cost
    }
}

impl LeastWaste {
    /// `None` for a node with no open card, which has nothing to lose.
    fn appraise(&mut self, node: &Node) -> Option<Appraisal> {
        if let Some(last) = self.last.filter(|last| last.stamp == node.stamp()) {
            return Some(last);
        }
        let (mut kind, mut room) = (None, Room::default());
        for card in node.cards().iter().filter(|card| card.is_open()) {
            let guess = kind.or(self.last.map(|last| last.kind)).unwrap_or(0);
            let this_kind = *kind.insert(self.outlook.kind_of(&card.card, guess));
            room = room.plus(self.outlook.room(this_kind, card, card.booked), 1.0);
        }
        let worth = self.worth(node, kind?, room, node.host_free());
        self.last = Some(Appraisal { stamp: node.stamp(), kind: kind?, room, worth });
        self.last
    }

    fn worth(&self, node: &Node, kind: usize, room: Room, host: Host) -> f32 {
        let is_idle = room.idle_cards as usize == node.cards().len();
        let idle_premium = if is_idle { IDLE_NODE_PREMIUM * room.free_mib } else { 0.0 };
        self.outlook.within_host(kind, room, host) + room.premium + idle_premium
    }
}

impl Room {
    fn plus(self, other: Self, times: f32) -> Self {
        Self {
            free_mib: self.free_mib + times * other.free_mib,
            usable_mib: self.usable_mib + times * other.usable_mib,
            premium: self.premium + times * other.premium,
            idle_cards: self.idle_cards + times * other.idle_cards,
        }
    }
}
