//! A Kafka source, beside submitting the same tasks with the Rust SDK.

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::{
    ClientConfig,
    mocking::MockCluster,
    producer::{FutureProducer, FutureRecord},
    util::Timeout,
};
use tds_client::Request;

use super::{Args, DOMAIN, Inputs, echo::EchoPool, seconds};
use crate::{report::Row, trial::BenchBroker};

const TOPIC: &str = "tasks";
/// The mock cluster keeps 5 MB of each partition, and drops what is older, read or not.
const BYTES_PER_PARTITION: usize = 3 << 20;
const UNCONFIRMED: usize = 10_000;

pub(super) async fn run(broker: &BenchBroker, args: &Args) -> Result<Vec<Row>> {
    let rows = broker.trial("a Kafka source", async |trial| {
        let sizes = Inputs::small_and_large(args.size);
        let bytes = sizes.iter().flat_map(|inputs| &inputs.all).map(Bytes::len).sum::<usize>();
        let partitions = bytes.div_ceil(BYTES_PER_PARTITION).try_into()?;
        let cluster = MockCluster::new(1)?;
        cluster.create_topic(TOPIC, partitions, 1)?;
        let servers = cluster.bootstrap_servers();
        let producer: FutureProducer =
            ClientConfig::new().set("bootstrap.servers", &servers).create()?;
        let produce = async |inputs: &[Bytes]| {
            let send = async |(input, partition): (&Bytes, i32)| {
                let record = FutureRecord::<(), [u8]>::to(TOPIC).partition(partition);
                let sent = producer.send(record.payload(input), Timeout::Never).await;
                sent.map(drop).map_err(|(error, _)| anyhow!(error))
            };
            let records = stream::iter(inputs.iter().zip((0..partitions).cycle()));
            records.map(send).buffered(UNCONFIRMED).try_collect::<()>().await
        };
        // Unlike Kafka, the mock sits out the whole wait of a fetch that finds nothing.
        let config = |pool: &str| {
            format!(
                "[[kafka_sources]]\npool = '{pool}'\nservers = ['{servers}']\ntopic = '{TOPIC}'
                domain = '{DOMAIN}'\noptions = {{ 'fetch.wait.max.ms' = '10' }}"
            )
        };
        let pool = EchoPool::open(trial, args, config).await?;
        produce(&["0".into()]).await?;
        pool.has_run(1).await?;

        let mut rows = Vec::new();
        for inputs in sizes {
            let count = inputs.all.len();
            let requests = inputs.all.iter().map(|input| Request::raw(&pool.name, input.clone()));
            let sent = async { Ok(pool.domain.send_all(requests).await?) };
            let sdk = seconds(async { tokio::try_join!(sent, pool.has_run(count)) }).await?;
            let produced = produce(&inputs.all);
            let tds = seconds(async { tokio::try_join!(produced, pool.has_run(count)) }).await?;
            rows.push(inputs.row("kafka", tds, "the Rust SDK", sdk));
        }
        Ok(rows)
    });
    rows.await
}
