use std::time::Duration;

use crate::{Error, Result};

/// Generous, because a broker boots slowly on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// Polls `condition` until it holds or fails.
pub(crate) async fn until<F>(what: &'static str, mut condition: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let poll = async {
        while !condition().await? {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, poll).await.map_err(|_| Error::Timeout(what))?
}
