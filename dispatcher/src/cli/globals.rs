//! The options that every command takes.

use std::path::PathBuf;

use anyhow::Context;
use tds_amqp::Connection;
use tds_config::{Config, SecretsOf};
use tds_wire::{BrokerUrls, secret::Source};

use super::{WrongCall, logging::LogFormat};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Globals {
    /// The AMQP URL, or several with commas between [default: what is in the file that
    /// TDS_BROKER_FILE names, else the configuration's, else this host]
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
    /// `None` without `--config`. It lacks the secrets that the file refers to.
    pub(crate) fn load_config(&self) -> Result<Option<Config>, tds_config::Error> {
        self.load_config_with(&[])
    }

    pub(crate) fn load_config_with(
        &self,
        secrets: &[SecretsOf],
    ) -> Result<Option<Config>, tds_config::Error> {
        self.config.as_ref().map(|file| Config::load_with_secrets(file, secrets)).transpose()
    }

    /// A file that they come from is followed, so that a fault in it is logged at once and not only
    /// at the next connection.
    pub(crate) fn broker_urls(&self) -> anyhow::Result<BrokerUrls> {
        let urls = self.read_broker_urls()?;
        if urls.can_rotate() {
            crate::rotation::follow(urls.clone(), BrokerUrls::renew);
        }
        Ok(urls)
    }

    fn read_broker_urls(&self) -> anyhow::Result<BrokerUrls> {
        if self.broker.is_none() {
            if let Some(Source::File(path)) = Source::of_variable("TDS_BROKER") {
                return BrokerUrls::from_file(path).context("cannot use TDS_BROKER_FILE");
            }
            if let Some(urls) = self.load_config()?.map_or(Ok(None), |it| it.broker_urls())? {
                return Ok(urls);
            }
        }
        let url = self.broker.as_deref().unwrap_or(BrokerUrls::LOCAL);
        Ok(url.parse::<BrokerUrls>().map_err(|error| WrongCall(error.to_string()))?)
    }

    /// The variables that may lead to the broker's password.
    pub(crate) fn broker_variables(&self) -> Vec<String> {
        let own = ["TDS_BROKER", "TDS_BROKER_MANAGEMENT"];
        let mut names = own.map(|name| [name.to_owned(), format!("{name}_FILE")]).concat();
        // A file that cannot be loaded has not given this command its broker.
        for source in self.load_config().ok().flatten().map(|it| it.broker).unwrap_or_default() {
            if let Source::Variable(name) = source {
                names.push(name);
            }
        }
        names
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
