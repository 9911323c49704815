//! Hands out virtual hosts to tests and benchmarks in other languages.
//!
//! For each line of standard input it prints a new one as JSON. When the input ends, they are
//! deleted, and a private broker stops.

use serde_json::json;
use tds_dev_broker::Broker;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Broker::start().await?;
    let (mut requests, mut vhosts) = (BufReader::new(stdin()).lines(), Vec::new());
    while requests.next_line().await?.is_some() {
        let vhost = broker.vhost().await?;
        let management = broker.management().url();
        println!("{}", json!({"name": vhost.name(), "url": vhost.url(), "management": management}));
        vhosts.push(vhost);
    }
    Ok(())
}
