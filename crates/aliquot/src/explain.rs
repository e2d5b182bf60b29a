//! `aliquot explain`. The scheduler's own code writes the report.

use aliquot_scheduler::explain;

use crate::cluster::Connection;
use crate::output;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    subject: explain::Options,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let client = options.connection.open().await?;
    output::print(explain::report(&client, options.subject).await?)?;
    Ok(())
}
