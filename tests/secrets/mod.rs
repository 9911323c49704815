//! Secrets from files and variables. Those of the archive, built-in tasks, Kafka and traces are tested
//! beside the other tests of those.

mod broker;
mod mount;

use std::process::Command;

use serde_json::json;
use tds_client::{Operator, ScheduleDefinition};

pub(crate) use self::mount::Mount;
use crate::support::{Dispatcher, Output, Process, System, eventually};

const SECRET: &str = "hunter2";

async fn run(command: &mut Command) -> Output {
    let output = Process::spawn(command).wait().await;
    assert!(!format!("{output:?}").contains(SECRET), "{output:?}");
    output
}

#[tokio::test]
async fn a_program_needs_only_the_secrets_that_it_uses() {
    let system = System::new().await;
    let hooks = "pools.hooks.builtin = { kind = 'http', allow = ['*'], \
                 signing_secrets.acme.from_file = 'signing' }";
    let archive = "archive = { uri = 's3://b', options.secret_access_key.from_env = 'NO_KEY' }";
    system.write("tds.toml", format!("broker.from_file = 'url'\n{hooks}\n{archive}"));
    let tds = async |words: &str| {
        let words = words.split(' ').chain(["--config", "tds.toml"]);
        run(&mut system.command(&Vec::from_iter(words))).await
    };

    let no_key = "tds.toml: archive.options.secret_access_key: the variable NO_KEY is not set";
    for command in ["config check tds.toml", "serve", "archive list --domain acme"] {
        assert!(tds(command).await.failure(1).contains(no_key), "{command}");
    }
    let no_file = "signing_secrets.acme: the file signing cannot be read";
    assert!(tds("worker builtin").await.failure(1).contains(no_file));
    tds("config check --skip-secrets tds.toml").await.success();
    tds("config show hooks").await.success();
    system.serve(&format!("broker.from_file = 'url'\n{hooks}")).await;
}

#[tokio::test]
async fn a_schedule_of_the_file_reads_a_secret_and_a_stored_one_cannot() {
    let system = System::new().await;
    let mount = Mount::new(&system, "body", "hunter2-old\n");
    let config = format!(
        "[schedules.beat]\npool = 'work'\ndomain = 'acme'\nevery = '1s'\nbody = {}\n\
         headers.token = {{ from_env = 'TOKEN' }}",
        mount.reference()
    );
    let mut serve = system.command(&["serve"]);
    serve.env("TOKEN", "hunter2-token");
    let mut dispatcher = Dispatcher::spawn(serve, &config);
    dispatcher.ready().await;
    let mut worker = system.worker("work", 1).await;
    let first = worker.next().await;
    assert_eq!(first.text(), "hunter2-old");
    assert!(first.header("token").is_some_and(|token| token == "hunter2-token"));
    first.complete("").await;

    mount.rotate("");
    let refusal = dispatcher.wait_for_log("refused the changed configuration").await;
    assert!(refusal.contains("schedules.beat.body: the file") && refusal.contains("body is empty"));
    let shown = dispatcher.get("/metrics").await.body + &system.run(&["doctor"]).await.stdout;
    assert!(!shown.contains(SECRET));
    mount.rotate("hunter2-new");
    dispatcher.wait_for_log("schedules.beat.body: (hidden) -> (hidden)").await;
    eventually("the new body", async || {
        let attempt = worker.next().await;
        attempt.complete("").await;
        attempt.text() == "hunter2-new"
    })
    .await;

    let operator = Operator::connect(system.url()).await.unwrap();
    let store = async |key: &str, value| {
        let keys = json!({"every": "1s", key: value}).as_object().unwrap().clone();
        let (name, pool, domain) = ("spy".into(), "other".into(), "acme".into());
        operator.set_schedule(ScheduleDefinition { name, pool, domain, keys }).await
    };
    let refusal = store("headers", json!({"token": {"from_env": "TOKEN"}})).await.unwrap_err();
    assert!(refusal.to_string().contains("headers.token: must be text"), "{refusal}");
    let reference = json!({"from_file": mount.path()});
    store("body", reference.clone()).await.unwrap();
    assert_eq!(system.worker("other", 1).await.next().await.text(), reference.to_string());
    let set = ["domain", "set", "acme", "plan.from_env=TOKEN"];
    assert!(!run(&mut system.command(&set)).await.status.success());

    for command in [&["schedule", "list", "--json"][..], &["config", "show", "work"]] {
        run(&mut system.command(command)).await.success();
    }
    assert!(!dispatcher.log().contains(SECRET));
}
