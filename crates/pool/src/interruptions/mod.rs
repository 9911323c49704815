//! The tasks whose workers went away. Those that were interrupted together are judged together, to
//! find the one that kills its workers. A task's last chance is a trial: no other task has one
//! meanwhile, so that it fails only for what it did itself.

mod blame;

use std::collections::VecDeque;

use tds_scheduler::{MILLISECOND, Micros, SURVIVED};
use tds_wire::record::{Task, Ticket};

pub(crate) use self::blame::Interruption;
use crate::{
    context::Context,
    keys::{DomainKey, TaskKey},
    lifecycle::Blame,
};

/// A consumer that left this long before an interruption was reported may have caused it.
const DEPARTURE_LEADS: Micros = 200 * MILLISECOND;
/// A domain may have this many tasks wait for a trial, while its other tasks go on.
const MAX_WAITING_EACH: usize = 8;
/// How soon a task that found no room among those, or a trial that did not begin, is tried again.
pub(crate) const TRIAL_RETRY: Micros = 100 * MILLISECOND;

#[derive(Debug, Default)]
pub(crate) struct Interruptions {
    unjudged: Vec<Interruption>,
    first_at: Micros,
    /// The attempt that is on trial, and how long it has to survive.
    trial: Option<(Ticket, Micros)>,
    /// Each with its domain and its load.
    waiting_for_trial: VecDeque<(TaskKey, DomainKey, usize)>,
}

#[derive(Debug)]
pub(crate) struct Judgement {
    /// The domain that answers for a death, and how long after its forward its task caused that.
    pub(crate) killer: Option<(DomainKey, Micros)>,
    pub(crate) tasks: Vec<(TaskKey, Blame)>,
}

impl Interruptions {
    pub(crate) fn add(&mut self, interruption: Interruption, now: Micros) {
        if self.unjudged.is_empty() {
            self.first_at = now;
        }
        self.unjudged.push(interruption);
    }

    /// The task has ended in some other way.
    pub(crate) fn forget(&mut self, key: TaskKey) {
        self.waiting_for_trial.retain(|&(other, ..)| other != key);
        self.unjudged.iter_mut().for_each(|it| _ = it.task.take_if(|other| *other == key));
    }

    /// The tasks that wait here, and so are in no backlog.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = TaskKey> {
        let unjudged = self.unjudged.iter().filter_map(|it| it.task);
        unjudged.chain(self.waiting_for_trial.iter().map(|&(key, ..)| key))
    }

    /// Whether all interruptions that belong together have been heard of.
    pub(crate) fn is_ready(&self, cx: &mut Context) -> bool {
        !self.unjudged.is_empty() && cx.has_come(self.first_at + blame::TOGETHER)
    }

    /// `last_departure` is when a worker was last seen to have left.
    pub(crate) fn judge(&mut self, last_departure: Micros) -> Judgement {
        let mut together = std::mem::take(&mut self.unjudged);
        let blames = blame::judge(&mut together);
        let has_lost_one = last_departure + DEPARTURE_LEADS > self.first_at;
        let killer = blame::likeliest(&together, &blames).filter(|it| it.is_death || has_lost_one);
        let tasks = together.iter().zip(blames).filter_map(|(it, blame)| Some((it.task?, blame)));
        Judgement { killer: killer.map(|it| (it.domain, it.age)), tasks: tasks.collect() }
    }

    pub(crate) fn trial(&self) -> Option<Ticket> {
        self.trial.map(|(ticket, _)| ticket)
    }

    pub(crate) fn begin_trial(&mut self, task: &Task, ticket: Ticket) {
        let last_run =
            task.history.last().map_or(0, |it| it.ended_us.saturating_sub(it.started_us));
        self.trial = Some((ticket, last_run.saturating_mul(2).saturating_add(SURVIVED)));
    }

    /// Keeps a task until the present trial is over. Returns false if there is no room for it.
    pub(crate) fn wait_for_trial(
        &mut self,
        key: TaskKey,
        domain: DomainKey,
        load: usize,
        cx: &Context,
    ) -> bool {
        let others = || self.waiting_for_trial.iter();
        let has_room = others().map(|it| it.2).sum::<usize>() + load
            <= cx.settings.max_in_memory / 10
            && others().filter(|it| it.1 == domain).count() < MAX_WAITING_EACH;
        self.waiting_for_trial.extend(has_room.then_some((key, domain, load)));
        has_room
    }

    /// Returns the next task to have a trial, once the present one is over. `running_for` says how
    /// long a worker has had an attempt, unless that has ended.
    pub(crate) fn next_for_trial(
        &mut self,
        running_for: impl FnOnce(Ticket) -> Option<Micros>,
        cx: &mut Context,
    ) -> Option<TaskKey> {
        self.trial
            .take_if(|&mut (ticket, length)| running_for(ticket).is_none_or(|it| it >= length));
        let (key, ..) = self.waiting_for_trial.pop_front_if(|_| self.trial.is_none())?;
        // Should its domain be blocked, the next one must not wait for that.
        cx.wake_at(cx.now + TRIAL_RETRY);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use tds_config::PoolSettings;

    use super::*;

    #[test]
    fn one_task_at_a_time_is_on_trial_until_it_ends_or_has_survived() {
        let cx = &mut Context::for_test(PoolSettings::default());
        let mut interruptions = Interruptions::default();
        interruptions.begin_trial(&Task::default(), 7);
        assert!((1..=3).all(|key| interruptions.wait_for_trial(key, 0, 1, cx)));
        assert_eq!(interruptions.next_for_trial(|_| Some(SURVIVED - 1), cx), None);
        assert_eq!(interruptions.next_for_trial(|_| Some(SURVIVED), cx), Some(1));

        interruptions.begin_trial(&Task::default(), 8);
        interruptions.forget(2);
        assert_eq!(interruptions.next_for_trial(|_| None, cx), Some(3));
    }

    #[test]
    fn one_domain_cannot_take_all_the_room_for_tasks_that_wait_for_a_trial() {
        let cx = &Context::for_test(PoolSettings::default());
        let mut interruptions = Interruptions::default();
        let kept = (0..100).filter(|&key| interruptions.wait_for_trial(key, 0, 1, cx)).count();
        assert_eq!(kept, MAX_WAITING_EACH);
        assert!(interruptions.wait_for_trial(100, 1, 1, cx));
        assert!(!interruptions.wait_for_trial(101, 1, cx.settings.max_in_memory / 10, cx));
    }
}
