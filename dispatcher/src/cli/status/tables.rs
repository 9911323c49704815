//! An overview as tables, the most telling first: a short terminal cuts off the last.

use tds_observe::{
    report::{DomainReport, GroupReport, Overview, PoolReport},
    unix_ms,
    words::{awaited, counted, percent, rate, time},
};

use crate::cli::{
    printable,
    table::{
        Column::{Figure, Text},
        table,
    },
};

const NONE: &str = "-";

pub(in crate::cli) const NO_POOLS: &str =
    "No pools yet. One appears with its first task or worker.";

pub(in crate::cli) fn lines(overview: &Overview) -> Vec<String> {
    let pools = &overview.pools;
    let mut notices: Vec<_> = overview.problems.iter().map(|problem| printable(problem)).collect();
    if pools.is_empty() && notices.is_empty() {
        notices.push(NO_POOLS.into());
    }
    let mut sections = vec![
        notices,
        pool_table(pools),
        groups(pools),
        domains(pools),
        workers(pools),
        clients(overview),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join(&String::new())
}

fn time_or_none(secs: Option<f64>) -> String {
    secs.map_or(NONE.into(), time)
}

fn pool_table(pools: &[PoolReport]) -> Vec<String> {
    let columns = [
        Text("POOL"),
        Text("BOTTLENECK"),
        Figure("INPUT"),
        Figure("DELAYED"),
        Figure("DEAD"),
        Figure("ARRIVING"),
        Figure("DISPATCHED"),
        Figure("WAIT P99"),
        Text("OWNER"),
    ];
    let row = |pool: &PoolReport| {
        [
            pool.status.pool.to_string(),
            pool.diagnosis.bottleneck.as_str().into(),
            pool.input().to_string(),
            pool.status.delayed.to_string(),
            pool.status.dead_letters.to_string(),
            rate(pool.flow.arrived_per_sec),
            rate(pool.flow.dispatched_per_sec),
            time_or_none(pool.flow.wait_p99_secs),
            pool.owner.clone(),
        ]
    };
    table(columns, pools.iter().map(row))
}

fn each_group(pools: &[PoolReport]) -> impl Iterator<Item = (&PoolReport, &GroupReport)> {
    pools.iter().flat_map(|pool| pool.groups.iter().map(move |group| (pool, group)))
}

fn groups(pools: &[PoolReport]) -> Vec<String> {
    let columns = [
        Text("POOL"),
        Text("GROUP"),
        Figure("WORKERS"),
        Figure("SLOTS"),
        Figure("WANTED"),
        Figure("QUEUED"),
        Figure("RUNNING"),
        Figure("ENDED"),
        Figure("RUN TIME"),
    ];
    let row = |(pool, group): (&PoolReport, &GroupReport)| {
        [
            pool.status.pool.to_string(),
            group.status.group.to_string(),
            group.workers.to_string(),
            group.slots.to_string(),
            group.wanted_slots.to_string(),
            group.status.queued.to_string(),
            group.status.running.to_string(),
            rate(group.ended_per_sec),
            time_or_none(group.status.run_secs),
        ]
    };
    table(columns, each_group(pools).map(row))
}

fn domains(pools: &[PoolReport]) -> Vec<String> {
    let columns = [
        Text("POOL"),
        Text("DOMAIN"),
        Figure("SHARE"),
        Figure("RATE"),
        Figure("WAIT P99"),
        Figure("IN FLIGHT"),
        Figure("DELAYED"),
        Figure("WAITING"),
        Figure("OLDEST"),
        Text("WAITS FOR"),
    ];
    let rows = pools
        .iter()
        .flat_map(|pool| pool.domains.iter().map(move |domain| domain_row(pool, domain)));
    table(columns, rows)
}

fn domain_row(pool: &PoolReport, domain: &DomainReport) -> [String; 10] {
    let (flow, backlog) = (domain.flow.as_ref(), domain.backlog.as_ref());
    let waiting = backlog.filter(|backlog| backlog.waiting > 0);
    let is_noisy = pool.diagnosis.noisy_domains.contains(&domain.domain);
    [
        pool.status.pool.to_string(),
        format!("{}{}", domain.domain, if is_noisy { " (noisy)" } else { "" }),
        percent(domain.share),
        flow.map_or(NONE.into(), |flow| rate(flow.dispatched_per_sec)),
        time_or_none(flow.and_then(|flow| flow.wait_p99_secs)),
        backlog.map_or(0, |backlog| backlog.in_flight).to_string(),
        backlog.map_or(0, |backlog| backlog.delayed).to_string(),
        domain.waiting().to_string(),
        time_or_none(waiting.map(|backlog| backlog.oldest_waiting_secs)),
        backlog.and_then(|backlog| backlog.waits_for).map_or(NONE, awaited).into(),
    ]
}

fn workers(pools: &[PoolReport]) -> Vec<String> {
    let columns =
        [Text("POOL"), Text("GROUP"), Text("WORKER"), Text("HOST"), Figure("SLOTS"), Text("SEEN")];
    let mut rows = Vec::new();
    for (pool, GroupReport { status: group, .. }) in each_group(pools) {
        let mut add = |worker: &str, host: &str, slots: String, seen: String| {
            let (pool, group) = (pool.status.pool.to_string(), group.group.to_string());
            rows.push([pool, group, worker.into(), host.into(), slots, seen]);
        };
        for worker in &group.sdk_workers {
            let silence = unix_ms().saturating_sub(worker.last_seen_unix_ms) as f64 / 1e3;
            add(
                &worker.worker,
                &worker.host,
                worker.slots.to_string(),
                format!("{silence:.0} s ago"),
            );
        }
        if group.plain_workers > 0 {
            let plain = counted(group.plain_workers.into(), "plain worker");
            add(&plain, NONE, format!("~{}", group.plain_slots), "now".into());
        }
    }
    table(columns, rows)
}

fn clients(overview: &Overview) -> Vec<String> {
    let rows = overview.clients.iter().map(|client| {
        [client.client.clone(), client.waiting.to_string(), client.consumed.to_string()]
    });
    table([Text("CLIENT"), Figure("RESULTS WAITING"), Figure("TAKEN")], rows)
}
