//! All that is known of one pool: running totals, the last seconds, and its latest status.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tds_wire::{
    DomainName, Name,
    record::{Hold, Status},
    status::{AttemptEnd, GroupStatus, Observation, PoolStatus},
};

use super::{
    Histogram,
    recent::{Activity, RecentActivity, WINDOW_SECS},
    usage::{UsageTable, Used},
};
use crate::{busiest::BusiestNames, lock, report::ShadowReport, unix_ms};

/// Past this many, the totals of groups that the pool no longer has are dropped.
const MAX_GROUPS: usize = 100;
/// A backlog that the present throughput clears in this time is just work on its way through.
const PASSING_SECS: f64 = 0.1;

#[derive(Clone)]
pub(crate) struct PoolCounters {
    pub(super) owner: String,
    owned_at: Instant,
    pub(super) status: Option<PoolStatus>,
    pub(super) recent: RecentActivity,
    /// When the last pause in the work ended. Rates go back no further, to be right from the start.
    pub(super) active_since: Duration,
    pub(super) unread_since: Option<Duration>,
    pub(super) shadows: Shadows,
    /// It can be large, so copies of the counters share it.
    pub(crate) usage: Arc<Mutex<UsageTable>>,
    pub(crate) domains: BusiestNames<DomainCounters>,
    pub(crate) groups: IndexMap<Name, GroupCounters, RandomState>,
    pub(crate) dead_lettered: u64,
    pub(crate) results_dropped: u64,
    pub(crate) unknown_outcomes: u64,
    pub(crate) unclaimed: u64,
    pub(crate) skipped_ticks: u64,
}

#[derive(Clone, Default)]
pub(crate) struct DomainCounters {
    pub(crate) arrived: u64,
    pub(crate) dispatched: u64,
    pub(crate) retries: u64,
    /// They are in the order of [`Status::ALL`].
    pub(crate) finished: [u64; Status::ALL.len()],
    pub(crate) waits: Histogram,
    pub(crate) runs: Histogram,
    pub(crate) units: f64,
    /// They are in the order of [`Hold::ALL`].
    pub(crate) holds: [u64; Hold::ALL.len()],
    pub(crate) decisions: LimiterDecisions,
    pub(super) shadows: Shadows,
    pub(super) recent: RecentActivity,
}

/// What the limits in shadow mode of a pool, or of a domain, have seen.
#[derive(Clone, Copy, Default)]
pub(super) struct Shadows {
    pub(super) rate: Option<ShadowReport>,
    pub(super) cost: Option<ShadowReport>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LimiterDecisions {
    pub(crate) allowed: u64,
    pub(crate) throttled: u64,
    pub(crate) shadowed: u64,
}

#[derive(Clone, Default)]
pub(crate) struct GroupCounters {
    /// They are in the order of [`AttemptEnd::ALL`].
    pub(crate) attempts: [u64; AttemptEnd::ALL.len()],
    pub(super) recent: RecentActivity,
    pub(super) backlog_since: Option<Duration>,
    demand: u64,
}

impl PoolCounters {
    pub(crate) fn new(owner: String, now: Instant) -> Self {
        Self {
            owner,
            owned_at: now,
            status: None,
            recent: RecentActivity::default(),
            active_since: Duration::ZERO,
            unread_since: None,
            shadows: Shadows::default(),
            usage: Arc::new(Mutex::new(UsageTable::new(unix_ms()))),
            domains: BusiestNames::default(),
            groups: IndexMap::default(),
            dead_lettered: 0,
            results_dropped: 0,
            unknown_outcomes: 0,
            unclaimed: 0,
            skipped_ticks: 0,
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
        let usage = self.usage.clone();
        let mut usage = lock(&usage);
        // A domain's observations mostly come in runs, and each run takes one look-up.
        for run in observations.chunk_by(|a, b| domain_of(a) == domain_of(b)) {
            let Some(name) = domain_of(&run[0]) else {
                run.iter().for_each(|observation| self.count_of_pool(observation, now));
                continue;
            };
            let used = self.count_of_domain(name, run, now);
            if used.attempts > 0 {
                usage.add(name, used, now);
            }
        }
        self.shadows.note_units(self.recent.at(now));
    }

    fn count_of_pool(&mut self, observation: &Observation, now: Duration) {
        match *observation {
            Observation::Finished { status, dead_letter, .. } => {
                self.domains.other().finished[status as usize] += 1;
                self.dead_lettered += u64::from(dead_letter);
            }
            Observation::ResultsDropped { tasks, .. } => self.results_dropped += tasks,
            Observation::Unclaimed { .. } => self.unclaimed += 1,
            Observation::TickSkipped { .. } => self.skipped_ticks += 1,
            Observation::UnknownOutcome => self.unknown_outcomes += 1,
            _ => self.shadows.count(observation, self.recent.at(now)),
        }
    }

    /// Returns what the attempts in the run have used.
    fn count_of_domain(&mut self, name: &DomainName, run: &[Observation], now: Duration) -> Used {
        let (pool, domain) = (self.recent.at(now), self.domains.entry(name, run.len() as u64, now));
        let (own, mut used) = (domain.recent.at(now), Used::default());
        for observation in run {
            match *observation {
                Observation::Queued { .. } => {
                    domain.arrived += 1;
                    own.arrived += 1;
                    pool.arrived += 1;
                }
                Observation::Dispatched { ref group, .. } => {
                    domain.dispatched += 1;
                    let of_group = counters_of(&mut self.groups, group).recent.at(now);
                    for activity in [&mut *pool, own, of_group] {
                        activity.dispatched += 1;
                    }
                }
                Observation::Started { wait_us, .. } => {
                    let waits = [&mut pool.waits, &mut own.waits, &mut domain.waits];
                    Histogram::observe(waits, wait_us as f64 / 1e6);
                }
                Observation::AttemptEnded { ref group, end, run_us, units, .. } => {
                    let (group, run_secs) =
                        (counters_of(&mut self.groups, group), run_us as f64 / 1e6);
                    Histogram::observe([&mut domain.runs], run_secs);
                    used.add(Used { attempts: 1, run_us, units });
                    group.attempts[end as usize] += 1;
                    for activity in [&mut *pool, own, group.recent.at(now)] {
                        activity.ended += 1;
                        activity.units += units;
                        activity.run_secs += run_secs;
                        if run_secs < GroupStatus::LASTING_SECS {
                            activity.short_run_secs += run_secs;
                        }
                    }
                }
                Observation::Held { hold, .. } => domain.holds[hold as usize] += 1,
                Observation::Retried { .. } => domain.retries += 1,
                Observation::Finished { status, dead_letter, .. } => {
                    domain.finished[status as usize] += 1;
                    self.dead_lettered += u64::from(dead_letter);
                }
                Observation::Limiter { throttled, shadow, .. } => {
                    domain.decisions.allowed += u64::from(!throttled);
                    domain.decisions.throttled += u64::from(throttled);
                    domain.decisions.shadowed += u64::from(shadow);
                }
                _ => domain.shadows.count(observation, own),
            }
        }
        domain.units += used.units;
        domain.shadows.note_units(own);
        used
    }

    pub(crate) fn missing_tasks(&self) -> Option<u64> {
        self.status.as_ref().map(|status| status.missing)
    }

    pub(crate) fn update(&mut self, status: PoolStatus, now: Instant) {
        let now = self.clock(now);
        let window = self.window(now, WINDOW_SECS);
        let is_piling_up = |backlog: u64, recent: &RecentActivity| {
            backlog > 0
                && backlog as f64
                    > PASSING_SECS * window.rate(recent.since(window.start).dispatched)
        };
        self.unread_since =
            is_piling_up(status.unread, &self.recent).then(|| self.unread_since.unwrap_or(now));
        for group in &status.groups {
            let counters = counters_of(&mut self.groups, &group.group);
            counters.backlog_since = is_piling_up(group.runnable + group.queued, &counters.recent)
                .then(|| counters.backlog_since.unwrap_or(now));
            counters.recent.at(now).demand_growth += demand(group) as f64 - counters.demand as f64;
            counters.demand = demand(group);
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

impl Shadows {
    fn count(&mut self, observation: &Observation, this_second: &mut Activity) {
        let (report, throttled) = match *observation {
            Observation::Shadow { throttled, .. } => {
                let report = self.rate.get_or_insert_default();
                this_second.shadow_decisions += 1;
                report.peak_per_sec = report.peak_per_sec.max(this_second.shadow_decisions);
                (report, throttled)
            }
            Observation::CostShadow { throttled, .. } => {
                (self.cost.get_or_insert_default(), throttled)
            }
            _ => return,
        };
        *(if throttled { &mut report.throttled } else { &mut report.allowed }) += 1;
    }

    fn note_units(&mut self, this_second: &Activity) {
        if let Some(report) = &mut self.cost {
            report.peak_per_sec = report.peak_per_sec.max(this_second.units.ceil() as u64);
        }
    }
}

fn domain_of(observation: &Observation) -> Option<&DomainName> {
    match observation {
        Observation::Queued { domain }
        | Observation::Dispatched { domain, .. }
        | Observation::Started { domain, .. }
        | Observation::AttemptEnded { domain, .. }
        | Observation::Held { domain, .. }
        | Observation::Retried { domain }
        | Observation::Limiter { domain, .. } => Some(domain),
        Observation::Finished { domain, .. }
        | Observation::Shadow { domain, .. }
        | Observation::CostShadow { domain, .. } => domain.as_ref(),
        Observation::ResultsSent { .. }
        | Observation::ResultsDropped { .. }
        | Observation::Unclaimed { .. }
        | Observation::TickSkipped { .. }
        | Observation::UnknownOutcome => None,
    }
}

/// Copies the name only for a new group.
fn counters_of<'a>(
    groups: &'a mut IndexMap<Name, GroupCounters, RandomState>,
    name: &Name,
) -> &'a mut GroupCounters {
    let known = groups.get_index_of(name);
    let place = known.unwrap_or_else(|| groups.insert_full(name.clone(), Default::default()).0);
    &mut groups[place]
}

/// The tasks that run in the group, or would if it had the slots.
pub(super) fn demand(group: &GroupStatus) -> u64 {
    group.running + group.queued + group.runnable + group.diverted
}
