//! The broker's URL.

use std::collections::BTreeSet;

use reqwest::Url;
use tds_client::{BrokerUrls, Client, Request};

use super::*;
use crate::{
    faults::permissions,
    support::{Task, within_deadline},
};

fn without_broker(system: &System, words: &[&str]) -> Command {
    let mut command = system.command(words);
    command.env_remove("TDS_BROKER");
    command
}

/// Deletes the user of a URL, which closes its connections. The name stays, for the test's clean-up.
async fn revoke(system: &System, url: &str) {
    let (management, url) = (system.vhost.management(), Url::parse(url).unwrap());
    management.delete(&["users", url.username()]).await.unwrap();
    let powerless = json!({"password": "another", "tags": ""});
    management.put(&["users", url.username()], powerless).await.unwrap();
}

#[tokio::test]
async fn every_program_moves_to_a_new_user_without_a_restart_and_loses_no_task() {
    let system = System::new().await;
    let users = async || {
        let roles = ["dispatcher", "worker", "web"];
        futures::future::join_all(roles.map(|role| permissions::user(&system, role))).await
    };
    let (old, new) = (users().await, users().await);
    let mounts = [0, 1, 2].map(|it| Mount::new(&system, &it.to_string(), &old[it]));
    let config = format!("broker = {}\n[pools.echo]", mounts[0].reference());
    let mut dispatcher = Dispatcher::spawn(without_broker(&system, &["serve"]), &config);
    dispatcher.ready().await;
    // It holds each task until the file exists.
    let program = "touch started; until [ -e go ]; do sleep 0.1; done; cat";
    let mut exec = without_broker(&system, &["worker", "exec", "echo", "--", "sh", "-c", program]);
    let worker = Process::spawn(exec.env("TDS_BROKER_FILE", mounts[1].path()));
    let urls = BrokerUrls::from_file(mounts[2].path()).unwrap();
    let sdk = Client::builder(urls, "web").timeout(crate::support::DEADLINE).connect().await;
    let acme = sdk.unwrap().domain("acme").unwrap();

    let mut client = system.client("plain").await;
    let ids = client.submit_many((0..20).map(|_| Task::new("acme.echo.default", ""))).await;
    let before = acme.submit(Request::raw("echo", "before")).await.unwrap();
    eventually("a running task", async || system.directory().join("started").exists()).await;
    for (mount, url) in mounts.iter().zip(&new) {
        mount.rotate(&format!("{url}\n"));
    }
    dispatcher.wait_for_log("took the new secret in the file").await;
    worker.wait_for_log("took the new secret in the file").await;

    // What was last good is used for the new connections.
    mounts[0].rotate(&format!("{}-other", new[0]));
    dispatcher.wait_for_log("another virtual host need a restart").await;
    mounts[1].remove();
    let complaint = worker.wait_for_log("kept the last good secret").await;
    assert!(complaint.contains(&format!("{} cannot be read", mounts[1].path().display())));
    for url in &old {
        revoke(&system, url).await;
    }
    dispatcher.wait_for_log("connected again").await;

    system.write("go", "");
    let after = acme.submit(Request::raw("echo", "after")).await.unwrap();
    assert_eq!(within_deadline("a result", before.result()).await.unwrap(), "before");
    assert_eq!(within_deadline("a result", after.result()).await.unwrap(), "after");
    let mut missing = BTreeSet::from_iter(ids);
    while !missing.is_empty() {
        let result = client.result().await;
        assert_eq!(result.status, "completed");
        missing.remove(&result.id);
    }
    let logs = dispatcher.log() + &worker.log();
    for url in old.iter().chain(&new) {
        assert!(!logs.contains(Url::parse(url).unwrap().password().unwrap()));
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_named_and_the_variable_beats_it() {
    let system = System::new().await;
    system.write("empty", "\n");
    system.write("password", SECRET);
    for (file, problem) in [
        ("missing", "the file missing cannot be read: No such file"),
        ("empty", "the file empty is empty"),
        (".", "the file . cannot be read: it is not a regular file"),
        ("password", "the file password: the broker URL is not valid"),
    ] {
        let mut status = without_broker(&system, &["status"]);
        let output = run(status.env("TDS_BROKER_FILE", file)).await;
        assert!(output.failure(1).contains(problem), "{output:?}");
    }
    let submit = ["submit", "echo", "hi", "--domain", "acme"];
    let _dispatcher = system.serve("").await;
    run(system.command(&submit).env("TDS_BROKER_FILE", "missing")).await.success();
}

#[tokio::test]
async fn a_workers_program_does_not_get_the_variable_with_the_url() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.env]").await;
    system.write("tds.toml", "broker = { from_env = 'MQ_URL' }");
    let words = ["worker", "exec", "env", "--config", "tds.toml", "--", "env"];
    let mut exec = without_broker(&system, &words);
    let _worker = Process::spawn(exec.env("MQ_URL", system.url()).env("OTHER", "kept"));
    let mut client = system.client("web").await;
    client.submit(Task::new("acme.env.default", "")).await;
    let result = client.result().await;
    assert!(result.text().contains("OTHER=kept") && !result.text().contains("MQ_URL"));
}
