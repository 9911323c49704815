//! The dispatcher process. The logic of a pool is in `tds-pool`; this carries it out on a broker.

mod archive;
mod arrivals;
mod channel_acks;
mod clock;
mod connections;
mod index;
mod kafka_sources;
mod lost_pools;
mod policies;
mod pool;
mod ports;
mod publishing;
mod reload;
mod rescue;
mod result_queues;
mod router;
mod shared_topology;
mod stored;
mod subscription;
mod supervisor;
mod traces;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Context as _;
use futures::FutureExt;
use tds_amqp::{self as amqp, Backoff, UnavailableQueues};
use tds_config::{Config, PoolSettings, Stored, Watcher};
use tds_observe::Observer;
use tds_wire::{BrokerUrls, Name};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(crate) use self::{
    clock::utc_now, policies::ApiAddress, ports::Ports, publishing::ResultPublisher,
    stored::read_stored,
};
use self::{
    connections::BrokerConnections, policies::Policies, rescue::Rescue, supervisor::Supervisor,
    traces::Traces,
};

/// What outlives any connection to the broker.
#[derive(Clone)]
struct Process {
    id: Arc<str>,
    urls: BrokerUrls,
    unavailable_queues: UnavailableQueues,
    config: watch::Receiver<Arc<Config>>,
    stored: watch::Sender<Arc<Stored>>,
    observer: Observer,
    traces: Option<Arc<Traces>>,
    policies: Arc<Policies>,
    rescue: Arc<Rescue>,
    shutdown: CancellationToken,
}

impl Process {
    /// A pool's settings as they are now: the file's, with what is stored laid over them.
    fn settings(&self, pool: &Name) -> Arc<PoolSettings> {
        let (config, stored) = (self.config.borrow().clone(), self.stored.borrow().clone());
        config.pool_in_force(pool, &stored)
    }
}

/// Runs until SIGTERM or SIGINT, and then hands its pools over. A second signal ends it at once.
pub(crate) async fn run(
    config: Config,
    watcher: Option<Watcher>,
    urls: BrokerUrls,
    management: ApiAddress,
    ports: Ports,
) -> anyhow::Result<()> {
    tds_builtin::check_kafka_sources(&config)?;
    let host = hostname::get().unwrap_or_default();
    let id =
        format!("{}-{}-{:04x}", host.to_string_lossy(), std::process::id(), rand::random::<u16>());
    let (configure, config) = watch::channel(Arc::new(config));
    let process = Process {
        observer: Observer::new(&id),
        traces: Traces::from_environment(&id),
        id: id.into(),
        urls: urls.clone(),
        unavailable_queues: UnavailableQueues::default(),
        config,
        stored: watch::Sender::default(),
        policies: Policies::new(management).into(),
        rescue: Arc::default(),
        shutdown: CancellationToken::new(),
    };

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signals = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("handing over the pools");
        process.shutdown.cancel();
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let (address, has_file) = (ports.main.local_addr()?, watcher.is_some());
    let http =
        tokio::spawn(ports.serve(process.observer.clone(), urls.clone(), process.config.clone()));
    let dispatching = async {
        // Later losses are outages to wait out; at the start, it is most likely a wrong address.
        let Some(broker) =
            process.shutdown.run_until_cancelled(BrokerConnections::open(&process)).await
        else {
            return Ok(());
        };
        let broker = broker?;
        tracing::info!(broker = %urls, http = %address, dispatcher = %process.id, "connected");
        if !has_file {
            tracing::info!("using the default settings: name a file with --config or TDS_CONFIG");
        }
        let pools = archive::beside(keep_dispatching(&process, broker), &process);
        tokio::try_join!(pools, kafka_sources::run(&process).map(Ok)).map(drop)
    };
    tokio::select! {
        outcome = Traces::beside(process.traces.clone(), dispatching) => outcome,
        () = signals => anyhow::bail!("stopped without a hand-over: the last second's tasks may run again"),
        () = reload::follow(watcher, configure, &process) => unreachable!("it never returns"),
        ended = http => ended?.context("the HTTP server has stopped"),
    }
}

async fn keep_dispatching(process: &Process, mut broker: BrokerConnections) -> anyhow::Result<()> {
    let (mut known_pools, mut backoff, mut has_served) =
        (BTreeSet::new(), Backoff::default(), false);
    loop {
        let starting = Supervisor::start(process, &broker, &known_pools);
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
        broker.close().await;
        let Err(error) = outcome else { return Ok(()) };
        tracing::warn!(%error, "reconnecting to the broker");
        broker.consuming.prefer_next_node();
        match process.shutdown.run_until_cancelled(reconnect(process, &mut backoff)).await {
            Some(reconnected) => broker = reconnected,
            None => return Ok(()),
        }
    }
}

async fn reconnect(process: &Process, backoff: &mut Backoff) -> BrokerConnections {
    let mut last_error = String::new();
    loop {
        backoff.pause().await;
        match BrokerConnections::open(process).await {
            Ok(broker) => {
                tracing::info!("connected again");
                return broker;
            }
            Err(error) if error.to_string() == last_error => {}
            Err(error) => {
                tracing::warn!(%error, "still trying");
                last_error = error.to_string();
            }
        }
    }
}

/// The task ends when its handle is dropped.
fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}
