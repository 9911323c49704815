//! Naming a pool's bottleneck.
//!
//! Work piles up in front of the bottleneck, so the rules look for the backlog: in a group without
//! workers, before busy slots, behind a limit, pause or hold, or unread in the intake. The depth of the
//! worker queue cannot tell, because `throttle_ahead = "auto"` keeps it short in every case.

mod held;
mod limits;
mod notes;
#[cfg(test)]
mod tests;
mod workers;

use std::collections::BTreeSet;

use tds_wire::{Name, status::PoolStatus};

use crate::{
    report::{Bottleneck, Diagnosis, GroupReport, PoolReport},
    words::{counted, rate},
};

/// The time in which the wanted slots would clear a backlog.
pub(crate) const DRAIN_SECS: f64 = PoolStatus::HORIZON_SECS as f64;
/// Settings that are too small are raised by this factor.
const RAISE: u16 = 4;
/// No smaller read-ahead is worth suggesting.
const LEAST_PREFETCH: u16 = 100;

/// The queues that have stayed filled for a while.
pub(crate) struct LastingBacklogs {
    pub(crate) unread: bool,
    pub(crate) groups: BTreeSet<Name>,
}

struct Verdict {
    bottleneck: Bottleneck,
    evidence: String,
    advice: String,
}

pub(crate) fn diagnose(pool: &PoolReport, lasting_backlogs: &LastingBacklogs) -> Diagnosis {
    let Verdict { bottleneck, evidence, advice } = held::whole_pool(pool)
        .or_else(|| no_workers(pool))
        .or_else(|| {
            let further_on = workers::backlog_before(pool, lasting_backlogs)
                .or_else(|| held::largest_hold(pool));
            if lasting_backlogs.unread && intake_is_to_blame(pool, further_on.as_ref()) {
                Some(slow_intake(pool))
            } else {
                further_on
            }
        })
        .unwrap_or_else(|| keeping_up(pool));
    let noisy_domains = notes::noisy_domains(pool);
    let notes = notes::all(pool, bottleneck, &noisy_domains);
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

/// Reading faster helps only if the workers could take more than is read.
fn intake_is_to_blame(pool: &PoolReport, further_on: Option<&Verdict>) -> bool {
    let Some(further_on) = further_on else { return true };
    let read = pool.status.waiting + pool.sum_of_groups(|group| group.status.queued);
    let is_used_up = read as f64 <= pool.flow.dispatched_per_sec / 2.0;
    pool.status.unread > read && (is_used_up || further_on.bottleneck == Bottleneck::Dispatcher)
}

fn slow_intake(pool: &PoolReport) -> Verdict {
    let prefetch = pool.status.prefetch_count;
    Verdict {
        bottleneck: Bottleneck::Dispatcher,
        evidence: format!(
            "The intake holds {} that the dispatcher has not read. It reads {}, and workers \
             could take more.",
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

fn keeping_up(pool: &PoolReport) -> Verdict {
    let slots = pool.sum_of_groups(|group| group.slots);
    let busy: f64 = pool.groups.iter().map(|group| group.busy_slots).sum();
    let spare = slots.saturating_sub(busy.ceil() as u64);
    let advice = if let Some(warning) = pool.groups.iter().find_map(notes::silent_workers) {
        warning
    } else if pool.sum_of_groups(|group| group.workers) == 0 {
        "Nothing to do yet. The first task will need at least 1 worker.".into()
    } else if spare > 0 {
        format!("Nothing to fix. Submit more, or scale down by up to {}.", counted(spare, "slot"))
    } else {
        "Nothing to fix: every task starts at once.".into()
    };
    let mut evidence = format!("No backlog: tasks arrive at {}", rate(pool.flow.arrived_per_sec));
    if slots > 0 {
        evidence += &format!(" and keep {busy:.0} of {} busy", counted(slots, "slot"));
    }
    Verdict { bottleneck: Bottleneck::Clients, evidence: evidence + ".", advice }
}
