//! What the latest kinds of pod cost on each node. Pods come as replicas, and each changes only one node.

use aliquot_model::PodRequest;
use aliquot_placement::{Allowance, Cost, Demand, Host};
use foldhash::HashMap;

const MOST_DEMANDS: usize = 32;
/// Each booking retires a node's stamp. Past this many, a demand's costs are dropped.
const MOST_STAMPS: usize = 1 << 14;

/// By the node's stamp. `None` where the pod does not fit.
pub(super) type Costs = HashMap<u64, Option<Cost>>;

#[derive(Default)]
pub(super) struct Quotes {
    edition: u64,
    /// The latest is last.
    demands: Vec<(PodRequest, Host, Allowance, Costs)>,
}

impl Quotes {
    /// What is known for this demand, under this edition of the scorer's costs.
    pub fn of(&mut self, demand: &Demand, edition: u64) -> &mut Costs {
        if std::mem::replace(&mut self.edition, edition) != edition {
            self.demands.clear();
        }
        let known = self.demands.iter().rposition(|(request, host, allowance, _)| {
            (host, allowance, request) == (&demand.host, &demand.allowance, demand.request)
        });
        let entry = known.map(|at| self.demands.remove(at)).filter(|(.., costs)| costs.len() < MOST_STAMPS);
        if self.demands.len() == MOST_DEMANDS {
            self.demands.remove(0);
        }
        let fresh = || (demand.request.clone(), demand.host, demand.allowance, Costs::default());
        self.demands.push(entry.unwrap_or_else(fresh));
        let latest = self.demands.len() - 1;
        &mut self.demands[latest].3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_are_kept_for_one_demand_and_one_edition() {
        let (mut quotes, request) = (Quotes::default(), PodRequest::default());
        let demand = |cpu_milli| Demand::new(&request, Host { cpu_milli, memory_mib: 0 });
        quotes.of(&demand(1), 0).insert(7, Some(70));
        assert!(quotes.of(&demand(2), 0).is_empty());
        assert_eq!(quotes.of(&demand(1), 0)[&7], Some(70));
        assert!(quotes.of(&demand(1), 1).is_empty());
        (0..100).for_each(|cpu_milli| _ = quotes.of(&demand(cpu_milli), 1));
        assert_eq!(quotes.demands.len(), MOST_DEMANDS);
    }
}
