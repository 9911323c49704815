//! A worker's life on one pair of connections, and the step from one pair to the next.

mod acks;
mod deliveries;
mod presence;
mod pull;
mod reporter;
mod slot;

use std::{
    convert::Infallible,
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use tds_amqp as amqp;
use tds_amqp::{Backoff, Channel, Connection};
use tds_wire::Name;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

pub use self::pull::{Attempt, Attempts};
use self::{acks::HeldAcks, deliveries::Delivered, presence::SignalQueue};
use crate::{
    BrokerUrls, Context, Error,
    handlers::Handlers,
    lock,
    prefetch::Prefetch,
    shutdown::Shutdown,
    submitted::LastSubmitted,
    task_table::{Seat, Start, StopReason, TaskTable},
};

/// How precisely timeouts, heartbeats and hand-backs are kept.
const TICK: Duration = Duration::from_millis(20);
/// Held acknowledgements go out this often even with no free slot, so that a pool is not shut out
/// by another that keeps the slots full.
const HOLD_ACKS_FOR: Duration = Duration::from_secs(1);
/// A handler that blocks its thread cannot be dropped. This long after its grace it is left behind.
const BLOCKED_AFTER: Duration = Duration::from_secs(1);
/// How long the end of a drain waits for the broker. After that the tasks count as interrupted.
const LAST_REPORTS: Duration = Duration::from_secs(10);
/// A session that lasted this long starts the backoff afresh.
const STABLE: Duration = Duration::from_secs(5);

/// A worker's settings and handlers, checked.
pub(crate) struct Setup {
    pub(crate) urls: BrokerUrls,
    pub(crate) id: String,
    pub(crate) host: String,
    pub(crate) group: Name,
    pub(crate) slots: usize,
    pub(crate) drain_timeout: Duration,
    pub(crate) grace: Duration,
    pub(crate) pools: Vec<Handlers>,
    /// Who starts the tasks, if the slots and handlers do not.
    pub(crate) pulled_by: Option<Attempts>,
}

pub(crate) struct Session {
    pub(crate) setup: Arc<Setup>,
    pub(crate) consuming: Connection,
    pub(crate) publishing: Connection,
    table: Mutex<TaskTable<Delivered>>,
    held_acks: HeldAcks,
    /// One for each pool.
    prefetches: Vec<Mutex<Prefetch>>,

    pub(crate) tasks_arrived: Arc<Notify>,
    pub(crate) clock_needed: Notify,
    pub(crate) reports_due: Notify,
    pub(crate) presence_due: Notify,

    // The phases of a drain.
    pub(crate) draining: CancellationToken,
    pub(crate) farewell_sent: CancellationToken,
    pub(crate) attempts_ended: CancellationToken,
}

/// Runs one session after another, until the shutdown.
pub(crate) async fn serve(setup: Arc<Setup>, shutdown: &Shutdown) -> Result<(), Error> {
    let mut backoff = Backoff::default();
    let mut is_first = true;
    while let Some(opened) = shutdown.drain.run_until_cancelled(Session::open(&setup)).await {
        match opened {
            Err(error) if is_first => return Err(error.into()),
            Err(error @ amqp::Error::Unusable { .. }) => tracing::warn!(%error, "cannot reconnect"),
            Err(error) => tracing::debug!(%error, "cannot reconnect yet"),
            Ok(session) => {
                let began = Instant::now();
                match session.run(shutdown).await {
                    Ok(()) => break,
                    Err(error @ amqp::Error::AccessRefused(_)) if is_first => {
                        return Err(error.into());
                    }
                    Err(error) => tracing::warn!(%error, "stopped the running tasks; reconnecting"),
                }
                if began.elapsed() >= STABLE {
                    backoff.reset();
                }
            }
        }
        is_first = false;
        shutdown.drain.run_until_cancelled(backoff.pause()).await;
    }
    Ok(())
}

impl Session {
    async fn open(setup: &Arc<Setup>) -> amqp::Result<Arc<Self>> {
        let name = |purpose| format!("tds worker {} ({purpose})", setup.id);
        Ok(Arc::new(Self {
            consuming: Connection::open(&setup.urls, &name("tasks")).await?,
            publishing: Connection::open(&setup.urls, &name("outcomes")).await?,
            table: Mutex::new(TaskTable::new(setup.pools.len(), setup.slots)),
            setup: setup.clone(),
            held_acks: HeldAcks::default(),
            prefetches: setup
                .pools
                .iter()
                .map(|_| Prefetch::new(setup.slots, Instant::now()).into())
                .collect(),
            tasks_arrived: setup
                .pulled_by
                .as_ref()
                .map(|it| it.may_start.clone())
                .unwrap_or_default(),
            clock_needed: Notify::new(),
            reports_due: Notify::new(),
            presence_due: Notify::new(),
            draining: CancellationToken::new(),
            farewell_sent: CancellationToken::new(),
            attempts_ended: CancellationToken::new(),
        }))
    }

    pub(crate) fn table(&self) -> MutexGuard<'_, TaskTable<Delivered>> {
        lock(&self.table)
    }

    /// The input, and what else its handler gets.
    fn open_attempt(&self, start: Start, last: &mut LastSubmitted) -> (Bytes, Context, Seat) {
        let Start { pool, mut assignment, seat } = start;
        let input = mem::take(&mut assignment.body);
        let submitted = last.decode(&mem::take(&mut assignment.properties));
        let pool = self.setup.pools[pool].pool.clone();
        (input, Context::new(pool, assignment, submitted, seat.attempt.clone()), seat)
    }

    fn release_acks_if_free(&self) {
        if self.table().free_slots() > 0 {
            self.held_acks.release();
        }
    }

    /// Ends with the drain, or with the loss of either connection.
    async fn run(self: Arc<Self>, shutdown: &Shutdown) -> amqp::Result<()> {
        let mut slots = JoinSet::new();
        match &self.setup.pulled_by {
            Some(attempts) => *lock(&attempts.session) = Arc::downgrade(&self),
            None => (0..self.setup.slots).for_each(|_| drop(slots.spawn(slot::run(self.clone())))),
        }
        let ended = self.work(shutdown).await;
        if let Err(amqp::Error::Timeout(_) | amqp::Error::Lost(_)) = ended {
            self.consuming.prefer_next_node();
        }
        // The broker reports whatever is unacknowledged as interrupted, and it will run again.
        self.table().close();
        self.stop_attempts(StopReason::GivenUp).await;
        tokio::join!(self.consuming.close(), self.publishing.close());
        ended
    }

    async fn work(&self, shutdown: &Shutdown) -> amqp::Result<()> {
        // No task is taken before the signal that would stop it can be heard.
        let opening = shutdown.drain.run_until_cancelled(SignalQueue::open(self));
        let Some((queue, signals)) = opening.await.transpose()? else { return Ok(()) };
        let channels = tokio::select! {
            drained = self.take_until_drained(shutdown) => drained?,
            Err(error) = presence::obey(self, signals) => return Err(error),
            Err(error) = presence::keep_announcing(self) => return Err(error),
            Err(error) = queue.keep_bound(self) => return Err(error),
            never = self.keep_time() => match never {},
        };
        self.held_acks.release();
        join_all(channels.iter().flatten().map(Channel::close_after_acks)).await;
        Ok(())
    }

    async fn take_until_drained(&self, shutdown: &Shutdown) -> amqp::Result<Vec<Option<Channel>>> {
        let attempts_over = CancellationToken::new();
        let take = async {
            let consumers = (0..self.setup.pools.len()).map(|pool| deliveries::run(self, pool));
            let drain = async {
                self.drain(shutdown).await;
                attempts_over.cancel();
                Ok(())
            };
            let (channels, ()) = tokio::try_join!(try_join_all(consumers), drain)?;
            self.attempts_ended.cancel();
            self.farewell_sent.cancelled().await;
            Ok(channels)
        };
        let give_up = async {
            attempts_over.cancelled().await;
            sleep(LAST_REPORTS).await;
        };
        tokio::select! {
            done = async { tokio::try_join!(take, reporter::run(self)) } => Ok(done?.0),
            () = give_up => {
                tracing::warn!("the broker did not confirm the last outcomes: those tasks run again");
                Ok(Vec::new())
            }
        }
    }

    /// Waits for the shutdown, and then until no attempt runs.
    async fn drain(&self, shutdown: &Shutdown) {
        shutdown.drain.cancelled().await;
        self.table().close();
        self.draining.cancel();
        self.reports_due.notify_one();
        let running = self.table().running();
        tracing::info!(running, timeout = ?self.setup.drain_timeout, "draining");
        let finishing = timeout(self.setup.drain_timeout, self.until_idle());
        shutdown.hurry.run_until_cancelled(finishing).await;
        self.stop_attempts(StopReason::DrainTimeout).await;
    }

    async fn stop_attempts(&self, reason: StopReason) {
        self.table().stop_all(reason);
        let patience = self.setup.grace.saturating_add(BLOCKED_AFTER);
        if timeout(patience, self.until_idle()).await.is_err() {
            tracing::warn!("a handler blocks its thread, and cannot be stopped");
            self.table().abandon(Duration::ZERO, Instant::now());
        }
    }

    async fn until_idle(&self) {
        while self.table().running() > 0 {
            sleep(TICK).await;
        }
    }

    /// One clock for all attempts, which sleeps while there are none.
    async fn keep_time(&self) -> Infallible {
        let mut acks_released = Instant::now();
        loop {
            sleep(TICK).await;
            let now = Instant::now();
            let (has_reports, is_idle) = {
                let mut table = self.table();
                table.tick(now);
                // A pulled attempt has no future to drop.
                if self.setup.pulled_by.is_some() {
                    let running = table.running();
                    table.abandon(self.setup.grace, now);
                    if table.running() < running {
                        self.tasks_arrived.notify_one();
                    }
                }
                (table.has_reports(), table.running() == 0 && !table.has_waiting())
            };
            if has_reports {
                self.reports_due.notify_one();
            }
            if now.duration_since(acks_released) >= HOLD_ACKS_FOR {
                self.held_acks.release();
                acks_released = now;
            }
            if is_idle {
                self.clock_needed.notified().await;
            }
        }
    }
}
