//! `tds health`: the health check of the Docker image, which has no HTTP client of its own.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, ensure};

use super::Globals;

pub(super) const DEFAULT_LISTEN: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7420);
const TIMEOUT: Duration = Duration::from_secs(4);

/// Where a dispatcher serves HTTP.
#[derive(clap::Args)]
pub(crate) struct Listen {
    /// The HTTP address [default: the file's, else 127.0.0.1:7420]
    #[arg(long, env = "TDS_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

impl Listen {
    pub(crate) fn address(&self, globals: &Globals) -> anyhow::Result<SocketAddr> {
        let chosen = match self.listen {
            None => globals.load_config()?.and_then(|config| config.listen),
            given => given,
        };
        Ok(chosen.unwrap_or(DEFAULT_LISTEN))
    }
}

pub(super) async fn run(globals: &Globals, listen: Listen) -> anyhow::Result<()> {
    check(reachable(listen.address(globals)?)).await
}

/// Where this machine reaches a server that listens on `address`.
pub(super) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        let ipv4 = address.is_ipv4();
        address.set_ip(if ipv4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

pub(super) async fn check(address: SocketAddr) -> anyhow::Result<()> {
    let http = tds_management::http_client().tls_certs_only([]).timeout(TIMEOUT).build()?;
    let answer = http.get(format!("http://{address}/readyz")).send().await;
    let answer = answer.with_context(|| format!("no dispatcher answers at {address}"))?;
    let (status, reason) = (answer.status(), answer.text().await.unwrap_or_default());
    let reason = super::printable(reason.trim_start_matches("not ready: ").trim_end());
    ensure!(status.is_success(), "the dispatcher at {address} is not ready: {status}: {reason}");
    Ok(())
}
