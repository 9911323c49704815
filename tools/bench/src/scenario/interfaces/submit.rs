//! `tds submit` at the end of a pipe, beside a program that submits the same with the Rust SDK.

use std::{fs::File, io::Write};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use nix::{sys::stat::Mode, unistd::mkfifo};
use tds_client::Request;

use super::{
    Args, DOMAIN, Inputs,
    echo::{self, EchoPool},
    seconds,
};
use crate::{
    report::Row,
    trial::{BenchBroker, Trial},
};

const TASKS_PER_CALL: usize = 500;
const CALLS_AT_ONCE: usize = 16;

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let rows = broker.trial("tds submit", async |trial| {
        let pool = EchoPool::open(trial, args, |_| String::new()).await?;
        let [small, large] = Inputs::small_and_large(args.size);
        let one = Inputs::new(1, 256, "-one");
        let mut rows = Vec::new();
        for (inputs, waits) in
            [(&one, false), (&small, false), (&large, false), (&small, true), (&large, true)]
        {
            let sdk = seconds(with_sdk(trial, &pool.name, &inputs.all, waits)).await?;
            pool.has_run(inputs.all.len()).await?;
            let command = with_command(trial, &pool.name, &inputs.all, waits).await?;
            pool.has_run(inputs.all.len()).await?;
            let name = if waits { "submit-wait" } else { "submit" };
            rows.push(inputs.row(name, command, "the Rust SDK", sdk));
        }
        Ok(rows)
    });
    rows.await
}

async fn with_sdk(trial: &Trial, pool: &str, inputs: &[Bytes], waits: bool) -> Result<()> {
    let domain = echo::connect(trial).await?;
    let call = async |inputs: &[Bytes]| {
        let requests = inputs.iter().map(|input| Request::raw(pool, input.clone()));
        if !waits {
            return domain.send_all(requests).await.map(drop);
        }
        for handle in domain.submit_all(requests).await? {
            handle.result().await?;
        }
        Ok(())
    };
    let calls = stream::iter(inputs.chunks(TASKS_PER_CALL)).map(call).buffered(CALLS_AT_ONCE);
    Ok(calls.try_collect().await?)
}

/// The seconds from its start to its end.
async fn with_command(trial: &Trial, pool: &str, inputs: &[Bytes], waits: bool) -> Result<f64> {
    let directory = tempfile::Builder::new().prefix("tds-bench-").tempdir()?;
    let pipe = directory.path().join("input");
    mkfifo(&pipe, Mode::S_IRUSR | Mode::S_IWUSR)?;
    let (lines, path) = (inputs.join(&b'\n'), pipe.clone());
    // A command that stops reading fails the check below.
    std::thread::spawn(move || File::create(path)?.write_all(&lines));

    let client = trial.name("client");
    let mut arguments = vec!["submit", pool, "--domain", DOMAIN, "--client", &client];
    arguments.extend(waits.then_some("--wait"));
    let (command, seconds) = trial.time_command(&arguments, &pipe).await?;
    let printed = command.lines_printed()?;
    ensure!(printed == inputs.len(), "it printed {printed} lines for {} tasks", inputs.len());
    Ok(seconds)
}
