//! `tds serve`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
use tds_api::Tls;
use tds_config::{Config, Watcher};
use tokio::net::TcpListener;

use super::{Globals, health::Listen};
use crate::serve::{ApiAddress, Ports};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    listen: Listen,
    /// A second HTTP address, with only the API and the page, where everything needs a sign-in
    #[arg(long, env = "TDS_API_LISTEN", value_name = "ADDR")]
    api_listen: Option<SocketAddr>,
    /// Serve TLS at --api-listen, with this PEM certificate and its chain
    #[arg(long, env = "TDS_TLS_CERT", value_name = "FILE", requires_all = ["tls_key", "api_listen"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, env = "TDS_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// RabbitMQ's loopback_users, whom the API lets in only from this machine
    #[arg(long, env = "TDS_LOOPBACK_USERS", value_name = "USER,…")]
    #[arg(value_delimiter = ',', default_value = "guest")]
    loopback_users: Vec<String>,
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let (config, watcher) = watch_config(globals)?;
    let urls = globals.broker_urls()?;
    let ports = args.open_ports(globals).await?;
    crate::serve::run(config, watcher, urls, ApiAddress::from_environment()?, ports).await
}

pub(super) fn watch_config(globals: &Globals) -> anyhow::Result<(Config, Option<Watcher>)> {
    Ok(match &globals.config {
        Some(file) => Watcher::start(file).map(|(config, watcher)| (config, Some(watcher)))?,
        None => (Config::default(), None),
    })
}

impl Args {
    async fn open_ports(self, globals: &Globals) -> anyhow::Result<Ports> {
        let main = bind(self.listen.address(globals)?, "--listen").await?;
        let mut ports = Ports { main, api: None, tls: None, loopback_users: self.loopback_users };
        if let Some((certificate, key)) = self.tls_cert.zip(self.tls_key) {
            ports.tls = Some(Tls::load(certificate, key).await?);
        }
        if let Some(address) = self.api_listen {
            ports.api = Some(bind(address, "--api-listen").await?);
        }
        Ok(ports)
    }
}

pub(super) async fn bind(address: SocketAddr, option: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.with_context(|| format!("cannot listen on {address}: choose another with {option}"))
}
