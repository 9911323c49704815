//! Two busy pools go from the release to this build, one dispatcher at a time, under the release's
//! clients and workers.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::Write,
    process::Stdio,
    time::Duration,
};

use serde_json::Value;
use tokio::{io::AsyncWriteExt, task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    Build::{New, Old},
    support::{
        Outcome, PlainClient, Process, RunningWorker, System, Task, eventually, within_deadline,
    },
};

const POOLS: [&str; 2] = ["alpha", "beta"];
/// Keeps the backlogs in their lanes until the upgrade is over.
const SLOW: &str = "rate_limit = '4/s'";
const BACKLOG: usize = 600;
const PAUSED: usize = 300;
/// The first is replaced twice. So an old dispatcher also takes a pool back from a new one, as it
/// may whenever there are more than two.
const REPLACED: [usize; 3] = [0, 0, 1];

/// Each domain of the SDK client: its options, and the time between its tasks.
const STREAMS: [(&str, &[&str], u64); 5] = [
    ("steady", &[], 100),
    ("delayed", &["--delay", "3s"], 400),
    ("flaky", &[], 400),
    ("long", &[], 3000),
    ("backlog", &[], 500),
];
/// Begins once this build owns a pool, which then needs another lane.
const LATE_BACKLOG: (&str, &[&str], u64) = ("backlog", &["--priority", "low"], 500);
/// Every worker writes a line like this for each start.
const SDK_HANDLER: &str = r#"echo "$TDS_POOL $TDS_DOMAIN $TDS_TASK_UID $TDS_ATTEMPT" >>starts
case $TDS_DOMAIN-$TDS_ATTEMPT in flaky-1) exit 1 ;; long-*) sleep 4 ;; esac
exec cat"#;

fn config(system: &System, backlog: &str) -> String {
    let archive = system.directory().join("archive");
    format!(
        "archive = {{ state = 'enabled', uri = 'file://{}' }}
         defaults.max_in_memory = 100
         [pools.alpha]
         [pools.beta]
         [domains.backlog]
         {backlog}",
        archive.display()
    )
}

#[tokio::test]
async fn rolling_upgrade() {
    let system = &System::new().await;
    system.write("starts", "");
    let slow = &config(system, SLOW);
    let mut dispatchers = [Old.serve(system, slow).await, Old.serve(system, slow).await];
    let (mut workers, mut streams, enough) = (Vec::new(), Vec::new(), CancellationToken::new());
    let mut client = system.client("plain").await;
    for pool in POOLS {
        let exec = ["worker", "exec", pool, "--slots", "4", "--", "sh", "-c", SDK_HANDLER];
        let mut sdk = Old.command(system, &exec);
        // Otherwise the flaky tasks fill the log.
        sdk.env("RUST_LOG", "off,tds=info,tds_worker::handlers=off");
        workers.push((Process::spawn(&mut sdk), plain(system, pool).await));
        streams.extend(STREAMS.map(|stream| Stream::start(system, pool, stream, &enough)));
        Old.run(system, &format!("pause {pool} --domain paused")).await;
        let task = |n| Task::new(&format!("paused.{pool}.default"), "").id(&format!("{pool}-{n}"));
        client.submit_many((0..PAUSED).map(task)).await;
    }

    // Before, between and after the replacements, a tenth of the paused tasks is cancelled.
    for step in 0..=REPLACED.len() {
        for (pool, n) in POOLS.iter().flat_map(|pool| (0..PAUSED).map(move |n| (pool, n))) {
            if n % 10 == step {
                client.cancel("paused", pool, &format!("{pool}-{n}")).await;
            }
        }
        if step == 1 {
            streams.extend(POOLS.map(|pool| Stream::start(system, pool, LATE_BACKLOG, &enough)));
        }
        every_domain_goes_on(system).await;
        if let Some(&index) = REPLACED.get(step) {
            println!("replacing dispatcher {}", index + 1);
            let dispatcher = &mut dispatchers[index];
            dispatcher.wait_for_log("took the pool").await;
            dispatcher.terminate().await.success();
            every_domain_goes_on(system).await;
            *dispatcher = New.serve(system, slow).await;
            dispatcher.wait_for_log("took the pool").await;
        }
    }

    println!("letting every task end");
    assert!(!fs::read_to_string(system.directory().join("starts")).unwrap().contains(" paused "));
    enough.cancel();
    dispatchers.iter().for_each(|dispatcher| dispatcher.rewrite_config(&config(system, "")));
    for pool in POOLS {
        Old.run(system, &format!("resume {pool} --domain paused")).await;
    }
    let mut ended = paused_results(&mut client).await;
    for stream in streams {
        ended.extend(stream.results(system).await);
    }
    check_starts(system, &ended);
    check_records(system, &ended).await;
    assert!(workers.iter_mut().all(|(sdk, _)| sdk.is_running()), "an old worker has ended");
    assert!(client.result_within(Duration::from_secs(1)).await.is_none(), "a result came twice");
    println!("each of {} tasks ended as it should, and no attempt was repeated", ended.len());
}

/// A task's uid, with its domain and its number of attempts.
type Ended = BTreeMap<String, (String, u64)>;

/// A `tds submit --wait` of the release, which is given a line at a time.
struct Stream {
    name: String,
    domain: &'static str,
    /// Gives the number of lines, once the command has ended well.
    feeder: JoinHandle<usize>,
}

impl Stream {
    fn start(
        system: &System,
        pool: &str,
        (domain, options, gap_ms): (&'static str, &[&str], u64),
        enough: &CancellationToken,
    ) -> Self {
        let name = format!("{pool}-{domain}{}", options.concat());
        let submit = [&["submit", pool, "--domain", domain, "--wait", "--json"], options].concat();
        let mut command = tokio::process::Command::from(Old.command(system, &submit));
        let output = File::create(system.directory().join(&name)).unwrap();
        let mut child =
            command.stdin(Stdio::piped()).stdout(output).kill_on_drop(true).spawn().unwrap();
        let (mut stdin, enough) = (child.stdin.take().unwrap(), enough.clone());
        let feeder = tokio::spawn(async move {
            let mut lines = 0;
            while !enough.is_cancelled() {
                lines += 1;
                stdin.write_all(format!("{lines}\n").as_bytes()).await.unwrap();
                if domain != "backlog" || lines > BACKLOG {
                    sleep(Duration::from_millis(gap_ms)).await;
                }
            }
            drop(stdin);
            assert!(child.wait().await.unwrap().success(), "a task of {domain} did not complete");
            lines
        });
        Self { name, domain, feeder }
    }

    async fn results(self, system: &System) -> Ended {
        let lines = within_deadline(&format!("the results of {}", self.name), self.feeder).await;
        let printed = fs::read_to_string(system.directory().join(&self.name)).unwrap();
        let (mut ended, attempts) = (Ended::new(), if self.domain == "flaky" { 2 } else { 1 });
        for line in printed.lines() {
            let result: Value = serde_json::from_str(line).unwrap();
            assert_eq!(result["output"].as_str().unwrap().trim(), result["line"].to_string());
            assert_eq!(result["attempt"], attempts, "{}: {result}", self.name);
            ended.insert(result["uid"].as_str().unwrap().into(), (self.domain.into(), attempts));
        }
        assert_eq!(ended.len(), lines.unwrap(), "the results of {}", self.name);
        ended
    }
}

/// A plain worker that does what [`SDK_HANDLER`] does.
async fn plain(system: &System, pool: &'static str) -> RunningWorker {
    let starts = OpenOptions::new().append(true).open(system.directory().join("starts")).unwrap();
    system.worker(pool, 4).await.run(move |task| {
        let line = format!("{pool} {} {} {}\n", task.domain, task.uid, task.number);
        (&starts).write_all(line.as_bytes()).unwrap();
        async move {
            match (task.domain.as_str(), task.number) {
                ("flaky", 1) => return Outcome::retry("flaky"),
                ("long", _) => sleep(Duration::from_secs(4)).await,
                _ => {}
            }
            Outcome::completed(task.body.clone())
        }
    })
}

/// Waits until each domain that is not paused has had more starts in each pool.
async fn every_domain_goes_on(system: &System) {
    let starts = || fs::read_to_string(system.directory().join("starts")).unwrap();
    let before = starts();
    for (pool, (domain, ..)) in POOLS.iter().flat_map(|pool| STREAMS.map(|it| (pool, it))) {
        let count = |starts: &str| starts.matches(&format!("{pool} {domain} ")).count();
        let enough = count(&before) + 2;
        eventually(&format!("{domain} to go on in {pool}"), async || count(&starts()) >= enough)
            .await;
    }
}

async fn paused_results(client: &mut PlainClient) -> Ended {
    let mut ended = Ended::new();
    for pool in POOLS {
        for n in 0..PAUSED {
            let result = client.result_of(&format!("{pool}-{n}")).await;
            let (status, attempts) =
                if n % 10 <= REPLACED.len() { ("cancelled", 0) } else { ("completed", 1) };
            assert_eq!((result.status.as_str(), result.attempt), (status, attempts), "{result:?}");
            ended.insert(result.uid, (result.domain, attempts.into()));
        }
    }
    ended
}

/// Every hand-over was graceful, so each attempt has started exactly once.
fn check_starts(system: &System, ended: &Ended) {
    let starts = fs::read_to_string(system.directory().join("starts")).unwrap();
    let mut started: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
    for line in starts.lines() {
        let [_, _, uid, attempt] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        started.entry(uid).or_default().push(attempt.parse().unwrap());
    }
    for (uid, (domain, attempts)) in ended {
        let starts = started.remove(uid.as_str()).unwrap_or_default();
        assert_eq!(starts, Vec::from_iter(1..=*attempts), "the starts of {uid}, of {domain}");
    }
    assert!(started.is_empty(), "tasks ran that gave no result: {started:?}");
}

/// The archive has every task, whichever build ended it, and nothing is a dead letter.
async fn check_records(system: &System, ended: &Ended) {
    for domain in STREAMS.map(|(domain, ..)| domain).into_iter().chain(["paused"]) {
        let list = format!("archive list --domain {domain} --json --limit 1000000");
        let expected = ended.iter().filter(|(_, (of, _))| of == domain).map(|(uid, _)| uid);
        eventually(&format!("the archive of {domain}"), async || {
            let records = New.run(system, &list).await.json_lines();
            let mut uids: Vec<_> = records.iter().map(|it| it["uid"].as_str().unwrap()).collect();
            uids.sort_unstable();
            expected.clone().eq(uids)
        })
        .await;
    }
    for pool in POOLS {
        assert_eq!(New.run(system, &format!("dead list {pool} --json")).await.stdout, "");
    }
}
