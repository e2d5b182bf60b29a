//! ResourceQuotas on card memory and share. Kubernetes counts a resource once for each container, and
//! cannot see annotations or percentages, so the amounts that are really granted are counted here.

use std::collections::HashMap;

use aliquot_model::{CardUuid, ResourceNames, quantity_millis};
use aliquot_placement::{Allowance, Load};
use k8s_openapi::api::core::v1::{ResourceQuota, ScopedResourceSelectorRequirement as Scope};
use kube::runtime::watcher::Event;

use super::listed::Listed;
use crate::objects::Pod;

/// As MiB, this would be twelve thousand large cards.
const SURELY_BYTES: u128 = 1_000_000_000;

/// What a quota's scopes can ask about a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class {
    priority_class: Box<str>,
    has_deadline: bool,
    best_effort: bool,
}

/// The MiB and share that one namespace's pods have booked.
#[derive(Default)]
pub(super) struct Usage(HashMap<Class, (u64, u64)>);

struct Quota {
    hard: Allowance,
    scopes: Vec<Scope>,
}

#[derive(Default)]
pub(super) struct Quotas(Listed<Quota>);

impl Class {
    pub fn of(pod: &Pod) -> Self {
        Self {
            priority_class: pod.spec.priority_class_name.as_str().into(),
            has_deadline: pod.spec.active_deadline_seconds.is_some(),
            best_effort: pod.status.qos_class == "BestEffort",
        }
    }

    fn is_in(&self, scope: &Scope) -> bool {
        let listed = scope.values.iter().flatten().any(|value| **value == *self.priority_class);
        match (scope.scope_name.as_str(), scope.operator.as_str()) {
            ("Terminating", _) => self.has_deadline,
            ("NotTerminating", _) => !self.has_deadline,
            ("BestEffort", _) => self.best_effort,
            ("NotBestEffort", _) => !self.best_effort,
            ("PriorityClass", "In") => listed,
            ("PriorityClass", "NotIn") => !listed,
            ("PriorityClass", "DoesNotExist") => self.priority_class.is_empty(),
            ("PriorityClass", _) => !self.priority_class.is_empty(),
            // Better too tight than not enforced.
            _ => true,
        }
    }
}

impl Usage {
    pub fn add(&mut self, class: &Class, cards: &[(CardUuid, Load)]) {
        let (sum, (memory_mib, share)) = (self.0.entry(class.clone()).or_default(), totals(cards));
        *sum = (sum.0 + memory_mib, sum.1 + share);
    }

    pub fn subtract(&mut self, class: &Class, cards: &[(CardUuid, Load)]) {
        let (sum, (memory_mib, share)) = (self.0.entry(class.clone()).or_default(), totals(cards));
        *sum = (sum.0.saturating_sub(memory_mib), sum.1.saturating_sub(share));
        self.0.retain(|_, sum| *sum != (0, 0));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(super) fn totals(cards: &[(CardUuid, Load)]) -> (u64, u64) {
    let sum = |amount: fn(&Load) -> u32| cards.iter().map(|(_, load)| u64::from(amount(load))).sum();
    (sum(|load| load.memory_mib), sum(|load| load.share))
}

impl Quotas {
    pub fn on_event(&mut self, event: Event<ResourceQuota>, names: &ResourceNames) {
        self.0.on_event(event, |quota| Quota::of(quota, names));
    }

    /// What the tightest quota on each amount leaves.
    pub fn allowance(&self, namespace: &str, class: &Class, usage: Option<&Usage>) -> Allowance {
        let mut allowance = Allowance::default();
        for (_, quota) in self.0.in_namespace(namespace).filter(|(_, quota)| quota.covers(class)) {
            let counted = usage.iter().flat_map(|usage| &usage.0).filter(|(class, _)| quota.covers(class));
            let (memory_mib, share) = counted.fold((0, 0), |sum, (_, used)| (sum.0 + used.0, sum.1 + used.1));
            let tighter = |left: Option<u64>, hard: Option<u64>, used| {
                left.into_iter().chain(hard.map(|hard| hard.saturating_sub(used))).min()
            };
            allowance.memory_mib = tighter(allowance.memory_mib, quota.hard.memory_mib, memory_mib);
            allowance.share = tighter(allowance.share, quota.hard.share, share);
        }
        allowance
    }
}

impl Quota {
    /// `None` if it limits neither amount.
    fn of(quota: ResourceQuota, names: &ResourceNames) -> Option<Self> {
        let spec = quota.spec?;
        let listed = spec.hard?;
        let tightest = |resource: &str, read: fn(&str) -> Option<u128>| {
            let keys = ["limits.", "requests."].map(|prefix| format!("{prefix}{resource}"));
            let least = keys.iter().filter_map(|key| read(&listed.get(key)?.0)).min()?;
            Some(u64::try_from(least).unwrap_or(u64::MAX))
        };
        let hard = Allowance {
            memory_mib: tightest(&names.memory, mib),
            share: tightest(&names.share, whole_number),
        };
        let named = |scope_name| Scope { scope_name, operator: "Exists".into(), values: None };
        let selected = spec.scope_selector.and_then(|selector| selector.match_expressions);
        let scopes =
            spec.scopes.into_iter().flatten().map(named).chain(selected.into_iter().flatten()).collect();
        (hard != Allowance::default()).then_some(Self { hard, scopes })
    }

    fn covers(&self, class: &Class) -> bool {
        self.scopes.iter().all(|scope| class.is_in(scope))
    }
}

fn whole_number(quantity: &str) -> Option<u128> {
    Some(quantity_millis(quantity)? / 1000)
}

/// A quota spans many cards, so the size at which a request turns from MiB to bytes is too small here.
fn mib(quantity: &str) -> Option<u128> {
    let number = whole_number(quantity)?;
    let is_bytes = number >= SURELY_BYTES || quantity.ends_with("Mi");
    Some(if is_bytes { number >> 20 } else { number })
}
