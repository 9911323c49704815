//! Moments in UTC, to the microsecond.

use std::{cell::Cell, fmt, io::Write, str::FromStr};

use jiff::{
    Timestamp, ZonedDateTime,
    civil::{Date, DateTime},
    tz::Offset,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) const SECOND_US: i64 = 1_000_000;
pub(crate) const HOUR_US: i64 = 3600 * SECOND_US;
pub(crate) const DAY_US: i64 = 24 * HOUR_US;
const TEXT_BYTES: usize = "2026-12-01T08:30:00.000000Z".len();
/// Where that text has the digits of the minute, the second and the microsecond, two at a time.
const PAIRS_AFTER_HOUR: [usize; 5] = [14, 17, 20, 22, 24];

/// It is written in RFC 3339 with six decimals, so that the text sorts as the time does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a time: write 2026-12-01, 2026-12-01 08:30:00 (both UTC) or \
     2026-12-01T08:30:00+02:00"
)]
pub struct InvalidTime(String);

impl Time {
    /// Late in the year 9999.
    pub const MAX: Self = Self(253_402_000_000 * SECOND_US);

    pub fn now() -> Self {
        Timestamp::now().into()
    }

    /// A time outside the years 1970 to 9999 becomes the nearest one inside.
    pub fn from_micros(since_epoch: i64) -> Self {
        Self(since_epoch.clamp(0, Self::MAX.0))
    }

    pub fn micros(self) -> i64 {
        self.0
    }

    pub(crate) fn plus(self, micros: i64) -> Self {
        Self::from_micros(self.0.saturating_add(micros))
    }

    /// Whole hours since the epoch.
    pub(crate) fn hour(self) -> i64 {
        self.0 / HOUR_US
    }

    pub(crate) fn civil(self) -> DateTime {
        Offset::UTC.to_datetime(self.timestamp())
    }

    pub(crate) fn from_civil(civil: DateTime) -> Self {
        Offset::UTC.to_timestamp(civil).map_or(Self::MAX, Self::from)
    }

    /// The first and the last moment of a day.
    pub(crate) fn span_of(day: Date) -> (Self, Self) {
        let first = Self::from_civil(day.into());
        (first, first.plus(DAY_US - 1))
    }

    /// A record has up to five times, and they mostly share their hour with the record before.
    pub(crate) fn text(self) -> [u8; TEXT_BYTES] {
        thread_local!(static LAST: Cell<(i64, [u8; TEXT_BYTES])> = const { Cell::new((-1, [0; TEXT_BYTES])) });
        let (known_hour, mut text) = LAST.get();
        if known_hour != self.hour() {
            let _ = write!(&mut text[..], "{:.6}", self.timestamp());
            LAST.set((self.hour(), text));
        }
        let in_hour = (self.0 % HOUR_US) as u32;
        let (seconds, micros) = (in_hour / 1_000_000, in_hour % 1_000_000);
        let pairs = [seconds / 60, seconds % 60, micros / 10_000, micros / 100 % 100, micros % 100];
        for (place, pair) in PAIRS_AFTER_HOUR.into_iter().zip(pairs) {
            [text[place], text[place + 1]] = [pair / 10, pair % 10].map(|digit| b'0' + digit as u8);
        }
        text
    }

    fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self::from_micros(timestamp.as_microsecond())
    }
}

/// Reads what a person types: a date, with or without a time and a zone.
impl FromStr for Time {
    type Err = InvalidTime;

    fn from_str(typed: &str) -> Result<Self, InvalidTime> {
        let text = typed.trim().trim_end_matches(" UTC").replace(" +", "+").replace(" -", "-");
        let moment = if text.ends_with(']') {
            text.parse::<ZonedDateTime>().map(|zoned| zoned.timestamp().into())
        } else {
            let without_zone = |_| text.parse().map(Self::from_civil);
            text.parse::<Timestamp>().map(Self::from).or_else(without_zone)
        };
        moment.map_err(|_| InvalidTime(typed.to_owned()))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.text()).unwrap_or_default())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(str::from_utf8(&self.text()).unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_reads_with_or_without_time_and_zone() {
        for typed in [
            "2026-12-01",
            " 2026-12-01 00:00 ",
            "2026-12-01T00:00:00",
            "2026-12-01t00:00:00.000z",
            "2026-12-01 00:00:00 UTC",
            "2026-12-01T02:00:00+02:00",
            "2026-11-30 19:00 -0500",
            "2026-12-01T01:00:00+01:00[+01:00]",
        ] {
            let time = typed.parse::<Time>().map(|time| time.to_string());
            assert_eq!(time.as_deref(), Ok("2026-12-01T00:00:00.000000Z"), "{typed}");
        }
    }

    #[test]
    fn a_time_is_written_in_full_whichever_came_before() {
        for micros in
            [0, 999_999, 1_000_000, 1_000_007, 3_599_123_456, 5, 1_796_112_000_123_456, i64::MAX]
        {
            let time = Time::from_micros(micros);
            assert_eq!(time.to_string(), format!("{:.6}", time.timestamp()));
        }
    }

    #[test]
    fn what_is_no_date_is_refused() {
        for typed in ["", "yesterday", "01/12/2026", "2026-02-30", "2026-12-01 25:00", "5s"] {
            assert!(typed.parse::<Time>().is_err(), "{typed}");
        }
    }
}
