//! `tds worker exec`.

use std::fs;

use nix::{sys::signal::kill, unistd::Pid};

use crate::support::{Process, Signal, System, Task, eventually, eventually_some};

const FAST_RETRY: &str = "[pools.jobs]\nretry = { count = 1, backoff = 'fixed', delay = '10ms' }";

/// Leaves a grandchild that ignores SIGTERM, and names it in a file called after the task.
const STUBBORN: &str = "trap '' TERM; sleep 600 & echo $! > $TDS_TASK_ID.pid; wait";

fn exec(system: &System, options: &[&str], script: &str) -> Process {
    system.spawn(&[&["worker", "exec", "jobs"], options, &["--", "sh", "-c", script]].concat())
}

fn task(id: &str, input: impl Into<Vec<u8>>) -> Task {
    Task::new("acme.jobs.default", input).id(id)
}

async fn grandchild(system: &System, id: &str) -> i32 {
    let file = system.directory().join(format!("{id}.pid"));
    let read = async || fs::read_to_string(&file).ok()?.trim().parse().ok();
    eventually_some("the program to start", read).await
}

async fn until_dead(pid: i32) {
    // In a container, nobody may be there to collect an orphan.
    let is_zombie =
        || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "));
    let is_dead = async || kill(Pid::from_raw(pid), None).is_err() || is_zombie();
    eventually("the grandchild to die", is_dead).await;
}

#[tokio::test]
async fn the_program_gets_the_task_and_not_the_brokers_password() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let script = r#"echo "$(cat) $TDS_TASK_ID $TDS_DOMAIN $TDS_ATTEMPT ${TDS_BROKER-unset}""#;
    let _worker = exec(&system, &[], script);
    let mut client = system.client("web").await;
    client.submit(task("$(id)", "hello")).await;
    assert_eq!(client.result().await.text(), "hello $(id) acme 1 unset\n");
}

#[tokio::test]
async fn status_65_fails_for_good_any_other_retries_and_stderr_says_why() {
    let system = System::new().await;
    let _dispatcher = system.serve(FAST_RETRY).await;
    let worker = exec(&system, &[], r#"seq 2000 >&2; echo "it broke" >&2; eval "$(cat)""#);
    let mut client = system.client("web").await;
    for (ending, attempts, reason) in [
        ("exit 65", 1, "exit status 65"),
        ("exit 3", 2, "exit status 3"),
        ("kill -9 $$", 2, "SIGKILL"),
    ] {
        client.submit(task("t", ending)).await;
        let result = client.result().await;
        assert_eq!((result.status.as_str(), result.attempt), ("failed", attempts), "{result:?}");
        let error = result.error.unwrap();
        assert!(error.contains(reason) && error.contains("2000\nit broke"), "{error}");
        assert!(error.len() < 1200, "{error}");
    }
    assert!(worker.log().contains("\n2\n3\n4\n"));
}

#[tokio::test]
async fn no_amount_of_input_or_output_or_a_pipe_left_open_blocks_a_slot() {
    let system = System::new().await;
    let _dispatcher = system.serve(FAST_RETRY).await;
    let script = "case $TDS_TASK_ID in
        echo) cat;; unread) printf ok;; endless) yes;;
        background) sleep 600 & echo $! > background.pid; printf ok;;
    esac";
    let _worker = exec(&system, &[], script);
    let mut client = system.client("web").await;
    let large = vec![b'x'; 2 << 20];
    client.submit_many(["echo", "unread"].map(|id| task(id, large.clone()))).await;
    client.submit_many(["endless", "background"].map(|id| task(id, ""))).await;

    assert!(client.result_of("echo").await.body == large);
    assert_eq!(client.result_of("unread").await.text(), "ok");
    assert!(client.result_of("endless").await.error.unwrap().contains("more than 15 MiB"));
    assert_eq!(client.result_of("background").await.text(), "ok");
    until_dead(grandchild(&system, "background").await).await;
}

#[tokio::test]
async fn a_timeout_kills_the_whole_process_group() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]\ntimeout = '3s'\nretry = { count = 0 }").await;
    let _worker = exec(&system, &[], STUBBORN);
    let mut client = system.client("web").await;
    client.submit(task("slow", "")).await;
    assert_eq!(client.result().await.status, "timed-out");
    until_dead(grandchild(&system, "slow").await).await;
}

#[tokio::test]
async fn a_cancel_kills_the_whole_process_group_and_so_does_the_death_of_the_worker() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let mut worker = exec(&system, &["--slots", "2"], STUBBORN);
    let mut client = system.client("web").await;
    client.submit_many([task("cancelled", ""), task("orphan", "")]).await;
    let pids = [grandchild(&system, "cancelled").await, grandchild(&system, "orphan").await];

    system.run(&["cancel", "jobs", "cancelled", "--domain", "acme"]).await.success();
    assert_eq!(client.result().await.status, "cancelled");
    until_dead(pids[0]).await;

    worker.kill().await;
    until_dead(pids[1]).await;
    let _successor = exec(&system, &[], "printf $TDS_ATTEMPT");
    assert_eq!(client.result_of("orphan").await.text(), "2");
}

#[tokio::test]
async fn sigterm_finishes_short_tasks_and_a_second_signal_hands_back_long_ones() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]\nretry = { count = 0 }").await;
    let script = format!(
        "if [ $TDS_TASK_ID = long ]; then {STUBBORN}; fi
        echo $$ > short.pid; until [ -e go ]; do sleep 0.05; done; printf first"
    );
    let mut worker = exec(&system, &["--slots", "2", "--drain-timeout", "1h"], &script);
    let mut client = system.client("web").await;
    client.submit_many(["long", "short"].map(|id| task(id, ""))).await;
    let long = grandchild(&system, "long").await;
    grandchild(&system, "short").await;

    worker.signal(Signal::SIGTERM);
    worker.wait_for_log("draining").await;
    client.submit(task("later", "")).await;
    system.write("go", "");
    assert_eq!(client.result_of("short").await.text(), "first");
    worker.terminate().await.success();
    until_dead(long).await;

    let _successor = exec(&system, &[], "printf second");
    for id in ["long", "later"] {
        assert_eq!(client.result_of(id).await.text(), "second");
    }
}

#[tokio::test]
async fn a_missing_program_or_a_bad_slot_count_is_an_error_at_the_start() {
    let system = System::new().await;
    let missing = system.run(&["worker", "exec", "jobs", "--", "no-such-program"]).await;
    assert!(missing.failure(1).contains("cannot run \"no-such-program\""));
    let no_slots = system.run(&["worker", "exec", "jobs", "--slots", "0", "--", "cat"]).await;
    assert!(no_slots.failure(2).contains("1 to 50000"));
}
