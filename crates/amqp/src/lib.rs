//! The one crate that talks to lapin.
//!
//! Every call that waits for the broker has a deadline. Nothing reconnects by itself: the owner of
//! a connection has to know the moment at which its deliveries became void.

mod acks;
mod backoff;
mod channel_pool;
mod connection;
mod console;
mod cut_off;
mod distance;
mod error;
pub mod frame_filter;
mod publisher_pool;
mod read_limit;
pub mod registry;
mod socket;
mod unavailable;
mod window;

use std::{task::Context, time::Duration};

pub use acks::Acks;
pub use backoff::Backoff;
pub use channel_pool::ChannelPool;
pub use connection::{Channel, Connection, Consumer, Publisher, all_stored};
pub use console::{AskError, Console};
pub use distance::Distance;
pub use error::{Error, Result};
pub use publisher_pool::{LentChannel, PublisherPool};
pub use read_limit::{HeldBytes, ReadLimit};
pub use unavailable::UnavailableQueues;
pub use window::Window;

/// Long enough for a quorum queue to elect a leader on a loaded cluster.
pub const DEADLINE: Duration = Duration::from_secs(20);

/// Gives `call` the usual deadline. `what` completes "no answer while …".
pub async fn in_time<T, E: Into<Error>>(
    what: &'static str,
    call: impl Future<Output = std::result::Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(DEADLINE, call).await {
        Ok(answer) => answer.map_err(Into::into),
        Err(_) => Err(Error::Timeout(what)),
    }
}

/// lapin queues a call's frames when its future is first polled. Polling at once keeps calls in
/// the order in which they were made, and lets one write carry many.
fn start<F: Future>(call: F) -> impl Future<Output = F::Output> {
    let mut call = Box::pin(call);
    let first = call.as_mut().poll(&mut Context::from_waker(std::task::Waker::noop()));
    async move {
        match first {
            std::task::Poll::Ready(output) => output,
            std::task::Poll::Pending => call.await,
        }
    }
}
