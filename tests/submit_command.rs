//! `tds submit` and `tds cancel`.

use std::{io::Write, process::Stdio};

use serde_json::{Value, json};

use crate::support::{Outcome, System, Task, eventually_some};

const SUBMIT: [&str; 4] = ["submit", "jobs", "--domain", "acme"];
const CONFIG: &str = "[pools.jobs]";

fn submit<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&SUBMIT, more].concat()
}

#[tokio::test]
async fn one_task_carries_its_options_and_its_id_is_printed() {
    let system = System::new().await;
    let _dispatcher = system.serve(CONFIG).await;
    let options = ["not json", "--id", "j1", "--type", "resize", "--header", "query=a=b"];
    let times =
        ["--not-before", "2020-01-01T00:00:00+01:00", "--deadline", "1h", "--priority", "high"];
    assert_eq!(system.run(&submit(&[&options[..], &times].concat())).await.success(), "j1\n");

    let attempt = system.worker("jobs", 1).await.next().await;
    assert_eq!((attempt.text(), &*attempt.id, &*attempt.domain), ("not json", "j1", "acme"));
    assert_eq!(attempt.header("query").as_deref(), Some("a=b"));
    assert_eq!(attempt.properties.kind().as_ref().map(|kind| kind.as_str()), Some("resize"));
}

#[tokio::test]
async fn waiting_prints_outputs_in_the_order_of_the_lines_and_fails_if_one_task_does() {
    let system = System::new().await;
    let _dispatcher = system.serve(CONFIG).await;
    let _worker = system.worker("jobs", 4).await.run(async |attempt| match attempt.text() {
        "1" if attempt.number == 1 => Outcome::named("defer").header("tds-delay-ms", 300),
        "2" => Outcome::failed("no \u{1b}[2Jgood"),
        "4" => Outcome::completed([0xff]),
        other => Outcome::completed(format!("<{other}>")),
    });

    let run = system.run_with_stdin(&submit(&["--wait"]), "\u{feff}1\r\n\r\n2\r\n3").await;
    assert_eq!(run.stdout, "<1>\n<3>\n");
    let log = run.failure(1);
    assert!(log.contains("line 3 ended as failed") && log.contains("1 of 3 tasks"), "{log}");
    assert!(!log.contains('\u{1b}'), "{log}");

    let run = system.run_with_stdin(&submit(&["--wait", "--json"]), "3\n4\n").await;
    let pick = |line: &Value| json!([line["status"], line["output"], line["output_base64"]]);
    let lines: Vec<_> = run.json_lines().iter().map(pick).collect();
    assert_eq!(lines, [json!(["completed", "<3>", null]), json!(["completed", null, "/w=="])]);

    assert_eq!(
        system.run_with_stdin(&submit(&["--wait", "--raw"]), "a\nb").await.success(),
        "<a\nb>"
    );
}

#[tokio::test]
async fn a_broken_line_ends_the_input_and_the_error_says_what_was_submitted() {
    let system = System::new().await;
    let _dispatcher = system.serve(CONFIG).await;
    let run = system.run_with_stdin(&SUBMIT, "1\n\n2\n{oops\n3\n").await;
    let log = run.failure(1);
    assert!(log.contains("line 4 is not JSON") && log.contains("2 tasks before line 4"), "{log}");
    assert_eq!(run.stdout.lines().count(), 2);

    system.run(&submit(&["last"])).await.success();
    let mut worker = system.worker("jobs", 1).await;
    for expected in ["1", "2", "last"] {
        let attempt = worker.next().await;
        assert_eq!(attempt.text(), expected);
        attempt.complete("").await;
    }
}

#[tokio::test]
async fn lines_are_submitted_as_they_arrive_even_if_nobody_reads_the_ids() {
    let system = System::new().await;
    let _dispatcher = system.serve(CONFIG).await;
    let mut worker = system.worker("jobs", 1).await;
    let mut command = system.command(&SUBMIT);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let mut stdin = child.stdin.take().unwrap();
    for line in ["1", "2", "3"] {
        writeln!(stdin, "{line}").unwrap();
        let attempt = worker.next().await;
        assert_eq!(attempt.text(), line);
        attempt.complete("").await;
    }
    drop(stdin);
    assert!(eventually_some("the end", async || child.try_wait().unwrap()).await.success());
}

#[tokio::test]
async fn a_value_that_cannot_be_used_is_a_wrong_call() {
    let system = System::new().await;
    for (option, value, reason) in [
        ("--delay", "-5s", "0s to 366 days"),
        ("--delay", "5M", "with its unit"),
        ("--submit-timeout", "18446744073709551615s 1000ms", "with its unit"),
        ("--delay", "400d", "0 to 366 days"),
        ("--deadline", "2030-01-01 09:00", "with its zone"),
        ("--deadline", "2999-01-01T00:00:00Z", "0 to 3660 days"),
        ("--priority", "urgent", "high, default or low"),
        ("--header", "tds-attempt=1", "reserved"),
        ("--id", "", "1 to 255 bytes"),
    ] {
        let run = system.run(&submit(&["body", option, value])).await;
        assert!(run.failure(2).contains(reason), "{run:?}");
    }
}

#[tokio::test]
async fn cancel_ends_a_waiting_task_and_refuses_a_pool_that_does_not_exist() {
    let system = System::new().await;
    let cancel = async |pool| system.run(&["cancel", pool, "j1", "--domain", "acme"]).await;
    assert!(cancel("jobs").await.failure(1).contains("no dispatcher answers"));

    let _dispatcher = system.serve(CONFIG).await;
    assert!(cancel("typo").await.failure(1).contains("typo does not exist"));
    let mut client = system.client("web").await;
    client.submit(Task::new("acme.jobs.default", "").id("j1")).await;
    cancel("jobs").await.success();
    assert_eq!(client.result().await.status, "cancelled");
}
