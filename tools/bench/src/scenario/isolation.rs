//! `tds bench isolation`: a fast built-in pool beside one with a backlog for a slow endpoint.

use std::time::Duration;

use anyhow::Result;
use axum::{Router, routing::get};
use futures::future::try_join_all;
use tds_client::{Client, Domain, Request};
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{Instant, sleep},
};

use super::{run_time, up_to};
use crate::{
    report::{Row, Target},
    statistics::{millis, percentile},
    trial::{BenchBroker, Dispatcher, Trial, wait_for},
};

const FAST_CALLS_EVERY: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// The slots of each isolation group
    #[arg(long, default_value_t = 8, value_parser = up_to::<usize>(1000), value_name = "N")]
    slots: usize,
    /// How long the slow endpoint takes
    #[arg(long, default_value = "5s", value_parser = run_time, value_name = "TIME")]
    slow: Duration,
    /// How long the fast endpoint takes
    #[arg(long, default_value = "20ms", value_parser = run_time, value_name = "TIME")]
    fast: Duration,
    /// The fast pool's tasks, 20 a second
    #[arg(long, default_value_t = 300, value_parser = up_to::<u32>(10_000), value_name = "N")]
    tasks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Neighbour {
    Idle,
    Isolated,
    Sharing,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let p99 = async |neighbour| {
        let name = format!("a fast pool beside a slow one ({neighbour:?})").to_lowercase();
        broker.trial(&name, async |trial| fast_p99(trial, args, neighbour).await).await
    };
    let alone = p99(Neighbour::Idle).await?;
    let row = |name, p99| Row::new(name, "ms of p99 round trip", p99).against("alone", alone);
    Ok(vec![
        row("isolated", p99(Neighbour::Isolated).await?).target(Target::RatioAtMost(2.0)),
        row("sharing", p99(Neighbour::Sharing).await?),
    ])
}

async fn fast_p99(trial: &Trial, args: &Args, neighbour: Neighbour) -> Result<f64> {
    let (address, slow_calls) = start_endpoints(trial, args).await?;
    let (fast_pool, slow_pool, slots) = (trial.name("fast"), trial.name("slow"), args.slots);
    let group = if neighbour == Neighbour::Sharing { "shared" } else { "slow" };
    let http = format!("kind = 'http', allow = ['{address}']");
    let config = format!(
        "isolation_groups = {{ shared.slots = {slots}, slow.slots = {slots} }}
        pools.{fast_pool}.builtin = {{ {http} }}
        pools.{slow_pool}.builtin = {{ {http}, isolation_group = '{group}' }}"
    );
    let _dispatcher = Dispatcher::start(trial, &config).await?;
    let _worker = trial.supervise(trial.program(&["worker", "builtin"], &config)?);
    let client = Client::connect(trial.urls(), &trial.name("client")).await?;
    let acme = client.domain("acme")?;
    let call = |pool: &str, path: &str| {
        let uri = format!("http://{address}/{path}");
        Request::raw(pool, format!(r#"{{"uri": "{uri}", "method": "GET", "readTimeOut": 0}}"#))
    };

    round_trip(trial, &acme, call(&fast_pool, "fast")).await?;
    if neighbour != Neighbour::Idle {
        // Twice what the slots can do while the fast pool is called.
        let rounds = (FAST_CALLS_EVERY * args.tasks).div_duration_f64(args.slow) as usize + 2;
        acme.send_all((0..2 * rounds * slots).map(|_| call(&slow_pool, "slow"))).await?;
        wait_for("the slow pool to fill its slots", async || Ok(*slow_calls.borrow() >= slots))
            .await?;
    }
    let round_trips = try_join_all((0..args.tasks).map(async |number| {
        sleep(FAST_CALLS_EVERY * number).await;
        round_trip(trial, &acme, call(&fast_pool, "fast")).await
    }));
    let p99 = percentile(round_trips.await?, 99)?;
    client.close().await;
    Ok(millis(p99))
}

async fn round_trip(
    trial: &Trial,
    domain: &Domain,
    call: Request<bytes::Bytes>,
) -> Result<Duration> {
    let began = Instant::now();
    trial.progress().expect(1);
    domain.submit(call).await?.result().await?;
    trial.progress().arrive();
    Ok(began.elapsed())
}

/// Returns their address, and the number of calls that the slow one has had.
async fn start_endpoints(trial: &Trial, args: &Args) -> Result<(String, watch::Receiver<usize>)> {
    let (fast, slow) = (args.fast, args.slow);
    let (count, slow_calls) = watch::channel(0);
    let answer_slowly = move || {
        count.send_modify(|calls| *calls += 1);
        sleep(slow)
    };
    let routes =
        Router::new().route("/fast", get(move || sleep(fast))).route("/slow", get(answer_slowly));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    trial.spawn(async { Ok(axum::serve(listener, routes).await?) });
    Ok((address, slow_calls))
}
