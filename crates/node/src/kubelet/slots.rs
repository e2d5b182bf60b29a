//! The devices that kubelet counts.
//!
//! A slot names no card, so it is always healthy: card health goes to the scheduler, in the inventory.
//! Kubelet fails a pod whose slot has gone or turned unhealthy when it admits the pod again.

use std::collections::BTreeSet;

const PREFIX: &str = "aliquot-";

pub type Slots = BTreeSet<String>;

pub fn is_ours(id: &str) -> bool {
    id.starts_with(PREFIX)
}

/// `count` slots, and any others that a container still holds.
pub fn advertised<'a>(count: u32, in_use: impl Iterator<Item = &'a String>) -> Slots {
    let numbered = (0..count).map(|number| format!("{PREFIX}{number}"));
    numbered.chain(in_use.cloned()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slot_in_use_outlives_a_lower_count() {
        let in_use = ["aliquot-1".to_string(), "aliquot-7".to_string()];
        let slots = super::advertised(2, in_use.iter());
        assert!(slots.iter().eq(["aliquot-0", "aliquot-1", "aliquot-7"]));
    }
}
