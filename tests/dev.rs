//! `tds dev`, and the helper that runs it for a Rust application's tests.

use std::{fs, net::TcpListener, path::Path, process::Command};

use axum::{Router, routing::get};
use serde::{Deserialize, Serialize};
use tds_client::{Client, Task, testing::DevServer};
use tds_worker::Worker;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{DEADLINE, Process, eventually, http_get, poll, within, within_deadline};

const TDS: &str = env!("CARGO_BIN_EXE_tds");

#[derive(Serialize, Deserialize)]
struct Shout(String);

impl Task for Shout {
    const POOL: &str = "shout";
    type Output = String;
}

fn worker(url: &str) -> AbortOnDropHandle<impl Sized + use<>> {
    let shout = |task: Shout, _| async move { Ok(task.0.to_uppercase()) };
    AbortOnDropHandle::new(tokio::spawn(Worker::new(url).handle(shout).run()))
}

/// It keeps off the usual ports, and has its temporary files in `directory`.
fn dev(directory: &Path, arguments: &[&str]) -> Command {
    let mut dev = Command::new(TDS);
    dev.arg("dev").args(arguments).current_dir(directory).env("TMPDIR", directory);
    if !arguments.contains(&"--port") {
        dev.args(["--port", "0"]);
    }
    dev.env("TDS_LISTEN", "127.0.0.1:0").env_remove("TDS_CONFIG").env_remove("RUST_LOG");
    dev
}

async fn first_line(dev: &mut Process) -> String {
    let probe = async || {
        assert!(dev.is_running(), "it has ended");
        dev.log().contains("Web page: ").then(|| dev.log().lines().next().unwrap().to_owned())
    };
    within(5 * DEADLINE, "tds dev to start", poll(probe)).await
}

async fn refusal(command: &mut Command) -> String {
    Process::spawn(command).wait().await.failure(1).to_owned()
}

#[tokio::test]
async fn the_helper_gives_a_configured_dispatcher_and_its_page_until_it_is_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let config = directory.path().join("tds.toml");
    fs::write(&config, "[pools.configured]").unwrap();
    let start = || DevServer::builder().program(TDS).config(config).start();
    let server = spawn_blocking(start).await.unwrap().unwrap();

    let client = Client::connect(server.url(), "test").await.unwrap();
    let _worker = worker(server.url());
    let handle = client.domain("acme").unwrap().submit(&Shout("hi".into())).await.unwrap();
    assert_eq!(within_deadline("the result", handle.result()).await.unwrap(), "HI");

    let page = server.page().to_owned();
    assert_eq!(http_get(&page).await.unwrap().status, 200);
    eventually("the configured pool", async || {
        http_get(&format!("{page}metrics")).await.unwrap().body.contains(r#"pool="configured""#)
    })
    .await;
    let broker = url::Url::parse(server.url()).unwrap();
    let management = format!("http://127.0.0.1:{}/", broker.port().unwrap() + 1);
    assert_eq!(http_get(&management).await.unwrap().status, 200, "where commands look for it");

    spawn_blocking(|| drop(server)).await.unwrap();
    assert!(http_get(&page).await.is_err());
    assert!(http_get(&management).await.is_err());
}

#[test]
fn the_helper_says_why_it_cannot_start() {
    let missing = DevServer::builder().program("/no/tds").start().unwrap_err();
    assert!(missing.to_string().contains("set TDS_BIN"), "{missing}");
    let refused = DevServer::builder().program(TDS).config("/no/tds.toml").start().unwrap_err();
    assert!(refused.to_string().contains("/no/tds.toml: cannot be read"), "{refused}");
}

#[tokio::test]
async fn a_folder_serves_one_at_a_time_and_keeps_a_task_through_a_kill() {
    let temporary = tempfile::tempdir().unwrap();
    let (directory, folder) = (temporary.path(), "my data");
    let mut first = Process::spawn(&mut dev(directory, &[folder]));
    let client = Client::connect(&first_line(&mut first).await, "test").await.unwrap();
    let mut results = client.results().await.unwrap();
    client.domain("acme").unwrap().submit_for_stream(&Shout("kept".into())).await.unwrap();
    let said = refusal(&mut dev(directory, &[folder])).await;
    assert!(said.contains("another tds dev is using my data"), "{said}");
    first.kill().await;
    drop((results, client));

    let mut second = Process::spawn(&mut dev(directory, &[folder]));
    let url = first_line(&mut second).await;
    let _worker = worker(&url);
    let client = Client::connect(&url, "test").await.unwrap();
    results = client.results().await.unwrap();
    let result = within_deadline("the result", results.next()).await.unwrap();
    assert_eq!(result.output::<String>().unwrap(), "KEPT");

    second.terminate().await.success();
    let left: Vec<_> = fs::read_dir(directory).unwrap().map(|it| it.unwrap().file_name()).collect();
    assert_eq!(left, [folder]);
}

#[tokio::test]
async fn a_taken_port_and_an_unusable_folder_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    fs::write(directory.path().join("file"), "").unwrap();
    for (arguments, expected) in [
        (["--port", &address.port().to_string()], "choose another with --port"),
        (["--listen", &address.to_string()], "choose another with --listen"),
        (["file", "--log-format=text"], "cannot keep data in file"),
    ] {
        let said = refusal(&mut dev(directory.path(), &arguments)).await;
        assert!(said.contains(expected), "{said}");
    }
}

#[tokio::test]
async fn a_machine_with_nothing_downloads_an_installer_and_says_so() {
    let mirror = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://me:secret@{}/", mirror.local_addr().unwrap());
    let installer = Router::new().route("/", get("#!/bin/sh\necho \"cannot $*\"; exit 1\n"));
    let _mirror =
        AbortOnDropHandle::new(tokio::spawn(axum::serve(mirror, installer).into_future()));

    let directory = tempfile::tempdir().unwrap();
    let mut command = dev(directory.path(), &[]);
    command.env("PATH", directory.path()).env("XDG_CACHE_HOME", directory.path());
    command.env("TDS_MICROMAMBA_URL", url).env("NO_PROXY", "127.0.0.1");
    let said = refusal(command.env_remove("TDS_BROKER_VERSION")).await;

    assert!(said.contains("installing RabbitMQ 4.2 and Erlang from conda-forge into"), "{said}");
    assert!(said.contains("micromamba failed: cannot create"), "{said}");
    assert!(!said.contains("secret"), "{said}");
    let left: Vec<_> =
        fs::read_dir(&directory).unwrap().map(|it| it.unwrap().file_name()).collect();
    assert_eq!(left, ["tds"], "only the cache stays");
}
