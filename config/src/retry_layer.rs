//! One `retry` table, before it is laid over that of `[defaults]`.

use std::time::Duration;

use crate::{Backoff, Retry, error::Result, reader::Field, units::YEAR};

impl Backoff {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Fixed => "fixed",
            Self::Linear => "linear",
            Self::Exponential => "exponential",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RetryLayer {
    count: Option<u32>,
    backoff: Option<Backoff>,
    delay: Option<Duration>,
    max_delay: Option<Duration>,
    jitter: Option<Duration>,
    on_timeout: Option<bool>,
}

impl RetryLayer {
    pub(crate) fn read(field: &Field) -> Result<Self> {
        let table =
            field.table(&["count", "backoff", "delay", "max_delay", "jitter", "on_timeout"])?;
        let wait = |field: &Field| field.duration(Duration::ZERO..=YEAR);
        let backoffs = [Backoff::Exponential, Backoff::Linear, Backoff::Fixed]
            .map(|backoff| (backoff.as_str(), backoff));
        Ok(Self {
            count: table.get("count", |field| field.integer(0..=i32::MAX.unsigned_abs()))?,
            backoff: table.get("backoff", |field| field.one_of(&backoffs))?,
            delay: table.get("delay", wait)?,
            max_delay: table.get("max_delay", wait)?,
            jitter: table.get("jitter", wait)?,
            on_timeout: table.get("on_timeout", Field::boolean)?,
        })
    }

    pub(crate) fn over(self, base: Self) -> Self {
        Self {
            count: self.count.or(base.count),
            backoff: self.backoff.or(base.backoff),
            delay: self.delay.or(base.delay),
            max_delay: self.max_delay.or(base.max_delay),
            jitter: self.jitter.or(base.jitter),
            on_timeout: self.on_timeout.or(base.on_timeout),
        }
    }

    pub(crate) fn resolve(self) -> Retry {
        let default = Retry::default();
        let delay = self.delay.unwrap_or(default.delay);
        Retry {
            count: self.count.unwrap_or(default.count),
            backoff: self.backoff.unwrap_or(default.backoff),
            delay,
            // A cap that nobody wrote must not shorten a delay that somebody did.
            max_delay: self.max_delay.unwrap_or(default.max_delay.max(delay)),
            jitter: self.jitter.unwrap_or(default.jitter),
            on_timeout: self.on_timeout.unwrap_or(default.on_timeout),
        }
    }
}
