//! The connections of `tds pool`.

use std::time::Duration;

use tds_amqp::{self as amqp, ChannelPool, Connection, Publisher, PublisherPool};
use tds_wire::topology::{QUEUE_SETTLES, Queue};
use tokio::time::sleep;

use crate::{cli::Globals, serve::ResultPublisher};

/// A result that is given up on may come twice, so a queue gets ample time to take it.
const RESULT_PATIENCE: Duration = Duration::from_secs(8);

pub(super) struct BrokerAccess {
    pub(super) consuming: Connection,
    publishing: Connection,
    pub(super) publisher: Publisher,
    pub(super) channels: ChannelPool,
}

impl BrokerAccess {
    pub(super) async fn connect(globals: &Globals, command: &str) -> anyhow::Result<Self> {
        let (consuming, publishing) =
            (globals.connect(command).await?, globals.connect(command).await?);
        let (publisher, channels) =
            (publishing.publisher().await?, ChannelPool::new(&consuming, 1));
        Ok(Self { consuming, publishing, publisher, channels })
    }

    pub(super) fn result_publisher(&self) -> ResultPublisher {
        ResultPublisher::new(
            PublisherPool::new(&self.publishing),
            Default::default(),
            RESULT_PATIENCE,
        )
    }

    /// Declares those that are missing, and waits until they can be trusted with a task.
    pub(super) async fn declare_missing(&self, queues: &[Queue]) -> amqp::Result<()> {
        let mut settling = Duration::ZERO;
        for queue in queues {
            if self.channels.probe(&queue.name).await?.is_none() {
                self.channels.declare(queue).await?;
                settling = QUEUE_SETTLES;
            }
        }
        sleep(settling).await;
        Ok(())
    }

    pub(super) async fn close(self) {
        tokio::join!(self.consuming.close(), self.publishing.close());
    }
}
