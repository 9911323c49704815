//! Crashes and outages under load lose no record and show none twice.

use std::fs;

use futures::future::join_all;
use tds_client::{Bytes, Client, Domain, Handle, Request};
use tds_dev_broker::{Alarm, Options, Port, PrivateBroker};
use tds_worker::Worker;
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::support::{Process, Task, http_get, tools, within_deadline};

const WAVE: usize = 150;
const PASSWORD: &str = "never-in-a-log";

/// Tasks through the SDKs, with a list of those that the broker confirmed.
struct Load {
    domain: Domain,
    ids: Vec<String>,
    handles: Vec<Handle<Bytes>>,
    _client: Client,
    _worker: AbortOnDropHandle<Result<(), tds_worker::Error>>,
}

impl Load {
    async fn start(system: &System) -> Self {
        let worker = Worker::new(system.url()).slots(8).handle_raw("echo", async |input, _| {
            tokio::time::sleep(Duration::from_millis(5)).await;
            Ok(input)
        });
        let running = tokio::spawn(worker.run_until(std::future::pending::<()>()));
        let client = Client::connect(system.url(), "load").await.unwrap();
        Self {
            domain: client.domain("eu:Acme@1").unwrap(),
            ids: Vec::new(),
            handles: Vec::new(),
            _client: client,
            _worker: AbortOnDropHandle::new(running),
        }
    }

    /// Returns when about a third of the wave is done.
    async fn wave(&mut self) {
        let ids: Vec<_> = (0..WAVE).map(|n| format!("{:05}", self.ids.len() + n)).collect();
        let requests = ids.iter().map(|id| Request::raw("echo", "input").id(id));
        let mut handles = self.domain.submit_all(requests).await.unwrap();
        within_deadline("a result", handles.remove(WAVE / 3).result()).await.unwrap();
        self.ids.extend(ids);
        self.handles.extend(handles);
    }

    async fn finish(&mut self) {
        let results = join_all(self.handles.drain(..).map(Handle::result));
        assert!(within_deadline("all results", results).await.iter().all(Result::is_ok));
    }
}

/// Kills the dispatcher under load, once while the store is down and once while it catches up.
async fn every_task_is_listed_once(
    system: &System,
    config: &str,
    mut set_store_up: impl AsyncFnMut(bool),
) -> Dispatcher {
    let mut dispatcher = system.serve(config).await;
    let mut load = Load::start(system).await;
    load.wave().await;
    listed_ids(system, &dispatcher, load.domain.name(), 1).await;

    set_store_up(false).await;
    load.wave().await;
    metric_reaches(&dispatcher, "tds_archive_failing", 2).await;
    let doctor = system.run(&["doctor"]).await.stdout;
    assert!(doctor.contains("to archive history to"), "{doctor}");
    assert!(!(doctor + &dispatcher.log()).contains(PASSWORD));
    load.wave().await;
    dispatcher.kill().await;

    set_store_up(true).await;
    dispatcher.restart().await;
    load.wave().await;
    dispatcher.kill().await;
    dispatcher.restart().await;
    load.finish().await;

    let domain = load.domain.name();
    assert_eq!(listed_ids(system, &dispatcher, domain, load.ids.len()).await, load.ids);
    for id in load.ids.iter().skip(WAVE / 3).step_by(WAVE) {
        assert_eq!(shown(system, &dispatcher, [domain, id], 1).await.len(), 1);
    }
    metric_reaches(&dispatcher, "tds_archive_failing", 0).await;
    dispatcher
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn kills_and_an_outage_of_the_file_store_leave_every_task_listed_once() {
    let system = System::new().await;
    // A link that leads to the disk or to a plain file, and is replaced in one step.
    let (disk, plain_file) = (directory(&system, "disk"), system.write("plain-file", ""));
    fs::create_dir(&disk).unwrap();
    let set_up = async |is_up| {
        let link = directory(&system, "next");
        std::os::unix::fs::symlink(if is_up { &disk } else { &plain_file }, &link).unwrap();
        fs::rename(link, directory(&system, "store")).unwrap();
    };
    set_up(true).await;
    let config = config("enabled", &uri(&system, "store"), "");
    every_task_is_listed_once(&system, &config, set_up).await;
}

async fn start_minio(system: &System, port: &Port) -> Process {
    let data = directory(system, "minio");
    fs::create_dir_all(data.join("bucket")).unwrap();
    let minio = Process::spawn(
        tools::minio()
            .args(["server", "--quiet", "--address", &port.address().to_string()])
            .arg(data)
            .env("HOME", system.directory())
            .envs([("MINIO_ROOT_USER", "tds-test"), ("MINIO_ROOT_PASSWORD", PASSWORD)])
            .envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off"), ("MINIO_CI_CD", "on")]),
    );
    let health = format!("http://{}/minio/health/cluster", port.address());
    eventually("MinIO", async || http_get(&health).await.is_ok_and(|r| r.status == 200)).await;
    minio
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn kills_and_an_outage_of_s3_leave_every_task_listed_once_until_it_is_erased() {
    let system = System::new().await;
    let port = Port::reserve().unwrap();
    let mut minio = start_minio(&system, &port).await;
    let options = format!(
        "[archive.options]\nendpoint = 'http://{}'\nregion = 'us-east-1'\n\
         access_key_id = 'tds-test'\nsecret_access_key = '{PASSWORD}'",
        port.address()
    );
    let config = config("enabled", "s3://bucket/some/prefix", &options);
    let dispatcher = every_task_is_listed_once(&system, &config, async |is_up| match is_up {
        true => minio = start_minio(&system, &port).await,
        false => minio.kill().await,
    })
    .await;

    let domain = "eu:Acme@1";
    let tasks = list(&system, &dispatcher, domain).await;
    let cut = tasks[WAVE]["close_time"].as_str().unwrap();
    archive(&system, &dispatcher, &["erase", "-y", "--domain", domain, "--before", cut])
        .await
        .success();
    let left = list(&system, &dispatcher, domain).await;
    assert!(left.len() > WAVE && left.len() < tasks.len(), "{}", left.len());
    assert!(left.iter().all(|task| task["close_time"].as_str().unwrap() >= cut));
}

#[tokio::test]
async fn two_dispatchers_share_the_work_and_set_aside_a_broken_message() {
    let system = System::new().await;
    let config = config("enabled", &uri(&system, "store"), "");
    let mut dispatchers = system.serve_many(2, &config).await;
    let _worker = system.worker("echo", 8).await.echo();
    let mut client = system.client("web").await;
    feed(&system, "tds.archive.visibility", &[Finished::default()]).await;

    let tasks = (0..50).map(|_| Task::new("acme.echo.default", ""));
    let mut ids = client.submit_many(tasks).await;
    client.results(ids.len()).await;
    dispatchers[0].terminate().await.success();
    ids.sort();
    assert_eq!(listed_ids(&system, &dispatchers[1], "acme", ids.len()).await, ids);
    let is_set_aside = async || client.amqp.depth("tds.archive.unreadable").await >= Some(1);
    eventually("the broken message", is_set_aside).await;
}

#[tokio::test]
async fn a_paused_archive_can_be_drained_while_the_brokers_disk_is_full() {
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let store = uri(&system, "store");
    let dispatcher = system.serve(&config("paused", &store, "")).await;
    let _worker = system.worker("echo", 1).await.echo();
    system.client("web").await.submit(Task::new("acme.echo.default", "").id("a")).await;
    metric_reaches(&dispatcher, "tds_archive_waiting_records", 2).await;

    broker.raise_alarm(Alarm::Disk).await.unwrap();
    reload(&dispatcher, &config("enabled", &store, "")).await;
    let drained = [("tds_archive_written_total", 2), ("tds_archive_waiting_records", 0)];
    Metrics::reach(&[&dispatcher], &drained).await;
    assert_eq!(listed_ids(&system, &dispatcher, "acme", 1).await, ["a"]);
}

#[tokio::test]
async fn records_that_s3_refused_are_written_once_the_keys_file_is_rotated() {
    let (system, port) = (System::new().await, Port::reserve().unwrap());
    let _minio = start_minio(&system, &port).await;
    let mount = crate::secrets::Mount::new(&system, "key", "a-revoked-key\n");
    let options = format!(
        "[archive.options]\nendpoint = 'http://{}'\naccess_key_id = 'tds-test'\n\
         secret_access_key = {}",
        port.address(),
        mount.reference()
    );
    let dispatcher = system.serve(&config("enabled", "s3://bucket", &options)).await;
    let _worker = system.worker("echo", 1).await.echo();
    system.client("web").await.submit(Task::new("acme.echo.default", "").id("a")).await;
    dispatcher.wait_for_log("403").await;

    mount.rotate(&format!("{PASSWORD}\n"));
    metric_reaches(&dispatcher, "tds_archive_written_total", 2).await;
    assert_eq!(listed_ids(&system, &dispatcher, "acme", 1).await, ["a"]);
    assert!(!dispatcher.log().contains(PASSWORD) && !dispatcher.log().contains("a-revoked-key"));
}
