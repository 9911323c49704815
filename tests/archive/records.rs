//! What the archive has of a task, and the commands that read and erase it.

use serde_json::json;

use super::*;
use crate::support::{Outcome, Task};

#[tokio::test]
async fn show_has_every_attempt_of_every_task_with_the_id() {
    let system = System::new().await;
    let dispatcher = system.serve(&config("enabled", &uri(&system, "store"), "")).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("echo", 1).await);
    let id = "../../x\u{1b}[31m";
    let task = Task::new("acme.echo.high", "secret").id(id);
    client.submit(task.clone().properties(|given| given.with_type("resize".into()))).await;
    worker.next().await.retry("busy").await;
    worker.next().await.fail("no such file").await;
    let failed = client.result().await;
    client.submit(task).await;
    worker.next().await.complete("secret").await;
    let completed = client.result().await;

    let tasks = shown(&system, &dispatcher, ["acme", id], 2).await;
    assert_eq!([&tasks[0]["uid"], &tasks[1]["uid"]], [&completed.uid, &failed.uid]);
    let first = &tasks[1];
    let fields = ["id", "pool", "type", "priority", "status", "attempts", "error"];
    assert_eq!(
        json!(fields.map(|field| &first[field])),
        json!([id, "echo", "resize", "high", "failed", 2, "no such file"])
    );
    let attempts = first["history"].as_array().unwrap();
    assert_eq!(
        json!(attempts.iter().map(|a| [&a["outcome"], &a["error"]]).collect::<Vec<_>>()),
        json!([["retry", "busy"], ["failed", "no such file"]])
    );
    let times = [&first["submit_time"], &attempts[0]["end_time"], &first["close_time"]];
    assert!(times.map(|time| time.as_str().unwrap()).is_sorted(), "{first}");
    assert!(!json!(tasks).to_string().contains("secret"));

    // Without a file, the commands learn the store from the broker.
    listed_ids(&system, &dispatcher, "acme", 2).await;
    for (arguments, expected) in [(&["show", id][..], "busy"), (&["list"], "resize")] {
        let output = system.run(&[&["archive"], arguments, &["--domain", "acme"]].concat()).await;
        let text = output.success();
        assert!(text.contains(expected) && !text.contains('\u{1b}'), "{text}");
    }
    let unknown = archive(&system, &dispatcher, &["show", "x", "--domain", "acme"]).await;
    assert!(unknown.failure(1).contains("no task with the id \"x\""));
    assert_eq!(std::fs::read_dir(system.directory()).unwrap().count(), 1, "only the store");
}

#[tokio::test]
async fn each_domain_has_its_own_state_payloads_and_read_switch() {
    let system = System::new().await;
    let domains = "[domains.Acme.archive]\npayloads = true\n\
                   [domains.out.archive]\nstate = 'disabled'\n\
                   [domains.sealed.archive.history]\nread = false\n";
    let dispatcher = system.serve(&config("enabled", &uri(&system, "store"), domains)).await;
    let _worker = system.worker("echo", 1).await.run(async |_| Outcome::completed([0, 255]));
    let mut client = system.client("web").await;
    for domain in ["out", "sealed", "acme", "Acme"] {
        client.submit(Task::new(&format!("{domain}.echo.default"), "in").id("job")).await;
        client.result().await;
    }

    let with = &shown(&system, &dispatcher, ["Acme", "job"], 1).await[..];
    assert_eq!([&with[0]["input"], &with[0]["output_base64"]], ["in", "AP8="]);
    let without = &shown(&system, &dispatcher, ["acme", "job"], 1).await[..];
    assert!(without.len() == 1 && without[0].get("input").is_none(), "{without:?}");
    metric_reaches(&dispatcher, "tds_archive_written_total", 6).await;
    assert!(list(&system, &dispatcher, "out").await.is_empty());
    assert_eq!(list(&system, &dispatcher, "sealed").await.len(), 1);
    let show = ["show", "job", "--domain", "sealed"];
    assert!(archive(&system, &dispatcher, &show).await.failure(1).contains("read = false"));
    let without_file = system.run(&[&["archive"], &show[..]].concat()).await;
    assert!(without_file.failure(1).contains("read = false"));
}

#[tokio::test]
async fn a_damaged_object_is_named_and_erase_removes_a_domain_all_the_same() {
    let system = System::new().await;
    let dispatcher = system.serve(&config("enabled", &uri(&system, "store"), "")).await;
    let _worker = system.worker("echo", 1).await.echo();
    let client = system.client("web").await;
    client.submit_many(["acme", "other"].map(|d| Task::new(&format!("{d}.echo.low"), ""))).await;
    metric_reaches(&dispatcher, "tds_archive_written_total", 4).await;

    let damaged = &objects(&system, "visibility", "acme")[0];
    std::fs::write(damaged, "damaged").unwrap();
    let output = archive(&system, &dispatcher, &["list", "--domain", "acme"]).await;
    let complaint = output.failure(1);
    assert!(complaint.contains(damaged.to_str().unwrap()) && complaint.contains("incomplete"));

    let erase = ["erase", "--yes", "--domain", "acme", "--before", "2001-01-01"];
    assert!(archive(&system, &dispatcher, &erase).await.success().contains("0 history records"));
    let erased = archive(&system, &dispatcher, &erase[..4]).await;
    assert!(erased.success().contains("1 history record"), "{erased:?}");
    for kind in ["history", "visibility"] {
        assert_eq!(["acme", "other"].map(|domain| objects(&system, kind, domain).len()), [0, 1]);
    }
}

#[tokio::test]
async fn the_small_objects_of_a_quiet_domain_are_merged() {
    let system = System::new().await;
    let only_visibility = "history.state = 'disabled'";
    let dispatcher =
        system.serve(&config("enabled", &uri(&system, "store"), only_visibility)).await;
    let task = |hour: u64| {
        let mut record = Finished { closed_us: hour * 3_600_000_000, ..Finished::default() };
        (record.task.uid, record.task.domain) = (u128::from(hour).into(), "acme".into());
        record
    };
    feed(&system, "tds.archive.visibility", &(0..24).map(task).collect::<Vec<_>>()).await;
    metric_reaches(&dispatcher, "tds_archive_written_total", 24).await;
    eventually("one object", async || objects(&system, "visibility", "acme").len() == 1).await;
    assert_eq!(list(&system, &dispatcher, "acme").await.len(), 24);
}

#[tokio::test]
async fn a_wrong_call_says_what_is_wrong() {
    let system = System::new().await;
    for (arguments, status, expected) in [
        (&["list", "--domain", "acme", "-q", "state = 'a'"][..], 2, "column 1"),
        (&["list", "--domain", "a\tb"], 2, "not a valid name"),
        (&["erase", "--domain", "acme", "--before", ""], 2, "is not a time"),
        (&["relocate", "--from", "file:///a", "--to", "b"], 2, "--to is not valid"),
        (&["relocate", "--from", "file:///a", "--to", "file:///b"], 1, "none to relocate"),
        (&["list", "--domain", "acme"], 1, "no store is known"),
        (&["erase", "--domain", "acme", "--yes"], 1, "no store is known"),
    ] {
        let output = system.run(&[&["archive"], arguments].concat()).await;
        assert!(output.failure(status).contains(expected), "{output:?}");
    }
}

#[tokio::test]
async fn the_benchmark_reports_every_row() {
    let system = System::new().await;
    let line = "bench archive --time 0s --warm-up 0s --in-flight 10 --records 200 --hours 3 --json";
    let report = system.run(&line.split(' ').collect::<Vec<_>>()).await.json();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(
        rows.iter().map(|row| &row["name"]).collect::<Vec<_>>(),
        [
            "throughput",
            "lag",
            "show",
            "newest",
            "scan",
            "list",
            "usage",
            "one-hour",
            "writer-peak",
            "reader-peak"
        ]
    );
    assert_eq!(rows[7]["ratio"], 1.0, "{}", rows[7]);
}

/// The most memory that a process has had, in MiB.
fn peak_memory(dispatcher: &Dispatcher) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", dispatcher.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

#[tokio::test]
async fn a_backlog_of_many_batches_takes_the_memory_of_a_few() {
    const RECORDS: u32 = 150_000;
    const SPACING_US: u64 = 3_000_000;
    let system = System::new().await;
    let dispatcher = system.serve(&config("enabled", &uri(&system, "store"), "")).await;
    let at_rest = peak_memory(&dispatcher);
    let record = |number: u32| {
        let (uid, domain) = (u128::from(number).into(), "acme".into());
        let task =
            tds_wire::record::Task { uid, domain, given_id: "x".repeat(100), ..Default::default() };
        Finished { task, closed_us: u64::from(number) * SPACING_US, ..Finished::default() }
    };
    let records: Vec<_> = (0..RECORDS).map(record).collect();
    for queue in ["tds.archive.history", "tds.archive.visibility"] {
        feed(&system, queue, &records).await;
    }
    metric_reaches(&dispatcher, "tds_archive_written_total", 2 * RECORDS).await;
    let growth = peak_memory(&dispatcher) - at_rest;
    assert!(growth < 110, "it grew by {growth} MiB");
}
