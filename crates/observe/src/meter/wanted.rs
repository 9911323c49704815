//! The scaling signal.

use tds_wire::status::GroupStatus;

use super::counters::demand;
use crate::diagnosis::DRAIN_SECS;

/// By Little's law, arrivals keep `rate × run time` slots busy. On top of that, each task that is
/// here already needs a slot for its run time, some time within [`DRAIN_SECS`].
///
/// `arrivals_per_sec` leaves out what limits and pauses hold.
pub(super) fn wanted_slots(group: &GroupStatus, slots: u64, arrivals_per_sec: f64) -> u64 {
    let tasks = demand(group);
    let most = tasks.min(group.usable_slots.unwrap_or(u64::MAX));
    let Some(run_secs) = group.run_secs else { return most };
    let steady = arrivals_per_sec * run_secs;
    let draining = tasks as f64 * run_secs / DRAIN_SECS;
    // A worker holds a few more short tasks than it has slots.
    let occupied = group.running.min(slots);
    ((steady + draining).ceil() as u64).max(occupied).max(1).min(most)
}
