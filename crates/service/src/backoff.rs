//! How soon a broken watch is tried again.

use std::time::Duration;

use backon::ExponentialBuilder;
use kube::runtime::utils::Backoff;
use kube::runtime::watcher::ExponentialBackoff;

const SHORTEST: Duration = Duration::from_millis(500);
/// Jitter adds up to as much again.
const LONGEST: Duration = Duration::from_secs(4);

/// For `WatchStreamExt::backoff`. kube's default grows to a minute, and a watch needs two tries after the API
/// server has restarted. The services would go on deciding from a frozen cache for that long.
pub fn watch_backoff() -> impl Backoff {
    let pauses = ExponentialBuilder::new().with_min_delay(SHORTEST).with_max_delay(LONGEST);
    ExponentialBackoff::from(pauses.with_jitter().without_max_times())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_is_never_given_up_and_waits_at_most_eight_seconds() {
        let pauses: Vec<_> = watch_backoff().take(1000).collect();
        assert_eq!(pauses.len(), 1000);
        assert!(pauses.iter().all(|pause| (0.5..=8.0).contains(&pause.as_secs_f64())), "{pauses:?}");
    }
}
