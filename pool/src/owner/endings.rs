//! The end of a task: its result, its dead letter and its records for the archive.

use bytes::Bytes;
use tds_scheduler::{SECOND, micros};
use tds_wire::{
    Name,
    amqp::Confirm,
    pack,
    record::{Finished, InboundKind, ParkedResult, Status, TaskResult},
    status::Observation,
};

use super::Owner;
use crate::{
    held::TaskKey,
    outbox::{Outbox, Results},
};

impl Owner {
    /// Ends a loose task that has no output. `keep` makes a dead letter of it.
    pub(super) fn end(&mut self, key: TaskKey, status: Status, error: &str, keep: bool) {
        let finished = Finished { error: error.to_owned(), ..self.close(key, status) };
        self.publish_ending(finished, String::new(), keep);
    }

    /// Ends a loose task with what its worker returned.
    pub(super) fn end_with(
        &mut self,
        key: TaskKey,
        status: Status,
        error: String,
        output: Bytes,
        content_type: String,
    ) {
        let finished = Finished { error, output, ..self.close(key, status) };
        self.publish_ending(finished, content_type, status != Status::Completed);
    }

    fn close(&mut self, key: TaskKey, status: Status) -> Finished {
        let (pool, status) = (self.pool.as_str().to_owned(), status.as_str().to_owned());
        Finished {
            task: self.let_go(key),
            pool,
            status,
            closed_us: self.now,
            ..Finished::default()
        }
    }

    pub(super) fn publish_ending(&mut self, finished: Finished, content_type: String, keep: bool) {
        let known = self.domain_keys.get_key_value(finished.task.domain.as_str());
        let domain =
            known.map(|(name, _)| name.clone()).or_else(|| Name::new(&finished.task.domain).ok());
        if keep {
            self.outbox.store([finished.to_dead_letter(self.settings.retention)]);
        }
        for feed in domain.iter().flat_map(|domain| &self.settings.domain(domain).archive) {
            self.outbox.archive(feed, &finished);
        }
        let status = Status::parse(&finished.status).unwrap_or(Status::Rejected);
        self.observations.push(Observation::Finished { domain, status, dead_letter: keep });
        let packed = finished.task.packed_result;
        if let Some((queue, result)) = finished.into_result() {
            self.outbox.result(queue, packed, TaskResult { content_type, ..result });
        }
    }

    pub(super) fn results_confirmed(&mut self, batch: u64, confirms: &[Confirm]) {
        let mut parked = Outbox::default();
        for (results, confirm) in self.commits.take_results(batch).into_iter().zip(confirms) {
            let Results { mut message, tasks, refused_since } = results;
            let queue = std::mem::take(&mut message.routing_key);
            let since_us = refused_since.unwrap_or(self.now);
            let refused_for = self.now.saturating_sub(since_us);
            match confirm {
                Confirm::Stored => self.note_results_sent(queue, tasks),
                // One client's full or leaderless queue must hold up nobody else.
                Confirm::Refused if refused_for < micros(self.settings.retention) => {
                    let packed = pack::is_pack(&message.properties);
                    let results = TaskResult::read(&message).unwrap_or_default();
                    let record = InboundKind::ParkedResult(ParkedResult {
                        queue,
                        results,
                        packed,
                        since_us,
                    });
                    parked.delay(record, (refused_for / 4).max(SECOND));
                }
                Confirm::Refused | Confirm::Returned => {
                    self.observations.push(Observation::ResultsDropped { queue, tasks });
                }
            }
        }
        self.commits.store_too(batch, parked.take_stored(&self.pool), &mut self.outputs);
        self.commits.confirmed(batch);
    }

    fn note_results_sent(&mut self, to: String, count: u64) {
        match self.observations.last_mut() {
            Some(Observation::ResultsSent { queue, tasks, messages }) if *queue == to => {
                (*tasks, *messages) = (*tasks + count, *messages + 1);
            }
            _ => self.observations.push(Observation::ResultsSent {
                queue: to,
                tasks: count,
                messages: 1,
            }),
        }
    }
}
