//! Setting aside the tasks whose keys are blocked, and finding each domain's next task.

use tds_wire::record::Task;

use super::Owner;
use crate::{
    context::Event,
    keys::{BacklogId, DomainKey, KeyHash, TaskKey, key_hash},
    per_key::{Front, SideBacklog},
};

impl Owner {
    /// Afterwards the task at the front of each backlog may start, as far as its key goes.
    pub(super) fn set_aside_blocked(&mut self, domain: DomainKey) {
        for rank in 0..3 {
            let id = BacklogId::of_priority(domain, rank);
            while let Some(task) = self.backlogs.first(id)
                && self.judge_front(domain, task) == Front::GoesAside
            {
                self.backlogs.pop(id, &mut self.cx);
                self.tasks.loosen(task);
                // A new order puts it last, even if a task of a higher priority has passed it.
                self.tasks.get_mut(task).order = self.cx.next_stamp();
                set_aside(self.tasks.get_mut(task));
                self.enqueue(task);
            }
            let front = self.backlogs.first(id).map(|task| self.judge_front(domain, task));
            self.per_key.set_lacks_room(domain, rank, front == Some(Front::LacksRoom));
        }
    }

    fn judge_front(&mut self, domain: DomainKey, task: TaskKey) -> Front {
        let key = key_hash(self.tasks.get(task));
        key.map_or(Front::MayStart, |key| self.per_key.judge_front(domain, key, self.cx.now))
    }

    /// The key learns what its side backlog has, and that backlog how soon it could go on.
    pub(super) fn reconsider_key(&mut self, domain: DomainKey, key: KeyHash) {
        let (tasks, due_us, first) = self.backlogs.side_front(domain, key);
        let rank = first.map(|entry| self.tasks.get(entry.key).priority().rank());
        self.per_key.add_domain(domain, self.domains.settings(domain));
        let side = SideBacklog { tasks, due_us, rank };
        let is_due_soon = self.per_key.reconsider(domain, key, side, self.cx.now);
        self.backlogs.recount_side(domain, key, is_due_soon, &self.cx);
        self.cx.emit(Event::DomainChanged(domain));
    }

    /// For each priority, whether the domain has a task at hand that its key lets start.
    pub(super) fn heads(&self, domain: DomainKey) -> [bool; 3] {
        self.per_key.heads(domain, self.backlogs.heads(domain))
    }

    /// The domain's next task of this priority, and the backlog that it is in.
    pub(super) fn next_task(&self, domain: DomainKey, rank: usize) -> Option<(TaskKey, BacklogId)> {
        let own = BacklogId::of_priority(domain, rank);
        let front = self.backlogs.first(own);
        match self.per_key.next_side(domain, rank, front.is_some()) {
            Some(key) => {
                let side = BacklogId::side(domain, key);
                Some((self.backlogs.first(side)?, side))
            }
            None => Some((front?, own)),
        }
    }

    /// A loose task takes its key. If it comes back, it goes before the key's later tasks.
    pub(super) fn take_key(&mut self, task: TaskKey) {
        let Some(key) = key_hash(self.tasks.get(task)) else { return };
        let domain = self.tasks.domain(task);
        set_aside(self.tasks.get_mut(task));
        self.cx.changes.tasks.push(task);
        self.per_key.add_domain(domain, self.domains.settings(domain));
        self.per_key.take(task, domain, key, &mut self.cx);
    }
}

fn set_aside(task: &mut Task) {
    task.terms.iter_mut().for_each(|terms| terms.is_aside = true);
}
