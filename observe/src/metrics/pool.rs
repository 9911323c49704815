//! The series of one pool.

use tds_wire::{record::Status, status::AttemptEnd};

use super::{catalog::*, families::Families};
use crate::{
    meter::{Decisions, DomainRecord, OTHER, PoolRecord},
    report::{Bottleneck, GroupReport, PoolReport},
};

/// A counter that begins at 0 shows its first step in `rate`, so each outcome is there at once.
const OUTCOMES: [AttemptEnd; 7] = [
    AttemptEnd::Completed,
    AttemptEnd::Failed,
    AttemptEnd::Retry,
    AttemptEnd::Defer,
    AttemptEnd::Interrupted,
    AttemptEnd::TimedOut,
    AttemptEnd::Cancelled,
];

pub(super) fn add(out: &mut Families, record: &PoolRecord, report: &PoolReport) {
    let pool = report.status.pool.as_str();
    add_totals(out, record, report);
    for group in &report.groups {
        add_group(out, pool, group);
    }
    for (group, record) in &record.groups {
        for end in OUTCOMES {
            let labels = [("pool", pool), ("group", group), ("outcome", end.as_str())];
            out.counter(ATTEMPTS_TOTAL, &labels, record.attempts.get(&end).copied().unwrap_or(0));
        }
    }
    for (domain, record) in record.domains.series() {
        add_domain(out, pool, domain, record);
    }
    add_backlogs(out, record, report);
}

fn add_totals(out: &mut Families, record: &PoolRecord, report: &PoolReport) {
    let status = &report.status;
    let pool = ("pool", status.pool.as_str());
    out.gauge(INPUT_TASKS, &[pool], report.input());
    out.gauge(RUNNABLE_TASKS, &[pool], report.runnable());
    out.gauge(UNREAD_TASKS, &[pool], status.unread);
    out.gauge(MEMORY_TASKS, &[pool], status.in_memory);
    out.gauge(DELAYED_TASKS, &[pool], status.delayed);
    out.fractional_gauge(OLDEST_WAITING_SECONDS, &[pool], status.oldest_waiting_secs);
    out.gauge(DEAD_LETTERS, &[pool], status.dead_letters);
    out.gauge(LANES, &[pool], status.lanes_in_use as u64);
    out.gauge(ACTIVE_DOMAINS, &[pool], status.domain_count as u64);
    out.counter(DEAD_LETTERED_TOTAL, &[pool], record.dead_lettered);
    out.counter(RESULTS_DROPPED_TOTAL, &[pool], record.results_dropped);
    out.counter(UNKNOWN_OUTCOMES_TOTAL, &[pool], record.unknown_outcomes);
    for cause in Bottleneck::ALL {
        let is_present = cause == report.diagnosis.bottleneck;
        out.gauge(BOTTLENECK, &[pool, ("cause", cause.as_str())], is_present.into());
    }
}

fn add_group(out: &mut Families, pool: &str, group: &GroupReport) {
    let labels = &[("pool", pool), ("group", &group.status.group)];
    out.gauge(WORKERS, labels, group.workers);
    out.gauge(WORKER_SLOTS, labels, group.slots);
    out.gauge(WANTED_SLOTS, labels, group.wanted_slots);
    out.gauge(WORKER_TASKS, labels, group.status.queued);
    out.gauge(RUNNING_TASKS, labels, group.status.running);
    out.gauge(UNANSWERED_TASKS, labels, group.status.unanswered);
}

fn add_domain(out: &mut Families, pool: &str, domain: &str, record: &DomainRecord) {
    let (pool, domain) = (("pool", pool), ("domain", domain));
    out.counter(ARRIVED_TOTAL, &[pool, domain], record.arrived);
    out.counter(DISPATCHED_TOTAL, &[pool, domain], record.dispatched);
    out.counter(RETRIES_TOTAL, &[pool, domain], record.retries);
    for (status, count) in Status::ALL.into_iter().zip(record.finished) {
        out.counter(FINISHED_TOTAL, &[pool, domain, ("status", status.as_str())], count);
    }
    out.histogram(TASK_WAIT_SECONDS, &[pool, domain], &record.waits);
    out.histogram(TASK_RUN_SECONDS, &[pool, domain], &record.runs);
    let Decisions { allowed, throttled, shadowed } = record.decisions;
    if allowed + throttled > 0 {
        out.counter(LIMITER_ALLOWED_TOTAL, &[pool, domain], allowed);
        out.counter(LIMITER_THROTTLED_TOTAL, &[pool, domain], throttled);
        out.counter(LIMITER_SHADOWED_TOTAL, &[pool, domain], shadowed);
    }
}

/// What the named domains do not account for is [`OTHER`]'s, so the sums are the pool's.
fn add_backlogs(out: &mut Families, record: &PoolRecord, report: &PoolReport) {
    let pool = ("pool", report.status.pool.as_str());
    let (mut other_waiting, mut other_in_flight) = (report.status.waiting, report.status.in_flight);
    for (name, _) in record.domains.named() {
        let listed = report.domains.iter().find(|domain| domain.domain == *name);
        let backlog = listed.and_then(|domain| domain.backlog.as_ref());
        let (waiting, in_flight) = backlog.map_or((0, 0), |tasks| (tasks.waiting, tasks.in_flight));
        let labels = &[pool, ("domain", name)];
        out.gauge(DOMAIN_WAITING_TASKS, labels, waiting);
        out.gauge(DOMAIN_IN_FLIGHT_TASKS, labels, in_flight);
        out.gauge(NOISY_DOMAIN, labels, report.diagnosis.noisy_domains.contains(name).into());
        other_waiting = other_waiting.saturating_sub(waiting);
        other_in_flight = other_in_flight.saturating_sub(in_flight);
    }
    if other_waiting + other_in_flight > 0 {
        out.gauge(DOMAIN_WAITING_TASKS, &[pool, ("domain", OTHER)], other_waiting);
        out.gauge(DOMAIN_IN_FLIGHT_TASKS, &[pool, ("domain", OTHER)], other_in_flight);
    }
}
