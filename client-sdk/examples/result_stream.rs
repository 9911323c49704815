//! Submits raw tasks with one client, and reads their results with another. It needs `TDS_BROKER`,
//! with `tds serve` and the example `word_count` of `tds-worker` running.
//!
//!     cargo run -p tds-client --example result_stream

use tds_client::{Client, Request, Result};

pub(crate) async fn submit(broker: &str) -> Result<usize> {
    let client = Client::connect(broker, "reports").await?;
    let tasks = [("good", r#"{"text": "two words"}"#), ("empty", r#"{"text": ""}"#)];
    let tasks = tasks.map(|(id, input)| Request::raw("texts", input).id(id));
    Ok(client.domain("acme")?.submit_all_for_stream(tasks).await?.len())
}

/// This could as well be another process, on another day.
pub(crate) async fn collect(broker: &str, count: usize) -> Result<Vec<String>> {
    let mut results = Client::connect(broker, "reports").await?.results().await?;
    let mut report = Vec::new();
    while report.len() < count {
        let result = results.next().await?;
        report.push(match result.output::<usize>() {
            Ok(words) => format!("{}: {words} words", result.id()),
            Err(_) => format!("{}: {}", result.id(), result.error()),
        });
        result.ack();
    }
    results.close().await;
    Ok(report)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = std::env::var("TDS_BROKER").ok().filter(|url| !url.is_empty());
    let broker = broker.ok_or("set TDS_BROKER to an AMQP URL")?;
    let count = submit(&broker).await?;
    println!("{}", collect(&broker, count).await?.join("\n"));
    Ok(())
}
