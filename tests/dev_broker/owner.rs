//! What happens around a process that owns a broker. Each test runs this test binary again, as
//! that process.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tds_dev_broker::{Broker, Port};

use crate::support::eventually;

const ROLE: &str = "TDS_TEST_AS_OWNER";

/// A command that runs only the calling test, with `ROLE` set and its files in `temporary`.
fn owner(temporary: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(ROLE, "1").env("TMPDIR", temporary).env_remove("TDS_BROKER");
    command
}

/// If this process is the owner: starts a broker, says how that went, and never drops it.
async fn act_as_owner() {
    if std::env::var_os(ROLE).is_none() {
        return;
    }
    let broker = Broker::start().await;
    match &broker {
        Ok(_) => println!("\nstarted"),
        Err(error) => println!("\n{error}"),
    }
    std::io::stdin().lines().count();
    std::process::exit(0);
}

/// The command lines of the processes that have `directory` in their environment.
fn processes_using(directory: &Path) -> Vec<String> {
    let read = |path: std::path::PathBuf| {
        String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(|process| {
            read(process.path().join("environ")).contains(directory.to_str().unwrap())
        })
        .map(|process| read(process.path().join("cmdline")))
        .collect()
}

/// Ctrl-C, a crash and an exit with the broker in a `static` all skip `Drop` just as this does.
#[tokio::test]
async fn nothing_outlives_a_killed_owner() {
    act_as_owner().await;
    let temporary = tempfile::tempdir().unwrap();
    let directory = temporary.path();
    let mut command = owner(directory);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    let mut owner = command.spawn().unwrap();
    let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines().map(Result::unwrap);
    let outcome = lines.find(|line| line == "started" || line.contains("RabbitMQ"));
    assert_eq!(outcome.as_deref(), Some("started"));
    let files = || std::fs::read_dir(directory).unwrap().count();
    assert!(processes_using(directory).len() > 1 && files() > 0);

    killpg(Pid::from_raw(owner.id().try_into().unwrap()), Signal::SIGKILL).unwrap();
    owner.wait().unwrap();

    eventually("its processes to end", async || processes_using(directory).is_empty()).await;
    assert_eq!(files(), 0);
}

#[tokio::test]
async fn with_no_source_the_error_says_what_to_install() {
    act_as_owner().await;
    let empty = tempfile::tempdir().unwrap();
    let mut command = owner(empty.path());
    let nobody = Port::reserve().unwrap();
    command.env("TDS_MICROMAMBA_URL", format!("http://{}", nobody.address()));
    let output = command.env("PATH", empty.path()).env("XDG_CACHE_HOME", empty.path()).output();

    let said = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(said.contains("install micromamba, Docker, rabbitmq-server 4.x"), "{said}");
    assert!(said.contains("the download of micromamba failed"), "{said}");
}
