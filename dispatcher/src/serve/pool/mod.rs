//! One pool in one dispatcher: standing by for its journal, owning it, and starting over.
//!
//! Whatever goes wrong, the cure is the same: drop everything, and go on from what the broker holds.

mod compression;
mod effects;
mod journal;
mod lanes;
mod mailbox;
mod owner_loop;
mod schedules;
mod step;
mod worker_queue;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::try_join_all;
use tds_amqp::{self as amqp, Backoff, Publisher};
use tds_config::{PoolSettings, Stored};
use tds_pool::{DeclaredQueues, Owner, journal::Recovery};
use tds_wire::{Message, Name, topology::Queue};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::mailbox::Mail;
use self::{
    effects::Effects,
    journal::{Journal, replay},
    mailbox::Mailbox,
    owner_loop::OwnerLoop,
};
use super::{Process, clock::Clock, connections::BrokerConnections};

/// How long to leave a pool alone that only an operator can mend.
const TROUBLE_PAUSE: Duration = Duration::from_secs(3);
/// A queue that is being deleted fails before it is gone, and the next owner has to find it missing.
const DELETION_TIME: Duration = Duration::from_secs(1);
/// A failure after this long is a new one, and is tried again at once.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

/// Dropping it ends the pool's task with no hand-over.
pub(super) struct PoolHandle {
    mail: mpsc::UnboundedSender<Mail>,
    owned: Arc<AtomicBool>,
    task: AbortOnDropHandle<()>,
}

impl PoolHandle {
    pub(super) fn start(
        pool: Name,
        process: &Process,
        broker: &BrokerConnections,
        pools: watch::Receiver<BTreeSet<Name>>,
    ) -> Self {
        let (sender, mail) = mpsc::unbounded_channel();
        let owned = Arc::<AtomicBool>::default();
        let mailbox = Mailbox::new(mail);
        let (process, broker) = (process.clone(), broker.clone());
        let task = PoolTask {
            pool,
            stored: process.stored.subscribe(),
            process,
            broker,
            pools,
            mailbox,
            owned: owned.clone(),
            last_state: Vec::new(),
        };
        Self { mail: sender, owned, task: super::spawn(task.run()) }
    }

    pub(super) fn is_owned(&self) -> bool {
        self.owned.load(Ordering::Relaxed)
    }

    /// Before it is told to stop, only a panic ends its task.
    pub(super) fn has_panicked(&self) -> bool {
        self.task.is_finished()
    }

    /// Mail for a task that has ended is dropped, as its senders expect of any mail.
    pub(super) fn send(&self, mail: Mail) {
        let _ = self.mail.send(mail);
    }

    pub(super) async fn stop(self) {
        self.send(Mail::Stop);
        let _ = self.task.await;
    }
}

struct PoolTask {
    pool: Name,
    process: Process,
    stored: watch::Receiver<Arc<Stored>>,
    broker: BrokerConnections,
    pools: watch::Receiver<BTreeSet<Name>>,
    mailbox: Mailbox,
    owned: Arc<AtomicBool>,
    /// The last owner's state, should the journal turn out to have been deleted.
    last_state: Vec<Message>,
}

impl PoolTask {
    async fn run(mut self) {
        let (mut backoff, mut trouble, mut awaits_operator) = (Backoff::default(), None, false);
        while !self.mailbox.stopped {
            if Instant::now() < self.mailbox.away_until {
                let back = sleep_until(self.mailbox.away_until);
                tokio::select! { () = back => {}, () = self.mailbox.told_to_leave() => {} }
                continue;
            }
            let began = Instant::now();
            let mended = if awaits_operator { self.check_arguments().await } else { Ok(()) };
            let outcome = match mended {
                Ok(()) => self.stand_and_own().await,
                error => error,
            };
            awaits_operator = outcome.as_ref().is_err_and(needs_operator);
            let Err(error) = outcome else { continue };
            if began.elapsed() > HEALTHY_AFTER {
                backoff.reset();
                trouble = None;
            }
            let text = match error.downcast_ref() {
                Some(amqp::Error::Precondition(text)) if text.contains("inequivalent arg") => {
                    format!("{text}. {}", worker_queue::remedy(text))
                }
                Some(amqp::Error::Refused(queue)) => {
                    self.process.policies.note_refusal(queue);
                    error.to_string()
                }
                _ => format!("{error:#}"),
            };
            if trouble.as_ref() != Some(&text) && self.broker.is_open() {
                tracing::error!(pool = %self.pool, error = text, "the pool has stopped, and will be tried again");
            }
            if awaits_operator {
                self.process.observer.set_pool_trouble(&self.pool, Some(text.clone()));
                self.mailbox.away_until =
                    self.mailbox.away_until.max(Instant::now() + TROUBLE_PAUSE);
            }
            trouble = Some(text);
            self.broker.repair.notify_one();
            tokio::select! { () = backoff.pause() => {}, () = self.mailbox.told_to_leave() => {} }
        }
    }

    /// Done before standing again, because each try takes the journal from whoever stands by.
    /// Missing queues are left for the owner, who has to know of them.
    async fn check_arguments(&self) -> anyhow::Result<()> {
        let settings = self.process.settings(&self.pool);
        for queue in tds_pool::queues(&self.pool, &settings) {
            if self.broker.declarations.probe(&queue.name).await?.is_some()
                && !worker_queue::is_replaceable(&self.broker, &queue.name).await?
            {
                self.broker.declarations.declare(&queue).await?;
            }
        }
        self.check_access().await?;
        self.process.observer.set_pool_trouble(&self.pool, None);
        Ok(())
    }

    /// Fails if the broker's policies, its permissions or an unavailable queue would keep an owner
    /// from its work.
    async fn check_access(&self) -> anyhow::Result<()> {
        if let Some(policy) = self.process.policies.why_not_replay().await {
            anyhow::bail!("its journal is left alone until a policy is mended. {policy}");
        }
        let settings = self.process.settings(&self.pool);
        for queue in tds_pool::queues(&self.pool, &settings) {
            self.broker.consuming.check_available(&queue.name).await?;
        }
        lanes::check_available(&self.broker, &self.pool).await?;
        if let Some(queue) = &settings.passthrough_queue
            && let Err(amqp::Error::AccessRefused(cause)) = self.broker.probes.probe(queue).await
        {
            anyhow::bail!(
                "it may not look at its passthrough_queue: add {queue:?} to the configure \
                 permission of the dispatcher's user ({cause})"
            );
        }
        Ok(())
    }

    async fn stand_and_own(&mut self) -> anyhow::Result<()> {
        self.check_access().await?;
        let (process, broker) = (self.process.clone(), self.broker.clone());
        let publisher = broker.publisher().await?;
        let mut journal = Journal::subscribe(&broker, &self.pool).await?;
        let clock = Clock::start();
        let (pool, last_state) = (&self.pool, &mut self.last_state);
        let standing =
            replay(pool, (&process, &broker), &publisher, &mut journal, last_state, clock);
        let recovery = tokio::select! {
            recovery = standing => recovery.transpose(),
            () = self.mailbox.told_to_leave() => None,
            () = process.policies.replay_forbidden() => None,
        };
        let outcome = match recovery {
            Some(Ok(recovery)) => self.own(recovery, &mut journal, publisher.clone(), clock).await,
            Some(Err(error)) => Err(error),
            None => Ok(()),
        };
        if outcome.as_ref().is_err_and(|error| {
            matches!(error.downcast_ref(), Some(amqp::Error::Cancelled | amqp::Error::Refused(_)))
        }) {
            sleep(DELETION_TIME).await;
        }
        tokio::join!(journal.close(), publisher.close());
        outcome
    }

    async fn own(
        &mut self,
        mut recovery: Recovery,
        journal: &mut Journal,
        publisher: Publisher,
        mut clock: Clock,
    ) -> anyhow::Result<()> {
        for (queue, note) in recovery.relied_on() {
            if self.broker.declarations.probe(&queue).await?.is_none() {
                return Ok(self.broker.with_deadline(publisher.store_all(vec![note])).await?);
            }
        }
        let settings = self.latest_settings();
        let mut queues = tds_pool::queues(&self.pool, &settings);
        let is_passthrough = settings.passthrough_queue.is_some();
        let mut retired = recovery.worker_queues();
        retired.retain(|queue| !is_passthrough && !queues.contains(queue));
        queues.append(&mut retired);
        let found = DeclaredQueues {
            missing: self.declare(queues).await?,
            lanes: lanes::count(&self.broker.declarations, &self.pool).await?,
        };
        let (pool, broker, channel) = (&self.pool, &self.broker, &journal.channel);
        let effects =
            Effects::open(pool, broker, publisher, channel, &found, is_passthrough).await?;
        journal.stale_tags.clear();
        // The system's clock may have been set while this dispatcher stood by.
        recovery.received = recovery.received.saturating_add_signed(clock.reset());
        let mut owner = Owner::new(recovery, settings.clone(), &found, clock.now());
        self.process.observer.set_pool_trouble(&self.pool, None);
        tracing::info!(pool = %self.pool, "took the pool");
        self.owned.store(true, Ordering::Relaxed);
        let outcome =
            OwnerLoop::new(self, &mut owner, settings, effects, journal, clock).run().await;
        self.owned.store(false, Ordering::Relaxed);
        match outcome {
            Ok(()) => tracing::info!(pool = %self.pool, "released the pool"),
            Err(_) => self.last_state = owner.salvage(),
        }
        outcome
    }

    /// From now on, only a later change wakes the owner.
    fn latest_settings(&mut self) -> Arc<PoolSettings> {
        self.process.config.mark_unchanged();
        self.stored.mark_unchanged();
        self.process.settings(&self.pool)
    }

    /// Returns the queues that were missing.
    async fn declare(&self, queues: Vec<Queue>) -> amqp::Result<Vec<String>> {
        let ensure = |queue| worker_queue::ensure(&self.process, &self.broker, queue);
        let missing = try_join_all(queues.iter().map(ensure)).await?;
        let both = queues.into_iter().zip(missing);
        Ok(both.filter_map(|(queue, was_missing)| was_missing.then_some(queue.name)).collect())
    }
}

fn needs_operator(error: &anyhow::Error) -> bool {
    use amqp::Error::{Cancelled, Lost, NotFound, Timeout, Unroutable};
    let passes = matches!(
        error.downcast_ref(),
        Some(Lost(_) | Timeout(_) | Cancelled | NotFound(_) | Unroutable(_))
    );
    !passes && !error.is::<tds_pool::OwnershipLost>()
}
