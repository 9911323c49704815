//! Setting a worker up, and running it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tds_wire::{InvalidRoute, Name};

use crate::{
    BrokerUrls, Context, Error, Failure, Reply, Task, ToBrokerUrls, Uid,
    handlers::{self, Handler, Handlers, Takes},
    session::{self, Attempts, Setup},
    shutdown::{Shutdown, Signals},
};

const MAX_SLOTS: usize = 50_000;

/// Takes tasks from the pools that it has handlers for, and runs them.
///
/// Its pools share its slots and its two connections: a free slot goes to the pool that has the
/// fewest running. To keep a pool apart, give it a `Worker` of its own.
///
/// A setting that cannot be used is reported by [`Self::run`].
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    urls: Result<BrokerUrls, String>,
    group: Name,
    slots: usize,
    drain_timeout: Duration,
    pub(crate) grace: Duration,
    pub(crate) pools: Vec<Handlers>,
    pulled_by: Option<Attempts>,
    /// The first setting that cannot be used.
    pub(crate) mistake: Option<String>,
}

impl Worker {
    /// A worker with no handlers yet. It connects when it is run.
    pub fn new(broker: impl ToBrokerUrls) -> Self {
        Self {
            urls: broker.to_broker_urls().map_err(|error| error.to_string()),
            group: Name::shared_group(),
            slots: std::thread::available_parallelism().map_or(1, usize::from),
            drain_timeout: Duration::from_secs(25),
            grace: Duration::from_millis(500),
            pools: Vec::new(),
            pulled_by: None,
            mistake: None,
        }
    }

    /// How many tasks run at once: 1 to 50,000. The default is the number of processors; handlers
    /// that mostly wait want more.
    pub fn slots(mut self, slots: usize) -> Self {
        self.slots = slots;
        if !(1..=MAX_SLOTS).contains(&slots) {
            self.mistake.get_or_insert(format!("slots must be 1 to {MAX_SLOTS}, not {slots}"));
        }
        self
    }

    /// The group of workers to join, in each of its pools. The default is `shared`.
    pub fn group(mut self, group: &str) -> Self {
        match Name::new(group) {
            Ok(group) => self.group = group,
            Err(cause) => drop(self.mistake.get_or_insert(format!("the group {cause}"))),
        }
        self
    }

    /// How long running tasks get to finish at shutdown. The rest are stopped and run again
    /// elsewhere, using no retry. The default is 25 s, within the 30 s that Kubernetes allows.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain_timeout = timeout;
        self
    }

    /// How long a handler may go on after [`Context::cancelled`] before its future is dropped. It
    /// holds its slot meanwhile. The default is 500 ms.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Runs the tasks of `T`'s pool and type with `handler`.
    ///
    /// An input that is not a `T` fails for good. A panic fails that attempt alone, like an error.
    pub fn handle<T, F, Fut>(self, handler: F) -> Self
    where
        T: Task,
        F: Fn(T, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T::Output, Failure>> + Send + 'static,
    {
        self.add(T::POOL, T::TYPE.map_or(Takes::Untyped, Takes::Type), handlers::typed(handler))
    }

    /// Runs every task of `pool` that no other handler takes, with its input and output as bytes.
    /// The handler returns bytes, text, an [`Output`](crate::Output) or a [`Reply`].
    ///
    /// ```
    /// # let url = "amqp://127.0.0.1";
    /// let worker = tds_worker::Worker::new(url)
    ///     .handle_raw("shout", |input, _cx| async move { Ok(input.to_ascii_uppercase()) });
    /// ```
    pub fn handle_raw<F, Fut, O>(self, pool: &str, handler: F) -> Self
    where
        F: Fn(Bytes, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, Failure>> + Send + 'static,
        O: Into<Reply>,
    {
        self.add(pool, Takes::TheRest, handlers::raw(handler))
    }

    /// Like [`Self::handle_raw`], for the tasks of one type.
    pub fn handle_raw_type<F, Fut, O>(self, pool: &str, task_type: &str, handler: F) -> Self
    where
        F: Fn(Bytes, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, Failure>> + Send + 'static,
        O: Into<Reply>,
    {
        self.add(pool, Takes::Type(task_type), handlers::raw(handler))
    }

    /// Takes the tasks of these pools, and leaves it to the caller's threads to start them. No handler
    /// of this worker is then called.
    #[doc(hidden)]
    pub fn pull(&mut self, pools: impl IntoIterator<Item: AsRef<str>>) -> Attempts {
        for pool in pools {
            if let Err(mistake) = self.pool(pool.as_ref()) {
                self.mistake.get_or_insert(mistake);
            }
        }
        self.pulled_by.get_or_insert_default().clone()
    }

    /// Runs until SIGTERM or SIGINT, then drains. A second signal cuts the drain short.
    ///
    /// It fails if the broker cannot be used at the start. It waits for a dispatcher that is not
    /// running yet, and reconnects for ever.
    pub async fn run(self) -> Result<(), Error> {
        let mut signals = Signals::listen().map_err(Error::Signals)?;
        let shutdown = Shutdown::default();
        let trigger = async {
            signals.next().await;
            shutdown.drain.cancel();
            signals.next().await;
            shutdown.hurry.cancel();
        };
        self.run_beside(trigger, &shutdown).await
    }

    /// Like [`Self::run`], but drains when `stop` is ready, and leaves signals alone.
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        self.run_until_hurried(stop, std::future::pending::<()>()).await
    }

    /// Like [`Self::run_until`]. Once it drains, `hurry` cuts that short as a second signal would.
    pub async fn run_until_hurried(
        self,
        stop: impl Future,
        hurry: impl Future,
    ) -> Result<(), Error> {
        let shutdown = Shutdown::default();
        let trigger = async {
            stop.await;
            shutdown.drain.cancel();
            hurry.await;
            shutdown.hurry.cancel();
        };
        self.run_beside(trigger, &shutdown).await
    }

    async fn run_beside(self, trigger: impl Future, shutdown: &Shutdown) -> Result<(), Error> {
        let mut serving = Box::pin(session::serve(Arc::new(self.into_setup()?), shutdown));
        tokio::select! {
            ended = &mut serving => return ended,
            _ = trigger => {}
        }
        serving.await
    }

    fn add(mut self, pool: &str, takes: Takes<'_>, handler: Handler) -> Self {
        if let Err(mistake) = self.pool(pool).and_then(|pool| pool.add(takes, handler)) {
            self.mistake.get_or_insert(mistake);
        }
        self
    }

    fn pool(&mut self, name: &str) -> Result<&mut Handlers, String> {
        let name = Name::new(name).map_err(|cause| format!("the pool {cause}"))?;
        if name.is_unrouted_pool() {
            return Err(InvalidRoute::ReservedPool.to_string());
        }
        Ok(match self.pools.iter().position(|handlers| handlers.pool == name) {
            Some(place) => &mut self.pools[place],
            None => self.pools.push_mut(Handlers::new(name)),
        })
    }

    fn into_setup(self) -> Result<Setup, Error> {
        let Self { urls, group, slots, drain_timeout, grace, pools, pulled_by, mistake } = self;
        if let Some(mistake) = mistake {
            return Err(Error::Invalid(mistake));
        }
        if pools.is_empty() {
            return Err(Error::Invalid("the worker has no handler: call `handle`".into()));
        }
        let host = hostname::get().unwrap_or_default().to_string_lossy().into_owned();
        let (pid, random) = (std::process::id(), Uid::random().low as u32);
        let id = format!("{}-{pid}-{random:08x}", tds_wire::truncate(&host, 60));
        let urls = urls.map_err(Error::Invalid)?;
        Ok(Setup { urls, id, host, group, slots, drain_timeout, grace, pools, pulled_by })
    }
}
