//! The broker of a whole benchmark or demo.

use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures::future::select_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tds_amqp::Connection;
use tds_dev_broker::{Broker, Proxy, Vhost};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{Trial, leftovers};

const OPEN_FILES: u64 = 65_536;
const MANAGEMENT_ANSWERS_WITHIN: Duration = Duration::from_secs(30);

pub struct BenchBroker {
    broker: Broker,
    interrupted: CancellationToken,
    /// Whether trials run in the virtual host of the URL.
    is_guest: Cell<bool>,
    delay: Duration,
}

impl BenchBroker {
    /// Uses the broker at `urls`, or else starts one that ends with this value.
    ///
    /// From now on Ctrl-C and SIGTERM end the current trial, which still cleans up.
    pub async fn open(urls: Option<&str>) -> Result<Self> {
        let interrupted = watch_signals()?;
        // Hundreds of workers need more sockets than the usual soft limit, here and in the broker.
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let wanted = hard.min(OPEN_FILES);
        if let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard) {
            tracing::debug!(%error, "cannot raise the limit of open files");
        }
        match urls {
            // A wrong address or password is best explained by AMQP itself.
            Some(urls) => Connection::open(&urls.parse()?, "tds bench").await?.close().await,
            None => tracing::info!("starting a throwaway RabbitMQ"),
        }
        let broker = interrupted.run_until_cancelled(Broker::use_or_start(urls)).await;
        Ok(Self {
            broker: broker.context("interrupted")??,
            interrupted,
            is_guest: Cell::new(false),
            delay: Duration::ZERO,
        })
    }

    /// Makes trials reach the broker through proxies that add this much each way.
    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Returns after Ctrl-C. A trial that waits for this may still end well.
    pub async fn interrupted(&self) {
        self.interrupted.cancelled().await;
    }

    /// Runs `body` as a trial, and removes all that it left, however it ends.
    pub async fn trial<T>(
        &self,
        name: &str,
        body: impl AsyncFnOnce(&Trial) -> Result<T>,
    ) -> Result<T> {
        tracing::info!("running {name}");
        let vhost = self.vhost().await?;
        let urls = vhost.as_ref().map_or(self.broker.urls(), |it| it.urls());
        let (mut urls, mut proxies) =
            (urls.into_iter().map(str::to_owned).collect::<Vec<_>>(), Vec::new());
        for url in urls.iter_mut().filter(|_| !self.delay.is_zero()) {
            *url = proxies.push_mut(Proxy::with_delay(url, self.delay).await?).url().to_owned();
        }
        let trial =
            Trial::new(urls.join(","), vhost.as_ref().map(|vhost| vhost.management().url()));
        let outcome = tokio::select! {
            biased;
            outcome = Box::pin(body(&trial)) => outcome,
            error = trial.trouble() => Err(error),
            () = self.interrupted() => Err(anyhow!("interrupted")),
        };
        trial.end_background().await;
        if vhost.is_none() {
            let removal = async { trial.names.remove(&trial.connect("clean-up").await?).await };
            if let Err(error) = removal.await {
                tracing::warn!(%error, "queues with tds-bench in their names are left");
            }
        }
        outcome.with_context(|| name.to_owned())
    }

    /// A new virtual host, or `None` if the URL's has to do.
    async fn vhost(&self) -> Result<Option<Vhost>> {
        if self.is_guest.get() {
            return Ok(None);
        }
        let cause = match timeout(MANAGEMENT_ANSWERS_WITHIN, self.broker.vhost()).await {
            Ok(Ok(vhost)) => return Ok(Some(vhost)),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the management API does not answer".to_owned(),
        };
        tracing::info!(cause, "cannot create a virtual host, so using the URL's");
        let urls = self.broker.urls().join(",").parse()?;
        leftovers::ensure_unused(&Connection::open(&urls, "tds bench").await?).await?;
        self.is_guest.set(true);
        Ok(None)
    }
}

fn watch_signals() -> Result<CancellationToken> {
    let mut signals = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
    let interrupted = CancellationToken::new();
    let trigger = interrupted.clone();
    tokio::spawn(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
        trigger.cancel();
    });
    Ok(interrupted)
}
