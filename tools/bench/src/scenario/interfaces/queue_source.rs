//! A queue source, beside a plain consumer of the same messages.

use anyhow::Result;
use tds_wire::{Message, Properties};

use super::{Args, DOMAIN, Inputs, echo::EchoPool, plain, seconds};
use crate::{report::Row, trial::BenchBroker};

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let rows = broker.trial("a queue source", async |trial| {
        let (source, direct) = (plain::new_queue(trial).await?, plain::new_queue(trial).await?);
        let config = |pool: &str| {
            format!("[[queue_sources]]\nqueue = '{source}'\npool = '{pool}'\ndomain = '{DOMAIN}'")
        };
        let pool = EchoPool::open(trial, args, config).await?;
        let mut rows = Vec::new();
        for inputs in Inputs::small_and_large(args.size.div_ceil(4)) {
            let (count, bodies) = (inputs.all.len(), || inputs.all.iter().cloned());
            let fill = async |queue: &str| {
                let message = |body| Message::to_queue(queue, Properties::persistent(), body);
                plain::publish(trial, bodies().map(message)).await
            };
            let consumed = plain::consume(trial, &direct, count);
            let baseline = seconds(async { tokio::try_join!(fill(&direct), consumed) }).await?;
            let ran = pool.has_run(count);
            let tds = seconds(async { tokio::try_join!(fill(&source), ran) }).await?;
            rows.push(inputs.row("queue", tds, "a plain consumer", baseline));
        }
        Ok(rows)
    });
    rows.await
}
