//! Keeps a valid certificate in the webhook's Secret, and its authority in both webhook configurations.
//!
//! Every replica runs this, with no leader: each write carries a resource version, so of two replicas
//! that race one wins, and the other takes up its certificate. A new certificate is served only after
//! the configurations trust it, and they trust the old one a while longer, so no review fails in between.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use aliquot_service::watch_backoff;
use anyhow::Context;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use rustls::pki_types::UnixTime;
use rustls::sign::CertifiedKey;
use serde::de::DeserializeOwned;
use serde_json::json;
use tracing::{debug, info, warn};

use super::Serving;
use super::identity::{AUTHORITY, CERTIFICATE, Identity, KEY};
use crate::metrics::Metrics;

/// Between two checks when no watch reports a change. It catches a certificate that ages, and a broken watch.
const RECHECK: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
const REPAIR_LIMIT: Duration = Duration::from_secs(30);
/// The time for every API server to see a new authority.
const SETTLE: Duration = Duration::from_secs(2);
/// The time for every replica to take up a new certificate.
const OVERLAP: Duration = Duration::from_secs(600);

struct Rotator {
    name: String,
    host: String,
    secrets: Api<Secret>,
    mutating: Api<MutatingWebhookConfiguration>,
    validating: Api<ValidatingWebhookConfiguration>,
    serving: Serving,
    metrics: Metrics,
    installed_at: Option<Instant>,
}

pub async fn rotate(
    client: kube::Client,
    name: String,
    serving: Serving,
    metrics: Metrics,
) -> anyhow::Result<()> {
    let mut rotator = Rotator {
        host: format!("{name}.{}.svc", client.default_namespace()),
        secrets: Api::default_namespaced(client.clone()),
        mutating: Api::all(client.clone()),
        validating: Api::all(client),
        installed_at: None,
        name,
        serving,
        metrics,
    };
    let name = &rotator.name;
    let mut changes = stream::select_all([
        changes(&rotator.secrets, name),
        changes(&rotator.mutating, name),
        changes(&rotator.validating, name),
    ]);
    loop {
        let repaired = tokio::time::timeout(REPAIR_LIMIT, rotator.repair()).await;
        let pause = match repaired.context("the API server did not answer").flatten() {
            Ok(()) => RECHECK,
            Err(error) if lost_a_race(&error) => RETRY,
            Err(error) => {
                warn!(error = format!("{error:#}"), "cannot check the certificate");
                RETRY
            }
        };
        let _ = tokio::time::timeout(pause, changes.next()).await;
        while changes.next().now_or_never().flatten().is_some() {}
    }
}

impl Rotator {
    async fn repair(&mut self) -> anyhow::Result<()> {
        // Read before the Secret, so that a stale Secret can never be published over a newer one.
        let mutating =
            self.mutating.get(&self.name).await.context("cannot read the mutating configuration")?;
        let validating =
            self.validating.get_opt(&self.name).await.context("cannot read the validating configuration")?;
        let (identity, key) = self.load_or_issue(&mutating).await?;

        let is_new = !self.serving.has(&key);
        let overlap = is_new || self.installed_at.is_none_or(|at| at.elapsed() < OVERLAP);
        let hooks = mutating.webhooks.iter().flatten().map(|hook| (&hook.name, &hook.client_config));
        publish(&self.mutating, &mutating, hooks, &identity, overlap).await?;
        if let Some(validating) = &validating {
            let hooks = validating.webhooks.iter().flatten().map(|hook| (&hook.name, &hook.client_config));
            publish(&self.validating, validating, hooks, &identity, overlap).await?;
        }
        if is_new {
            if self.installed_at.is_some() {
                tokio::time::sleep(SETTLE).await;
            }
            self.serving.install(key);
            self.installed_at = Some(Instant::now());
        }
        Ok(())
    }

    /// The stored certificate, or a new one if that is not valid. The configuration owns the Secret, so that
    /// an uninstall removes it too.
    async fn load_or_issue(
        &self,
        owner: &MutatingWebhookConfiguration,
    ) -> anyhow::Result<(Identity, CertifiedKey)> {
        let stored = self.secrets.get_opt(&self.name).await.context("cannot read the Secret")?;
        let reason = match stored.as_ref().map(read_secret) {
            Some(identity) => match identity.check(&self.host, UnixTime::now()) {
                Ok(key) => return Ok((identity, key)),
                Err(fault) => format!("{fault:#}"),
            },
            None => "there is no Secret".into(),
        };
        let identity = Identity::issue(&self.host, UnixTime::now()).context("cannot issue a certificate")?;
        let key = identity.check(&self.host, UnixTime::now()).context("a new certificate is not valid")?;
        let exists = stored.is_some();
        let mut secret =
            stored.unwrap_or_else(|| Secret { type_: Some("kubernetes.io/tls".into()), ..Secret::default() });
        secret.metadata.name = Some(self.name.clone());
        secret.metadata.owner_references = owner.owner_ref(&()).map(|owner| vec![owner]);
        let parts =
            [(AUTHORITY, &identity.authority), (CERTIFICATE, &identity.certificate), (KEY, &identity.key)];
        secret.data = Some(parts.map(|(name, pem)| (name.into(), ByteString(pem.clone()))).into());
        let written = match exists {
            true => self.secrets.replace(&self.name, &PostParams::default(), &secret).await,
            false => self.secrets.create(&PostParams::default(), &secret).await,
        };
        written.context("cannot write the Secret")?;
        info!(reason, "issued a certificate");
        self.metrics.certificates_issued.inc();
        Ok((identity, key))
    }
}

fn read_secret(secret: &Secret) -> Identity {
    let part = |name| {
        secret.data.as_ref().and_then(|data| data.get(name)).map(|pem| pem.0.clone()).unwrap_or_default()
    };
    Identity { authority: part(AUTHORITY), certificate: part(CERTIFICATE), key: part(KEY) }
}

async fn publish<'a, K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    configuration: &K,
    hooks: impl Iterator<Item = (&'a String, &'a WebhookClientConfig)>,
    identity: &Identity,
    overlap: bool,
) -> anyhow::Result<()> {
    let stale = hooks.filter_map(|(name, client)| {
        let present = client.ca_bundle.as_ref().map_or(&[][..], |bundle| &bundle.0);
        let wanted = identity.bundle(present, overlap);
        (wanted != present)
            .then(|| json!({ "name": name, "clientConfig": { "caBundle": ByteString(wanted) } }))
    });
    let stale: Vec<_> = stale.collect();
    if stale.is_empty() {
        return Ok(());
    }
    let patch =
        json!({ "metadata": { "resourceVersion": configuration.resource_version() }, "webhooks": stale });
    let params = PatchParams { field_manager: Some("aliquot-webhook".into()), ..PatchParams::default() };
    let patched = api.patch(&configuration.name_any(), &params, &Patch::Strategic(patch)).await;
    patched.with_context(|| format!("cannot write the authority to the {}", K::kind(&())))?;
    info!(to = %K::kind(&()), "published the authority");
    Ok(())
}

/// Yields whenever the named object may have changed.
fn changes<K>(api: &Api<K>, name: &str) -> BoxStream<'static, ()>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let only_this = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let events = watcher(api.clone(), only_this).backoff(watch_backoff());
    events
        .filter_map(async |event| event.map(drop).inspect_err(|error| debug!(%error, "a watch failed")).ok())
        .boxed()
}

fn lost_a_race(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
