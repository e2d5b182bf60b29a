//! The decisions that are taken as time passes, and not at kube-scheduler's call.

use std::time::Instant;

use super::{AgentCheck, Index, PodRef, Resize, SizeQuery, Uid, Ungranted};

/// The calls that one round asks for.
#[derive(Debug, Default)]
pub struct Actions {
    /// Pending pods that kube-scheduler should try again.
    pub requeue: Vec<PodRef>,
    /// Pods whose binding the watch has not confirmed. Each answer goes to [`Index::looked_up`].
    pub look_up: Vec<PodRef>,
    pub resizes: Vec<Resize>,
    pub ask_agents: Vec<AgentCheck>,
    pub size_gangs: Vec<SizeQuery>,
    pub ungranted: Vec<Ungranted>,
}

impl Index {
    /// Runs one round. To be called about twice a second.
    pub fn reconcile(&mut self, now: Instant) -> Actions {
        self.cache.needs.drop_unused();
        self.expire_holds(now);
        let freed = self.cache.nodes.take_freed();
        let retry_preemptors = self.preemptor.take_retry(now);
        let allowance_of = |uid: &str| self.moves.allowance_of(uid, &self.quotas, &self.cache);
        let mut requeue =
            self.requeuer.round(freed, retry_preemptors, &self.cache, &self.reservations, allowance_of);
        for uid in &requeue {
            self.mark_refused(uid);
        }
        requeue.extend(self.preemptor.take_ended_waits(&self.reservations, now));
        let due = self.reservations.expire(&self.cache, now);
        for uid in &due.expired {
            self.cache.release(uid);
            self.mark_refused(uid);
        }
        requeue.extend(due.requeue);
        let (members, size_gangs) = self.reconcile_gangs(now);
        requeue.extend(members);

        self.resizer.review_percentages(self.requeuer.freed_nodes(), &self.cache);
        let kept = self.kept_rooms(None);
        let resizes = self
            .around(&kept, |index| index.resizer.round(&mut index.cache, &index.quotas, &index.moves, now));
        Actions {
            requeue: self.pod_refs(&requeue),
            look_up: self.pod_refs(&due.look_up),
            resizes,
            ask_agents: self.agents.due_checks(&self.cache.nodes, now),
            size_gangs,
            ungranted: std::mem::take(&mut self.ungranted),
        }
    }

    fn pod_refs(&self, uids: &[Uid]) -> Vec<PodRef> {
        uids.iter().filter_map(|uid| self.cache.pod_ref(uid)).collect()
    }
}
