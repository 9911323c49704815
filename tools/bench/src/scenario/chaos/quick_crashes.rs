//! The exception in which the broker delivers new tasks again in another order.

use super::{
    faults::InjectedFault,
    ledger::{Entry, SECOND},
};

/// How long a new owner may be settling in, and a new task stay unacknowledged.
const UNSETTLED: u64 = 5 * SECOND;

/// Whether both were new when a pool lost its owner, soon after it had lost the one before.
pub(super) fn met_a_second_crash(tasks: [&Entry; 2], faults: &[InjectedFault]) -> bool {
    let crashes = Vec::from_iter(faults.iter().filter(|it| it.fault.may_end_an_owner()));
    let is_new_at = |at: u64| {
        tasks.iter().all(|task| task.confirmed.is_some_and(|it| it.abs_diff(at) < UNSETTLED))
    };
    let seconds = crashes.array_windows().filter(|[one, two]| two.at < one.over + UNSETTLED);
    let doubles = crashes.iter().filter(|it| it.fault.strikes_twice());
    seconds.map(|[_, two]| two).chain(doubles).any(|crash| is_new_at(crash.at))
}
