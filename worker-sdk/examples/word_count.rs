//! Counts words for the examples of `tds-client`. It needs `TDS_BROKER`, and `tds serve` running.
//!
//!     cargo run -p tds-worker --example word_count

use serde::{Deserialize, Serialize};
use tds_worker::{Context, Failure, Task, Worker};

#[derive(Serialize, Deserialize)]
struct WordCount {
    text: String,
}

impl Task for WordCount {
    const POOL: &str = "texts";
    type Output = usize;
}

async fn count_words(task: WordCount, cx: Context) -> Result<usize, Failure> {
    println!("attempt {} of {} for {}", cx.attempt(), cx.id(), cx.domain());
    match task.text.split_whitespace().count() {
        0 => Err(Failure::permanent("the text is empty")),
        words => Ok(words),
    }
}

pub(crate) fn worker(broker: &str) -> Worker {
    Worker::new(broker).slots(16).handle(count_words)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = std::env::var("TDS_BROKER").ok().filter(|url| !url.is_empty());
    let broker = broker.ok_or("set TDS_BROKER to an AMQP URL")?;
    Ok(worker(&broker).run().await?)
}
