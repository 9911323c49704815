//! The program of docs/tutorial-rust.md. A test compares the two, and runs this one.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use serde::{Deserialize, Serialize};
use tds_client::{Client, Request, Task};
use tds_worker::{Context, Failure, Worker};

#[derive(Serialize, Deserialize)]
struct MakeExport {
    month: String,
}

impl Task for MakeExport {
    const POOL: &str = "exports";
    const TYPE: Option<&str> = Some("make");
    type Output = String;
}

#[derive(Serialize, Deserialize)]
struct SendExport {
    to: String,
}

impl Task for SendExport {
    const POOL: &str = "exports";
    const TYPE: Option<&str> = Some("send");
    type Output = String;
}

async fn make_export(task: MakeExport, cx: Context) -> Result<String, Failure> {
    tokio::time::sleep(Duration::from_millis(200)).await; // Stands for the real work.
    Ok(format!("the export of {} for {}", task.month, cx.domain()))
}

async fn send_export(task: SendExport, cx: Context) -> Result<String, Failure> {
    if cx.attempt() < 3 {
        return Err(Failure::retry("the mail server is down"));
    }
    Ok(format!("sent to {} on attempt {}", task.to, cx.attempt()))
}

async fn work(broker: &str) -> Result<()> {
    println!("The worker is starting.");
    Worker::new(broker).slots(4).handle(make_export).handle(send_export).run().await?;
    Ok(())
}

async fn export(client: &Client) -> Result<()> {
    let began = Instant::now();
    let handle = client.domain("acme")?.submit(&MakeExport { month: "May".into() }).await?;
    println!("{}", handle.result().await?);
    println!("It took {:.1} s.", began.elapsed().as_secs_f64());
    Ok(())
}

async fn flood(client: &Client) -> Result<()> {
    let tasks: Vec<_> = (0..10_000).map(|n| MakeExport { month: format!("month {n}") }).collect();
    client.domain("globex")?.send_all(&tasks).await?;
    println!("globex has sent its tasks.");
    Ok(())
}

async fn mail(client: &Client) -> Result<()> {
    let task = SendExport { to: "sales".into() };
    let handle = client.domain("acme")?.submit(Request::new(&task).id("mail-1")).await?;
    println!("{}", handle.result().await?);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let broker = std::env::var("TDS_BROKER").context("set TDS_BROKER to the URL of `tds dev`")?;
    let step = std::env::args().nth(1).unwrap_or_default();
    if step == "work" {
        return work(&broker).await;
    }
    let client = Client::connect(&broker, "tutorial").await?;
    match step.as_str() {
        "export" => export(&client).await?,
        "flood" => flood(&client).await?,
        "mail" => mail(&client).await?,
        _ => bail!("name a step: work, export, flood or mail"),
    }
    client.close().await;
    Ok(())
}
