//! Publishing in such a way that a busy or stuck queue holds up no more than it must.

mod results;
mod widening;
mod windowed;

use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tds_amqp as amqp;
use tds_wire::Confirm;
use tokio::{sync::oneshot, time::Instant};

pub(crate) use self::results::ResultPublisher;
pub(super) use self::{widening::OwnConnections, windowed::WindowedPublisher};

type ConfirmSender = oneshot::Sender<amqp::Result<Confirm>>;

/// When the latest message was sent that one of tds's own queues has confirmed. It tells a slow
/// queue from a slow broker. Clones share it.
#[derive(Clone)]
pub(crate) struct ConfirmProgress(Arc<Mutex<Instant>>);

impl Default for ConfirmProgress {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }
}

impl ConfirmProgress {
    fn note_confirmed(&self, sent: Instant) {
        let mut latest = self.0.lock();
        *latest = sent.max(*latest);
    }

    fn latest(&self) -> Instant {
        *self.0.lock()
    }
}

/// Where to put a message's confirm, and the wait for it.
fn confirm_channel() -> (ConfirmSender, impl Future<Output = amqp::Result<Confirm>>) {
    let (answer, answered) = oneshot::channel();
    (answer, answered.map(|it| it.unwrap_or_else(|_| Err(amqp::Error::Lost("its channel".into())))))
}

async fn in_order(
    answers: Vec<impl Future<Output = amqp::Result<Confirm>>>,
) -> amqp::Result<Vec<Confirm>> {
    futures::stream::iter(answers).then(std::convert::identity).try_collect().await
}
