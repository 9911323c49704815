//! How a handler says that it did not complete.

use std::{error::Error, fmt, time::Duration};

use crate::Hold;

/// What a handler returns in place of an output.
///
/// `?` makes one from any error, with the error's causes as the reason, and the pool's retry policy
/// applies.
///
/// ```
/// use std::time::Duration;
/// use tds_worker::Failure;
///
/// fn check(status: &str) -> Result<(), Failure> {
///     match status.parse::<u16>()? {
///         200 => Ok(()),
///         404 => Err(Failure::permanent("no such page")),
///         429 => Err(Failure::retry_after(Duration::from_secs(30), "too many requests")),
///         other => Err(Failure::retry(format!("status {other}"))),
///     }
/// }
/// assert_eq!(check("404").unwrap_err().kind(), tds_worker::FailureKind::Permanent);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    kind: FailureKind,
    delay: Option<Duration>,
    reason: String,
    hold: Option<(Hold, Duration)>,
}

/// What tds does with a task after a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// Runs it again if the pool's policy has a retry left.
    Retry,
    /// Ends it as `failed`.
    Permanent,
    /// Runs it again, and uses no retry.
    Defer,
}

impl Failure {
    /// The attempt failed, and the pool's retry policy applies.
    pub fn retry(reason: impl fmt::Display) -> Self {
        Self { kind: FailureKind::Retry, delay: None, reason: reason.to_string(), hold: None }
    }

    /// Like [`Self::retry`], with `delay` in place of the policy's.
    pub fn retry_after(delay: Duration, reason: impl fmt::Display) -> Self {
        Self { delay: Some(delay), ..Self::retry(reason) }
    }

    /// The task failed for good: no retry would help.
    pub fn permanent(reason: impl fmt::Display) -> Self {
        Self { kind: FailureKind::Permanent, ..Self::retry(reason) }
    }

    /// The task cannot run yet. It runs again after `delay`, and uses no retry.
    pub fn defer(delay: Duration) -> Self {
        Self { kind: FailureKind::Defer, delay: Some(delay), ..Self::retry("") }
    }

    /// The handler was told to back off, as by a 429. Nothing more of the task's key, domain or pool
    /// starts for `time`. Then this task runs again, and uses no retry.
    pub fn hold(what: Hold, time: Duration) -> Self {
        Self::defer(time).with_hold(what, time)
    }

    /// Adds a hold to any failure, as [`Context::hold`](crate::Context::hold) does.
    pub fn with_hold(self, what: Hold, time: Duration) -> Self {
        Self { hold: Some((what, time)), ..self }
    }

    /// The hold that it asks for.
    pub fn held(&self) -> Option<(Hold, Duration)> {
        self.hold
    }

    /// What tds does next.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The delay that the handler asked for.
    pub fn delay(&self) -> Option<Duration> {
        self.delay
    }

    /// The text for the result and the dead letter.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl<E: Into<Box<dyn Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error: Box<dyn Error> = error.into();
        let causes = std::iter::successors(Some(&*error), |&error| error.source());
        Self::retry(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if self.kind == FailureKind::Defer { "deferred" } else { &self.reason })
    }
}
