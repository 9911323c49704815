//! What must hold between any two turns. The simulation checks it, and panics if it does not.

use std::collections::BTreeSet;

use super::Owner;
use crate::{
    batch::Sender,
    journal::{Cursor, Recovery},
    record::{Change, DomainClaims, DomainRecord},
    tasks::State,
};

impl Owner {
    /// Each part recounts its own state, and each task is in the one part that its state names.
    pub fn check_invariants(&self) {
        let with_state = |wanted| {
            Vec::from_iter(self.tasks.iter().filter(|it| it.2 == wanted).map(|(key, ..)| key))
        };
        let sorted = |mut keys: Vec<usize>| {
            keys.sort_unstable();
            keys
        };
        self.domains.check();
        self.tasks.check();
        self.copies.check();
        self.questions.check();
        self.early_starts.check();
        self.cx.index.check();
        self.claims.check();
        self.schedules.check();
        self.cancellations.check();
        let waiting = self.backlogs.check();
        assert!(waiting.iter().all(|&(key, backlog)| self.tasks.backlog(key) == backlog));
        assert_eq!(
            sorted(waiting.into_iter().map(|(key, _)| key).collect()),
            with_state(State::Waiting)
        );
        assert_eq!(sorted(self.interruptions.tasks().collect()), with_state(State::Interrupted));
        let forwarded = with_state(State::Forwarded);
        assert_eq!(self.workers.check(), forwarded);
        assert_eq!(
            self.scheduling.check(|domain| self.has_task_at_hand(domain), self.cx.now),
            forwarded
        );
        let has_key = |&key: &usize| self.tasks.get(key).key().is_some();
        let unlisted = [forwarded, with_state(State::Interrupted)].concat();
        let freeing =
            self.journal.commits().freed_keys().chain(self.cx.after_commit.freed_keys.clone());
        assert_eq!(
            self.per_key.check(freeing),
            sorted(unlisted.into_iter().filter(has_key).collect())
        );
        for sender in self.domains.keys().map(Sender::Domain).chain([Sender::EndingQueue]) {
            assert_eq!(
                self.endings.unconfirmed(sender),
                self.journal.commits().unconfirmed(sender)
            );
        }
    }

    /// For an owner that is released: a replay of its journal gives all that it knows.
    pub fn check_journal(&self, Recovery { contents, .. }: &Recovery) {
        let mut changes = Vec::new();
        self.describe(Cursor::Pool, usize::MAX, &mut changes);
        let cancels: BTreeSet<_> =
            contents.cancels.iter().map(|it| (&it.domain, &it.id, it.scope.before)).collect();
        let essence = |it: &DomainRecord| {
            (it.paused, it.delayed, it.middles.clone(), it.purge.as_ref().map(|purge| purge.before))
        };
        for change in &changes {
            match change {
                Change::Task(task) => {
                    let replayed = &contents.tasks[&task.key];
                    assert_eq!((&replayed.task, &replayed.run), (&task.task, &task.run));
                }
                Change::Domain(domain) => {
                    assert_eq!(
                        contents.domains.get(&domain.name).map(essence),
                        Some(essence(domain))
                    );
                }
                Change::Cancel(it) => {
                    assert!(cancels.contains(&(&it.domain, &it.id, it.scope.before)))
                }
                Change::Pool(pool) => {
                    assert_eq!(
                        (pool.paused, &pool.diverted),
                        (contents.pool.paused, &contents.pool.diverted)
                    );
                }
                Change::Side(side) => {
                    assert_eq!(
                        contents.sides[&(side.domain.clone(), side.key)].middles,
                        side.middles
                    );
                }
                Change::Keys(record) => {
                    let in_force = record
                        .entries()
                        .filter(|(_, it)| it.held_until.max(it.full_at) > self.cx.now);
                    for (key, memory) in in_force {
                        let replayed = contents.keys[&record.domain].get(key).unwrap_or_default();
                        assert!(
                            replayed.held_until >= memory.held_until
                                && replayed.full_at + 1000 >= memory.full_at
                        );
                    }
                }
                Change::Taken(record) => {
                    let replayed = BTreeSet::from_iter(&contents.taken[&record.domain]);
                    assert!(record.ids.iter().all(|id| replayed.contains(id)));
                }
                Change::Claims(record) => {
                    let (mut known, replayed) =
                        (DomainClaims::default(), &contents.claims[&record.domain]);
                    record.clone().apply_to(&mut known);
                    assert!(known.holders.iter().all(|(text, it)| replayed.holders[text] == *it));
                    assert!(known.settling.iter().all(|(text, it)| replayed.settling[text] == *it));
                }
                Change::Tick(it) => {
                    assert_eq!(contents.ticks[&(it.domain.clone(), it.name.clone())], *it)
                }
                Change::EarlyStart(record) => assert!(contents.early_starts.contains(record)),
                Change::Gone(_) | Change::Crashes(_) | Change::Unacked(_) => {}
            }
        }
        assert_eq!(contents.tasks.len(), self.tasks.iter().count());
    }
}
