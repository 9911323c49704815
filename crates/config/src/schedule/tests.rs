use jiff::Timestamp;

use super::*;
use crate::Config;

fn parse(keys: &str) -> Result<Arc<Schedule>> {
    let config = Config::parse(&format!("[schedules.s]\npool = 'p'\ndomain = 'a.b'\n{keys}"))?;
    Ok(config.pool(&"p".parse().unwrap()).schedules.iter().next().unwrap().clone())
}

fn at(time: &str) -> u64 {
    time.parse::<Timestamp>().unwrap().as_microsecond() as u64
}

#[test]
fn ticks_are_the_same_whichever_way_they_are_searched_even_around_daylight_saving() {
    // Lisbon skips from 01:00 to 02:00 on 28 March 2027, and repeats that hour on 31 October.
    for (cron, start, ticks) in [
        ("0 7 * * MON-FRI", "03-26T00:00", ["03-26T07:00", "03-29T06:00", "03-30T06:00"]),
        ("30 1 * * *", "03-27T00:00", ["03-27T01:30", "03-28T01:00", "03-29T00:30"]),
        ("30 1 * * *", "10-30T00:00", ["10-30T00:30", "10-31T00:30", "11-01T01:30"]),
        ("30 1,13 * * *", "03-28T00:00", ["03-28T01:00", "03-28T12:30", "03-29T00:30"]),
        ("30 1,13 * * *", "10-31T00:00", ["10-31T00:30", "10-31T13:30", "11-01T01:30"]),
        ("30 * * * *", "03-28T00:00", ["03-28T00:30", "03-28T01:30", "03-28T02:30"]),
        ("0 30 * * * *", "10-31T00:00", ["10-31T00:30", "10-31T01:30", "10-31T02:30"]),
        ("@monthly", "02-15T00:00", ["03-01T00:00", "03-31T23:00", "04-30T23:00"]),
    ] {
        let schedule = parse(&format!("cron = '{cron}'\ntimezone = 'Europe/Lisbon'")).unwrap();
        let utc = |time: &str| at(&format!("2027-{time}:00Z"));
        let ticks = ticks.map(utc);
        for now in (utc(start)..ticks[2]).step_by(1_799_500_000).chain([ticks[0], ticks[1] - 1]) {
            let next = ticks.into_iter().find(|&tick| tick > now);
            assert_eq!(schedule.next_after(now), next, "{cron} after {}", rfc_3339(now));
            if let Some(latest) = ticks.into_iter().rfind(|&tick| tick <= now) {
                assert_eq!(schedule.latest_by(now), Some(latest), "{cron} by {}", rfc_3339(now));
            }
        }
    }
}

#[test]
fn a_period_ticks_at_its_multiples() {
    let schedule = parse("every = '10m'").unwrap();
    let [earlier, tick, later] =
        ["06:50", "07:00", "07:10"].map(|it| at(&format!("2027-01-02T{it}Z")));
    assert_eq!((schedule.next_after(tick), schedule.latest_by(tick)), (Some(later), Some(tick)));
    assert_eq!(
        (schedule.next_after(tick - 1), schedule.latest_by(tick - 1)),
        (Some(tick), Some(earlier))
    );
    assert_eq!(schedule.next_after(u64::MAX), None);
}

#[test]
fn a_tick_is_a_task_as_a_client_would_submit_it() {
    let keys = "every = '1s'\nbody = '{}'\npriority = 'low'\ntype = 't'\nheaders.tds-cost = 5";
    let Message { routing_key, properties, body, .. } =
        parse(keys).unwrap().submission(at("2027-01-02T07:00Z"));
    assert_eq!((&*routing_key, &*body), ("a%2Eb.p.low", &b"{}"[..]));
    assert_eq!(properties.correlation_id.unwrap(), "s@2027-01-02T07:00:00Z");
    assert_eq!(properties.content_type.unwrap(), "application/json");
    assert_eq!(
        (properties.kind.as_deref(), properties.headers.integer("tds-cost")),
        (Some("t"), Some(5))
    );
}

#[test]
fn a_bad_schedule_is_refused_with_the_cause() {
    for (keys, cause) in [
        ("", "cron: is missing"),
        ("cron = '* * * *'", "minute, hour, day, month and weekday"),
        ("cron = '61 * * * *'", "not a valid cron expression"),
        ("cron = '*/0 * * * *'", "not a valid cron expression"),
        ("cron = '@reboot'", "not a valid cron expression"),
        ("cron = '0 0 30 2 *'", "schedules.s.cron: never ticks"),
        ("cron = '@daily'\ntimezone = 'Europe/Lisboa'", "timezone: must be a time zone"),
        ("cron = '@daily'\ntimezone = '../../etc/passwd'", "timezone: must be a time zone"),
        ("cron = '@daily'\nevery = '1m'", "keep one of them"),
        ("every = '1d'\ntimezone = 'Asia/Tokyo'", "timezone: does not apply to every"),
        ("every = '1500ms'", "a whole number of seconds"),
        ("every = '0s'", "from \"1s\""),
        ("every = '1s'\noverlap = 'queue'", "one of \"skip\", \"allow\""),
        ("every = '1s'\nheaders.tds-cost = -1", "must be a number from 0"),
        ("every = '1s'\nheaders.tds-deadline = 1", "is reserved"),
        ("every = '1s'\nbody = { a = 1 }", "must be text"),
    ] {
        let error = parse(keys).unwrap_err().to_string();
        assert!(error.contains(cause), "{keys}: {error}");
    }
}
