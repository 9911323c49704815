//! When a schedule ticks. All times are microseconds since 1970, and every tick is a whole second.

use std::{sync::Arc, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use imbl::OrdMap;
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};

use crate::{
    error::Result,
    reader::{Field, Table},
    units::{SECOND, YEAR},
};

const MICROS: u64 = 1_000_000;
const HOUR_SECS: u64 = 3600;
const MAX_EXPRESSION: usize = 255;
const MAX_CACHED: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Timing {
    Cron(Arc<Cron>, TimeZone),
    /// At each multiple of this many seconds, so that every dispatcher finds the same ticks.
    Every(u64),
}

/// Lets the schedules that have the same expression share its half a kilobyte.
#[derive(Clone, Default)]
pub(crate) struct CronCache(OrdMap<String, Arc<Cron>>);

impl CronCache {
    fn read(&mut self, field: &Field) -> Result<Arc<Cron>> {
        let what = "a cron expression such as \"0 7 * * MON-FRI\": minute, hour, day, month and \
                    weekday, or those after a second";
        let text = field.parsed(what, |text| {
            let has_fields = (5..=6).contains(&text.split_whitespace().count());
            let is_plain = text.len() <= MAX_EXPRESSION && text.is_ascii();
            (is_plain && (has_fields || text.trim().starts_with('@'))).then_some(text)
        })?;
        if let Some(cron) = self.0.get(text) {
            return Ok(cron.clone());
        }
        // Under this rule `30 2,14 * * *` is two daily times, and daylight saving loses neither.
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = Arc::new(parser.build().parse(text).map_err(|cause| {
            let cause = cause.to_string().replace(char::is_control, " ");
            field.error(format!("{} is not a valid cron expression. {cause}", field.shown()))
        })?);
        if self.0.len() < MAX_CACHED {
            self.0.insert(text.into(), cron.clone());
        }
        Ok(cron)
    }
}

impl Timing {
    pub(super) fn read(table: &Table, crons: &mut CronCache) -> Result<Self> {
        let zone = table.get("timezone", read_zone)?;
        match (table.field("cron"), table.field("every")) {
            (Some(cron), None) => Ok(Self::Cron(crons.read(cron)?, zone.unwrap_or(TimeZone::UTC))),
            (None, Some(every)) => {
                let period = read_period(every)?.as_secs();
                // Whoever names a zone beside a long period expects ticks by its wall clock.
                if period > HOUR_SECS && zone.is_some_and(|it| it.iana_name() != Some("UTC")) {
                    let why = "does not apply to every, which counts in UTC: use cron, such as \
                               \"0 0 * * *\" for each midnight";
                    return Err(table.error("timezone", why));
                }
                Ok(Self::Every(period))
            }
            (Some(_), Some(every)) => {
                Err(every.error("cannot stand beside cron: keep one of them"))
            }
            (None, None) => Err(table.error("cron", "is missing: a schedule needs cron or every")),
        }
    }

    pub(super) fn next_after(&self, time: u64) -> Option<u64> {
        let second = time / MICROS;
        let tick = match self {
            Self::Every(period) => (second / period + 1) * period,
            Self::Cron(cron, zone) => {
                seconds(&cron.find_next_occurrence(&zoned(second, zone)?, false).ok()?)?
            }
        };
        tick.checked_mul(MICROS).filter(|&tick| tick > time)
    }

    pub(super) fn latest_by(&self, time: u64) -> Option<u64> {
        let second = time / MICROS;
        let tick = match self {
            Self::Every(period) => second / period * period,
            Self::Cron(cron, zone) => {
                seconds(&cron.find_previous_occurrence(&zoned(second, zone)?, true).ok()?)?
            }
        };
        tick.checked_mul(MICROS).filter(|&tick| tick <= time)
    }
}

fn read_period(field: &Field) -> Result<Duration> {
    let period = field.duration(SECOND..=YEAR)?;
    (period.subsec_nanos() == 0)
        .then_some(period)
        .ok_or_else(|| field.expected("a whole number of seconds"))
}

fn read_zone(field: &Field) -> Result<TimeZone> {
    let what = "a time zone that this machine's tzdata has, such as \"Europe/Lisbon\" or \"UTC\"";
    field.parsed(what, |name| TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()))
}

fn zoned(second: u64, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(Timestamp::from_second(second.try_into().ok()?).ok()?.to_zoned_datetime(zone.clone()))
}

fn seconds(time: &ZonedDateTime) -> Option<u64> {
    time.timestamp().as_second().try_into().ok()
}

/// As in `2027-03-28T07:00:00Z`.
pub fn rfc_3339(time: u64) -> String {
    let time = time.try_into().ok().and_then(|it| Timestamp::from_microsecond(it).ok());
    time.unwrap_or(Timestamp::MAX).to_string()
}
