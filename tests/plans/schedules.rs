//! Schedules, as an operator sets and watches them.

use std::{collections::BTreeSet, process::Command};

use jiff::Timestamp;
use serde_json::{Value, json};
use tds_client::{Operator, OperatorError, ScheduleDefinition, ScheduleFilter};

use crate::support::{Output, PlainWorker, Process, System, eventually, eventually_some};

const PAGE: &str = include_str!("../../docs/schedules.md");

async fn schedule(system: &System, words: &str) -> Output {
    system.run(&Vec::from_iter(["schedule"].into_iter().chain(words.split(' ')))).await
}

async fn listed(system: &System) -> Vec<Value> {
    schedule(system, "list --json").await.json_lines()
}

/// The second of the tick that has a task of this id.
fn tick(id: &str) -> i64 {
    id.strip_prefix("beat@").unwrap().parse::<Timestamp>().unwrap().as_second()
}

#[tokio::test]
async fn the_guides_commands_store_run_list_and_delete_a_schedule() {
    let system = System::new().await;
    system.copy_doc_examples().await;
    let config = std::fs::read_to_string(system.directory().join("schedules.toml")).unwrap();
    let _dispatcher = system.serve(&config).await;
    let mut worker = system.worker("mail", 10).await;
    let mut commands = PAGE.lines().filter_map(|line| line.strip_prefix("tds "));
    let mut next = async || {
        let (mut shell, line) =
            (Command::new("sh"), format!("\"$0\" {}", commands.next().unwrap()));
        shell.args(["-c", &line, env!("CARGO_BIN_EXE_tds")]).env("TDS_BROKER", system.url());
        Process::spawn(&mut shell).wait().await.success().to_owned()
    };

    next().await;
    next().await;
    // It may just be seven in Lisbon.
    let attempt = eventually_some("the task", async || {
        Some(worker.next().await).filter(|it| it.domain == "globex")
    })
    .await;
    assert!(attempt.id.starts_with("digest@") && attempt.text() == r#"{"kind": "daily"}"#);
    attempt.complete("").await;
    eventually("its result", async || listed(&system).await[1]["result"] == "completed").await;
    let table = next().await;
    assert!(table.contains("(Europe/Lisbon)") && table.contains("T22:00:00Z"), "{table}");
    assert!(schedule(&system, "delete digest").await.failure(1).contains("name the domain"));

    next().await;
    assert_eq!(listed(&system).await.iter().map(|it| &it["source"]).collect::<Vec<_>>(), ["file"]);
    assert!(schedule(&system, "delete digest").await.failure(1).contains("configuration file"));
    assert!(schedule(&system, "run other").await.failure(1).contains("no schedule"));
}

#[tokio::test]
async fn a_stored_schedule_creates_its_pool_skips_while_its_task_runs_and_outlives_its_dispatcher()
{
    let system = System::new().await;
    let mut dispatcher = system.serve("").await;
    schedule(&system, "set beat --pool work --domain acme --every 1s --header tds-key=k")
        .await
        .success();
    let mut worker = system.worker("work", 10).await;
    let first = worker.next().await;
    eventually("a skipped tick", async || listed(&system).await[0]["skipped"].as_u64() > Some(0))
        .await;
    let line = listed(&system).await.remove(0);
    let id = format!("beat@{}", line["last"].as_str().unwrap());
    assert_eq!((&id, &line["result"]), (&first.id, &json!("unfinished")));
    let again = system.run_with_stdin(&["schedule", "set"], line.to_string()).await;
    assert!(again.success().starts_with("nothing to change"));
    assert!(system.run(&["pool", "delete", "work"]).await.failure(1).contains("stored schedules"));

    dispatcher.terminate().await.success();
    first.complete("").await;
    dispatcher.restart().await;
    assert!(tick(&worker.next().await.id) > tick(&first.id) + 1);
}

const EACH_SECOND: &str =
    "[schedules.beat]\nevery = '1s'\noverlap = 'allow'\npool = 'work'\ndomain = 'acme'";

/// Completes tasks and notes their ticks, until one is later than the present.
async fn work_past_now(worker: &mut PlainWorker, ticks: &mut BTreeSet<i64>) {
    let now = Timestamp::now().as_second();
    while ticks.last().is_none_or(|&last| last <= now) {
        let attempt = worker.next().await;
        ticks.insert(tick(&attempt.id));
        attempt.complete("").await;
    }
}

#[tokio::test]
async fn a_failover_misses_no_tick_and_an_outage_makes_up_only_the_latest() {
    let system = System::new().await;
    let mut dispatchers = system.serve_many(2, EACH_SECOND).await;
    let (mut worker, mut ticks) = (system.worker("work", 10).await, BTreeSet::new());
    work_past_now(&mut worker, &mut ticks).await;
    work_past_now(&mut worker, &mut ticks).await;
    let before = *ticks.last().unwrap();
    let owner = dispatchers.iter().position(|it| it.log().contains("took the pool")).unwrap();
    dispatchers.swap_remove(owner).kill().await;
    dispatchers[0].takes("work").await;
    work_past_now(&mut worker, &mut ticks).await;
    let after = *ticks.last().unwrap();
    while (before..after).any(|tick| !ticks.contains(&tick)) {
        work_past_now(&mut worker, &mut ticks).await;
        assert!(*ticks.last().unwrap() < after + 30, "a tick is missing from {ticks:?}");
    }

    dispatchers[0].terminate().await.success();
    let stopped = Timestamp::now().as_second();
    eventually("an outage", async || Timestamp::now().as_second() > stopped + 4).await;
    dispatchers[0].restart().await;
    work_past_now(&mut worker, &mut ticks).await;
    assert_eq!(ticks.range(stopped + 1..=stopped + 4).count(), 0, "{ticks:?} after {stopped}");
}

#[tokio::test]
async fn a_pool_that_has_gone_idle_wakes_for_its_next_tick() {
    let system = System::new().await;
    let _dispatcher = system.serve(&EACH_SECOND.replace("1s", "8s")).await;
    let (mut worker, mut ticks) = (system.worker("work", 1).await, BTreeSet::new());
    work_past_now(&mut worker, &mut ticks).await;
    work_past_now(&mut worker, &mut ticks).await;
    assert!(ticks.len() > 1 && ticks.iter().all(|tick| tick % 8 == 0), "{ticks:?}");
}

#[tokio::test]
async fn a_bad_schedule_is_refused_with_the_cause_and_none_beside_it_is_stored() {
    let system = System::new().await;
    let _dispatcher = system.serve("auto_create_pools = false\n[pools.work]").await;
    for (words, status, cause) in [
        ("--pool work --every 1s --overlap queue", 1, "\"skip\", \"allow\""),
        ("--pool work --cron @daily --timezone Mars/Olympus", 1, "time zone"),
        ("--pool other --every 1s", 1, "auto_create_pools"),
        ("--pool work", 2, "--cron"),
        ("--pool work --every 1s --cron @daily", 2, "cannot be used with"),
    ] {
        let output = schedule(&system, &format!("set s --domain acme {words}")).await;
        assert!(output.failure(status).contains(cause), "{output:?}");
    }
    let operator = Operator::connect(system.url()).await.unwrap();
    let both =
        ["0 0 29 2 *", "0 0 30 2 *"].map(|it| ScheduleDefinition::new(it, "work", "acme").cron(it));
    let error = operator.set_schedules(both).await.unwrap_err();
    assert!(
        matches!(&error, OperatorError::Invalid { index: 1, reason } if reason.contains("never")),
        "{error}"
    );
    assert_eq!(operator.list_schedules(&ScheduleFilter::default()).await.unwrap(), []);
}
