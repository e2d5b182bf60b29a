//! The annotations in which a pod carries its containers' grants.
//!
//! Each key is a prefix and a container's name. The [`GRANT`] line is the record; the others
//! restate parts of it for the container's environment.

use aliquot_limits::GrantError;

use crate::{Annotations, Grant};

/// The [`Grant`] line.
pub const GRANT: &str = "grant.aliquot.dev/";
/// The value of `NVIDIA_VISIBLE_DEVICES`.
pub const DEVICES: &str = "devices.aliquot.dev/";
/// The value of `CUDA_DEVICE_MEMORY_LIMIT`.
pub const MEMORY: &str = "memory.aliquot.dev/";
/// The value of `CUDA_DEVICE_SM_LIMIT`.
pub const SHARE: &str = "share.aliquot.dev/";

/// Whether only Aliquot may write this pod annotation: any key in a subdomain of `aliquot.dev`.
pub fn is_guarded(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain.ends_with(".aliquot.dev"))
}

/// The annotations that give a container its grant.
pub fn annotations(container: &str, grant: &Grant) -> [(String, String); 4] {
    let cards = grant.cards();
    let devices: Vec<_> = cards.iter().map(|card| card.uuid.to_string()).collect();
    // A percentage of unlike cards differs from card to card. The grant line has each figure.
    let memory = cards.iter().map(|card| card.memory_mib).min().unwrap_or(0);
    let share = cards.iter().map(|card| card.share).min().unwrap_or(0);
    [
        (format!("{GRANT}{container}"), grant.to_string()),
        (format!("{DEVICES}{container}"), devices.join(",")),
        (format!("{MEMORY}{container}"), format!("{memory}m")),
        (format!("{SHARE}{container}"), share.to_string()),
    ]
}

/// Each container's name and grant.
pub fn read(annotations: &Annotations) -> impl Iterator<Item = (&str, Result<Grant, GrantError>)> {
    annotations.iter().filter_map(|(key, value)| Some((key.strip_prefix(GRANT)?, value.parse())))
}
