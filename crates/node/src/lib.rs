//! The node agent: device plugin and card inventory.

use aliquot_service::{Service, ServiceOptions};

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    service: ServiceOptions,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    Service::start("aliquot-node", &options.service).await?.run().await
}
