//! Submitting by any [`Way`], and checking each result.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use tds_client::Request;
use tds_wire::{
    TaskOptions,
    pack::{self, Packs},
};

use super::{Job, Way, job::Input, plain_client::PlainClient};
use crate::trial::{Progress, Trial};

/// How many messages one call keeps on their way to the broker.
const PIPELINE: usize = 1000;

/// The outputs that one result message brings.
type Outputs = BoxFuture<'static, Result<Vec<Bytes>>>;

/// Submits to one pool, or to the queue of that name. Clones share the connections.
#[derive(Clone)]
pub struct Client {
    link: Link,
    pool: String,
    progress: Arc<Progress>,
}

#[derive(Clone)]
enum Link {
    Amqp(Arc<PlainClient>, Way),
    Sdk(tds_client::Client),
}

/// Tasks that the broker has confirmed.
#[must_use = "every result has to be checked"]
pub struct Pending {
    serials: Vec<u64>,
    outputs: Vec<Outputs>,
    progress: Arc<Progress>,
}

impl Client {
    pub async fn connect(trial: &Trial, way: Way, pool: &str) -> Result<Self> {
        let link = if way == Way::Sdk {
            let client = tds_client::Client::connect(trial.urls(), &trial.name("client")).await?;
            let closing = client.clone();
            trial.spawn_to_end(|over| async move {
                over.cancelled().await;
                closing.close().await;
                Ok(())
            });
            Link::Sdk(client)
        } else {
            Link::Amqp(Arc::new(PlainClient::connect(trial).await?), way)
        };
        Ok(Self { link, pool: pool.to_owned(), progress: trial.progress() })
    }

    pub fn pool(&self) -> &str {
        &self.pool
    }

    /// The same connections, for another pool.
    pub fn for_pool(&self, pool: &str) -> Self {
        Self { pool: pool.to_owned(), ..self.clone() }
    }

    /// Submits `count` tasks at once, and waits for their results.
    pub async fn call(&self, domain: &str, job: Job, count: usize) -> Result<()> {
        self.submit(domain, job, count).await?.results().await
    }

    /// Submits `count` tasks at once, and returns when the broker has confirmed them.
    pub async fn submit(&self, domain: &str, job: Job, count: usize) -> Result<Pending> {
        self.submit_with(domain, job, count, |_| None).await
    }

    /// The same with options for each task, by its place. Only the SDK sends them.
    pub async fn submit_with(
        &self,
        domain: &str,
        job: Job,
        count: usize,
        options: impl Fn(usize) -> Option<TaskOptions>,
    ) -> Result<Pending> {
        let (serials, inputs): (Vec<_>, Vec<_>) = (0..count).map(|_| job.input(domain)).unzip();
        let outputs = match &self.link {
            Link::Sdk(client) => self.through_sdk(client, domain, job, inputs, options).await?,
            Link::Amqp(client, way) => {
                self.through_amqp(client, *way, domain, &serials, inputs).await?
            }
        };
        Ok(Pending { serials, outputs, progress: self.progress.clone() })
    }

    async fn through_sdk(
        &self,
        client: &tds_client::Client,
        domain: &str,
        job: Job,
        inputs: Vec<Bytes>,
        options: impl Fn(usize) -> Option<TaskOptions>,
    ) -> Result<Vec<Outputs>> {
        let mut requests = Vec::with_capacity(inputs.len());
        for (place, input) in inputs.into_iter().enumerate() {
            let request =
                options(place).into_iter().fold(Request::raw(&self.pool, input), Request::options);
            requests.push(if job.delay.is_zero() { request } else { request.delay(job.delay) });
        }
        let handles = client.domain(domain)?.submit_all(requests).await?;
        let outputs = handles.into_iter().map(|handle| async { Ok(vec![handle.result().await?]) });
        Ok(outputs.map(FutureExt::boxed).collect())
    }

    async fn through_amqp(
        &self,
        client: &PlainClient,
        way: Way,
        domain: &str,
        serials: &[u64],
        mut bodies: Vec<Bytes>,
    ) -> Result<Vec<Outputs>> {
        let is_packed = way == Way::DirectPacked;
        if is_packed {
            let mut packs = Packs::default();
            bodies.iter().for_each(|input| packs.push(input));
            bodies = packs.finish();
        }
        let (exchange, key) = way.address(domain, &self.pool);
        let key = key.as_str();
        let request = |(body, id)| async move {
            let reply = client.request(exchange, key, id, body).await?;
            let outputs = async move {
                let body = reply.await?;
                Ok(if is_packed { pack::unpack(&body)? } else { vec![body] })
            };
            Ok(outputs.boxed())
        };
        let messages = bodies.into_iter().zip(serials.to_vec());
        stream::iter(messages).map(request).buffered(PIPELINE).try_collect().await
    }
}

impl Pending {
    /// Waits for every result, and checks that it is its own task's.
    pub async fn results(self) -> Result<()> {
        self.progress.expect(self.serials.len());
        let mut serials = self.serials.into_iter();
        for outputs in self.outputs {
            for output in outputs.await? {
                let is_own = serials.next() == Some(Input::read(&output)?.serial);
                ensure!(is_own, "a task got another one's result");
                self.progress.arrive();
            }
        }
        ensure!(serials.len() == 0, "a pack came back without {} of its tasks", serials.len());
        Ok(())
    }
}
