//! Charging running tasks as they go, and learning from their ages how their domains behave.

use std::collections::BTreeMap;

use tds_scheduler::{LONG, Micros, SECOND};
use tds_wire::status::GroupStatus;

use super::Scheduling;
use crate::{
    context::{Context, Event},
    keys::{DomainKey, TaskKey},
};

const LASTING: Micros = (GroupStatus::LASTING_SECS * SECOND as f64) as Micros;

/// The ages of all the tasks in flight.
#[derive(Debug)]
pub(crate) struct Survey {
    domains: BTreeMap<DomainKey, DomainAges>,
    groups: Vec<GroupAges>,
}

#[derive(Debug, Default)]
struct DomainAges {
    tasks: u64,
    sum: Micros,
    oldest: Micros,
}

/// How many of a group's tasks are past each of three ages.
#[derive(Clone, Debug, Default)]
struct GroupAges {
    overdue: u32,
    lasting: u32,
    long: u32,
}

impl Scheduling {
    /// Charges for a task that has been running for `age`.
    pub(crate) fn charge_so_far(&mut self, task: TaskKey, age: Micros) {
        let permit = &mut self.permits[task];
        let breaker = &mut self.domains[permit.domain].breaker;
        if age >= breaker.probation() && !std::mem::replace(&mut permit.has_survived, true) {
            breaker.survived();
        }
        if age > permit.charged && !permit.is_charge_final {
            self.charge(task, age);
        }
    }

    /// The task has surely run for `age`. Until it ends, its domain's next ones must not be taken for cheap.
    pub(crate) fn note_still_running(&mut self, task: TaskKey, age: Micros) {
        let run_times = &mut self.domains[self.permits[task].domain].run_times;
        if run_times.mean().is_none_or(|estimate| age > estimate.saturating_mul(4)) {
            run_times.add(age);
        }
    }

    /// `ages` has each task in flight, with its age if it has started.
    pub(crate) fn survey(
        &mut self,
        ages: impl Iterator<Item = (TaskKey, Option<Micros>)>,
        capacity: impl Fn(usize) -> Option<u32>,
        cx: &mut Context,
    ) -> Survey {
        let groups = vec![GroupAges::default(); self.groups.len()];
        let mut survey = Survey { domains: BTreeMap::new(), groups };
        for (task, age) in ages {
            let (key, group) = (self.permits[task].domain, self.permits[task].group);
            let (own, group) = (survey.domains.entry(key).or_default(), &mut survey.groups[group]);
            let Some(age) = age else { continue };
            (own.tasks, own.sum) = (own.tasks + 1, own.sum.saturating_add(age));
            own.oldest = own.oldest.max(age);
            group.overdue += u32::from(age > self.domains[key].habits.overdue_after());
            group.lasting += u32::from(age >= LASTING);
            group.long += u32::from(age >= LONG);
        }
        for (index, (group, ages)) in self.groups.iter_mut().zip(&survey.groups).enumerate() {
            group.reserve.watched(ages.overdue, capacity(index).unwrap_or(u32::MAX));
            group.lasting = ages.lasting;
        }
        for (&key, ages) in &survey.domains {
            let domain = &mut *self.domains[key];
            domain.running_for = ages.sum / ages.tasks.max(1);
            domain.habits.is_running(cx.now, ages.oldest, &self.groups[domain.group].reserve);
            cx.emit(Event::DomainChanged(key));
        }
        survey
    }

    /// The groups in which a task that waits in a worker queue would take a slot of the reserve.
    pub(crate) fn groups_past_reserve(
        &self,
        survey: &Survey,
        capacity: impl Fn(usize) -> Option<u32>,
        cx: &Context,
    ) -> Vec<usize> {
        let mut barred = Vec::from_iter(self.groups.iter().map(|group| group.untrusted));
        for domain in survey.domains.keys().map(|&key| &self.domains[key]) {
            // The only quiet domain keeps no slot from itself.
            if domain.is_quiet && self.reserve(domain.group, capacity(domain.group), true, cx) == 0
            {
                barred[domain.group] -= domain.untrusted;
            }
        }
        let is_past = |&group: &usize| {
            let is_overfull =
                |slots| 2 * survey.groups[group].long >= slots && barred[group] > slots;
            capacity(group).is_some_and(is_overfull)
                && self.reserve(group, capacity(group), false, cx) > 0
        };
        (0..self.groups.len()).filter(is_past).collect()
    }

    pub(crate) fn lasting(&self, group: usize) -> u64 {
        self.groups[group].lasting.into()
    }
}
