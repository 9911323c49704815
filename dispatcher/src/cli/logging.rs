//! The log, on standard error.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

/// The libraries' own lines repeat errors that tds reports with their context.
pub(super) const DEFAULT_FILTER: &str = "off,tds=info";
/// Some commands run workers of their own, whose routine lines would only distract.
#[cfg(feature = "bench")]
pub(super) const WITHOUT_WORKERS: &str =
    "off,tds=info,tds_worker=warn,tds_worker::deliveries=error";
/// `tds dev` leaves the screen to its URL, to what it installs, and to what needs attention.
#[cfg(feature = "dev")]
pub(super) const WITHOUT_ROUTINE: &str = "off,tds=warn,tds_dev_broker=info,tds::serve::reload=info";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

pub(super) fn start(format: LogFormat, default_filter: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default_filter.into());
    // At their most verbose these print whole frames, the one with the password among them.
    let filter = ["lapin=off", "amq_protocol=off"]
        .into_iter()
        .filter_map(|directive| directive.parse().ok())
        .fold(filter, EnvFilter::add_directive);
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    match format {
        LogFormat::Text => log.with_target(false).with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}
