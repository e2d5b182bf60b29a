//! Follows the ConfigMap that holds the operator's settings.

use aliquot_service::{Events, watch_backoff};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Client};
use tokio::sync::watch;
use tracing::{info, warn};

use super::node_reference;
use crate::settings::Settings;

const KEY: &str = "settings.yaml";

pub struct SettingsFollower {
    pub client: Client,
    pub config_map: String,
    pub node_name: String,
    pub events: Events,
}

impl SettingsFollower {
    /// The value is `None` until the first good settings. Bad ones, or a deletion, change nothing.
    pub async fn run(self, settings: watch::Sender<Option<Settings>>) -> anyhow::Result<()> {
        let config = watcher::Config::default().fields(&format!("metadata.name={}", self.config_map));
        let api = Api::<ConfigMap>::default_namespaced(self.client.clone());
        let mut versions = watcher(api, config).backoff(watch_backoff()).applied_objects().boxed();
        while let Some(next) = versions.next().await {
            match next.map(|config_map| parse(&config_map)) {
                Ok(Ok(parsed)) => {
                    info!("read the settings");
                    settings.send_replace(Some(parsed));
                }
                Ok(Err(error)) => {
                    warn!(error, "cannot use the settings");
                    let text = format!("The ConfigMap {} is ignored: {error}", self.config_map);
                    self.events.warning(node_reference(&self.node_name), "BadSettings", text);
                }
                Err(error) => warn!(%error, "cannot watch the settings"),
            }
        }
        Ok(())
    }
}

fn parse(config_map: &ConfigMap) -> Result<Settings, String> {
    let text = config_map.data.as_ref().and_then(|data| data.get(KEY));
    text.ok_or(format!("it has no key {KEY}"))?.parse()
}
