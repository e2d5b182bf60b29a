//! What the extender knows of the cluster, and every decision that it takes. Nothing here does I/O or
//! reads the clock. Grants live on pods alone, so all of it is rebuilt from the API server.
//!
//! The state is held by parts with one job each. None of them knows of [`Index`].
//!
//! | Part | Job |
//! |---|---|
//! | [`Cache`] | The nodes, the pods, and the room that each pod has booked |
//! | [`Quotas`] | What each namespace may still book |
//! | [`Agents`] | Whether each node's agent can admit a pod |
//! | [`Reservations`] | How far each unbound pod has come, and how long its room is held |
//! | [`Queue`], [`Holds`] | The pods that found no node, and the room that is kept for the first of them |
//! | [`Gangs`] | The pods that get their cards together, and how far each gang has come |
//! | [`Moves`] | The defragmentation that is under way, and the room that it keeps |
//! | [`Ranker`] | The best nodes and cards for a pod |
//! | [`Preemptor`] | Whom to evict |
//! | [`Resizer`] | New grants for running pods |
//! | [`Requeuer`] | Which refused pods now fit |
//!
//! `Index` leads each input through them: watch events in `events`, kube-scheduler's calls in `filter`,
//! `preempt` and `bind`, and the passing of time in `reconcile`. `scale_down` and `scale_up` plan for
//! autoscalers, and `layout` for defragmentation. Its answers are typed, and `crate::wording` puts them into words.

mod agents;
mod bind;
mod budgets;
mod cache;
mod events;
mod filter;
mod findings;
mod gangs;
mod holding;
mod kept;
mod layout;
mod listed;
mod movers;
mod moves;
mod preempt;
mod preemptor;
mod queue;
mod quotas;
mod ranker;
mod reasons;
mod reconcile;
mod requeuer;
mod reservations;
mod resize;
mod scale_down;
mod scale_up;
mod score_cache;
mod settings;
mod views;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use aliquot_placement::{Allowance, Holds, Scorer};

pub use agents::{AgentAnswer, AgentCheck};
pub use bind::{Bind, CardLeft, Write};
pub use cache::{PodRef, fingerprint};
pub use filter::{FilterResult, Refusal};
pub use findings::{Finding, Starved, Ungranted};
pub use gangs::{ASSEMBLY, GangName, Size, SizeQuery};
pub use layout::{Goal, Layout, Proposal, Unhelped};
pub use moves::{Evicted, MoveEviction, PLAN_LIMIT};
pub use preempt::Eviction;
pub use quotas::{QuotaKey, QuotaUse};
pub use reasons::{Basis, BindError, FilterReason, GangReason, NodeReason, ResizeReason};
pub use reservations::Written;
pub use resize::{GrantChange, Resize, ResizePatch};
pub use scale_down::MarkPatch;
pub use scale_up::Backlog;
pub use settings::{Settings, SpareFirst};
pub use views::CardFigures;

use agents::Agents;
use cache::Cache;
use gangs::Gangs;
use moves::Moves;
use preemptor::Preemptor;
use queue::Queue;
use quotas::Quotas;
use ranker::Ranker;
use requeuer::Requeuer;
use reservations::Reservations;
use resize::Resizer;

type Uid = Arc<str>;
type NodeName = Arc<str>;

pub struct Index {
    settings: Settings,
    cache: Cache,
    quotas: Quotas,
    agents: Agents,
    reservations: Reservations,
    queue: Queue,
    holds: Holds<NodeName>,
    gangs: Gangs,
    moves: Moves,
    ranker: Ranker,
    preemptor: Preemptor,
    resizer: Resizer,
    requeuer: Requeuer,
    /// For the next round to tell of.
    ungranted: Vec<Ungranted>,
}

impl Index {
    pub fn new(settings: Settings, scorer: Box<dyn Scorer + Send>) -> Self {
        Self {
            holds: Holds::new(settings.keep_room_after.unwrap_or_default()),
            settings,
            cache: Cache::default(),
            quotas: Quotas::default(),
            agents: Agents::default(),
            reservations: Reservations::default(),
            queue: Queue::default(),
            gangs: Gangs::default(),
            moves: Moves::default(),
            ranker: Ranker::new(scorer),
            preemptor: Preemptor::default(),
            resizer: Resizer::default(),
            requeuer: Requeuer::default(),
            ungranted: Vec::new(),
        }
    }

    fn allowance(&self, uid: &str) -> Allowance {
        self.moves.allowance_of(uid, &self.quotas, &self.cache)
    }

    fn mark_refused(&mut self, uid: &str) {
        let allowance = self.allowance(uid);
        self.reservations.mark_refused(uid, &self.cache, allowance);
    }
}
