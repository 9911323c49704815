//! `tds serve`.

use anyhow::Context;
use tds_config::{Config, Watcher};
use tokio::net::TcpListener;

use super::{Globals, health::Listen};

pub(super) async fn run(globals: &Globals, listen: Listen) -> anyhow::Result<()> {
    let (config, watcher) = match &globals.config {
        Some(file) => Watcher::start(file).map(|(config, watcher)| (config, Some(watcher)))?,
        None => (Config::default(), None),
    };
    let (urls, address) = (globals.broker_urls()?, listen.address(globals)?);
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {address}: choose another with --listen"))?;
    crate::serve::run(config, watcher, urls, listener).await
}
