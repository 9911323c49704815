//! Works out a pool's report from its counters.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use tds_wire::status::{DomainStatus, GroupStatus, PoolStatus};

use super::{
    DomainCounters, PoolCounters,
    recent::{Activity, WINDOW_SECS},
    wanted::wanted_slots,
};
use crate::{
    diagnosis::{self, LastingBacklogs},
    lock,
    report::{Diagnosis, DomainReport, Flow, GroupReport, PoolReport},
};

/// Whether slots are busy is judged over less time than rates, to follow a change quickly.
const BUSY_WINDOW_SECS: u64 = 2;
/// A domain with no tasks is listed for this long after its last one.
const LISTED_FOR: Duration = Duration::from_secs(60);
/// A queue that never emptied for this long is no passing burst.
const LASTS_AFTER: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) start: Duration,
    secs: f64,
}

impl Window {
    pub(super) fn rate(self, count: u64) -> f64 {
        count as f64 / self.secs
    }

    fn flow(self, activity: &Activity) -> Flow {
        Flow {
            arrived_per_sec: self.rate(activity.arrived),
            dispatched_per_sec: self.rate(activity.dispatched),
            ended_per_sec: self.rate(activity.ended),
            units_per_sec: activity.units / self.secs,
            wait_p99_secs: activity.waits.quantile(0.99),
            mean_run_secs: (activity.ended > 0).then(|| activity.run_secs / activity.ended as f64),
        }
    }
}

impl PoolCounters {
    pub(super) fn window(&self, now: Duration, secs: u64) -> Window {
        let start = Duration::from_secs(now.as_secs().saturating_sub(secs));
        let length = now.saturating_sub(start.max(self.active_since));
        Window { start, secs: length.as_secs_f64().max(1.0) }
    }

    /// The report on the latest status, once there is one.
    pub(crate) fn report(&self, now: Instant) -> Option<PoolReport> {
        Some(self.report_on(self.status.clone()?, now))
    }

    /// The report on a fresh status, which may list only the domain that was asked for.
    pub(crate) fn answer(&mut self, status: PoolStatus, now: Instant) -> PoolReport {
        let mut report = self.report_on(status.clone(), now);
        if status.domains.len() >= status.domain_count.min(PoolStatus::MAX_DOMAINS) {
            self.update(status, now);
        } else if let Some(whole) = self.report(now) {
            report.diagnosis = whole.diagnosis;
        }
        report
    }

    fn report_on(&self, mut status: PoolStatus, now: Instant) -> PoolReport {
        let now = self.clock(now);
        let window = self.window(now, WINDOW_SECS);
        let activity = self.recent.since(window.start);
        let flow = window.flow(&activity);
        let groups = mem::take(&mut status.groups);
        let groups = groups.into_iter().map(|group| self.group_report(group, &flow, now)).collect();
        let domains = self.domain_reports(&mut status, &activity, now);
        let (owner, diagnosis) = (self.owner.clone(), Diagnosis::default());
        let (shadow, cost_shadow) = (self.shadows.rate, self.shadows.cost);
        let usage = lock(&self.usage).page(0, PoolStatus::MAX_DOMAINS);
        let mut report = PoolReport {
            status,
            owner,
            flow,
            diagnosis,
            shadow,
            cost_shadow,
            usage,
            groups,
            domains,
        };
        report.diagnosis = diagnosis::diagnose(&report, &self.lasting_backlogs(now));
        report
    }

    fn lasting_backlogs(&self, now: Duration) -> LastingBacklogs {
        let lasts = |since: Option<Duration>| since.is_some_and(|at| at + LASTS_AFTER <= now);
        let groups = self.groups.iter().filter(|(_, group)| lasts(group.backlog_since));
        LastingBacklogs {
            unread: lasts(self.unread_since),
            groups: groups.map(|(name, _)| name.clone()).collect(),
        }
    }

    fn group_report(&self, status: GroupStatus, pool: &Flow, now: Duration) -> GroupReport {
        let activity_in = |window: Window| {
            let counters = self.groups.get(&status.group);
            counters.map(|counters| counters.recent.since(window.start)).unwrap_or_default()
        };
        let (window, lately) = (self.window(now, WINDOW_SECS), self.window(now, BUSY_WINDOW_SECS));
        let activity = activity_in(window);
        let sdk_slots: u64 = status.sdk_workers.iter().map(|worker| u64::from(worker.slots)).sum();
        let slots = sdk_slots + u64::from(status.plain_slots);
        // Short tasks are over between two looks, so their run times tell how busy they keep the slots.
        let short = activity_in(lately).short_run_secs / lately.secs;
        let young = (status.running - status.lasting.min(status.running)) as f64;
        let has_long_tasks = status.run_secs.is_none_or(|it| it >= GroupStatus::LASTING_SECS);
        let busy_slots = match status.running {
            0 => 0.0,
            _ if has_long_tasks => status.lasting as f64 + young.max(short),
            _ => status.lasting as f64 + short,
        };
        // What came in either went through or piled up. Tasks that a limit holds do neither.
        let arrivals = (activity.ended as f64 + activity.demand_growth) / window.secs;
        let arrivals = arrivals.clamp(0.0, pool.arrived_per_sec);
        GroupReport {
            workers: status.sdk_workers.iter().filter(|worker| !worker.draining).count() as u64
                + u64::from(status.plain_workers),
            slots,
            busy_slots: busy_slots.min(slots as f64),
            wanted_slots: wanted_slots(&status, slots, arrivals),
            ended_per_sec: window.rate(activity.ended),
            status,
        }
    }

    fn domain_reports(
        &self,
        status: &mut PoolStatus,
        pool: &Activity,
        now: Duration,
    ) -> Vec<DomainReport> {
        let mut sources: BTreeMap<_, (Option<DomainStatus>, Option<&DomainCounters>)> = status
            .domains
            .drain(..)
            .map(|backlog| (backlog.domain.clone(), (Some(backlog), None)))
            .collect();
        for (name, counters) in self.domains.named() {
            let has_shadow = counters.shadows.rate.or(counters.shadows.cost).is_some();
            let is_listed = counters.recent.quiet_for(now) < LISTED_FOR || has_shadow;
            if is_listed || sources.contains_key(name) {
                sources.entry(name.clone()).or_default().1 = Some(counters);
            }
        }
        let window = self.window(now, WINDOW_SECS);
        // Few long tasks end inside the window, so the slots that they hold say more.
        let by_slots_held = pool.ended <= status.in_flight;
        let mut reports = Vec::new();
        for (domain, (backlog, counters)) in sources {
            let activity = counters.map(|counters| counters.recent.since(window.start));
            let (part, whole) = if status.passthrough {
                (
                    activity.as_ref().map(|activity| activity.dispatched as f64),
                    pool.dispatched as f64,
                )
            } else if by_slots_held {
                (backlog.as_ref().map(|backlog| backlog.in_flight as f64), status.in_flight as f64)
            } else {
                (activity.as_ref().map(|activity| activity.run_secs), pool.run_secs)
            };
            reports.push(DomainReport {
                usage: lock(&self.usage).of(&domain),
                domain,
                share: part.filter(|_| whole > 0.0).map_or(0.0, |part| part / whole),
                flow: activity.map(|activity| window.flow(&activity)),
                backlog,
                shadow: counters.and_then(|counters| counters.shadows.rate),
                cost_shadow: counters.and_then(|counters| counters.shadows.cost),
            });
        }
        reports.sort_by(|a, b| b.share.total_cmp(&a.share).then(b.waiting().cmp(&a.waiting())));
        reports
    }
}
