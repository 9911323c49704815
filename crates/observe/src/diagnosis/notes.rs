//! What deserves a look, whatever the bottleneck is.

use tds_wire::DomainName;

use crate::{
    report::{Bottleneck, DomainReport, GroupReport, PoolReport, ShadowReport},
    words::{counted, percent},
};

/// A smaller backlog is no flood.
const NOISY_BACKLOG: u64 = 20;
/// A noisy domain asks for this many times what its quieter neighbours do, weight for weight.
const NOISY_FACTOR: f64 = 5.0;
/// A noisy domain also has at least this part of all waiting tasks.
const NOISY_PART: f64 = 0.1;
/// A suggested limit leaves this much room above the peak.
const HEADROOM: f64 = 1.2;
const MAX_SHADOW_NOTES: usize = 10;

/// Domains that flood the pool. One that has the pool to itself disturbs nobody.
pub(super) fn noisy_domains(pool: &PoolReport) -> Vec<DomainName> {
    let mut loads: Vec<f64> = pool.domains.iter().map(load).collect();
    loads.sort_by(f64::total_cmp);
    let Some(&quiet) = loads.get(loads.len() / 4) else { return Vec::new() };
    let is_noisy = |domain: &&DomainReport| {
        domain.waiting() >= NOISY_BACKLOG
            && domain.waiting() as f64 >= NOISY_PART * pool.status.waiting as f64
            && load(domain) >= NOISY_FACTOR * quiet
    };
    pool.domains.iter().filter(is_noisy).map(|domain| domain.domain.clone()).collect()
}

fn load(domain: &DomainReport) -> f64 {
    let Some(backlog) = &domain.backlog else { return 0.0 };
    (backlog.waiting + backlog.in_flight) as f64 / backlog.weight
}

pub(super) fn all(pool: &PoolReport, bottleneck: Bottleneck, noisy: &[DomainName]) -> Vec<String> {
    let noisy = pool.domains.iter().filter(|domain| noisy.contains(&domain.domain));
    let mut notes: Vec<_> = noisy.map(|domain| noisy_domain(pool, domain)).collect();
    notes.extend(pool.groups.iter().filter_map(|group| hoarding_workers(pool, group)));
    notes.extend(pool.groups.iter().filter_map(silent_workers));
    notes.extend(pool.groups.iter().filter_map(diverted));
    notes.extend(holds(pool).filter(|_| bottleneck != Bottleneck::Held));
    notes.extend(shadow_limits("the pool".into(), pool.shadow, pool.cost_shadow));
    let shadowed = pool.domains.iter().flat_map(|it| {
        shadow_limits(format!("the domain {}", it.domain), it.shadow, it.cost_shadow)
    });
    notes.extend(shadowed.take(MAX_SHADOW_NOTES));
    if let Some(other) = pool.usage.other {
        notes.push(format!(
            "The pool has more domains than it counts usage for by name, and {} went to (other). \
             Bill from the archive.",
            counted(other.attempts, "attempt")
        ));
    }
    if pool.status.missing > 0 {
        notes.push(format!(
            "The lanes of the pool have lost {}, to a policy, a purge or a deletion. Submit them again.",
            counted(pool.status.missing, "task")
        ));
    }
    if pool.status.dead_letters > 0 {
        notes.push(format!(
            "The pool has {}: see `tds dead list {}`.",
            counted(pool.status.dead_letters, "dead letter"),
            pool.status.pool
        ));
    }
    notes
}

fn noisy_domain(pool: &PoolReport, domain: &DomainReport) -> String {
    let is_limited = domain.backlog.as_ref().is_some_and(|it| it.rate_limit_per_sec.is_some());
    let curb = if is_limited { "max_backlog" } else { "max_backlog or rate_limit" };
    format!(
        "The domain {} is noisy: it has {} of the {} waiting tasks and {} of worker time. \
         Others still get their share; {curb} would curb it.",
        domain.domain,
        domain.waiting(),
        pool.status.waiting,
        percent(domain.share),
    )
}

fn hoarding_workers(pool: &PoolReport, GroupReport { status, .. }: &GroupReport) -> Option<String> {
    (status.hoarded > 0).then(|| {
        let name = status.plain_worker_name.as_ref().map(|name| format!(", such as {name:?},"));
        format!(
            "Workers of tds.work.{}.{}{} take whatever comes: {} wait inside them, ahead of every \
             quiet domain. Consume with auto_ack=False, ack after the reply, and call \
             basic_qos(prefetch_count=N) first, where N is how many tasks a worker runs at once.",
            pool.status.pool,
            status.group,
            name.unwrap_or_default(),
            counted(status.hoarded, "task"),
        )
    })
}

pub(super) fn silent_workers(GroupReport { status, .. }: &GroupReport) -> Option<String> {
    (status.unanswered > 0 && status.hoarded == 0).then(|| {
        format!(
            "Workers of the group {} seem to ack without replying: {} that they took got no answer. \
             Unless those just run long, make workers reply before the ack, or set passthrough_queue.",
            status.group,
            counted(status.unanswered, "task")
        )
    })
}

fn diverted(GroupReport { status, wanted_slots, .. }: &GroupReport) -> Option<String> {
    (status.diverted > 0).then(|| {
        format!(
            "The group {} has no worker, so another takes its {}. It could use {}.",
            status.group,
            counted(status.diverted, "task"),
            counted(*wanted_slots, "slot")
        )
    })
}

fn holds(pool: &PoolReport) -> Option<String> {
    let backlogs = || pool.domains.iter().filter_map(|domain| domain.backlog.as_ref());
    let domains = backlogs().filter(|backlog| backlog.held_secs.is_some()).count() as u64;
    let keys: u64 = backlogs().map(|backlog| backlog.keys.held).sum();
    (domains + keys > 0).then(|| {
        format!(
            "Workers have put {} and {} on hold: see `tds status {}`.",
            counted(domains, "domain"),
            counted(keys, "key"),
            pool.status.pool
        )
    })
}

fn shadow_limits(
    whose: String,
    of_starts: Option<ShadowReport>,
    of_units: Option<ShadowReport>,
) -> impl Iterator<Item = String> {
    let rate = of_starts.map(|shadow| {
        let enough = (shadow.peak_per_sec as f64 * HEADROOM).ceil();
        shadow_limit(
            &format!("limit of {whose}"),
            shadow,
            "",
            &format!("rate_limit = \"{enough}/s\""),
        )
    });
    let cost = of_units.map(|shadow| {
        // The burst of a second's window would not hold a second's units.
        let enough = (60.0 * shadow.peak_per_sec as f64 * HEADROOM).ceil().max(1.0);
        let setting = format!("cost_limit = \"{enough}/60s\"");
        shadow_limit(&format!("cost_limit of {whose}"), shadow, " units", &setting)
    });
    rate.into_iter().chain(cost)
}

fn shadow_limit(which: &str, shadow: ShadowReport, unit: &str, setting: &str) -> String {
    let (tasks, peak) = (counted(shadow.allowed + shadow.throttled, "task"), shadow.peak_per_sec);
    let (throttled, advice) = match shadow.throttled {
        0 => ("none".into(), "It is safe to set shadow = false".into()),
        some => (some.to_string(), format!("To allow that peak, set {setting}")),
    };
    format!(
        "The shadow {which} would have throttled {throttled} of {tasks}, which peaked at \
         {peak}{unit}/s. {advice}."
    )
}
