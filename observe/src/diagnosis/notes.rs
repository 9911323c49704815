//! What deserves a look, whatever the bottleneck is.

use tds_wire::Name;

use crate::{
    report::{DomainReport, GroupReport, PoolReport, ShadowReport},
    words::{counted, percent},
};

/// A smaller backlog is no flood.
const NOISY_BACKLOG: u64 = 20;
/// A noisy domain asks for this many times what its quieter neighbours do, weight for weight.
const NOISY_FACTOR: f64 = 5.0;
/// And it has at least this part of all waiting tasks.
const NOISY_PART: f64 = 0.1;
/// A suggested limit leaves this much room above the peak.
const HEADROOM: f64 = 1.2;
const MAX_SHADOW_NOTES: usize = 10;

/// Domains that flood the pool. One that has the pool to itself disturbs nobody.
pub(super) fn noisy_domains(pool: &PoolReport) -> Vec<Name> {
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

pub(super) fn all(pool: &PoolReport, noisy: &[Name]) -> Vec<String> {
    let noisy = pool.domains.iter().filter(|domain| noisy.contains(&domain.domain));
    let mut notes: Vec<_> = noisy.map(|domain| noisy_domain(pool, domain)).collect();
    notes.extend(pool.groups.iter().filter_map(silent_workers));
    notes.extend(pool.groups.iter().filter_map(diverted));
    notes.extend(pool.shadow.map(|shadow| shadow_limit("the pool", shadow)));
    let shadowed = pool
        .domains
        .iter()
        .filter_map(|it| Some(shadow_limit(&format!("the domain {}", it.domain), it.shadow?)));
    notes.extend(shadowed.take(MAX_SHADOW_NOTES));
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
    format!(
        "The domain {} is noisy: it has {} of the {} waiting tasks and {} of worker time. \
         Others still get their share; max_backlog or rate_limit would curb it.",
        domain.domain,
        domain.waiting(),
        pool.status.waiting,
        percent(domain.share),
    )
}

pub(super) fn silent_workers(GroupReport { status, .. }: &GroupReport) -> Option<String> {
    (status.unanswered > 0).then(|| {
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

fn shadow_limit(whose: &str, shadow: ShadowReport) -> String {
    let (tasks, peak) = (shadow.allowed + shadow.throttled, shadow.peak_per_sec);
    if shadow.throttled == 0 {
        format!(
            "The shadow limit of {whose} would have throttled none of {}, which peaked \
             at {peak}/s. It is safe to set shadow = false.",
            counted(tasks, "task")
        )
    } else {
        format!(
            "The shadow limit of {whose} would have throttled {} of {}, which peaked at \
             {peak}/s. To allow that peak, set rate_limit = \"{}/s\".",
            shadow.throttled,
            counted(tasks, "task"),
            (peak as f64 * HEADROOM).ceil()
        )
    }
}
