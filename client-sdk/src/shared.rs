//! What a client has in common with its background tasks.

use futures::future::BoxFuture;
use tds_amqp as amqp;
use tds_amqp::Connection;
use tds_wire::ClientName;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    BrokerUrls, lookup::Questions, outbox::Outbox, result_queues::ResultQueues, waiters::Waiters,
};

pub(crate) struct Shared {
    pub(crate) name: ClientName,
    pub(crate) urls: BrokerUrls,
    pub(crate) queues: ResultQueues,
    pub(crate) pack_stream: bool,
    pub(crate) outbox: Outbox,
    pub(crate) waiters: Waiters,
    pub(crate) questions: Questions,
    /// The node that last stopped answering the sender. The readers of results cannot notice that
    /// themselves when their queue's leader is cut off with it.
    pub(crate) silent_node: watch::Sender<usize>,
    pub(crate) closing: CancellationToken,
    pub(crate) background: TaskTracker,
}

impl Shared {
    pub(crate) async fn connect(&self, purpose: &str) -> amqp::Result<Connection> {
        Connection::open(&self.urls, &format!("tds client {} ({purpose})", self.name)).await
    }

    /// Ends when, from now on, the sender gives up on the node of `connection`.
    pub(crate) fn given_up(&self, connection: &Connection) -> BoxFuture<'static, amqp::Error> {
        let (mut silent, node) = (self.silent_node.subscribe(), connection.node());
        Box::pin(async move {
            while silent.changed().await.is_ok() && *silent.borrow_and_update() != node {}
            amqp::Error::Timeout("submitting")
        })
    }
}
