//! The dispatcher process. The logic of a pool is in `tds-pool`; this carries it out on a broker.

mod archive;
mod arrivals;
mod clock;
mod commands;
mod courier;
mod effects;
mod journal;
mod kafka_sources;
mod link;
mod mailbox;
mod peers;
mod pool;
mod reload;
mod router;
mod shared_topology;
mod subscription;
mod supervisor;
mod tenure;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Context as _;
use futures::FutureExt;
use tds_config::{Config, Watcher};
use tds_observe::Observer;
use tds_wire::amqp::{self, Backoff, BrokerUrls};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::clock::utc_now;
use self::{link::Link, supervisor::Supervisor};

/// What outlives any connection to the broker.
#[derive(Clone)]
struct Process {
    id: Arc<str>,
    config: watch::Receiver<Arc<Config>>,
    observer: Observer,
    shutdown: CancellationToken,
}

/// Runs until SIGTERM or SIGINT, and then hands its pools over. A second signal ends it at once.
pub(crate) async fn run(
    config: Config,
    watcher: Option<Watcher>,
    urls: BrokerUrls,
    listener: TcpListener,
) -> anyhow::Result<()> {
    tds_builtin::check_kafka_sources(&config)?;
    let host = hostname::get().unwrap_or_default();
    let id =
        format!("{}-{}-{:04x}", host.to_string_lossy(), std::process::id(), rand::random::<u16>());
    let (configure, config) = watch::channel(Arc::new(config));
    let (observer, shutdown) = (Observer::new(&id), CancellationToken::new());
    let process = Process { id: id.into(), config, observer, shutdown };

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signals = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("handing over the pools");
        process.shutdown.cancel();
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let address = listener.local_addr()?;
    let http = tokio::spawn(process.observer.serve_http(listener, urls.clone()));
    let dispatching = async {
        // Later losses are outages to wait out; at the start, it is most likely a wrong address.
        let Some(link) = process.shutdown.run_until_cancelled(Link::open(&urls)).await else {
            return Ok(());
        };
        let link = link?;
        tracing::info!(broker = %urls, http = %address, dispatcher = %process.id, "connected");
        let pools = archive::beside(keep_dispatching(&process, &urls, link), &process, &urls);
        tokio::try_join!(pools, kafka_sources::run(&process, &urls).map(Ok)).map(drop)
    };
    tokio::select! {
        outcome = dispatching => outcome,
        () = signals => anyhow::bail!("stopped without a hand-over: the last second's tasks may run again"),
        () = reload::follow(watcher, configure, &process, &urls) => unreachable!("it never returns"),
        ended = http => ended?.context("the HTTP server has stopped"),
    }
}

async fn keep_dispatching(
    process: &Process,
    urls: &BrokerUrls,
    mut link: Link,
) -> anyhow::Result<()> {
    let (mut known_pools, mut backoff, mut has_served) =
        (BTreeSet::new(), Backoff::default(), false);
    loop {
        let starting = Supervisor::start(process, &link, &known_pools);
        let Some(started) = process.shutdown.run_until_cancelled(starting).await else {
            return Ok(());
        };
        let outcome = match started {
            Ok(supervisor) => {
                has_served = true;
                backoff.reset();
                supervisor.run(&mut known_pools).await
            }
            Err(error @ (amqp::Error::AccessRefused(_) | amqp::Error::Precondition(_)))
                if !has_served =>
            {
                return Err(error).context("cannot declare the queues and exchanges of tds");
            }
            Err(error) => Err(error),
        };
        process.observer.set_ready(false);
        link.close().await;
        let Err(error) = outcome else { return Ok(()) };
        tracing::warn!(%error, "reconnecting to the broker");
        link.consuming.prefer_next_node();
        match process.shutdown.run_until_cancelled(reconnect(urls, &mut backoff)).await {
            Some(new_link) => link = new_link,
            None => return Ok(()),
        }
    }
}

async fn reconnect(urls: &BrokerUrls, backoff: &mut Backoff) -> Link {
    let mut last_error = String::new();
    loop {
        backoff.pause().await;
        match Link::open(urls).await {
            Ok(link) => {
                tracing::info!("connected again");
                return link;
            }
            Err(error) if error.to_string() == last_error => {}
            Err(error) => {
                tracing::warn!(%error, "still trying");
                last_error = error.to_string();
            }
        }
    }
}
