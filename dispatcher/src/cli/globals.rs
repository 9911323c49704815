//! The options that every command takes.

use std::path::PathBuf;

use tds_amqp::Connection;
use tds_config::Config;
use tds_wire::BrokerUrls;

use super::{WrongCall, logging::LogFormat};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Globals {
    /// The AMQP URL, or several with commas between [default: the file's, else this host]
    // Kept as text, because the parser's own errors would quote the password.
    #[arg(long, global = true, env = "TDS_BROKER", hide_env_values = true, value_name = "URL")]
    pub(crate) broker: Option<String>,

    /// The TOML configuration
    #[arg(long, global = true, env = "TDS_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,

    /// The form of the log, on standard error. RUST_LOG sets its level
    #[arg(long, global = true, env = "TDS_LOG_FORMAT", value_enum, default_value_t)]
    pub(crate) log_format: LogFormat,
}

impl Globals {
    /// `None` without `--config`.
    pub(crate) fn load_config(&self) -> Result<Option<Config>, tds_config::Error> {
        self.config.as_ref().map(Config::load).transpose()
    }

    pub(crate) fn broker_urls(&self) -> anyhow::Result<BrokerUrls> {
        if self.broker.is_none()
            && let Some(config) = self.load_config()?.filter(|config| !config.broker.is_empty())
        {
            return Ok(BrokerUrls::from_list(&config.broker)?);
        }
        let url = self.broker.as_deref().unwrap_or(BrokerUrls::LOCAL);
        Ok(url.parse::<BrokerUrls>().map_err(|error| WrongCall(error.to_string()))?)
    }

    /// The checked text of `--broker`, for the commands that start a broker if there is none.
    #[cfg(feature = "bench")]
    pub(crate) fn given_broker(&self) -> anyhow::Result<Option<&str>> {
        let given = self.broker.as_deref().map(str::trim).filter(|urls| !urls.is_empty());
        if given.is_some() {
            self.broker_urls()?;
        }
        Ok(given)
    }

    pub(crate) async fn connect(&self, command: &str) -> anyhow::Result<Connection> {
        Ok(Connection::open(&self.broker_urls()?, &format!("tds {command}")).await?)
    }
}
