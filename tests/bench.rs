//! Each scenario at a tiny size. These tests check what is printed, never how fast tds is.

use serde_json::Value;
use tds_dev_broker::Port;

use crate::support::{Output, Process, System, eventually};

/// Runs `tds bench`, and returns rows that have those names and the documented shape.
async fn rows(arguments: &str, names: &[&str]) -> Vec<Value> {
    let system = System::new().await;
    let line = format!("bench {arguments} --warm-up 0s --json");
    let report = finish(system.spawn(&line.split(' ').collect::<Vec<_>>())).await.json();
    let rows = report["rows"].as_array().unwrap().clone();
    assert_eq!(rows.iter().map(|row| &row["name"]).collect::<Vec<_>>(), names);
    for row in &rows {
        assert_ne!(row["unit"].as_str().unwrap(), "");
        assert!(figures(row).iter().all(|figure| *figure >= 0.0), "{row}");
    }
    assert!(system.vhost.queues().await.unwrap().is_empty(), "it used the URL's virtual host");
    rows
}

/// A scenario has many trials and logs the start of each, so each gets the usual deadline.
async fn finish(mut bench: Process) -> Output {
    while bench.is_running() {
        let before = bench.log();
        eventually("the next trial", async || !bench.is_running() || bench.log() != before).await;
    }
    bench.wait().await
}

fn figures(row: &Value) -> [f64; 2] {
    ["tds", "baseline"].map(|side| row[side].as_f64().unwrap_or_else(|| panic!("{row}")))
}

fn assert_positive(rows: &[Value]) {
    assert!(rows.iter().flat_map(figures).all(|figure| figure > 0.0), "{rows:#?}");
}

/// `tds bench idle` on a broker whose management API is out of reach.
async fn idle_without_management(system: &System) -> Output {
    let nobody = Port::reserve().unwrap();
    let mut command = system.command(&["bench", "idle", "--tasks", "3", "--warm-up", "0s"]);
    command.env("TDS_BROKER_MANAGEMENT", format!("http://{}", nobody.address()));
    finish(Process::spawn(&mut command)).await
}

#[tokio::test]
async fn noisy_reports_waits_and_how_busy_the_workers_are() {
    let names = ["sdk", "sdk-vs-task", "sdk-busy", "plain", "plain-vs-task", "plain-busy"];
    let rows = rows("noisy --slots 2 --run-time 10ms --backlog 60", &names).await;
    assert_positive(&rows);
    for busy in [&rows[2], &rows[5]] {
        assert!(figures(busy).iter().all(|percent| *percent <= 100.0), "{busy}");
    }
}

#[tokio::test]
async fn share_reports_percentages_against_their_targets() {
    let rows = rows("share --slots 2 --time 500ms --rows sdk-weighted", &["sdk-weighted"]).await;
    assert!(figures(&rows[0]).iter().all(|percent| *percent <= 100.0), "{rows:?}");
    assert_eq!(rows[0]["target"], "75 +/- 5");
}

#[tokio::test]
async fn shapes_reports_the_chosen_rows_and_a_network_delay_holds_back_both_sides() {
    let names = ["2ms-16-slots-plain", "2000-domains"];
    let options = "--callers 8 --time 2s --network-delay 10ms";
    let rows = rows(&format!("shapes --rows {} {options}", names.join(",")), &names).await;
    assert_positive(&rows);
    // Even a direct call crosses the network four times, so eight callers make at most 200 a second.
    assert!(rows.iter().flat_map(figures).all(|rate| rate <= 210.0), "{rows:#?}");
}

#[tokio::test]
async fn throughput_reports_every_comparison_with_its_ratio() {
    let names = ["sdk", "plain", "sdk-vs-packed", "sdk-100-domains", "sdk-64kib"];
    let rows = rows("throughput --time 0s --in-flight 8 --packed-in-flight 100", &names).await;
    assert_positive(&rows);
    for row in &rows {
        let [tds, baseline] = figures(row);
        assert!((row["ratio"].as_f64().unwrap() - tds / baseline).abs() < 1e-6, "{row}");
    }
}

#[tokio::test]
async fn interfaces_reports_each_on_small_and_large_inputs() {
    let names = "submit-one submit submit-64kib submit-wait submit-wait-64kib exec exec-64kib \
                 http http-64kib queue queue-64kib kafka kafka-64kib dead-list dead-replay \
                 dead-list-64kib dead-replay-64kib drain drain-64kib \
                 status metrics page status-usage metrics-usage";
    let names = Vec::from_iter(names.split(' '));
    assert_positive(&rows("interfaces --size 3", &names).await);
}

#[tokio::test]
async fn lookup_reports_its_times_and_its_cost() {
    let names = ["find", "find-after-failover", "peak", "no-op", "1ms"];
    assert_positive(&rows("lookup --backlog 50 --time 0s --in-flight 100", &names).await);
}

#[tokio::test]
async fn flood_reports_the_quiet_wait_once_the_whole_flood_has_run() {
    let arguments = "flood --connections 1 --slots 200 --run-time 5ms --backlog 20";
    assert_positive(&rows(arguments, &["sdk"]).await);
}

#[tokio::test]
async fn hostile_reports_what_each_harm_costs_the_bystanders() {
    let harms =
        ["tasks", "cancels", "rejections", "expiries", "retries", "deaths", "purge", "lane"];
    let names = harms.map(|harm| ["", "-limit", "-peak"].map(|figure| format!("{harm}{figure}")));
    let names: Vec<_> = names.iter().flatten().map(String::as_str).collect();
    let sizes = "--tasks 20 --time 300ms --slots 2 --limit 10";
    let rows = rows(&format!("hostile {} {sizes}", harms.join(" ")), &names).await;
    for [wait, limit, peak] in rows.as_chunks().0 {
        assert_positive(&[wait.clone(), peak.clone()]);
        assert_eq!((wait["target"].as_str(), figures(limit)[1]), (Some("<= 3x"), 10.0));
    }
}

#[tokio::test]
async fn hostile_reports_the_longest_wait_beside_long_tasks() {
    let rows = rows("hostile long --time 500ms --slots 4", &["long", "long-slots"]).await;
    assert_positive(&rows[..1]);
    assert_eq!(figures(&rows[1])[1], 4.0);
}

#[tokio::test]
async fn prefetch_reports_the_quiet_wait_behind_a_greedy_worker() {
    let arguments = "prefetch --run-time 5ms --backlog 40";
    assert_positive(&rows(arguments, &["plain", "plain-busy"]).await);
}

#[tokio::test]
async fn limits_reports_the_rate_and_the_lateness_of_delays() {
    let names = ["rate", "fullest-second", "delay-late", "delay-early"];
    let rows = rows("limits --rate 50 --seconds 1 --delayed 3 --longest-delay 400ms", &names).await;
    assert_positive(&rows[..3]);
    assert_eq!((figures(&rows[0])[1], figures(&rows[1])[1]), (50.0, 55.0));
}

#[tokio::test]
async fn keys_reports_the_wait_behind_a_blocked_key_and_the_memory_of_many() {
    let names = [
        "blocked-first",
        "blocked-others",
        "blocked-peak",
        "many-peak",
        "many-rate",
        "many-restart",
        "unique-peak",
    ];
    assert_positive(&rows("keys --backlog 50 --others 2 --keys 20", &names).await);
}

#[tokio::test]
async fn scale_reports_the_memory_of_a_backlog_and_a_restart() {
    let names = [
        "backlog-peak",
        "backlog-quiet",
        "backlog-restart",
        "large-peak",
        "delayed-peak",
        "delayed-passed",
    ];
    let arguments =
        "scale backlog large delayed --backlog 100 --quiet-tasks 2 --large-tasks 1 --delayed 3";
    assert_positive(&rows(arguments, &names).await);
}

#[tokio::test]
async fn scale_reports_how_cost_grows() {
    for part in ["domains", "backlogs", "pools", "workers"] {
        let names = ["time", "cpu", "peak", "later"].map(|figure| format!("{part}-{figure}"));
        let names = names.each_ref().map(String::as_str);
        let rows = rows(&format!("scale {part} --{part} 2 --rest 0s"), &names).await;
        assert_positive(&rows[..1]);
        let [later, peak] = figures(&rows[3]);
        assert!(later <= peak, "{rows:#?}");
    }
}

#[tokio::test]
async fn scale_reports_the_processor_time_of_an_idle_dispatcher() {
    rows("scale idle --pools 2 --rest 100ms", &["idle-cpu"]).await;
}

#[tokio::test]
async fn stored_reports_a_start_a_change_and_a_bystander() {
    let names = ["start", "memory", "change", "bystander"];
    let mut rows = rows("stored --domains 3 --time 100ms", &names).await;
    rows.remove(1);
    assert_positive(&rows);
}

#[tokio::test]
async fn midnight_reports_when_all_schedules_have_ticked() {
    let rows = rows("midnight --schedules 3", &["all-run", "bystander", "memory"]).await;
    assert!(rows.iter().all(|row| figures(row)[0] > 0.0), "{rows:#?}");
}

#[tokio::test]
async fn without_management_idle_prints_its_table_and_removes_its_queues() {
    let system = System::new().await;
    let output = idle_without_management(&system).await;

    let first_words: Vec<_> =
        output.success().lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(first_words, ["ROW", "sdk", "plain"]);
    assert_eq!(output.stdout.matches("<= 2.5x").count(), 2, "{}", output.stdout);
    let queues = system.vhost.queues().await.unwrap();
    assert!(queues.iter().any(|queue| queue.name == "tds.router"), "{queues:#?}");
    let is_clean = async || {
        system.vhost.queues().await.unwrap().iter().all(|it| !it.name.contains("tds-bench"))
    };
    eventually("the trials' queues to be gone", is_clean).await;
}

#[tokio::test]
async fn without_management_a_virtual_host_in_use_is_refused() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.render]").await;
    let _worker = system.worker("render", 1).await;
    let output = idle_without_management(&system).await;
    assert!(output.failure(1).contains("tds is in use in this virtual host"), "{output:?}");
}

#[tokio::test]
async fn a_size_out_of_range_is_a_wrong_call() {
    let system = System::new().await;
    for (option, value) in [("--slots", "0"), ("--run-time", "0s"), ("--runs", "0")] {
        let output = system.run(&["bench", "noisy", option, value]).await;
        assert!(output.failure(2).contains(option), "{output:?}");
    }
}

#[tokio::test]
async fn http_compares_submits_with_both_kinds_of_plain_publisher() {
    let arguments = "http --connections 2 --time 300ms --runs 1";
    rows(arguments, &["one at a time", "pipelined"]).await;
}
