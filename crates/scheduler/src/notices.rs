//! `Granted` events, paced. An event costs the API server as much as a binding does, so in a burst the events
//! wait and the bindings go first.

use std::time::Duration;

use aliquot_service::Events;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::debug;

use crate::index::PodRef;

const QUEUE_LENGTH: usize = 16_384;
/// Between two events. If more arrived in that time, a burst is going on, and the longer pause follows.
const PAUSE: Duration = Duration::from_millis(40);
const BURST_PAUSE: Duration = Duration::from_millis(200);

/// Says on pods what they were granted.
pub struct Notices(mpsc::Sender<(PodRef, String)>);

impl Notices {
    /// The future posts them, and never ends while the handle lives.
    pub fn new(events: Events) -> (Self, impl Future<Output = anyhow::Result<()>>) {
        let (sender, mut queue) = mpsc::channel::<(PodRef, String)>(QUEUE_LENGTH);
        let post = async move {
            while let Some((pod, message)) = queue.recv().await {
                events.normal(pod.object(), "Granted", message);
                let waiting = queue.len();
                sleep(PAUSE).await;
                if queue.len() > waiting {
                    sleep(BURST_PAUSE).await;
                }
            }
            Ok(())
        };
        (Self(sender), post)
    }

    pub fn granted(&self, pod: PodRef, message: String) {
        if self.0.try_send((pod, message)).is_err() {
            debug!("dropped an event");
        }
    }
}
