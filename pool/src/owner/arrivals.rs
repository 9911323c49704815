//! Reading the intake, the inbox and clients' own queues.

use tds_wire::{
    Delivery, Name, pack,
    record::{Finished, Inbound, InboundKind, Status, Task},
};

use super::Owner;
use crate::{
    Receipt, Source,
    admission::{Admission, Origin},
    held::{DomainKey, Home},
    holds::HoldId,
};

/// Past this, a task for one more domain is rejected.
const MAX_DOMAINS: usize = 2_000_000;

impl Owner {
    pub(super) fn read_arrivals(&mut self, source: Source, delivery: Delivery) {
        let Delivery { tag, redelivered, message } = delivery;
        if matches!(source, Source::Intake | Source::Flood) && self.screen(&source, &message) {
            return self.sequel.acks.push(Receipt { source, tag });
        }
        let domain = self.inputs.domain_of(&source);
        let mut admission = Admission {
            pool: &self.pool,
            settings: &self.settings,
            origin: domain.as_ref().map_or(Origin::Exchange, Origin::Queue),
            now: self.now,
            random: &mut self.random,
        };
        let records = match source {
            Source::Inbox => match pack::unpack::<Inbound>(&message.body) {
                Ok(records) => records.into_iter().filter_map(|record| record.kind).collect(),
                Err(error) => {
                    let reason = format!("it was in the pool's inbox, and {error}");
                    vec![InboundKind::Rejected(admission.reject(&message, &reason))]
                }
            },
            _ => admission.read(&message),
        };
        self.inputs.delivered(self.now, &source, message.body.len(), records.len());
        self.last_active = self.now;
        let hold = self.holds.open(Receipt { source, tag }, self.now);
        for record in records {
            match record {
                InboundKind::Task(task) | InboundKind::Delayed(task)
                    if redelivered && self.is_recovered(&task) => {}
                InboundKind::Task(task) => self.arrive(task, hold),
                InboundKind::Delayed(task) => self.come_back(task, hold),
                InboundKind::Cancel(cancel) => self.note_cancel(cancel),
                InboundKind::Rejected(rejection) => {
                    self.publish_ending(rejection, String::new(), true)
                }
                InboundKind::ParkedResult(parked) => {
                    self.outbox.result_again(
                        &parked.queue,
                        parked.packed,
                        parked.results,
                        parked.since_us,
                    );
                }
                InboundKind::RouterMarker(marker) => self.marker_returned(marker),
                InboundKind::Rebind(_) => self.inputs.want_rebind(),
            }
        }
        self.release_hold(hold);
        self.relieve_memory();
    }

    /// Whether the task is in memory already: the last owner died between journaling it and
    /// acknowledging its delivery.
    pub(super) fn is_recovered(&self, task: &Task) -> bool {
        let held = self.recovered.get(&task.uid).and_then(|&key| self.tasks.get(key));
        held.is_some_and(|held| {
            matches!(held.home, Home::Journal(_))
                && (held.task.uid, &held.task.domain) == (task.uid, &task.domain)
        })
    }

    fn arrive(&mut self, mut task: Task, hold: HoldId) {
        task.arrived_us = self.next_stamp();
        let is_replay = task.due_us == Task::REPLAYED;
        if is_replay {
            task.due_us = self.now;
        }
        if self.domains.len() >= MAX_DOMAINS && !self.domain_keys.contains_key(task.domain.as_str())
        {
            return self.refuse(
                task,
                format!("the pool has tasks of {MAX_DOMAINS} domains already"),
                true,
            );
        }
        let Some((task, domain)) = self.with_domain(task) else { return };
        let Some(most) = self.domains[domain]
            .settings
            .max_backlog
            .filter(|&most| self.backlog_of(domain) >= most)
        else {
            let key = self.adopt(task, domain, Home::Delivery(hold));
            return self.schedule(key);
        };
        // Keeping it as a dead letter would fill the disk that the limit protects. A replay was
        // one already, and must not be lost.
        self.refuse(
            task,
            format!("its domain has reached max_backlog, which is {most}"),
            is_replay,
        );
    }

    fn come_back(&mut self, task: Task, hold: HoldId) {
        let Some((task, domain)) = self.with_domain(task) else { return };
        self.domains[domain].delayed = self.domains[domain].delayed.saturating_sub(1);
        self.unwritten.domains.insert(domain);
        let key = self.adopt(task, domain, Home::Delivery(hold));
        self.schedule(key);
    }

    /// A stored task whose domain is no name is damaged, and becomes a dead letter.
    pub(super) fn with_domain(&mut self, task: Task) -> Option<(Task, DomainKey)> {
        if let Some(domain) = self.domain_key(&task.domain) {
            return Some((task, domain));
        }
        let reason = Name::new(&task.domain).err().map(|error| format!("the domain {error}"));
        self.refuse(task, reason.unwrap_or_default(), true);
        None
    }

    pub(super) fn refuse(&mut self, task: Task, error: String, keep: bool) {
        let (pool, status) = (self.pool.to_string(), Status::Rejected.to_string());
        let rejection =
            Finished { task, pool, status, error, closed_us: self.now, ..Finished::default() };
        self.publish_ending(rejection, String::new(), keep);
    }
}
