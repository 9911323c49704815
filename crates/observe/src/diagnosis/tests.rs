//! A pool is played second by second through its meter, and the report is checked.

use std::{
    fmt::Debug,
    str::FromStr,
    time::{Duration, Instant},
};

use tds_wire::{DomainName, Name, status::*};

use crate::{
    meter::PoolCounters,
    report::{Bottleneck, PoolReport},
};

fn name<N: FromStr<Err: Debug>>(text: &str) -> N {
    text.parse().unwrap()
}

/// Idle, with one SDK worker of 8 slots whose tasks take 100 ms.
fn idle_pool() -> PoolStatus {
    let worker = WorkerStatus {
        worker: "w".into(),
        host: "h".into(),
        slots: 8,
        draining: false,
        last_seen_unix_ms: 0,
    };
    let group = GroupStatus {
        group: Name::shared_group(),
        plain_workers: 0,
        plain_slots: 0,
        sdk_workers: vec![worker],
        queued: 0,
        running: 0,
        credit: 10,
        runnable: 0,
        diverted: 0,
        run_secs: Some(0.1),
        unanswered: 0,
        lasting: 0,
        usable_slots: None,
        reserve: 0,
        hoarded: 0,
        plain_worker_name: None,
    };
    PoolStatus {
        pool: name("render"),
        paused: false,
        passthrough: false,
        unread: 0,
        waiting: 0,
        in_memory: 0,
        runnable: 0,
        delayed: 0,
        in_flight: 0,
        dead_letters: 0,
        ending: 0,
        missing: 0,
        oldest_waiting_secs: 0.0,
        lanes_in_use: 0,
        prefetch_count: 100,
        throttle_ahead_secs: None,
        max_running: None,
        rate_limit_per_sec: None,
        cost_limit_per_sec: None,
        held_secs: None,
        round_trip_secs: 0.005,
        groups: vec![group],
        domain_count: 0,
        domains: Vec::new(),
    }
}

fn add_domain<'a>(
    pool: &'a mut PoolStatus,
    domain: &str,
    [held, runnable, running]: [u64; 3],
) -> &'a mut DomainStatus {
    pool.waiting += held + runnable;
    pool.runnable += runnable;
    pool.in_flight += running;
    pool.groups[0].runnable += runnable;
    pool.groups[0].running += running;
    pool.domain_count += 1;
    pool.domains.push_mut(DomainStatus {
        domain: name(domain),
        weight: 1.0,
        group: Name::shared_group(),
        waiting: held + runnable,
        runnable,
        delayed: 0,
        in_flight: running,
        oldest_waiting_secs: 0.0,
        paused: false,
        max_running: None,
        rate_limit_per_sec: None,
        cost_limit_per_sec: None,
        shadow: false,
        held_secs: None,
        keys: Default::default(),
        waits_for: None,
    })
}

/// One second of the domain `acme`.
fn traffic(arriving: usize, running: usize) -> Vec<Observation> {
    let (domain, group) = (name::<DomainName>("acme"), Name::shared_group());
    let dispatched = Observation::Dispatched { domain: domain.clone(), group: group.clone() };
    let end = AttemptEnd::Completed;
    let ended = Observation::AttemptEnded {
        domain: domain.clone(),
        group,
        end,
        run_us: 100_000,
        units: 1.0,
    };
    [
        vec![Observation::Queued { domain }; arriving],
        vec![dispatched; running],
        vec![ended; running],
    ]
    .concat()
}

/// The report after 20 s of `each_second`, with the status that `status_at` gives for each second.
fn play_changing(each_second: &[Observation], status_at: impl Fn(u64) -> PoolStatus) -> PoolReport {
    let start = Instant::now();
    let mut record = PoolCounters::new("d1".into(), start);
    for second in 0..20 {
        let now = start + Duration::from_millis(second * 1000 + 500);
        record.count(each_second, now);
        record.update(status_at(second), now);
    }
    let report = record.report(start + Duration::from_secs(20)).unwrap();
    serde_json::from_value(serde_json::json!(report)).unwrap()
}

fn play(each_second: &[Observation], status: &PoolStatus) -> PoolReport {
    play_changing(each_second, |_| status.clone())
}

#[track_caller]
fn assert_verdict(report: &PoolReport, bottleneck: Bottleneck, advice: &str) {
    assert_eq!(report.diagnosis.bottleneck, bottleneck, "{:?}", report.diagnosis);
    assert!(report.diagnosis.advice.contains(advice), "{:?}", report.diagnosis);
}

#[test]
fn tasks_on_their_way_through_are_no_backlog() {
    let mut pool = idle_pool();
    add_domain(&mut pool, "acme", [0, 2, 5]);
    pool.unread = 3;
    let report = play(&traffic(50, 50), &pool);
    assert_verdict(&report, Bottleneck::Clients, "3 slots");
    assert_eq!((report.flow.ended_per_sec, report.groups[0].wanted_slots), (50.0, 6));
}

#[test]
fn busy_workers_are_the_bottleneck_however_short_their_queue() {
    for (throttle_ahead_secs, queued) in [(None, 0), (Some(3.0), 240)] {
        let report = play_changing(&traffic(180, 80), |second| {
            let mut pool = PoolStatus { throttle_ahead_secs, ..idle_pool() };
            add_domain(&mut pool, "acme", [0, 492 - queued + 100 * second, 8]);
            pool.groups[0].queued = queued;
            pool
        });
        // 180/s × 0.1 s, and 2,400 tasks × 0.1 s in 30 s.
        assert_eq!(report.groups[0].wanted_slots, 18 + 8);
        assert_verdict(&report, Bottleneck::Workers, "Add 18 slots");
    }
}

#[test]
fn an_unread_pile_blames_the_prefetch_only_while_workers_take_all_that_is_read() {
    let mut pool = PoolStatus { unread: 5000, ..idle_pool() };
    add_domain(&mut pool, "acme", [0, 0, 2]);
    assert_verdict(&play(&traffic(20, 20), &pool), Bottleneck::Dispatcher, "prefetch_count to 400");
    add_domain(&mut pool, "more", [0, 500, 6]);
    assert_verdict(&play(&traffic(100, 80), &pool), Bottleneck::Workers, "Add");
}

#[test]
fn idle_slots_beside_a_backlog_blame_throttle_ahead() {
    let mut pool = PoolStatus { throttle_ahead_secs: Some(0.01), ..idle_pool() };
    add_domain(&mut pool, "acme", [0, 900, 2]);
    assert_verdict(&play(&traffic(20, 20), &pool), Bottleneck::Dispatcher, "to \"40ms\"");
}

#[test]
fn with_no_workers_and_no_run_time_every_task_wants_a_slot() {
    let mut pool = idle_pool();
    (pool.groups[0].sdk_workers, pool.groups[0].run_secs) = (Vec::new(), None);
    assert_verdict(&play(&[], &pool), Bottleneck::Clients, "1 worker");
    add_domain(&mut pool, "acme", [0, 40, 0]);
    assert_verdict(&play(&[], &pool), Bottleneck::NoWorkers, "40 slots");
}

#[test]
fn long_tasks_want_a_slot_each_and_share_by_the_slots_they_hold() {
    let mut pool = idle_pool();
    pool.groups[0].run_secs = Some(600.0);
    add_domain(&mut pool, "acme", [0, 5, 6]);
    add_domain(&mut pool, "small", [70, 0, 2]);
    let report = play(&[], &pool);
    assert_verdict(&report, Bottleneck::Workers, "Add 5 slots");
    assert_eq!(report.groups[0].wanted_slots, 13);
    assert_eq!(report.domains.iter().map(|domain| domain.share).collect::<Vec<_>>(), [0.75, 0.25]);
}

#[test]
fn what_a_limit_holds_wants_no_slots() {
    let report = play_changing(&traffic(100, 20), |second| {
        let mut pool = idle_pool();
        let acme = add_domain(&mut pool, "acme", [1480 + 80 * second, 0, 2]);
        (acme.rate_limit_per_sec, acme.waits_for) = (Some(20.0), Some(WaitReason::RateLimit));
        pool
    });
    assert_verdict(&report, Bottleneck::Limit, "rate_limit to \"200/s\" for the domain acme");
    assert_eq!(report.groups[0].wanted_slots, 2);
}

#[test]
fn of_two_limits_the_one_that_binds_is_named() {
    let mut pool = PoolStatus { max_running: Some(2), ..idle_pool() };
    let acme = add_domain(&mut pool, "acme", [900, 0, 2]);
    (acme.rate_limit_per_sec, acme.waits_for) = (Some(500.0), Some(WaitReason::PoolMaxRunning));
    assert_verdict(
        &play(&traffic(15, 20), &pool),
        Bottleneck::Limit,
        "max_running to 5 for the pool",
    );
}

#[test]
fn a_pause_comes_with_the_command_that_ends_it() {
    let mut pool = idle_pool();
    add_domain(&mut pool, "acme", [7, 0, 0]).paused = true;
    assert_verdict(&play(&[], &pool), Bottleneck::Paused, "`tds resume render --domain acme`");
    pool.paused = true;
    assert_verdict(&play(&[], &pool), Bottleneck::Paused, "`tds resume render`");
}

#[test]
fn a_preferred_group_without_workers_shows_its_demand() {
    let mut pool = idle_pool();
    let shared = pool.groups[0].clone();
    let (sdk_workers, run_secs) = (Vec::new(), None);
    pool.groups.push(GroupStatus {
        group: name("gpu"),
        sdk_workers,
        run_secs,
        diverted: 30,
        ..shared
    });
    add_domain(&mut pool, "acme", [0, 30, 8]);
    let report = play(&traffic(80, 80), &pool);
    assert_eq!(
        (report.diagnosis.bottleneck, report.groups[1].wanted_slots),
        (Bottleneck::Workers, 30)
    );
}

#[test]
fn a_flood_is_noisy_only_beside_quieter_domains() {
    let mut pool = idle_pool();
    add_domain(&mut pool, "flood", [0, 5000, 4]);
    assert_eq!(play(&[], &pool).diagnosis.noisy_domains, []);
    add_domain(&mut pool, "peer", [0, 4000, 4]);
    assert_eq!(play(&[], &pool).diagnosis.noisy_domains, []);
    let noisy = play(&traffic(1, 1), &pool).diagnosis.noisy_domains;
    assert_eq!(noisy, [name("flood"), name("peer")]);
}

#[test]
fn shadow_decisions_suggest_a_limit_above_the_peak() {
    let decision = |throttled| Observation::Shadow { domain: Some(name("acme")), throttled };
    let second = [vec![decision(false); 10], vec![decision(true); 40]].concat();
    let notes = play(&second, &idle_pool()).diagnosis.notes;
    assert!(notes[0].contains("800 of 1000 tasks") && notes[0].contains("\"60/s\""), "{notes:?}");
}

#[test]
fn asking_about_one_domain_does_not_change_the_verdict() {
    let (mut pool, now) = (idle_pool(), Instant::now());
    add_domain(&mut pool, "quiet", [0, 0, 1]);
    add_domain(&mut pool, "acme", [7, 0, 0]).paused = true;
    let mut record = PoolCounters::new("d1".into(), now);
    record.update(pool.clone(), now);
    pool.domains.pop();
    assert_eq!(record.answer(pool, now).diagnosis.bottleneck, Bottleneck::Paused);
}

#[test]
fn a_passthrough_pool_is_advised_in_workers() {
    let mut pool = PoolStatus { passthrough: true, ..idle_pool() };
    (pool.groups[0].sdk_workers, pool.groups[0].plain_workers) = (Vec::new(), 2);
    add_domain(&mut pool, "acme", [0, 600, 0]);
    assert_verdict(&play(&traffic(40, 20), &pool), Bottleneck::Workers, "Add 4 workers");
}

#[test]
fn a_cost_limit_is_raised_by_what_the_attempts_use() {
    let mut second = traffic(10, 5);
    for observation in &mut second {
        if let Observation::AttemptEnded { units, .. } = observation {
            *units = 200.0;
        }
    }
    for (reason, whose) in
        [(WaitReason::CostLimit, "the domain acme"), (WaitReason::PoolCostLimit, "the pool")]
    {
        let mut pool = PoolStatus { cost_limit_per_sec: Some(1000.0), ..idle_pool() };
        let acme = add_domain(&mut pool, "acme", [300, 0, 1]);
        (acme.cost_limit_per_sec, acme.waits_for) = (Some(1000.0), Some(reason));
        // 10 arrivals a second and 300 tasks in 30 s, at 200 units each.
        let advice = format!("cost_limit to \"240000/60s\" for {whose}");
        assert_verdict(&play(&second, &pool), Bottleneck::Limit, &advice);
        assert_verdict(&play(&[], &pool), Bottleneck::Limit, &format!("cost_limit for {whose}"));
    }
}

#[test]
fn blocked_keys_are_named_also_while_other_keys_run() {
    let mut pool = idle_pool();
    let acme = add_domain(&mut pool, "acme", [500, 0, 3]);
    acme.keys = KeyStatus { max_running: Some(1), blocked: 3, waiting: 500, ..Default::default() };
    (acme.rate_limit_per_sec, acme.waits_for) = (Some(1000.0), Some(WaitReason::FreeSlot));
    let report = play(&traffic(30, 30), &pool);
    assert_verdict(&report, Bottleneck::Limit, "raise max_running_per_key for the domain acme");
    assert!(report.diagnosis.evidence.contains("500 tasks under 3 keys"), "{report:?}");

    pool.domains[0].keys.held = 3;
    assert_verdict(&play(&[], &pool), Bottleneck::Held, "`tds resume render --domain acme`");
}

#[test]
fn a_hold_is_the_verdict_unless_other_tasks_lack_workers() {
    let mut pool = idle_pool();
    add_domain(&mut pool, "slow", [7, 0, 0]).held_secs = Some(25.0);
    let report = play(&[], &pool);
    assert_verdict(&report, Bottleneck::Held, "`tds resume render --domain slow`");
    assert!(report.diagnosis.evidence.contains("another 25.0 s, with 7 tasks"), "{report:?}");

    add_domain(&mut pool, "acme", [0, 900, 8]);
    let report = play(&traffic(80, 80), &pool);
    assert_verdict(&report, Bottleneck::Workers, "Add");
    assert!(report.diagnosis.notes.concat().contains("1 domain and 0 keys on hold"), "{report:?}");
    pool.held_secs = Some(3.0);
    assert_verdict(&play(&[], &pool), Bottleneck::Held, "`tds resume render`");
}

#[test]
fn a_shadow_cost_limit_suggests_units_and_no_rate_limit() {
    let decision = Observation::CostShadow { domain: None, throttled: true };
    let notes = play(&[vec![decision; 50], traffic(0, 50)].concat(), &idle_pool()).diagnosis.notes;
    assert!(
        notes.concat().ends_with("50 units/s. To allow that peak, set cost_limit = \"3600/60s\".")
    );
    assert_eq!(notes.len(), 1);
}
