//! An overview as tables, the most telling first: a short terminal cuts off the last.

use tds_observe::{
    report::{ClientReport, DomainReport, GroupReport, Overview, PoolReport, Usage},
    unix_ms,
    words::{awaited, counted, percent, rate, time},
};
use tds_wire::status::KeyStatus;

use crate::cli::{
    printable,
    table::{Cell, NONE, figure, or_none, table, text},
};

pub(in crate::cli) const NO_POOLS: &str =
    "No pools yet. One appears with its first task or worker.";

/// Stands in the column of domains for the pool as a whole.
const WHOLE_POOL: &str = "(all)";

/// With `shows_usage`, the usage takes the place of the other tables.
pub(in crate::cli) fn lines(overview: &Overview, shows_usage: bool) -> Vec<String> {
    let pools = &overview.pools;
    let mut notices: Vec<_> = overview.problems.iter().map(|problem| printable(problem)).collect();
    if pools.is_empty() && notices.is_empty() {
        notices.push(NO_POOLS.into());
    }
    let groups = || pools.iter().flat_map(|pool| pool.groups.iter().map(move |it| (pool, it)));
    let domains = pools.iter().flat_map(|pool| pool.domains.iter().map(move |it| (pool, it)));
    let mut sections = match shows_usage {
        true => vec![notices, table(pools.iter().flat_map(usage_rows))],
        false => vec![
            notices,
            table(pools.iter().map(pool_row)),
            table(groups().map(group_row)),
            table(domains.map(domain_row)),
            table(pools.iter().flat_map(restraint_rows)),
            table(groups().flat_map(worker_rows)),
            table(overview.clients.iter().map(client_row)),
        ],
    };
    sections.retain(|section| !section.is_empty());
    sections.join(&String::new())
}

fn pool_row(pool: &PoolReport) -> [Cell; 9] {
    [
        text("POOL", &pool.status.pool),
        text("BOTTLENECK", pool.diagnosis.bottleneck),
        figure("INPUT", pool.input()),
        figure("DELAYED", pool.status.delayed),
        figure("DEAD", pool.status.dead_letters),
        figure("ARRIVING", rate(pool.flow.arrived_per_sec)),
        figure("DISPATCHED", rate(pool.flow.dispatched_per_sec)),
        figure("WAIT P99", or_none(pool.flow.wait_p99_secs.map(time))),
        text("OWNER", &pool.owner),
    ]
}

fn group_row((pool, group): (&PoolReport, &GroupReport)) -> [Cell; 9] {
    [
        text("POOL", &pool.status.pool),
        text("GROUP", &group.status.group),
        figure("WORKERS", group.workers),
        figure("SLOTS", group.slots),
        figure("WANTED", group.wanted_slots),
        figure("QUEUED", group.status.queued),
        figure("RUNNING", group.status.running),
        figure("ENDED", rate(group.ended_per_sec)),
        figure("RUN TIME", or_none(group.status.run_secs.map(time))),
    ]
}

fn domain_row((pool, domain): (&PoolReport, &DomainReport)) -> [Cell; 10] {
    let (flow, backlog) = (domain.flow.as_ref(), domain.backlog.as_ref());
    let waiting = backlog.filter(|backlog| backlog.waiting > 0);
    let is_noisy = pool.diagnosis.noisy_domains.contains(&domain.domain);
    [
        text("POOL", &pool.status.pool),
        text("DOMAIN", format!("{}{}", domain.domain, if is_noisy { " (noisy)" } else { "" })),
        figure("SHARE", percent(domain.share)),
        figure("RATE", or_none(flow.map(|flow| rate(flow.dispatched_per_sec)))),
        figure("WAIT P99", or_none(flow.and_then(|flow| flow.wait_p99_secs).map(time))),
        figure("IN FLIGHT", backlog.map_or(0, |backlog| backlog.in_flight)),
        figure("DELAYED", backlog.map_or(0, |backlog| backlog.delayed)),
        figure("WAITING", domain.waiting()),
        figure("OLDEST", or_none(waiting.map(|backlog| time(backlog.oldest_waiting_secs)))),
        text("WAITS FOR", or_none(backlog.and_then(|backlog| backlog.waits_for).map(awaited))),
    ]
}

/// A row for the pool, and for each domain, that has a cost limit, a hold or a blocked key.
fn restraint_rows(pool: &PoolReport) -> Vec<[Cell; 8]> {
    let row = |whose: &str,
               units: Option<f64>,
               limit: Option<f64>,
               held: Option<f64>,
               keys: &KeyStatus| {
        let &KeyStatus { blocked, held: held_keys, waiting, .. } = keys;
        (limit.or(held).is_some() || blocked + held_keys > 0).then(|| {
            [
                text("POOL", &pool.status.pool),
                text("DOMAIN", whose),
                figure("UNITS", or_none(units.map(rate))),
                figure("COST LIMIT", or_none(limit.map(rate))),
                figure("ON HOLD FOR", or_none(held.map(time))),
                figure("HELD KEYS", held_keys),
                figure("BLOCKED KEYS", blocked),
                figure("SET ASIDE", waiting),
            ]
        })
    };
    let (status, units, no_keys) = (&pool.status, pool.flow.units_per_sec, KeyStatus::default());
    let of_pool =
        row(WHOLE_POOL, Some(units), status.cost_limit_per_sec, status.held_secs, &no_keys);
    let of_domains =
        pool.domains.iter().filter_map(|DomainReport { domain, flow, backlog, .. }| {
            let (units, backlog) =
                (flow.as_ref().map(|flow| flow.units_per_sec), backlog.as_ref()?);
            row(domain, units, backlog.cost_limit_per_sec, backlog.held_secs, &backlog.keys)
        });
    of_pool.into_iter().chain(of_domains).collect()
}

fn usage_rows(pool: &PoolReport) -> impl Iterator<Item = [Cell; 6]> {
    let row = |whose: &str, usage: &Usage| {
        [
            text("POOL", &pool.status.pool),
            text("DOMAIN", whose),
            figure("ATTEMPTS", usage.attempts),
            figure("WORKER SECONDS", format!("{:.3}", usage.worker_secs)),
            figure("UNITS", (usage.units * 1e3).round() / 1e3),
            figure("IN THE LAST", time(unix_ms().saturating_sub(usage.since_unix_ms) as f64 / 1e3)),
        ]
    };
    let usage = &pool.usage;
    let named = usage.domains.iter().map(|it| (it.domain.as_str(), &it.usage));
    let other = usage.other.iter().map(|other| ("(other)", other));
    let all = [(WHOLE_POOL, &usage.total)].into_iter().chain(named).chain(other);
    all.map(move |(whose, usage)| row(whose, usage))
}

fn worker_rows((pool, group): (&PoolReport, &GroupReport)) -> Vec<[Cell; 6]> {
    let (group, mut rows) = (&group.status, Vec::new());
    let mut add = |worker: &str, host: &str, slots: String, seen: String| {
        rows.push([
            text("POOL", &pool.status.pool),
            text("GROUP", &group.group),
            text("WORKER", worker),
            text("HOST", host),
            figure("SLOTS", slots),
            text("SEEN", seen),
        ]);
    };
    for worker in &group.sdk_workers {
        let silence = unix_ms().saturating_sub(worker.last_seen_unix_ms) as f64 / 1e3;
        let slots = if worker.draining { "draining".into() } else { worker.slots.to_string() };
        add(&worker.worker, &worker.host, slots, format!("{silence:.0} s ago"));
    }
    if group.plain_workers > 0 {
        let plain = counted(group.plain_workers.into(), "plain worker");
        add(&plain, NONE, format!("~{}", group.plain_slots), "now".into());
    }
    rows
}

fn client_row(ClientReport { client, waiting, consumed }: &ClientReport) -> [Cell; 3] {
    [text("CLIENT", client), figure("RESULTS WAITING", waiting), figure("TAKEN", consumed)]
}
