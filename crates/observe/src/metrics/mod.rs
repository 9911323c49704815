//! The text of `/metrics`. Each metric is one line, beside the others that have its labels, and
//! docs/metrics.md explains them.

mod families;
mod usage;

use std::time::Instant;

use tds_wire::{
    Name,
    record::{Hold, Status},
    status::{AttemptEnd, DomainStatus, WaitReason},
};

use self::families::{
    MetricFamilies, Sample,
    Value::{Amount, Counter, Gauge, Level, Times},
};
pub(crate) use self::usage::render_usage;
use crate::{
    Observer,
    busiest::{OTHER, label},
    meter::{DomainCounters, LimiterDecisions, PoolCounters},
    report::{Bottleneck, ClientReport, GroupReport, PoolReport, ProcessReport},
};

pub(crate) fn render(observer: &Observer, clients: &[ClientReport]) -> prometheus::Result<String> {
    let mut out = MetricFamilies::default();
    let process = observer.process();
    add_process(&mut out, &process);
    for counters in observer.owned_pools() {
        let Some(report) = counters.report(Instant::now()) else { continue };
        let pool = report.status.pool.as_str();
        add_pool(&mut out, &counters, &report);
        report.groups.iter().for_each(|group| add_group(&mut out, pool, group));
        add_attempts(&mut out, pool, &counters);
        for (domain, counters) in counters.domains.series() {
            add_domain(&mut out, pool, &domain, counters);
        }
        add_backlogs(&mut out, &counters, &report);
        add_wait_reasons(&mut out, &report);
        if !process.pool_troubles.contains_key(pool) {
            out.add(&[("pool", pool)], &[pool_trouble(false)]);
        }
    }
    clients.iter().for_each(|client| add_client(&mut out, client));
    out.encode()
}

#[rustfmt::skip]
fn add_process(out: &mut MetricFamilies, process: &ProcessReport) {
    out.add(&[("dispatcher", &process.dispatcher), ("version", &process.version)], &[
        ("tds_build_info", "Always 1; the labels name the dispatcher and its version.", Gauge(1)),
    ]);
    out.add(&[], &[
        ("tds_ready", "1 while tasks can be submitted.", Gauge(process.ready.into())),
        ("tds_config_reload_refused", "1 while the configuration file is refused.", Gauge(process.reload_refused.is_some().into())),
    ]);
    for pool in process.pool_troubles.keys() {
        out.add(&[("pool", pool)], &[pool_trouble(true)]);
    }
    for store in &process.archive {
        let is_failing = store.failing_since_unix_ms.is_some();
        out.add(&[("store", &store.uri), ("kind", &store.kind)], &[
            ("tds_archive_failing", "1 from a failed write to a store until the next good one.", Gauge(is_failing.into())),
            ("tds_archive_waiting_records", "Records that the broker keeps for a store.", Gauge(store.waiting)),
            ("tds_archive_written_total", "Records written to a store.", Counter(store.written)),
        ]);
    }
    let pool = ("pool", &*Name::unrouted_pool());
    out.add(&[pool, ("domain", OTHER), ("status", Status::Rejected.as_str())], &[finished(process.unrouted)]);
    out.add(&[pool], &[dead_lettered(process.unrouted)]);
}

#[rustfmt::skip]
fn add_pool(out: &mut MetricFamilies, counters: &PoolCounters, report: &PoolReport) {
    let (status, pool) = (&report.status, ("pool", report.status.pool.as_str()));
    out.add(&[pool], &[
        ("tds_input_tasks", "Tasks that are due and not yet forwarded.", Gauge(report.input())),
        ("tds_runnable_tasks", "Input tasks that no limit, pause or hold keeps back.", Gauge(report.runnable())),
        ("tds_unread_tasks", "Input tasks that the dispatcher has not read yet.", Gauge(status.unread)),
        ("tds_memory_tasks", "Input tasks in the dispatcher's memory.", Gauge(status.in_memory)),
        ("tds_delayed_tasks", "Tasks and retries that are not yet due.", Gauge(status.delayed)),
        ("tds_oldest_waiting_seconds", "How long the oldest input task has been due.", Level(status.oldest_waiting_secs)),
        ("tds_pool_hold_seconds", "How much longer a worker's hold on the pool lasts.", Level(status.held_secs.unwrap_or(0.0))),
        ("tds_dead_letters", "Dead letters that are kept.", Gauge(status.dead_letters)),
        ("tds_lanes", "Lanes that hold a backlog.", Gauge(status.lanes_in_use as u64)),
        ("tds_active_domains", "Domains that have a task or a pause.", Gauge(status.domain_count as u64)),
        ("tds_results_dropped_total", "Results whose queue was gone or refused them.", Counter(counters.results_dropped)),
        ("tds_unique_unchecked_total", "Unique tasks that ran unchecked, because their domain had used its share of the claims.", Counter(counters.unclaimed)),
        ("tds_ticks_skipped_total", "Ticks of schedules whose last task was unfinished.", Counter(counters.skipped_ticks)),
        ("tds_unknown_outcomes_total", "Outcomes that came late, twice or with an unknown ticket.", Counter(counters.unknown_outcomes)),
        dead_lettered(counters.dead_lettered),
    ]);
    if let Some(limit) = status.cost_limit_per_sec {
        out.add(&[pool], &[("tds_pool_cost_limit", "The pool's cost_limit, in units a second.", Level(limit))]);
    }
    for cause in Bottleneck::ALL {
        out.add(&[pool, ("cause", cause.as_str())], &[
            ("tds_bottleneck", "1 for what limits the pool now.", Gauge((cause == report.diagnosis.bottleneck).into())),
        ]);
    }
}

#[rustfmt::skip]
fn add_group(out: &mut MetricFamilies, pool: &str, group: &GroupReport) {
    out.add(&[("pool", pool), ("group", &group.status.group)], &[
        ("tds_workers", "Live workers.", Gauge(group.workers)),
        ("tds_worker_slots", "Live workers' slots.", Gauge(group.slots)),
        ("tds_wanted_slots", "Slots that demand calls for.", Gauge(group.wanted_slots)),
        ("tds_worker_tasks", "Tasks waiting in the worker queue.", Gauge(group.status.queued)),
        ("tds_running_tasks", "Tasks that workers have taken and not ended.", Gauge(group.status.running)),
        ("tds_unanswered_tasks", "Tasks that workers seem to have acked without a reply.", Gauge(group.status.unanswered)),
    ]);
}

/// Every outcome is there from the start, because `rate` misses a counter's first step unless it
/// has seen the 0.
fn add_attempts(out: &mut MetricFamilies, pool: &str, counters: &PoolCounters) {
    for (group, counters) in &counters.groups {
        for (end, count) in AttemptEnd::ALL.into_iter().zip(counters.attempts) {
            let sample =
                ("tds_attempts_total", "Attempts that workers have ended.", Counter(count));
            out.add(&[("pool", pool), ("group", group), ("outcome", end.as_str())], &[sample]);
        }
    }
}

#[rustfmt::skip]
fn add_domain(out: &mut MetricFamilies, pool: &str, domain: &str, counters: &DomainCounters) {
    let (pool, domain) = (("pool", pool), ("domain", domain));
    out.add(&[pool, domain], &[
        ("tds_arrived_total", "Tasks and later attempts that fell due.", Counter(counters.arrived)),
        ("tds_dispatched_total", "Attempts forwarded to worker queues.", Counter(counters.dispatched)),
        ("tds_retries_total", "Retries that the policy granted.", Counter(counters.retries)),
        ("tds_task_wait_seconds", "The time from when an attempt is due to its start.", Times(&counters.waits)),
        ("tds_task_run_seconds", "The time from the start of an attempt to its end.", Times(&counters.runs)),
        ("tds_worker_seconds_total", "The time that attempts have run.", Amount(counters.runs.sum_secs)),
        ("tds_units_total", "The units that attempts have used.", Amount(counters.units)),
    ]);
    for (hold, count) in Hold::ALL.into_iter().zip(counters.holds) {
        out.add(&[pool, domain, ("hold", hold.as_str())], &[
            ("tds_holds_total", "Holds that workers have begun or made longer.", Counter(count)),
        ]);
    }
    for (status, count) in Status::ALL.into_iter().zip(counters.finished) {
        out.add(&[pool, domain, ("status", status.as_str())], &[finished(count)]);
    }
    let LimiterDecisions { allowed, throttled, shadowed } = counters.decisions;
    if allowed + throttled > 0 {
        out.add(&[pool, domain], &[
            ("tds_limiter_allowed_total", "Tasks that a rate limit let through at once.", Counter(allowed)),
            ("tds_limiter_throttled_total", "Tasks that a rate limit held, or in shadow mode would have.", Counter(throttled)),
            ("tds_limiter_shadowed_total", "Those of the throttled tasks that a limit in shadow mode only counted.", Counter(shadowed)),
        ]);
    }
}

/// What the named domains do not account for goes to [`OTHER`], so that the sums are the pool's.
#[rustfmt::skip]
fn add_backlogs(out: &mut MetricFamilies, counters: &PoolCounters, report: &PoolReport) {
    let pool = ("pool", report.status.pool.as_str());
    let backlog = |waiting, in_flight| [
        ("tds_domain_waiting_tasks", "A domain's tasks that are read and not yet forwarded.", Gauge(waiting)),
        ("tds_domain_in_flight_tasks", "A domain's tasks that are forwarded and not over.", Gauge(in_flight)),
    ];
    let (mut other_waiting, mut other_in_flight) = (report.status.waiting, report.status.in_flight);
    for (name, _) in counters.domains.named() {
        let listed = report.domains.iter().find(|domain| domain.domain == *name);
        let tasks = listed.and_then(|domain| domain.backlog.as_ref());
        let (waiting, in_flight) = tasks.map_or((0, 0), |tasks| (tasks.waiting, tasks.in_flight));
        let is_noisy = report.diagnosis.noisy_domains.contains(name);
        let labels = &[pool, ("domain", &label(name))];
        out.add(labels, &backlog(waiting, in_flight));
        out.add(labels, &[("tds_noisy_domain", "1 while the domain floods a pool that it shares.", Gauge(is_noisy.into()))]);
        add_restraints(out, labels, tasks);
        other_waiting = other_waiting.saturating_sub(waiting);
        other_in_flight = other_in_flight.saturating_sub(in_flight);
    }
    if other_waiting + other_in_flight > 0 {
        out.add(&[pool, ("domain", OTHER)], &backlog(other_waiting, other_in_flight));
    }
}

#[rustfmt::skip]
fn add_restraints(out: &mut MetricFamilies, labels: &[(&str, &str)], domain: Option<&DomainStatus>) {
    let keys = domain.map(|domain| domain.keys.clone()).unwrap_or_default();
    out.add(labels, &[
        ("tds_domain_hold_seconds", "How much longer a worker's hold on the domain lasts.", Level(domain.and_then(|it| it.held_secs).unwrap_or(0.0))),
        ("tds_domain_set_aside_tasks", "A domain's waiting tasks that a limit or a hold on their key has stopped.", Gauge(keys.waiting)),
        ("tds_domain_blocked_keys", "The keys of those tasks.", Gauge(keys.blocked)),
        ("tds_domain_held_keys", "A domain's keys that workers have put on hold.", Gauge(keys.held)),
    ]);
    if let Some(limit) = domain.and_then(|domain| domain.cost_limit_per_sec) {
        out.add(labels, &[("tds_domain_cost_limit", "The domain's cost_limit, in units a second.", Level(limit))]);
    }
}

/// The reasons of domains that the status does not list are not known, and count as [`OTHER`].
fn add_wait_reasons(out: &mut MetricFamilies, report: &PoolReport) {
    let mut tasks = [0; WaitReason::ALL.len()];
    for backlog in report.domains.iter().filter_map(|domain| domain.backlog.as_ref()) {
        backlog.waits_for.into_iter().for_each(|reason| tasks[reason as usize] += backlog.waiting);
    }
    let other = (OTHER, report.status.waiting.saturating_sub(tasks.iter().sum()));
    for (reason, tasks) in
        WaitReason::ALL.map(WaitReason::as_str).into_iter().zip(tasks).chain([other])
    {
        let help = "Tasks that are read and not yet forwarded, by what their domains wait for.";
        let labels = [("pool", report.status.pool.as_str()), ("reason", reason)];
        out.add(&labels, &[("tds_waiting_tasks", help, Gauge(tasks))]);
    }
}

#[rustfmt::skip]
fn add_client(out: &mut MetricFamilies, client: &ClientReport) {
    out.add(&[("client", &client.client)], &[
        ("tds_result_tasks", "Results waiting in a client's queues.", Gauge(client.waiting)),
        ("tds_results_consumed_total", "Results that a client has taken.", Counter(client.consumed)),
    ]);
}

fn pool_trouble(has_trouble: bool) -> Sample<'static> {
    ("tds_pool_trouble", "1 while this dispatcher cannot run the pool.", Gauge(has_trouble.into()))
}

fn finished(tasks: u64) -> Sample<'static> {
    ("tds_finished_total", "Tasks that are over.", Counter(tasks))
}

fn dead_lettered(tasks: u64) -> Sample<'static> {
    ("tds_dead_lettered_total", "Tasks that became dead letters.", Counter(tasks))
}
