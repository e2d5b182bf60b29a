//! Checks the grants that are on the pods, and compares them with a replay.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use aliquot_model::{CardGrant, CardUuid, Mode, Policy, grants};
use aliquot_placement::{Demand, Node, place};
use aliquot_scheduler::PlacementPolicy;
use anyhow::ensure;
use kube::ResourceExt;

use crate::cluster::Cluster;
use crate::workload::{self, CARD_MIB, CARDS, HOST, Shape};

/// Each pod's cards, in the order of the pods' names.
pub struct Packing {
    pods: Vec<Vec<CardGrant>>,
    nodes: usize,
}

impl Packing {
    /// Fails if a card is overbooked, or a pod got other amounts than it asked for.
    pub async fn live(cluster: &Cluster, shapes: &[Shape], nodes: usize) -> anyhow::Result<Self> {
        let mut pods = Vec::new();
        for (pod, shape) in cluster.pods().await?.iter().zip(shapes) {
            let grant = grants::read(pod.annotations()).next().map(|(_, grant)| grant).transpose()?;
            let cards = grant.map(|grant| grant.cards().to_vec()).unwrap_or_default();
            let is_as_asked =
                |card: &CardGrant| (card.memory_mib, card.share) == (shape.memory_mib(), shape.percent);
            let has_all = cards.is_empty() || cards.len() == shape.cards as usize;
            ensure!(has_all && cards.iter().all(is_as_asked), "{} has a wrong grant", pod.name_any());
            pods.push(cards);
        }
        let mut sums = HashMap::<CardUuid, (u32, u32)>::new();
        for card in pods.iter().flatten() {
            let sum = sums.entry(card.uuid).or_default();
            *sum = (sum.0 + card.memory_mib, sum.1 + u32::from(card.share));
            ensure!(sum.0 <= CARD_MIB && sum.1 <= 100, "{} is overbooked", card.uuid);
        }
        Ok(Self { pods, nodes })
    }

    /// Places the pods one by one, as `aliquot simulate` does.
    pub fn replayed(shapes: &[Shape], count: usize) -> Self {
        let mut nodes: Vec<_> = (0..count).map(|node| Node::new(workload::cards(node), HOST)).collect();
        let mut scorer = PlacementPolicy::default().scorer();
        let place_one = |shape: &Shape| {
            let request = shape.request();
            let demand = Demand::new(&request, shape.host);
            scorer.observe(&demand);
            scorer.survey(&mut nodes.iter());
            let roomy = nodes.iter().enumerate().filter(|(_, node)| node.host_free().holds(shape.host));
            let found = roomy.filter_map(|(at, node)| Some((at, place(node, &demand, &mut *scorer)?)));
            let Some((at, placement)) = found.min_by_key(|(_, placement)| placement.cost) else {
                return Vec::new();
            };
            nodes[at].book(&demand, &placement);
            placement.grants(&nodes[at], &demand, Mode::default(), Policy::default())[0].cards().to_vec()
        };
        Self { pods: shapes.iter().map(place_one).collect(), nodes: count }
    }

    pub fn placed(&self) -> usize {
        self.pods.iter().filter(|cards| !cards.is_empty()).count()
    }

    pub fn compare(&self, replayed: &Self) {
        let same = self.pods.iter().zip(&replayed.pods).filter(|(live, replayed)| live == replayed).count();
        println!("  live:     {self}\n  replayed: {replayed}");
        println!("  {same} of {} pods have the same outcome in both; no card is overbooked", self.pods.len());
    }
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cards: BTreeSet<_> = self.pods.iter().flatten().map(|card| card.uuid).collect();
        let shares: f64 = self.pods.iter().flatten().map(|card| f64::from(card.share)).sum();
        let allocated = shares / (self.nodes * CARDS) as f64;
        write!(f, "{} pods on {} cards, {allocated:.2}% of the cluster allocated", self.placed(), cards.len())
    }
}
