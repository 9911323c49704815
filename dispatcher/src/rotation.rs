//! Following the secrets' files that variables name. Those of the configuration reload with it.

use std::time::Duration;

const READ_EVERY: Duration = Duration::from_secs(1);

/// Calls `renew`, which may block, for as long as the process runs.
pub(crate) fn follow<T: Clone + Send + 'static>(secret: T, renew: fn(&T)) {
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let secret = secret.clone();
            let _ = tokio::task::spawn_blocking(move || renew(&secret)).await;
        }
    });
}
