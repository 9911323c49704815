//! Naming a pool's bottleneck.
//!
//! Work piles up in front of the bottleneck, so the rules look for the pile: in a group without
//! workers, before busy slots, behind a limit or pause, or unread in the intake. The depth of the
//! worker queue cannot tell, because `throttle_ahead = "auto"` keeps it short in every case.

mod held;
mod notes;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use tds_wire::Name;

use crate::{
    meter::DRAIN_SECS,
    report::{Bottleneck, Diagnosis, GroupReport, PoolReport},
    words::{counted, rate, time},
};

/// With less than this part of its slots at work, a group has room for more.
const IDLE_BELOW: f64 = 0.5;
/// Settings that are too small are raised by this factor.
const RAISE: u16 = 4;
/// No smaller read-ahead is worth suggesting.
const LEAST_PREFETCH: u16 = 100;

/// The queues that have stayed filled for a while.
pub(crate) struct Standing {
    pub(crate) unread: bool,
    pub(crate) groups: BTreeSet<Name>,
}

struct Verdict {
    bottleneck: Bottleneck,
    evidence: String,
    advice: String,
}

pub(crate) fn diagnose(pool: &PoolReport, standing: &Standing) -> Diagnosis {
    let unread_piles_up = unread_piles_up(pool, standing);
    let Verdict { bottleneck, evidence, advice } = held::pool_pause(pool)
        .or_else(|| no_workers(pool))
        .or_else(|| unread_piles_up.then(|| slow_intake(pool)))
        .or_else(|| backlog_before_workers(pool, standing))
        .or_else(|| held::largest_hold(pool))
        .unwrap_or_else(|| keeping_up(pool));
    let noisy_domains = notes::noisy_domains(pool);
    let notes = notes::all(pool, &noisy_domains);
    Diagnosis { bottleneck, evidence, advice, noisy_domains, notes }
}

fn no_workers(pool: &PoolReport) -> Option<Verdict> {
    let nobody_works = pool.sum_of_groups(|group| group.workers) == 0;
    let stranded = |group: &GroupReport| {
        if nobody_works { group.backlog() + pool.status.unread } else { group.backlog() }
    };
    let deserted = pool.groups.iter().filter(|group| group.workers == 0 && stranded(group) > 0);
    let group = deserted.max_by_key(|group| group.backlog())?;
    let (pool_name, group_name) = (&pool.status.pool, &group.status.group);
    let how = if pool.status.passthrough {
        "of the pool's passthrough_queue".into()
    } else {
        format!("with an SDK, `tds worker`, or a consumer of tds.work.{pool_name}.{group_name}")
    };
    Some(Verdict {
        bottleneck: Bottleneck::NoWorkers,
        evidence: format!(
            "The group {group_name} has no worker, and {} waiting.",
            counted(stranded(group), "task")
        ),
        advice: format!(
            "Start workers {how}; demand calls for {}.",
            counted(group.wanted_slots.max(1), "slot")
        ),
    })
}

/// Reading faster helps only if what has been read is used up at once.
fn unread_piles_up(pool: &PoolReport, standing: &Standing) -> bool {
    let throughput = pool.flow.dispatched_per_sec;
    let read = pool.status.waiting + pool.sum_of_groups(|group| group.status.queued);
    standing.unread && pool.status.unread > read && read as f64 <= throughput / 2.0
}

fn slow_intake(pool: &PoolReport) -> Verdict {
    let prefetch = pool.status.prefetch_count;
    Verdict {
        bottleneck: Bottleneck::Dispatcher,
        evidence: format!(
            "The intake holds {} that the dispatcher has not read. It reads {}, and workers take \
             them at once.",
            counted(pool.status.unread, "task"),
            rate(pool.flow.arrived_per_sec)
        ),
        advice: format!(
            "Raise prefetch_count to {} (it is {prefetch}). If that does not help, give the \
             dispatcher and the broker more CPU.",
            prefetch.saturating_mul(RAISE).max(LEAST_PREFETCH)
        ),
    }
}

fn backlog_before_workers(pool: &PoolReport, standing: &Standing) -> Option<Verdict> {
    let stands = |group: &GroupReport| standing.groups.contains(&group.status.group);
    let is_flooded = |group: &GroupReport| {
        let throughput = if pool.status.passthrough {
            pool.flow.dispatched_per_sec
        } else {
            group.ended_per_sec
        };
        group.backlog() as f64 > group.slots as f64 + throughput
    };
    let piles = pool.groups.iter().filter(|group| group.backlog() > 0);
    let group = piles
        .filter(|group| stands(group) || is_flooded(group))
        .max_by_key(|group| group.backlog())?;
    if pool.status.passthrough {
        Some(busy_consumers(pool, group))
    } else if !has_room(group) {
        Some(busy_workers(group))
    } else if pool.status.waiting.saturating_sub(pool.status.runnable) > group.backlog() {
        // The few tasks that a limit has just let go are no pile.
        None
    } else if stands(group) {
        Some(starved_workers(pool, group))
    } else {
        Some(busy_workers(group))
    }
}

/// Plain workers' slots are only an estimate, but with any room they empty their queue.
fn has_room(group: &GroupReport) -> bool {
    let takes_all = if group.status.plain_workers > 0 {
        group.status.queued == 0
    } else {
        group.status.queued as f64 <= group.ended_per_sec
    };
    takes_all && group.busy_slots < IDLE_BELOW * group.slots as f64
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

fn keeping_up(pool: &PoolReport) -> Verdict {
    let slots = pool.sum_of_groups(|group| group.slots);
    let busy: f64 = pool.groups.iter().map(|group| group.busy_slots).sum();
    let spare = slots.saturating_sub(busy.ceil() as u64);
    let advice = if pool.sum_of_groups(|group| group.workers) == 0 {
        "Nothing to do yet. The first task will need at least 1 worker.".into()
    } else if spare > 0 {
        format!("Nothing to fix. Submit more, or scale down by up to {}.", counted(spare, "slot"))
    } else {
        format!("Nothing to fix. Clients can submit more than {}.", rate(pool.flow.arrived_per_sec))
    };
    let mut evidence = format!("No backlog: tasks arrive at {}", rate(pool.flow.arrived_per_sec));
    if slots > 0 {
        evidence += &format!(" and keep {busy:.0} of {} busy", counted(slots, "slot"));
    }
    Verdict { bottleneck: Bottleneck::Clients, evidence: evidence + ".", advice }
}
