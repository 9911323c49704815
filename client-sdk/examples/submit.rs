//! Submits typed tasks and awaits their results. It needs `TDS_BROKER`, with `tds serve` and the
//! example `word_count` of `tds-worker` running.
//!
//!     cargo run -p tds-client --example submit

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tds_client::{Client, Priority, Request, Task};

#[derive(Serialize, Deserialize)]
struct WordCount {
    text: String,
}

impl Task for WordCount {
    const POOL: &str = "texts";
    type Output = usize;
}

pub(crate) async fn count_words(broker: &str) -> tds_client::Result<usize> {
    let client = Client::connect(broker, "example").await?;
    let acme = client.domain("acme")?;

    let title = WordCount { text: "A fair share".into() };
    let title = Request::new(&title).priority(Priority::High).delay(Duration::from_millis(100));
    let mut words = acme.submit(title).await?.result().await?;

    let pages: Vec<_> = (1..=10).map(|page| WordCount { text: format!("page {page}") }).collect();
    for handle in acme.submit_all(&pages).await? {
        words += handle.result().await?;
    }

    client.close().await;
    Ok(words)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = std::env::var("TDS_BROKER").ok().filter(|url| !url.is_empty());
    let broker = broker.ok_or("set TDS_BROKER to an AMQP URL")?;
    println!("{} words", count_words(&broker).await?);
    Ok(())
}
