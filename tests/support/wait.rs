use std::time::Duration;

/// Generous, because a test must not fail on a busy machine.
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Awaits `future`; `what` names it if the deadline passes.
pub(crate) async fn within_deadline<T>(what: &str, future: impl Future<Output = T>) -> T {
    let ended = tokio::time::timeout(DEADLINE, future).await;
    ended.unwrap_or_else(|_| panic!("waited {DEADLINE:?} for {what}"))
}

/// Polls until `condition` holds: `eventually("an empty queue", async || …).await`.
pub(crate) async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || condition().await.then_some(())).await;
}

/// Polls until `probe` gives a value.
pub(crate) async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    };
    within_deadline(what, poll).await
}
