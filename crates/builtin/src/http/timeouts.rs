//! Timeouts for connecting and for reading that differ from request to request on one client.

use std::{pin::pin, time::Duration};

use reqwest::{RequestBuilder, Response};
use tds_worker::{Bytes, Failure};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::public::NotPublic;

tokio::task_local! {
    /// Whether the request that is being polled waits for a new connection.
    static CONNECTING: watch::Sender<bool>;
}

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub(super) connect: Duration,
    /// It applies to the head of the response, and to each piece of its body.
    pub(super) read: Duration,
}

/// Wraps each connection attempt of the client.
pub(super) fn note_connecting<F: Future>(attempt: F) -> impl Future<Output = F::Output> {
    let connecting = CONNECTING.try_with(Clone::clone).unwrap_or_default();
    async move {
        connecting.send_replace(true);
        let connection = attempt.await;
        connecting.send_replace(false);
        connection
    }
}

impl Timeouts {
    pub(super) async fn send(self, request: RequestBuilder) -> Result<Response, Failure> {
        let (sender, mut connecting) = watch::channel(false);
        let mut sending = pin!(CONNECTING.scope(sender, async { request.send().await }));
        loop {
            let (key, limit) = match *connecting.borrow_and_update() {
                true => ("connectionTimeOut", self.connect),
                false => ("readTimeOut", self.read),
            };
            tokio::select! {
                biased;
                reply = &mut sending => return reply.map_err(network_failure),
                Ok(()) = connecting.changed() => {}
                () = sleep(limit) => return Err(timed_out(key, limit)),
            }
        }
    }

    pub(super) async fn chunk(self, reply: &mut Response) -> Result<Option<Bytes>, Failure> {
        let chunk = timeout(self.read, reply.chunk()).await;
        chunk.map_err(|_| timed_out("readTimeOut", self.read))?.map_err(network_failure)
    }
}

fn timed_out(key: &str, limit: Duration) -> Failure {
    Failure::retry(format!("timed out: {key} is {limit:?}"))
}

/// Leaves the URL out, because its query may hold a token.
fn network_failure(error: reqwest::Error) -> Failure {
    if let Some(refusal) = NotPublic::behind(&error) {
        return Failure::permanent(refusal);
    }
    let is_malformed = error.is_builder();
    let failure = Failure::from(error.without_url());
    if is_malformed { Failure::permanent(failure.reason()) } else { failure }
}
