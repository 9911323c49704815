//! One pool in one dispatcher: standing by for its journal, owning it, and starting over.
//!
//! Whatever goes wrong, the cure is the same: drop everything, and go on from what the broker holds.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::try_join_all;
use tds_pool::{FIRST_LANES, Found, MAX_LANES, Owner, journal::Recovery};
use tds_wire::{
    Message, Name,
    amqp::{self, Backoff, Publisher},
    topology::{self, Queue},
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Process,
    clock::Clock,
    effects::Effects,
    journal::{Journal, replay},
    link::Link,
    mailbox::{Mail, Mailbox},
    tenure::Tenure,
};

/// How long to leave a pool alone that only an operator can mend.
const TROUBLE_PAUSE: Duration = Duration::from_secs(3);
/// A queue that is being deleted fails before it is gone, and the next owner has to find it missing.
const DELETION_ENDS: Duration = Duration::from_secs(1);
/// A failure after this long is a new one, and is tried again at once.
const HEALTHY: Duration = Duration::from_secs(10);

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
        link: &Link,
        pools: watch::Receiver<BTreeSet<Name>>,
    ) -> Self {
        let (sender, mail) = mpsc::unbounded_channel();
        let owned = Arc::<AtomicBool>::default();
        let mailbox = Mailbox::new(mail);
        let (process, link) = (process.clone(), link.clone());
        let task = PoolTask {
            pool,
            process,
            link,
            pools,
            mailbox,
            owned: owned.clone(),
            salvage: Vec::new(),
        };
        Self { mail: sender, owned, task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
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

pub(super) struct PoolTask {
    pub(super) pool: Name,
    pub(super) process: Process,
    pub(super) link: Link,
    pub(super) pools: watch::Receiver<BTreeSet<Name>>,
    pub(super) mailbox: Mailbox,
    owned: Arc<AtomicBool>,
    /// The last owner's state, should the journal turn out to have been deleted.
    salvage: Vec<Message>,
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
            if began.elapsed() > HEALTHY {
                backoff.reset();
                trouble = None;
            }
            let text = match error.downcast_ref() {
                Some(amqp::Error::Precondition(text)) if text.contains("inequivalent arg") => {
                    format!("{text}. Move that queue's messages elsewhere, and delete it")
                }
                _ => format!("{error:#}"),
            };
            if trouble.as_ref() != Some(&text) && self.link.is_open() {
                tracing::error!(pool = %self.pool, error = text, "the pool has stopped, and will be tried again");
            }
            if awaits_operator {
                self.process.observer.set_pool_trouble(&self.pool, Some(text.clone()));
                self.mailbox.away_until =
                    self.mailbox.away_until.max(Instant::now() + TROUBLE_PAUSE);
            }
            trouble = Some(text);
            self.link.repair.notify_one();
            tokio::select! { () = backoff.pause() => {}, () = self.mailbox.told_to_leave() => {} }
        }
    }

    /// Done before standing again, because each try takes the journal from whoever stands by.
    /// Missing queues are left for the owner, who has to know of them.
    async fn check_arguments(&self) -> anyhow::Result<()> {
        let settings = self.process.config.borrow().pool(&self.pool);
        for queue in tds_pool::queues(&self.pool, &settings) {
            if self.link.declarations.probe(&queue.name).await?.is_some() {
                self.link.declarations.declare(&queue).await?;
            }
        }
        self.process.observer.set_pool_trouble(&self.pool, None);
        Ok(())
    }

    async fn stand_and_own(&mut self) -> anyhow::Result<()> {
        let link = self.link.clone();
        let publisher = link.publisher().await?;
        let mut journal = Journal::subscribe(&link, &self.pool).await?;
        let clock = Clock::start();
        let standing =
            replay(&self.pool, &link, &publisher, &mut journal, &mut self.salvage, clock);
        let recovery = tokio::select! {
            recovery = standing => recovery.transpose(),
            () = self.mailbox.told_to_leave() => None,
        };
        let outcome = match recovery {
            Some(Ok(recovery)) => self.own(recovery, &mut journal, publisher.clone(), clock).await,
            Some(Err(error)) => Err(error),
            None => Ok(()),
        };
        if outcome.as_ref().is_err_and(|error| {
            matches!(error.downcast_ref(), Some(amqp::Error::Cancelled | amqp::Error::Refused(_)))
        }) {
            sleep(DELETION_ENDS).await;
        }
        tokio::join!(journal.close(), publisher.close());
        outcome
    }

    async fn own(
        &mut self,
        recovery: Recovery,
        journal: &mut Journal,
        publisher: Publisher,
        clock: Clock,
    ) -> anyhow::Result<()> {
        for (queue, note) in recovery.relied_on() {
            if self.link.declarations.probe(&queue).await?.is_none() {
                return Ok(self.link.patiently(publisher.store_all(vec![note])).await?);
            }
        }
        let settings = Arc::new(self.process.config.borrow_and_update().pool(&self.pool));
        let mut queues = tds_pool::queues(&self.pool, &settings);
        let is_passthrough = settings.passthrough_queue.is_some();
        let mut retired = recovery.worker_queues();
        retired.retain(|queue| !is_passthrough && !queues.contains(queue));
        queues.append(&mut retired);
        let found =
            Found { missing: self.declare(queues).await?, lanes: self.count_lanes().await? };
        let effects = Effects::open(
            &self.pool,
            &self.link,
            publisher,
            &journal.channel,
            &found,
            is_passthrough,
        )
        .await?;
        journal.litter.clear();
        let mut owner = Owner::new(recovery, settings.clone(), &found, clock.now());
        self.process.observer.set_pool_trouble(&self.pool, None);
        tracing::info!(pool = %self.pool, "took the pool");
        self.owned.store(true, Ordering::Relaxed);
        let outcome = Tenure::new(self, &mut owner, settings, effects, journal, clock).run().await;
        self.owned.store(false, Ordering::Relaxed);
        match outcome {
            Ok(()) => tracing::info!(pool = %self.pool, "released the pool"),
            Err(_) => self.salvage = owner.salvage(),
        }
        outcome
    }

    /// Returns the queues that were missing.
    pub(super) async fn declare(&self, queues: Vec<Queue>) -> amqp::Result<Vec<String>> {
        let missing = try_join_all(queues.iter().map(|queue| self.link.ensure(queue))).await?;
        Ok(queues
            .into_iter()
            .zip(missing)
            .filter_map(|(queue, missing)| missing.then_some(queue.name))
            .collect())
    }

    async fn count_lanes(&self) -> amqp::Result<usize> {
        for number in FIRST_LANES..MAX_LANES {
            if self
                .link
                .declarations
                .probe(&topology::lane(&self.pool, number).name)
                .await?
                .is_none()
            {
                return Ok(number);
            }
        }
        Ok(MAX_LANES)
    }
}

fn needs_operator(error: &anyhow::Error) -> bool {
    use amqp::Error::{Cancelled, Lost, NotFound, Timeout, Unroutable};
    let passes = matches!(
        error.downcast_ref(),
        Some(Lost(_) | Timeout(_) | Cancelled | NotFound(_) | Unroutable(_))
    );
    !passes && !error.is::<tds_pool::Deposed>()
}
