//! `tds bench http`: submits a second over the HTTP API, beside plain AMQP publishers.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use tds_wire::{BrokerUrls, Message, Properties, topology};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::Instant,
};

use super::{WarmUp, time, up_to};
use crate::{
    report::{Row, Target},
    trial::{BenchBroker, Dispatcher, Trial},
};

const INPUT: &str = r#"{"document": 1234567, "format": "pdf", "pages": [1, 2, 3]}"#;
/// With 64 connections, about as many are unconfirmed as for the other scenarios' plain client.
const PIPELINED: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The connections of each side
    #[arg(long, default_value_t = 64, value_parser = up_to::<usize>(250), value_name = "N")]
    connections: usize,
    /// How long each side is measured
    #[arg(long, default_value = "5s", value_parser = time, value_name = "TIME")]
    time: Duration,
    #[command(flatten)]
    warm_up: WarmUp,
}

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let http =
        broker.trial("submits over HTTP", async |trial| over_http(trial, args).await).await?;
    let plain = async |name, at_once| {
        broker.trial(name, async |trial| over_amqp(trial, args, at_once).await).await
    };
    let waiting = plain("publishers that await each confirm", 1).await?;
    let pipelined = plain("publishers that pipeline", PIPELINED).await?;
    let row = |name| Row::new(name, "submits/s", http);
    Ok(vec![
        row("one at a time").against("plain AMQP", waiting).target(Target::RatioAtLeast(0.8)),
        row("pipelined").against("plain AMQP", pipelined),
    ])
}

async fn start(trial: &Trial) -> Result<(Dispatcher, String)> {
    let pool = trial.name("pool");
    Ok((Dispatcher::start(trial, &format!("[pools.{pool}]")).await?, pool))
}

async fn over_http(trial: &Trial, args: &Args) -> Result<f64> {
    let (dispatcher, pool) = start(trial).await?;
    let urls: BrokerUrls = trial.urls().parse()?;
    let user = &urls.of_node(0).uri.authority.userinfo;
    let request = format!(
        "POST /api/v1/pools/{pool}/domains/acme/tasks HTTP/1.1\r\nHost: localhost\r\n\
         Authorization: Basic {}\r\nContent-Length: {}\r\n\r\n{INPUT}",
        BASE64_STANDARD.encode(format!("{}:{}", user.username, user.password)),
        INPUT.len()
    );
    let connections = (0..args.connections).map(|_| HttpConnection::open(dispatcher.address()));
    let request = &request;
    let submitters = try_join_all(connections).await?.into_iter();
    rate(args, submitters.map(|mut it| async move || it.submit(request).await)).await
}

async fn over_amqp(trial: &Trial, args: &Args, at_once: usize) -> Result<f64> {
    let (_dispatcher, pool) = start(trial).await?;
    let mut publishers = Vec::new();
    for _ in 0..args.connections {
        publishers.push(trial.connect("tasks").await?.publisher().await?);
    }
    let key = format!("acme.{pool}.default");
    let task = &Message::new(topology::TASKS, key, Properties::persistent(), INPUT.as_bytes());
    let submitters =
        publishers.iter().flat_map(|publisher| std::iter::repeat_n(publisher, at_once));
    rate(args, submitters.map(|it| async move || Ok(it.store(task.clone()).await?))).await
}

/// Has each submitter submit one task after another, and counts those that end after the warm-up.
async fn rate(
    args: &Args,
    submitters: impl Iterator<Item = impl AsyncFnMut() -> Result<()>>,
) -> Result<f64> {
    let start = Instant::now() + args.warm_up.warm_up;
    let measured = start..start + args.time;
    let counts = try_join_all(submitters.map(async |mut submit| {
        let mut count = 0_u32;
        while Instant::now() < measured.end {
            submit().await?;
            count += u32::from(measured.contains(&Instant::now()));
        }
        anyhow::Ok(count)
    }));
    Ok(f64::from(counts.await?.iter().sum::<u32>()) / args.time.as_secs_f64())
}

/// It does as little as it can, since it shares the machine with what it measures.
struct HttpConnection(BufReader<TcpStream>);

impl HttpConnection {
    async fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    async fn submit(&mut self, request: &str) -> Result<()> {
        self.0.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head).await? > 0, "the dispatcher closed a connection");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.context("an answer has no length")?.parse()?];
        self.0.read_exact(&mut body).await?;
        let is_accepted = head.starts_with("HTTP/1.1 202");
        ensure!(is_accepted, "a submit was refused: {}", String::from_utf8_lossy(&body));
        Ok(())
    }
}
