use std::time::Duration;

use tds_config::{PoolSettings, RateLimit};
use tds_scheduler::MILLISECOND;
use tds_wire::{record::Task, status::AttemptEnd};

use super::*;
use crate::{keys::TaskKey, lifecycle::Timing};

/// One group, whose domains always have tasks waiting.
struct Rig {
    scheduling: Scheduling,
    cx: Context,
}

impl Rig {
    fn new(pool: PoolSettings, domains: &[DomainSettings]) -> Self {
        let mut cx = Context::for_test(pool);
        let mut scheduling = Scheduling::new(&PoolRecord::default(), &cx);
        scheduling.configure(1, &cx);
        for (key, settings) in domains.iter().enumerate() {
            scheduling.add_domain(key, &Arc::new(settings.clone()), 0, cx.now);
            cx.emit(Event::DomainChanged(key));
        }
        Self { scheduling, cx }
    }

    /// Returns the domain that gets a permit for this task.
    fn grant(&mut self, task: TaskKey) -> Option<DomainKey> {
        let Self { scheduling, cx } = self;
        scheduling.wake_due_domains(cx);
        while let Some(Event::DomainChanged(domain)) = cx.events.pop_front() {
            scheduling.reconsider(domain, true, 1000, cx.now);
        }
        scheduling.check(|_| true, cx.now);
        scheduling.open_groups(|_| false);
        let group = scheduling.next_group(cx)?;
        let domain = scheduling.next_domain(group, Some(4), cx)?;
        let permit = scheduling.draft_permit(
            domain,
            (1, [false, true, false]),
            &Task::default(),
            || 4,
            cx.now,
        );
        scheduling.grant((task, &Task::default()), permit, &"acme".parse().unwrap(), true, cx);
        Some(domain)
    }

    fn complete(&mut self, task: TaskKey, run_us: Micros) {
        let began = self.cx.now;
        self.cx.now += run_us;
        let timing = Timing { forwarded: began, taken: Some(began), latest_start: began, run_us };
        self.scheduling.give_back(
            task,
            PermitUse::Ran(AttemptEnd::Completed, timing, 1.0),
            &mut self.cx,
        );
    }
}

#[test]
fn domains_share_worker_time_by_weight_however_long_their_tasks_are() {
    let weights = [1.0, 3.0].map(|weight| DomainSettings { weight, ..DomainSettings::default() });
    let (mut rig, mut time) = (Rig::new(PoolSettings::default(), &weights), [0; 2]);
    for _ in 0..2000 {
        let domain = rig.grant(0).unwrap();
        let run_us = [20, 2][domain] * MILLISECOND;
        rig.complete(0, run_us);
        time[domain] += run_us;
    }
    assert!((2.9..3.1).contains(&(time[1] as f64 / time[0] as f64)), "{time:?}");
}

#[test]
fn a_permit_that_comes_back_unstarted_returns_its_slot_and_its_token() {
    let limit = RateLimit { count: 1, per: Duration::from_secs(60), burst: 1, shadow: false };
    let domain =
        DomainSettings { rate_limit: Some(limit), max_running: Some(1), ..Default::default() };
    let mut rig = Rig::new(PoolSettings::default(), &[domain]);
    assert_eq!([rig.grant(0), rig.grant(1)], [Some(0), None]);
    rig.scheduling.give_back(0, PermitUse::Unstarted, &mut rig.cx);
    assert_eq!(rig.grant(0), Some(0));
    assert!(rig.cx.changes.domains.contains(&0));

    rig.complete(0, MILLISECOND);
    assert_eq!(rig.grant(0), None);
    assert_eq!(rig.scheduling.wait_reason(0, true, true, None, &rig.cx), WaitReason::RateLimit);
    rig.cx.now += 61 * SECOND;
    assert_eq!(rig.grant(0), Some(0));
}

#[test]
fn a_busy_domain_leaves_a_fixed_reserve_free() {
    let pool = PoolSettings { reserve: Some(1), ..PoolSettings::default() };
    let mut rig = Rig::new(pool, &[DomainSettings::default()]);
    assert_eq!((0..10).map_while(|task| rig.grant(task)).count(), 3);
    assert_eq!(rig.scheduling.wait_reason(0, true, true, None, &rig.cx), WaitReason::Reserve);
}

#[test]
fn a_pause_and_the_pools_max_running_each_stop_permits() {
    let pool = PoolSettings { max_running: Some(2), ..PoolSettings::default() };
    let mut rig = Rig::new(pool, &[DomainSettings::default(), DomainSettings::default()]);
    rig.scheduling.set_paused(Some(0), true, &mut rig.cx);
    assert_eq!([0, 1, 2].map(|task| rig.grant(task)), [Some(1), Some(1), None]);
    let reasons =
        [0, 1].map(|domain| rig.scheduling.wait_reason(domain, true, true, None, &rig.cx));
    assert_eq!(reasons, [WaitReason::Paused, WaitReason::PoolMaxRunning]);
}
