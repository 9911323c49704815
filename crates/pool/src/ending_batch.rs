//! The messages for tasks that the router ends, with no owner of their pool.

use tds_config::PoolSettings;
use tds_scheduler::Micros;
use tds_wire::{
    Message,
    record::{Finished, ParkedResult},
};

use crate::{
    lifecycle::Ended,
    outbox::{Outbox, Results},
};

/// Tasks that end outside their pool's owner.
#[derive(Debug, Default)]
pub struct EndingBatch(Outbox);

/// Results on their way to the queues of clients.
#[derive(Debug)]
pub struct OutgoingResults(Vec<Results>);

impl EndingBatch {
    /// `settings` are those of the pool that the rejection names.
    pub fn reject(&mut self, settings: &PoolSettings, rejection: Finished) {
        self.0.end(settings, Ended::unrun(rejection, true));
    }

    /// Only archives a task that has ended. `settings` are those of its pool.
    pub fn archive(&mut self, settings: &PoolSettings, finished: &Finished) {
        self.0.archive_all(settings, &mut finished.clone());
    }

    pub fn offer_again(&mut self, parked: ParkedResult) {
        self.0.offer_again(parked);
    }

    /// The messages for tds's own queues, and those for clients.
    pub fn finish(mut self, pool: &str) -> (Vec<Message>, OutgoingResults) {
        (self.0.take_stored(pool), OutgoingResults(self.0.take_results()))
    }
}

impl OutgoingResults {
    pub fn messages(&self) -> Vec<Message> {
        self.0.iter().map(|results| results.message.clone()).collect()
    }

    /// The queue of each message, and the number of results in it.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|results| (results.message.routing_key.as_str(), results.tasks))
    }

    /// The messages that bring the refused ones back to the inbox of `pool`.
    pub fn park(
        &self,
        are_refused: impl IntoIterator<Item = bool>,
        pool: &str,
        settings: &PoolSettings,
        now: Micros,
    ) -> Vec<Message> {
        let mut outbox = Outbox::default();
        for (refused, _) in self.0.iter().zip(are_refused).filter(|(_, is_refused)| *is_refused) {
            outbox.park(settings, refused, now);
        }
        outbox.take_stored(pool)
    }
}
