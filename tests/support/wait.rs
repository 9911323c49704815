//! Waiting for a condition. This is the only place where a test pauses.

use std::time::Duration;

use tokio::time::{Instant, timeout};

/// Generous, because a test must not fail on a busy machine.
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Awaits `future`; `what` names it if the deadline passes.
pub(crate) async fn within_deadline<T>(what: &str, future: impl Future<Output = T>) -> T {
    within(DEADLINE, what, future).await
}

/// The same for something that may rightly take longer.
pub(crate) async fn within<T>(time: Duration, what: &str, future: impl Future<Output = T>) -> T {
    timeout(time, future).await.unwrap_or_else(|_| panic!("waited {time:?} for {what}"))
}

/// Polls until `condition` holds: `eventually("an empty queue", async || …).await`.
pub(crate) async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || condition().await.then_some(())).await;
}

/// Polls until `probe` gives a value.
pub(crate) async fn eventually_some<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    within_deadline(what, poll(probe)).await
}

/// Watches for `time`, and fails if `condition` is ever false.
pub(crate) async fn holds_for(
    time: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) {
    let end = Instant::now() + time;
    eventually(what, async || {
        assert!(condition().await, "it is no longer true that {what}");
        Instant::now() >= end
    })
    .await;
}

/// Polls with no deadline. A costly probe, such as one that starts a process, is run less often.
pub(crate) async fn poll<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    loop {
        let began = Instant::now();
        if let Some(value) = probe().await {
            return value;
        }
        tokio::time::sleep((3 * began.elapsed()).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}
