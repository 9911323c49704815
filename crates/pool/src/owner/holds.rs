//! Holds that workers ask for, and that operators lift.

use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{record::Hold, status::Observation};

use super::Owner;
use crate::{
    keys::{DomainKey, TaskKey},
    record::{Change, KeysRecord},
};

impl Owner {
    /// The worker that has this task asks for a hold. Returns the forwards that the hold covers and
    /// that were never sent.
    pub(super) fn hold(&mut self, task: TaskKey, (hold, millis): (Hold, u64)) -> Vec<TaskKey> {
        let (cx, domain) = (&mut self.cx, self.tasks.domain(task));
        let until: Micros = cx.now.saturating_add(millis.saturating_mul(MILLISECOND));
        let (was_free, may_cover_others) = match hold {
            Hold::Key => (self.per_key.hold(task, until, cx), self.per_key.is_shared(task)),
            Hold::Domain => (
                self.scheduling.hold(Some(domain), until, cx),
                self.scheduling.in_flight(domain) > 1,
            ),
            Hold::Pool => (self.scheduling.hold(None, until, cx), true),
        };
        let name = self.domains.name(domain);
        cx.observations.extend(was_free.map(|_| Observation::Held { domain: name.clone(), hold }));
        if was_free != Some(true) || !may_cover_others {
            return Vec::new();
        }
        let is_covered = |&other: &TaskKey| match hold {
            Hold::Key => self.per_key.have_same_key(task, other),
            Hold::Domain => self.tasks.domain(other) == domain,
            Hold::Pool => true,
        };
        let mut unsent = Vec::new();
        for other in Vec::from_iter(self.workers.untaken().filter(is_covered)) {
            let dropped = if unsent.contains(&other) {
                continue;
            } else {
                self.workers.drop_unsent_with(other)
            };
            if dropped.is_empty() {
                self.workers.recall_if_still_queued(other, domain);
            }
            unsent.extend(dropped);
        }
        unsent
    }

    /// Lifts the holds on these domains and their keys.
    pub(super) fn lift_holds(&mut self, domains: &[DomainKey]) {
        for &domain in domains {
            self.scheduling.lift_hold(Some(domain), &mut self.cx);
            if self.per_key.lift_holds(domain, &mut self.cx) {
                let record = KeysRecord::lifting(self.domains.name(domain), self.cx.now);
                self.cx.changes.records.push(Change::Keys(record));
            }
        }
    }
}
