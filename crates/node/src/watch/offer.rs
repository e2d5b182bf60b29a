//! What the node offers: slots to kubelet, and cards to the scheduler.

use aliquot_limits::MIB;
use aliquot_model::Card;

use crate::cluster::Pods;
use crate::driver::CardInfo;
use crate::kubelet::checkpoint::Checkpoint;
use crate::kubelet::slots::{self, Slots};
use crate::settings::NodeSettings;

/// `count` is only a guess until the node's labels are known, so kubelet then gets the slots it had.
pub fn slots(count: u32, labels_known: bool, checkpoint: Option<&Checkpoint>, pods: Option<&Pods>) -> Slots {
    let ours = |id: &&String| slots::is_ours(id);
    let earlier: Slots =
        checkpoint.iter().flat_map(|known| &known.registered).filter(ours).cloned().collect();
    if !labels_known && !earlier.is_empty() {
        return earlier;
    }
    let in_use = checkpoint.into_iter().flat_map(|known| known.alive(pods)).flat_map(|found| &found.slots);
    slots::advertised(count, in_use.filter(ours))
}

/// The reserve is there for what runs outside, so only use beyond it is taken off as well.
pub fn card(info: &CardInfo, settings: &NodeSettings, outside_bytes: u64, healthy: bool) -> Card {
    let beyond_reserve =
        |bytes: u64| u32::try_from(bytes.saturating_sub(settings.reserved_bytes) / MIB).unwrap_or(u32::MAX);
    let memory_mib = beyond_reserve(info.memory_bytes);
    Card {
        uuid: info.uuid,
        index: info.index,
        model: info.model.clone(),
        memory_mib,
        outside_mib: beyond_reserve(outside_bytes).min(memory_mib),
        slots: settings.slots_per_card,
        healthy,
        numa_node: info.numa_node,
        nvlinks: info.nvlinks.clone(),
        elastic: settings.elastic(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_the_api_server_kubelet_gets_the_slots_it_had() {
        let had = |ids: &[&str]| Checkpoint {
            registered: ids.iter().map(|&id| id.into()).collect(),
            allocations: vec![],
        };
        assert_eq!(slots(20, false, Some(&had(&["aliquot-0", "aliquot-1"])), None).len(), 2);
        assert_eq!(slots(20, true, Some(&had(&["aliquot-0", "aliquot-1"])), None).len(), 20);
        assert_eq!(slots(20, false, Some(&had(&["GPU-of-another-plugin"])), None).len(), 20);
    }

    #[test]
    fn the_elastic_offer_is_pinned() {
        let settings =
            r#"{"elastic": {"overcommit": 2, "hostMemory": 4096}}"#.parse::<crate::settings::Settings>();
        let card = card(&CardInfo::default(), &settings.unwrap().for_node(&Default::default()), 0, true);
        let expected = serde_json::json!({"overcommitPercent": 200, "hostMiB": 4096});
        assert_eq!(serde_json::to_value(card).unwrap()["elastic"], expected);
    }

    #[test]
    fn outside_use_comes_out_of_the_reserve_first() {
        let info = CardInfo { memory_bytes: 8192 * MIB, ..CardInfo::default() };
        let settings = r#"{"reservedMemory": "1Gi"}"#.parse::<crate::settings::Settings>().unwrap();
        let offered =
            |outside| card(&info, &settings.for_node(&Default::default()), outside * MIB, true).offered_mib();
        assert_eq!([0, 1024, 3072, 99999].map(offered), [7168, 7168, 5120, 0]);
    }
}
