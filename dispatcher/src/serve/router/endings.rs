//! Sending the dead letters, archive records and results of the tasks that the router rejects.

use std::sync::Arc;

use futures::{FutureExt, future::try_join};
use tds_amqp as amqp;
use tds_config::PoolSettings;
use tds_pool::EndingBatch;
use tds_wire::{
    Confirm, Message, Name,
    record::{Finished, ParkedResult},
    topology::{self, Queue},
};
use tokio::time::Instant;

use super::{PendingWrite, Router};
use crate::serve::clock::utc_now;

/// Tasks that end together.
#[derive(Default)]
pub(super) struct Batch {
    endings: EndingBatch,
    tasks: usize,
    settled: Option<Instant>,
}

impl Batch {
    pub(super) fn tasks(&self) -> usize {
        self.tasks
    }

    pub(super) fn offer_again(&mut self, parked: ParkedResult) {
        self.tasks += 1;
        self.endings.offer_again(parked);
    }
}

impl Router<'_> {
    pub(super) async fn end(&mut self, rejection: Finished, batch: &mut Batch) -> amqp::Result<()> {
        let pool = pool_of(&rejection);
        let settings = self.provide_feeds(&rejection, batch).await?;
        self.provide(&topology::dead_letters(&pool), batch).await?;
        self.shared.process.observer.count_unrouted(pool.is_unrouted_pool().into());
        batch.tasks += 1;
        batch.endings.reject(&settings, rejection);
        Ok(())
    }

    pub(super) async fn archive(
        &mut self,
        finished: &Finished,
        batch: &mut Batch,
    ) -> amqp::Result<()> {
        let settings = self.provide_feeds(finished, batch).await?;
        batch.tasks += 1;
        batch.endings.archive(&settings, finished);
        Ok(())
    }

    /// Returns the settings that name them.
    async fn provide_feeds(
        &mut self,
        finished: &Finished,
        batch: &mut Batch,
    ) -> amqp::Result<Arc<PoolSettings>> {
        let settings = self.settings(&pool_of(finished));
        for feed in settings.archive_of(&finished.task.domain) {
            self.provide(&Queue::quorum(&feed.queue), batch).await?;
        }
        Ok(settings)
    }

    async fn provide(&mut self, queue: &Queue, batch: &mut Batch) -> amqp::Result<()> {
        batch.settled = batch.settled.max(Some(self.queues.provide(queue).await?));
        Ok(())
    }

    /// A result that its queue refuses is parked, and comes back through the inbox of `_unrouted`.
    pub(super) fn send(&mut self, Batch { endings, settled, .. }: Batch) -> PendingWrite {
        let pool = Name::unrouted_pool();
        let (stored, offers) = endings.finish(&pool);
        let results = offers.messages();
        let bytes = stored.iter().chain(&results).map(Message::size).sum();
        let (own, broker, settings) =
            (self.own.clone(), self.shared.broker.clone(), self.settings(&pool));
        let stored = broker.with_deadline(own.store_in_bulk(stored));
        let answers = self.shared.results.confirm_each(results);
        let observer = self.shared.process.observer.clone();
        let answered = async move {
            let answers = answers.await?;
            for ((queue, tasks), answer) in offers.sizes().zip(&answers) {
                if *answer == Confirm::Stored {
                    observer.count_results_sent(queue, tasks);
                }
            }
            let are_refused = answers.iter().map(|answer| *answer == Confirm::Refused);
            let parked = offers.park(are_refused, &pool, &settings, utc_now());
            broker.with_deadline(own.store_in_bulk(parked)).await
        };
        let confirmed = try_join(stored, answered).map(|outcome| outcome.map(drop)).boxed();
        PendingWrite {
            confirmed,
            bytes,
            tags: Vec::new(),
            settled: settled.unwrap_or_else(Instant::now),
        }
    }
}

fn pool_of(finished: &Finished) -> Name {
    Name::new(&finished.pool).unwrap_or_else(|_| Name::unrouted_pool())
}
