//! How durations, sizes and rates are spelled, read and written.

use std::{fmt, ops::RangeInclusive, time::Duration};

use bytesize::ByteSize;
use config::ValueKind;
use tds_wire::MAX_BODY;

use crate::{error::Result, reader::Field};

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_hours(1);
pub(crate) const YEAR: Duration = Duration::from_hours(366 * 24);
pub(crate) const MAX_RATE_COUNT: u64 = 1_000_000_000;

/// `count` starts in each `per`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rate {
    pub(crate) count: u64,
    pub(crate) per: Duration,
}

impl Rate {
    fn parse(text: &str) -> Option<Self> {
        let (count, per) = text.split_once('/')?;
        let count = count.trim().parse().ok()?;
        let per = match per.trim() {
            unit if unit.starts_with(char::is_alphabetic) => parse_duration(&format!("1{unit}"))?,
            duration => parse_duration(duration)?,
        };
        ((1..=MAX_RATE_COUNT).contains(&count) && (MILLISECOND..=YEAR).contains(&per))
            .then_some(Self { count, per })
    }

    /// 100 ms of the rate, and at least 1.
    pub(crate) fn default_burst(self) -> u64 {
        let burst =
            u128::from(self.count) * Duration::from_millis(100).as_nanos() / self.per.as_nanos();
        u64::try_from(burst).unwrap_or(u64::MAX).clamp(1, MAX_RATE_COUNT)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.per.as_secs(), self.per.subsec_nanos()) {
            (1, 0) => write!(f, "{}/s", self.count),
            (seconds @ ..3600, 0) => write!(f, "{}/{seconds}s", self.count),
            _ => write!(f, "{}/{}", self.count, spell_duration(self.per)),
        }
    }
}

impl Field<'_> {
    pub(crate) fn duration(&self, range: RangeInclusive<Duration>) -> Result<Duration> {
        let (least, most) = (spell_duration(*range.start()), spell_duration(*range.end()));
        let what = format!("a duration with a unit (ms, s, m, h, d) from {least:?} to {most:?}");
        self.parsed(what, |text| parse_duration(text).filter(|value| range.contains(value)))
    }

    pub(crate) fn size(&self) -> Result<usize> {
        let bytes = match self.value {
            ValueKind::I64(bytes) => usize::try_from(*bytes).ok(),
            ValueKind::String(text) => {
                text.parse::<ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok())
            }
            _ => None,
        };
        bytes.filter(|bytes| (1..=MAX_BODY).contains(bytes)).ok_or_else(|| {
            self.expected(format!("a size from \"1B\" to {:?}", spell_size(MAX_BODY)))
        })
    }

    pub(crate) fn rate(&self) -> Result<Rate> {
        let what = format!(
            "a rate such as \"50/s\" or \"100/60s\", with a whole count from 1 to \
             {MAX_RATE_COUNT} and a period from 1ms to {}",
            spell_duration(YEAR)
        );
        self.parsed(what, Rate::parse)
    }
}

/// A duration as people write it, such as `90s` or `1h 30m`. It can be added to any clock.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // To humantime "5M" is five months, and a sum just past `Duration::MAX` is a panic.
    let is_safe = !text.contains('M') && text.bytes().filter(u8::is_ascii_digit).count() <= 16;
    let duration = is_safe.then(|| humantime::parse_duration(text).ok()).flatten();
    duration.filter(|duration| *duration <= 100 * YEAR)
}

pub(crate) fn spell_duration(duration: Duration) -> String {
    if duration.is_zero() {
        return "0s".to_owned();
    }
    let units = [
        ("d", 24 * HOUR),
        ("h", HOUR),
        ("m", 60 * SECOND),
        ("s", SECOND),
        ("ms", MILLISECOND),
        ("us", MILLISECOND / 1000),
    ];
    let units = units.map(|(unit, length)| (unit, length.as_nanos()));
    in_largest_exact_unit(duration.as_nanos(), &units, "ns")
}

pub(crate) fn spell_size(bytes: usize) -> String {
    in_largest_exact_unit(bytes as u128, &[("MiB", 1 << 20), ("KiB", 1 << 10)], "B")
}

/// The libraries round, or write "1year 18h"; this reads back as the same value.
fn in_largest_exact_unit(amount: u128, units: &[(&str, u128)], smallest: &str) -> String {
    let exact = units.iter().find(|(_, size)| amount.is_multiple_of(*size));
    let (unit, size) = exact.copied().unwrap_or((smallest, 1));
    format!("{}{unit}", amount / size)
}
