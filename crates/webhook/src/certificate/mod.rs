//! The serving certificate: issued and repaired through a Secret, or followed in a mounted folder.

mod identity;
mod keeper;

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use aliquot_service::Readiness;
use anyhow::Context;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tracing::{info, warn};

use crate::metrics::Metrics;
use identity::{CERTIFICATE, KEY};
pub use keeper::keep;

const FOLDER_POLL: Duration = Duration::from_secs(5);

/// The certificate that new connections get. The service is ready once there is one.
#[derive(Clone)]
pub struct Serving {
    current: Arc<Current>,
    ready: Readiness,
    metrics: Metrics,
}

#[derive(Debug, Default)]
struct Current(RwLock<Option<Arc<CertifiedKey>>>);

impl Serving {
    pub fn new(ready: Readiness, metrics: Metrics) -> Self {
        Self { current: Arc::default(), ready, metrics }
    }

    pub fn tls_config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let builder = ServerConfig::builder_with_provider(identity::provider())
            .with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_no_client_auth().with_cert_resolver(self.current.clone())))
    }

    fn has(&self, key: &CertifiedKey) -> bool {
        self.current.get().is_some_and(|current| current.cert == key.cert)
    }

    fn install(&self, key: CertifiedKey) {
        let expiry = key.cert.first().and_then(identity::expiry).map_or(0, |time| time.as_secs() as i64);
        let expires = k8s_openapi::jiff::Timestamp::from_second(expiry).unwrap_or_default();
        info!(%expires, "serving a certificate");
        self.metrics.certificate_expiry.set(expiry);
        *self.current.0.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(key));
        self.ready.set(true);
    }
}

impl Current {
    fn get(&self) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.get()
    }
}

/// Serves what the folder holds. While that is unreadable, the last good certificate stays in use.
pub async fn follow_folder(folder: PathBuf, serving: Serving) -> anyhow::Result<()> {
    loop {
        match read_folder(&folder).await {
            Ok(key) if serving.has(&key) => {}
            Ok(key) => serving.install(key),
            Err(error) => {
                warn!(folder = %folder.display(), error = format!("{error:#}"), "cannot load the certificate")
            }
        }
        tokio::time::sleep(FOLDER_POLL).await;
    }
}

async fn read_folder(folder: &Path) -> anyhow::Result<CertifiedKey> {
    let read =
        async |name| tokio::fs::read(folder.join(name)).await.with_context(|| format!("cannot read {name}"));
    identity::certified_key(&read(CERTIFICATE).await?, &read(KEY).await?)
}
