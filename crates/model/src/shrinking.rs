//! How the scheduler learns what a shrunk container still uses.
//!
//! A smaller grant takes effect at once, but memory that the container holds is not free until it
//! lets go. So the pod's [`BOOKED`] annotation keeps the old amount booked, the node agent publishes
//! a [`Report`] for such containers, and the scheduler lowers the booking as their use falls.

use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Serialize};

/// On a pod, before a container's name: the MiB that stay booked on each of its cards.
pub const BOOKED: &str = "shrinking.aliquot.dev/";
/// On a node: its [`Report`].
pub const REPORT: &str = "aliquot.dev/shrinking";

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub containers: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "podUID")]
    pub pod_uid: String,
    pub container: String,
    /// The smallest amount in the grant that held the container when its use was read.
    #[serde(rename = "grantedMiB")]
    pub granted_mib: u32,
    /// The most that it uses on any one of its cards.
    #[serde(rename = "usedMiB")]
    pub used_mib: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored<Containers> {
    version: u32,
    containers: Containers,
}

impl FromStr for Report {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match serde_json::from_str(text)? {
            Stored { version: VERSION, containers } => Ok(Self { containers }),
            Stored { version, .. } => Err(Error::custom(format!("version {version} is not {VERSION}"))),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stored = Stored { version: VERSION, containers: &self.containers };
        f.write_str(&serde_json::to_string(&stored).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use super::Report;

    #[test]
    fn version_1_is_pinned() {
        let text = r#"{"version":1,"containers":[{"podUID":"u","container":"main","grantedMiB":1024,"usedMiB":3000}]}"#;
        let report: Report = text.parse().unwrap();
        assert_eq!((report.containers[0].granted_mib, report.containers[0].used_mib), (1024, 3000));
        assert_eq!(report.to_string(), text);
        assert!(text.replace(":1,", ":2,").parse::<Report>().is_err());
    }
}
