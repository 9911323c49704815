//! Verdicts on tasks that are ready to start in a group that has workers.

use super::{DRAIN_SECS, LastingBacklogs, RAISE, Verdict};
use crate::{
    report::{Bottleneck, GroupReport, PoolReport},
    words::{counted, rate, time},
};

/// With less than this part of its slots at work, a group has room for more.
const IDLE_BELOW: f64 = 0.5;
/// A worker queue with this much throughput in it has never kept a worker waiting.
const UNTAKEN_SECS: f64 = 2.0;

pub(super) fn backlog_before(
    pool: &PoolReport,
    lasting_backlogs: &LastingBacklogs,
) -> Option<Verdict> {
    let lasts = |group: &GroupReport| lasting_backlogs.groups.contains(&group.status.group);
    let is_flooded = |group: &GroupReport| {
        let throughput = if pool.status.passthrough {
            pool.flow.dispatched_per_sec
        } else {
            group.ended_per_sec
        };
        group.backlog() as f64 > group.slots as f64 + throughput
    };
    let backlogs = pool.groups.iter().filter(|group| group.backlog() > 0);
    let group = backlogs
        .filter(|group| lasts(group) || is_flooded(group))
        .max_by_key(|group| group.backlog())?;
    let is_idle = group.busy_slots < IDLE_BELOW * group.slots as f64;
    if pool.status.passthrough {
        Some(busy_consumers(pool, group))
    } else if is_idle && pool.status.waiting.saturating_sub(pool.status.runnable) > group.backlog()
    {
        // The few tasks that a limit has just let go are no backlog.
        None
    } else if !is_idle || !lasts(group) && will_fill_slots(group) {
        Some(busy_workers(group))
    } else if group.status.plain_workers > 0 {
        // Their slots are only an estimate, but with any room they empty their queue.
        Some(if group.status.queued > 0 {
            busy_workers(group)
        } else {
            starved_workers(pool, group)
        })
    } else if group.status.queued as f64 > UNTAKEN_SECS * group.ended_per_sec {
        Some(sluggish_workers(group))
    } else {
        Some(starved_workers(pool, group))
    }
}

/// A flood that has only just come does not show in the slots' use yet.
fn will_fill_slots(group: &GroupReport) -> bool {
    let slot_secs = group.status.run_secs.map(|run_secs| group.backlog() as f64 * run_secs);
    slot_secs.is_none_or(|slot_secs| slot_secs > group.slots as f64)
}

fn slots_in_use(group: &GroupReport) -> String {
    format!(
        "The group {} has {:.0} of {} busy, ends {}, and has {} ready to start.",
        group.status.group,
        group.busy_slots,
        counted(group.slots, "slot"),
        rate(group.ended_per_sec),
        counted(group.backlog(), "task"),
    )
}

fn busy_workers(group: &GroupReport) -> Verdict {
    let more = group.wanted_slots.saturating_sub(group.slots).max(1);
    let aim = match group.status.run_secs {
        Some(run_secs) if run_secs < DRAIN_SECS => {
            format!("keep up and clear the backlog within {DRAIN_SECS} s")
        }
        _ => "start every task now".into(),
    };
    Verdict {
        bottleneck: Bottleneck::Workers,
        evidence: slots_in_use(group),
        advice: format!(
            "Add {} to the group {} to {aim}.",
            counted(more, "slot"),
            group.status.group
        ),
    }
}

fn sluggish_workers(group: &GroupReport) -> Verdict {
    Verdict {
        bottleneck: Bottleneck::Workers,
        evidence: slots_in_use(group),
        advice: format!(
            "Workers leave {} in their queue although slots are free. See whether they are stuck \
             or short of CPU, or add {} on another host.",
            counted(group.status.queued, "task"),
            counted(group.workers, "worker")
        ),
    }
}

/// A passthrough pool sees neither slots nor run times, only how fast its queue is emptied.
fn busy_consumers(pool: &PoolReport, group: &GroupReport) -> Verdict {
    let taken = pool.flow.dispatched_per_sec;
    let needed = pool.flow.arrived_per_sec + group.backlog() as f64 / DRAIN_SECS;
    let more = (group.workers as f64 * (needed / taken - 1.0)).ceil() as u64;
    Verdict {
        bottleneck: Bottleneck::Workers,
        evidence: format!(
            "The passthrough queue has {} taking {}, and {} ready to start.",
            counted(group.workers, "worker"),
            rate(taken),
            counted(group.backlog(), "task")
        ),
        advice: format!(
            "Add {} to keep up and clear the backlog within {DRAIN_SECS} s.",
            counted(if taken > 0.0 { more.max(1) } else { group.workers }, "worker")
        ),
    }
}

fn starved_workers(pool: &PoolReport, group: &GroupReport) -> Verdict {
    let round_trip = time(pool.status.round_trip_secs);
    let advice = match pool.status.throttle_ahead_secs {
        Some(secs) => {
            let enough = f64::from(RAISE) * secs.max(pool.status.round_trip_secs);
            format!("Raise throttle_ahead to \"{:.0}ms\", or set it to \"auto\".", enough * 1e3)
        }
        None => format!(
            "Workers wait on a broker round trip of {round_trip}. Give the dispatcher and the \
             broker more CPU, split the pool, or set throttle_ahead = \"1s\"."
        ),
    };
    Verdict { bottleneck: Bottleneck::Dispatcher, evidence: slots_in_use(group), advice }
}
