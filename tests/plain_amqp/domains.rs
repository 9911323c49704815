//! A tenant's id is any text, and stays that text.

use std::process::Command;

use serde_json::Value;

use super::{await_dead_letters, rejections::assert_rejected};
use crate::support::{Process, System, Task, eventually, eventually_some};

const SPELLINGS: [(&str, &str); 7] = [
    ("shop.example", "shop%2Eexample"),
    ("ana@shop.example", "ana@shop%2Eexample"),
    ("../eu/café", "%2E%2E%2Feu%2Fcaf%C3%A9"),
    ("#", "%23"),
    ("50%2E", "50%252E"),
    ("a\"b\\c", "a%22b%5Cc"),
    ("(other)", "%28other%29"),
];

#[tokio::test]
async fn a_domain_is_escaped_in_the_key_and_plain_in_headers_and_metrics() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.echo]").await;
    let mut client = system.client("web").await;
    let mut worker = system.worker("echo", 1).await;
    for (domain, word) in SPELLINGS {
        client.submit(Task::new(&format!("{word}.echo.default"), "")).await;
        let attempt = worker.next().await;
        attempt.complete("").await;
        assert_eq!([attempt.domain, client.result().await.domain], [domain, domain]);
    }

    let labels = ["shop.example", "../eu/café", r#"a\"b\\c"#, "((other))"];
    eventually("a series for each domain", async || {
        let metrics = dispatcher.get("/metrics").await.body;
        let series = |label| format!("tds_arrived_total{{pool=\"echo\",domain=\"{label}\"}} 1\n");
        labels.iter().all(|label| metrics.contains(&series(label)))
    })
    .await;
}

#[tokio::test]
async fn a_key_that_is_spelled_otherwise_gets_the_right_spelling_and_belongs_to_no_domain() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.echo]").await;
    let mut client = system.client("web").await;
    for (key, reason) in [
        ("shop.example.echo.default", "shop%2Eexample.echo.default"),
        ("shop.echo.default.echo.low", "shop%2Eecho%2Edefault.echo.low"),
        ("shop%2eexample.echo.default", "must be written shop%2Eexample"),
        ("%73hop.echo.default", "must be written shop"),
        ("shop/eu.echo.default", "must be written shop%2Feu"),
    ] {
        assert_rejected(&mut client, Task::new(key, ""), reason).await;
    }

    for (pool, count) in [("_unrouted", 2), ("echo", 3)] {
        await_dead_letters(&client.amqp, pool, count).await;
        let letters = system.run(&["dead", "list", pool, "--json"]).await.json_lines();
        assert_eq!(letters.len(), count);
        assert!(
            letters.iter().all(|it| it["domain"].as_str().is_none_or(str::is_empty)),
            "{letters:?}"
        );
    }
    assert!(!dispatcher.get("/metrics").await.body.contains("domain=\"shop"));
}

#[tokio::test]
async fn settings_commands_and_dead_letters_take_the_plain_name() {
    let system = System::new().await;
    let config = "[pools.echo]\nmax_task_size = 4\n[domains.'shop.example/é']\nweight = 3";
    let dispatcher = system.serve(config).await;
    dispatcher.takes("echo").await;
    let (mut client, domain) = (system.client("web").await, "shop.example/é");
    let run = async |words: &[&str]| system.run(&[words, &["--domain", domain]].concat()).await;
    assert_eq!(run(&["config", "show", "echo", "--json"]).await.json()["weight"], 3);

    let task = Task::new("shop%2Eexample%2F%C3%A9.echo.default", "too large");
    assert_rejected(&mut client, task, "max_task_size").await;
    await_dead_letters(&client.amqp, "echo", 1).await;
    dispatcher.rewrite_config("[pools.echo]");
    eventually("the new settings", async || {
        run(&["config", "show", "echo", "--json"]).await.json()["weight"] == 1
    })
    .await;
    run(&["dead", "replay", "echo"]).await.success();
    assert_eq!(system.worker("echo", 1).await.next().await.domain, domain);
}

#[tokio::test]
async fn the_doctors_advice_can_be_pasted_into_a_shell() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.echo]").await;
    dispatcher.takes("echo").await;
    let _worker = system.worker("echo", 1).await.echo();
    let domain = "-o'neil; touch made $(touch made)";
    let option = format!("--domain={domain}");
    system.run(&["pause", "echo", &option]).await.success();
    let mut submit = system.spawn(&["submit", "echo", "hello", "--wait", &option]);

    let advised = eventually_some("advice to resume", async || {
        let verdict = system.run(&["doctor", "echo"]).await.stdout;
        Some(verdict.split('`').find_map(|part| part.strip_prefix("tds resume"))?.to_owned())
    })
    .await;
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("\"$0\" resume {advised}"), env!("CARGO_BIN_EXE_tds")]);
    shell.current_dir(system.directory()).env("TDS_BROKER", system.url());
    Process::spawn(&mut shell).wait().await.success();
    assert_eq!(submit.wait().await.success(), "hello");
    assert!(!system.directory().join("made").exists());
}

#[tokio::test]
async fn a_flooding_domain_moves_to_the_second_intake_and_takes_no_other_along() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.echo.each_domain]\nmax_backlog = 1").await;
    let client = system.client("web").await;
    // As a binding, the plain name would match every domain. One large task counts as a flood.
    let task = |word: &str, size| {
        Task::new(&format!("{word}.echo.default"), vec![0; size]).without_result()
    };
    eventually("the flood to be noticed", async || {
        client.submit_many([task("%2A", 7 << 20), task("%2A", 0)]).await;
        dispatcher.log().contains("floods the intake")
    })
    .await;
    let path = ["queues", system.vhost.name(), "tds.flood.echo", "bindings"];
    eventually("the second intake's binding", async || {
        let bindings = system.vhost.management().get::<Vec<Value>>(&path).await;
        bindings.is_ok_and(|all| all.iter().any(|binding| binding["source"] == "tds.tasks"))
    })
    .await;

    dispatcher.terminate().await;
    client.amqp.channel.queue_purge("tds.flood.echo".into(), Default::default()).await.unwrap();
    client.submit_many([task("%2A", 0), task("acme", 0), task("acme", 0)]).await;
    let diverted = client.amqp.get("tds.flood.echo").await.unwrap();
    assert_eq!(diverted.routing_key, "%2A.echo.default");
    assert!(client.amqp.get("tds.flood.echo").await.is_none());
}
