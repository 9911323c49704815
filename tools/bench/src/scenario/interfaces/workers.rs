//! The ready-made workers, beside doing their work directly, with no broker.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use axum::{Router, routing::post};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tds_client::{Domain, Request};
use tokio::{io::AsyncWriteExt, net::TcpListener, process::Command, time::sleep};

use super::{Args, Inputs, echo, seconds};
use crate::{
    report::Row,
    trial::{BenchBroker, Dispatcher, Trial},
};

const PROGRAMS_AT_ONCE: usize = 8;
const CALLS_AT_ONCE: usize = 64;

pub(super) async fn exec(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let rows = broker.trial("tds worker exec", async |trial| {
        let (pool, slots) = (trial.name("pool"), PROGRAMS_AT_ONCE.to_string());
        let _dispatcher = Dispatcher::start(trial, &format!("[pools.{pool}]")).await?;
        let arguments = ["worker", "exec", &pool, "--slots", &slots, "--", "cat"];
        let _worker = trial.supervise(trial.program(&arguments, "")?);
        let domain = echo::connect(trial).await?;
        run_tasks(trial, &domain, &pool, &["0".into()]).await?;
        sleep(args.warm_up.warm_up).await;

        let (count, mut rows) = (args.size.div_ceil(100), Vec::new());
        for inputs in
            [Inputs::new(count, 256, ""), Inputs::new(count.div_ceil(2), 64 << 10, "-64kib")]
        {
            let runs = stream::iter(&inputs.all).map(run_cat).buffer_unordered(PROGRAMS_AT_ONCE);
            let direct = seconds(runs.try_collect::<()>()).await?;
            let tds = seconds(run_tasks(trial, &domain, &pool, &inputs.all)).await?;
            rows.push(inputs.row("exec", tds, "running cat directly", direct));
        }
        Ok(rows)
    });
    rows.await
}

async fn run_cat(input: &Bytes) -> Result<()> {
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut stdin = cat.stdin.take().context("cat has no input")?;
    let feed = async move { stdin.write_all(input).await };
    let ((), ended) = tokio::try_join!(feed, cat.wait_with_output())?;
    ensure!(ended.stdout == *input, "cat changed its input");
    Ok(())
}

pub(super) async fn http(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let rows = broker.trial("the built-in http task", async |trial| {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let routes = Router::new().route("/", post(async |body: Bytes| body));
        trial.spawn(async { Ok(axum::serve(listener, routes).await?) });

        let (pool, url) = (trial.name("pool"), format!("http://{address}/"));
        let config = format!(
            "isolation_groups.shared.slots = {CALLS_AT_ONCE}
            pools.{pool}.builtin = {{ kind = 'http', allow = ['{address}'] }}"
        );
        let _dispatcher = Dispatcher::start(trial, &config).await?;
        let _worker = trial.supervise(trial.program(&["worker", "builtin"], &config)?);
        let domain = echo::connect(trial).await?;
        let start = format!(r#"{{"uri": "{url}", "method": "POST", "readTimeOut": 0, "body": "#);
        let task = |body: &Bytes| Bytes::from([start.as_bytes(), body, b"}"].concat());
        run_tasks(trial, &domain, &pool, &[task(&"0".into())]).await?;
        sleep(args.warm_up.warm_up).await;

        let client = tds_dev_broker::http_client().tls_certs_only([]).build()?;
        let call = async |body: &Bytes| {
            client.post(&url).body(body.clone()).send().await?.error_for_status()?.bytes().await?;
            anyhow::Ok(())
        };
        let (count, mut rows) = (args.size.div_ceil(5), Vec::new());
        for inputs in
            [Inputs::new(count, 256, ""), Inputs::new(count.div_ceil(20), 64 << 10, "-64kib")]
        {
            let calls = stream::iter(&inputs.all).map(call).buffer_unordered(CALLS_AT_ONCE);
            let direct = seconds(calls.try_collect::<()>()).await?;
            let tasks = Vec::from_iter(inputs.all.iter().map(task));
            let tds = seconds(run_tasks(trial, &domain, &pool, &tasks)).await?;
            rows.push(inputs.row("http", tds, "calling the endpoint directly", direct));
        }
        Ok(rows)
    });
    rows.await
}

/// Submits them all at once, and fails unless each completes.
async fn run_tasks(trial: &Trial, domain: &Domain, pool: &str, inputs: &[Bytes]) -> Result<()> {
    let progress = trial.progress();
    progress.expect(inputs.len());
    let requests = inputs.iter().map(|input| Request::raw(pool, input.clone()));
    for handle in domain.submit_all(requests).await? {
        handle.result().await?;
        progress.arrive();
    }
    Ok(())
}
