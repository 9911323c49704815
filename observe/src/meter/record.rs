//! All that is known of one pool: running totals, the last seconds, and its latest status.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use tds_wire::{
    Name,
    record::Status,
    status::{AttemptEnd, GroupStatus, Observation, PoolStatus},
};

use super::{
    Histogram, Roster,
    recent::{Activity, Recent, WINDOW_SECS},
};
use crate::report::ShadowReport;

/// Past this many, the totals of groups that the pool no longer has are dropped.
const MAX_GROUPS: usize = 100;
/// A backlog that the present throughput clears in this time is just work on its way through.
const PASSING_SECS: f64 = 0.1;

#[derive(Clone)]
pub(crate) struct PoolRecord {
    pub(super) owner: String,
    owned_at: Instant,
    pub(super) status: Option<PoolStatus>,
    pub(super) recent: Recent,
    /// When the last pause in the work ended. Rates go back no further, to be right from the start.
    pub(super) active_since: Duration,
    pub(super) unread_since: Option<Duration>,
    pub(super) shadow: Option<ShadowReport>,
    pub(crate) domains: Roster<DomainRecord>,
    pub(crate) groups: BTreeMap<Name, GroupRecord>,
    pub(crate) dead_lettered: u64,
    pub(crate) results_dropped: u64,
    pub(crate) unknown_outcomes: u64,
}

#[derive(Clone, Default)]
pub(crate) struct DomainRecord {
    pub(crate) arrived: u64,
    pub(crate) dispatched: u64,
    pub(crate) retries: u64,
    /// In the order of [`Status::ALL`].
    pub(crate) finished: [u64; Status::ALL.len()],
    pub(crate) waits: Histogram,
    pub(crate) runs: Histogram,
    pub(crate) decisions: Decisions,
    pub(super) shadow: Option<ShadowReport>,
    pub(super) recent: Recent,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Decisions {
    pub(crate) allowed: u64,
    pub(crate) throttled: u64,
    pub(crate) shadowed: u64,
}

#[derive(Clone, Default)]
pub(crate) struct GroupRecord {
    pub(crate) attempts: BTreeMap<AttemptEnd, u64>,
    pub(super) recent: Recent,
    pub(super) backlog_since: Option<Duration>,
    demand: u64,
}

impl PoolRecord {
    pub(crate) fn new(owner: String, now: Instant) -> Self {
        Self {
            owner,
            owned_at: now,
            status: None,
            recent: Recent::default(),
            active_since: Duration::ZERO,
            unread_since: None,
            shadow: None,
            domains: Roster::default(),
            groups: BTreeMap::new(),
            dead_lettered: 0,
            results_dropped: 0,
            unknown_outcomes: 0,
        }
    }

    pub(super) fn clock(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.owned_at)
    }

    pub(crate) fn count(&mut self, observations: &[Observation], now: Instant) {
        if observations.is_empty() {
            return;
        }
        let now = self.clock(now);
        let is_first = self.active_since.is_zero();
        if is_first || self.recent.quiet_for(now).as_secs() > 3 * WINDOW_SECS {
            self.active_since = now;
        }
        for observation in observations {
            self.count_one(observation, now);
        }
    }

    fn count_one(&mut self, observation: &Observation, now: Duration) {
        let pool = self.recent.at(now);
        match observation {
            Observation::Queued { domain } => {
                let domain = self.domains.entry(domain, 1, now);
                domain.arrived += 1;
                domain.recent.at(now).arrived += 1;
                pool.arrived += 1;
            }
            Observation::Dispatched { domain, group } => {
                let domain = self.domains.entry(domain, 1, now);
                let group = self.groups.entry(group.clone()).or_default();
                domain.dispatched += 1;
                for activity in [pool, domain.recent.at(now), group.recent.at(now)] {
                    activity.dispatched += 1;
                }
            }
            Observation::Started { domain, wait_us } => {
                let domain = self.domains.entry(domain, 1, now);
                for waits in [&mut pool.waits, &mut domain.recent.at(now).waits, &mut domain.waits]
                {
                    waits.observe(*wait_us as f64 / 1e6);
                }
            }
            Observation::AttemptEnded { domain, group, end, run_us } => {
                let domain = self.domains.entry(domain, 1, now);
                let group = self.groups.entry(group.clone()).or_default();
                let run_secs = *run_us as f64 / 1e6;
                domain.runs.observe(run_secs);
                *group.attempts.entry(*end).or_default() += 1;
                for activity in [pool, domain.recent.at(now), group.recent.at(now)] {
                    activity.ended += 1;
                    activity.run_secs += run_secs;
                }
            }
            Observation::Retried { domain } => self.domains.entry(domain, 1, now).retries += 1,
            Observation::Finished { domain, status, dead_letter } => {
                let domain = match domain {
                    Some(domain) => self.domains.entry(domain, 1, now),
                    None => self.domains.other(),
                };
                domain.finished[*status as usize] += 1;
                self.dead_lettered += u64::from(*dead_letter);
            }
            Observation::Limiter { domain, throttled, shadow } => {
                let decisions = &mut self.domains.entry(domain, 1, now).decisions;
                decisions.allowed += u64::from(!throttled);
                decisions.throttled += u64::from(*throttled);
                decisions.shadowed += u64::from(*shadow);
            }
            Observation::Shadow { domain: None, throttled } => {
                count_shadow(&mut self.shadow, pool, *throttled)
            }
            Observation::Shadow { domain: Some(domain), throttled } => {
                let domain = self.domains.entry(domain, 1, now);
                count_shadow(&mut domain.shadow, domain.recent.at(now), *throttled);
            }
            Observation::ResultsDropped { tasks, .. } => self.results_dropped += tasks,
            Observation::UnknownOutcome => self.unknown_outcomes += 1,
            Observation::ResultsSent { .. } => {}
        }
    }

    pub(crate) fn update(&mut self, status: PoolStatus, now: Instant) {
        let now = self.clock(now);
        let window = self.window(now, WINDOW_SECS);
        let is_standing = |backlog: u64, recent: &Recent| {
            backlog > 0
                && backlog as f64
                    > PASSING_SECS * window.rate(recent.since(window.start).dispatched)
        };
        self.unread_since =
            is_standing(status.unread, &self.recent).then(|| self.unread_since.unwrap_or(now));
        for group in &status.groups {
            let record = self.groups.entry(group.group.clone()).or_default();
            record.backlog_since = is_standing(group.runnable + group.queued, &record.recent)
                .then(|| record.backlog_since.unwrap_or(now));
            record.recent.at(now).demand_growth += demand(group) as f64 - record.demand as f64;
            record.demand = demand(group);
        }
        if self.groups.len() > MAX_GROUPS {
            self.groups.retain(|name, _| status.groups.iter().any(|group| group.group == *name));
        }
        self.domains.age(now);
        // A held backlog makes no events, and still deserves its name.
        for domain in status.domains.iter().filter(|domain| domain.waiting > 0) {
            self.domains.entry(&domain.domain, domain.waiting.ilog10().into(), now);
        }
        self.status = Some(status);
    }
}

fn count_shadow(report: &mut Option<ShadowReport>, this_second: &mut Activity, throttled: bool) {
    let report = report.get_or_insert_default();
    *(if throttled { &mut report.throttled } else { &mut report.allowed }) += 1;
    this_second.shadow_decisions += 1;
    report.peak_per_sec = report.peak_per_sec.max(this_second.shadow_decisions);
}

/// The tasks that run in the group, or would if it had the slots.
pub(super) fn demand(group: &GroupStatus) -> u64 {
    group.running + group.queued + group.runnable + group.diverted
}
