use tokio::sync::watch;

/// Tells a draining task that the service is stopping.
#[derive(Clone)]
pub struct Shutdown(pub(crate) watch::Receiver<bool>);

impl Shutdown {
    /// Resolves once the service is stopping. It fits axum's `with_graceful_shutdown`.
    pub async fn requested(mut self) {
        // An error means that the service is gone, which is a stop too.
        let _ = self.0.wait_for(|&stopping| stopping).await;
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }
}
