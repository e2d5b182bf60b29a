use std::io::{IsTerminal, stderr};

use anyhow::{Context, anyhow};
use tracing_subscriber::EnvFilter;

/// How log lines are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub(crate) fn init(format: LogFormat, level: &str) -> anyhow::Result<()> {
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter(level)?).with_writer(stderr).with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(stderr().is_terminal()).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).try_init(),
    }
    .map_err(|error| anyhow!("cannot set up the logs: {error}"))
}

fn filter(level: &str) -> anyhow::Result<EnvFilter> {
    let problem = || format!("--log-level {level:?} is not error, warn, info, debug, trace or a filter");
    // The filter would take a misspelt level for a module's name, and silence everything else.
    for word in level.split(',').filter(|word| !word.contains('=')) {
        word.parse::<tracing::level_filters::LevelFilter>().ok().with_context(problem)?;
    }
    // kube logs each failed request as an error with no context, and its callers log it again with some.
    EnvFilter::try_new(format!("kube_client::client::builder=off,{level}")).with_context(problem)
}

#[cfg(test)]
mod tests {
    use super::filter;

    #[test]
    fn a_misspelt_level_is_refused() {
        assert!(filter("info,kube=debug").is_ok());
        assert!(filter("verbose").unwrap_err().to_string().contains("\"verbose\""));
    }
}
