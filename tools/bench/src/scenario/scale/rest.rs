//! What a dispatcher costs while it has nothing to do.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::growth::many_pools;
use crate::{
    load::{Client, Way},
    report::{Row, Target},
    statistics::percent,
    trial::{BenchBroker, Dispatcher},
};

pub(super) async fn run(broker: &BenchBroker, pools: usize, rest: Duration) -> Result<Vec<Row>> {
    let one = percent_of_a_core(broker, 1, rest).await?;
    let many = percent_of_a_core(broker, pools, rest).await?;
    let row = Row::new("idle-cpu", "% of a core", many).against("one pool", one);
    Ok(vec![row.target(Target::AtMost(2.0))])
}

async fn percent_of_a_core(broker: &BenchBroker, pools: usize, rest: Duration) -> Result<f64> {
    broker
        .trial(&format!("idle pools: {pools}"), async |trial| {
            let dispatcher = Dispatcher::start(trial, "").await?;
            let client = Client::connect(trial, Way::Sdk, &trial.name("pool")).await?;
            many_pools(trial, &client, pools).await?;
            sleep(rest).await;
            let (began, before) = (Instant::now(), dispatcher.cpu_time()?);
            sleep(rest).await;
            Ok(percent(dispatcher.cpu_time()? - before, began.elapsed()))
        })
        .await
}
