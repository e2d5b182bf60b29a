use std::fmt;

use aliquot_placement::{Binpack, Cost, Demand, LeastWaste, Load, Node, Scorer, Spread};
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Policy {
    /// The scheduler's default: the place that leaves the most room that later pods can use
    #[default]
    LeastWaste,
    /// The fullest node and card that have room
    Binpack,
    /// The emptiest node and card
    Spread,
    /// The research baseline, which the scheduler does not offer: the least CPU and GPU left on the node
    BestFit,
}

impl Policy {
    pub(crate) fn scorer(self) -> Box<dyn Scorer> {
        match self {
            Self::LeastWaste => Box::new(LeastWaste::default()),
            Self::Binpack => Box::new(Binpack),
            Self::Spread => Box::new(Spread),
            Self::BestFit => Box::new(BestFit::default()),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

/// Free CPU and free GPU count equally, each as a part of the most that any node has.
#[derive(Default)]
struct BestFit {
    largest: Option<(f64, f64)>,
}

impl Scorer for BestFit {
    fn survey(&mut self, nodes: &mut dyn Iterator<Item = &Node>) {
        self.largest.get_or_insert_with(|| {
            let sizes = nodes.map(|node| (node.host().cpu_milli as f64, node.cards().len() as f64));
            sizes.fold((1.0, 1.0), |most, size| (size.0.max(most.0), size.1.max(most.1)))
        });
    }

    fn cost(&mut self, node: &Node, _: &Demand, added: &[(usize, Load)]) -> Cost {
        let (most_cpu, most_cards) = self.largest.unwrap_or((1.0, 1.0));
        let free =
            |at: usize| f64::from(node.cards()[at].free_mib()) / f64::from(node.cards()[at].card.memory_mib);
        let on_node = node.host_free().cpu_milli as f64 / most_cpu
            + (0..node.cards().len()).map(free).sum::<f64>() / most_cards;
        let on_cards: f64 = added.iter().map(|&(at, _)| free(at)).sum();
        // The node counts first, and then the fullest card.
        (on_node * 1e6) as Cost * 100_000 + (on_cards * 1e3) as Cost
    }
}
