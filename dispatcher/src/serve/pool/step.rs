//! Broker calls that go on while the owner waits for something else.
//!
//! They borrow channels that all pools share. If only the owner's loop drove them, an owner that
//! waited for one of those channels would wait for itself.

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture, Shared},
};
use tds_amqp as amqp;
use tokio_util::task::AbortOnDropHandle;

/// Many can wait for it. It is given up when the last clone is dropped.
pub(super) type Step = Shared<BoxFuture<'static, amqp::Result<()>>>;

pub(super) fn begin_after(
    earlier: Option<Step>,
    work: impl Future<Output = amqp::Result<()>> + Send + 'static,
) -> Step {
    let task = AbortOnDropHandle::new(tokio::spawn(async {
        OptionFuture::from(earlier).await.transpose()?;
        work.await
    }));
    task.map(|it| it.unwrap_or(Err(amqp::Error::Cancelled))).boxed().shared()
}
