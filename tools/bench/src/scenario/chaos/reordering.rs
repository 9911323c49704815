//! The exceptions in which the broker delivers new tasks again in another order.

use super::{
    faults::{Fault, InjectedFault},
    ledger::{Entry, SECOND},
};

/// How long a new task may stay unacknowledged while all is well.
const UNSETTLED: u64 = 5 * SECOND;

/// Whether both were new when an owner died in a hand-over, hung or was cut off from its cluster.
pub(super) fn met_an_exception(tasks: [&Entry; 2], faults: &[InjectedFault]) -> bool {
    use Fault::{KillInHandOver, KillNode, Partition, StopDispatcher};
    faults.iter().any(|it| {
        let moments = it.at.saturating_sub(UNSETTLED)..=it.over + UNSETTLED;
        matches!(it.fault, KillInHandOver | StopDispatcher | KillNode | Partition)
            && tasks.iter().all(|task| task.confirmed.is_some_and(|at| moments.contains(&at)))
    })
}
