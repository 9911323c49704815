//! Telling a task that kills its workers from those that only shared one with it.
//!
//! A worker's death interrupts all its tasks at once, so interruptions that come close together are
//! judged together. A task that had been running for a while is not blamed if a likelier culprit had
//! only just started.

use std::cmp::Reverse;

use tds_scheduler::{LONGEST_FUSE, MILLISECOND, Micros, SURVIVED};

use crate::{
    keys::{DomainKey, TaskKey},
    lifecycle::Blame,
};

/// The broker reports all the tasks of a dead worker within this time.
pub(super) const TOGETHER: Micros = 50 * MILLISECOND;
/// Below this, the ages of two tasks say nothing of which began first.
const A_WHILE: Micros = 100 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Interruption {
    /// `None` if the task needs no verdict.
    pub(crate) task: Option<TaskKey>,
    pub(crate) domain: DomainKey,
    /// The time since its forward.
    pub(crate) age: Micros,
    /// How often it had been interrupted before.
    pub(crate) earlier: u32,
    /// Whether its domain's tasks keep killing workers.
    pub(crate) is_notorious: bool,
    /// Whether one has done so lately.
    pub(crate) is_suspected: bool,
    /// Whether it was the one task on its last chance.
    pub(crate) was_on_trial: bool,
    /// Whether any other task was still in flight.
    pub(crate) had_company: bool,
    /// Whether its worker is known to have died, rather than given it back.
    pub(crate) is_death: bool,
}

/// Sorts the interruptions with the youngest first, and gives each its part of the blame.
pub(super) fn judge(together: &mut [Interruption]) -> Vec<Blame> {
    together.sort_by_key(|it| it.age);
    let (mut younger, mut worst, mut notorious) = (together.iter().peekable(), None, None);
    let blame = |it: &Interruption| {
        while let Some(other) = younger.next_if(|other| other.age < it.age / 2) {
            worst = worst.max(Some(other.earlier));
            notorious = notorious.or(other.is_notorious.then_some(other.domain));
        }
        let has_excuse =
            worst >= Some(it.earlier) || notorious.is_some_and(|other| other != it.domain);
        if has_excuse && it.age >= A_WHILE {
            Blame::Bystander
        } else if it.was_on_trial || (together.len() == 1 && !it.had_company) {
            Blame::Culprit
        } else {
            Blame::Suspect
        }
    };
    together.iter().map(blame).collect()
}

/// The task whose domain answers for a death. The youngest is often only that of the busiest domain,
/// so a task or a domain that has been at a death before comes first.
pub(super) fn likeliest(together: &[Interruption], verdicts: &[Blame]) -> Option<Interruption> {
    let grounds = |(it, blame): (&Interruption, &Blame)| {
        (*it, u8::from(it.is_suspected) + u8::from(it.earlier > 0 && *blame != Blame::Bystander))
    };
    let is_in_time = |(it, grounds): &(Interruption, u8)| {
        it.age < if *grounds > 0 { LONGEST_FUSE } else { SURVIVED }
    };
    let suspects = together.iter().zip(verdicts).map(grounds).filter(is_in_time);
    suspects.max_by_key(|(it, grounds)| (*grounds, Reverse(it.age))).map(|(it, _)| it)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interruption(age_ms: u64, earlier: u32) -> Interruption {
        Interruption {
            task: None,
            domain: 0,
            age: age_ms * MILLISECOND,
            earlier,
            is_notorious: false,
            is_suspected: false,
            was_on_trial: false,
            had_company: true,
            is_death: true,
        }
    }

    #[test]
    fn a_suspect_that_has_just_started_excuses_older_tasks_and_a_fresh_task_does_not() {
        use Blame::*;
        assert_eq!(judge(&mut [interruption(900, 2), interruption(5, 2)]), [Suspect, Bystander]);
        assert_eq!(judge(&mut [interruption(900, 2), interruption(5, 0)]), [Suspect, Suspect]);
        assert_eq!(judge(&mut [interruption(900, 2), interruption(800, 5)]), [Suspect, Suspect]);
        let notorious = Interruption { domain: 1, is_notorious: true, ..interruption(5, 0) };
        assert_eq!(judge(&mut [interruption(900, 2), notorious]), [Suspect, Bystander]);
    }

    #[test]
    fn only_a_task_that_was_alone_or_on_trial_is_the_culprit() {
        let alone = Interruption { had_company: false, ..interruption(5, 9) };
        assert_eq!(judge(&mut [alone]), [Blame::Culprit]);
        let on_trial = Interruption { was_on_trial: true, ..interruption(6, 9) };
        assert_eq!(judge(&mut [alone, on_trial]), [Blame::Suspect, Blame::Culprit]);
    }
}
