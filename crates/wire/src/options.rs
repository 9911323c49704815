//! The options that a task carries as headers.
//!
//! Each option is declared once, below. Reading it from a message, checking it, writing it, its
//! flag in `tds submit`, and keeping it when a task is replayed or moved all follow from that.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Headers, MAX_COST, MAX_DEADLINE_MS, MAX_DELAY_MS, MAX_TASK_KEY, Value, header};

const DAY_MS: u64 = 24 * 3600 * 1000;
const MAX_UNIQUE_TEXT: u64 = 1024;
/// A debounced task can wait for ten times as long.
const MAX_DEBOUNCE_MS: u64 = 36 * DAY_MS;

// These are named after their variants of `FieldValue`.
type Number = f64;
type Text = String;
type Flag = bool;

macro_rules! task_options {
    ($(#[doc = $help:literal] $name:ident: $type:ident = $header:expr, $noun:literal, $most:expr;)*) => {
        /// What the sender of a task asks of tds. docs/protocol.md describes each header.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct TaskOptions {
            $(#[doc = $help] pub $name: Option<$type>,)*
        }

        impl TaskOptions {
            pub const HEADERS: &[&str] = &[$($header),*];

            pub fn fields(&mut self) -> impl Iterator<Item = Field<'_>> {
                [$(Field {
                    name: stringify!($name),
                    help: $help,
                    header: $header,
                    noun: $noun,
                    most: $most,
                    value: FieldValue::$type(&mut self.$name),
                }),*]
                .into_iter()
            }
        }
    };
}

// Each is `name: type = header, what an error calls it, its limit`. The comment is its flag's help.
task_options! {
    /// Start no sooner than this long after arrival.
    delay: Duration = header::DELAY_MS, "delay", MAX_DELAY_MS;
    /// Start no sooner than this.
    not_before: SystemTime = header::NOT_BEFORE, "earliest start", MAX_DELAY_MS;
    /// Start no attempt after this.
    deadline: SystemTime = header::DEADLINE, "deadline", MAX_DEADLINE_MS;
    /// The units of a cost_limit that an attempt is expected to use.
    cost: Number = header::COST, "cost", MAX_COST;
    /// What the domain's limits for each key count it under.
    key: Text = header::KEY, "key", MAX_TASK_KEY;
    /// Keep the output for as long as the pool remembers the task, for `tds task result`.
    keep_output: Flag = header::KEEP_OUTPUT, "keep-output option", 1;
    /// Never start it a second time, and fail it when in doubt.
    at_most_once: Flag = header::AT_MOST_ONCE, "at-most-once option", 1;
    /// With at-most-once: its plain workers send a heartbeat before they start it.
    reports_start: Flag = header::REPORTS_START, "reports-start option", 1;
    /// Do not run it while a task of its domain and pool with this text is unfinished.
    unique: Text = header::UNIQUE, "unique text", MAX_UNIQUE_TEXT;
    /// With unique: keep the text taken for this long after the task completes.
    unique_for: Duration = header::UNIQUE_MS, "time for which the text stays taken", MAX_DELAY_MS;
    /// With unique: run only the newest, once none has come for this long.
    debounce: Duration = header::DEBOUNCE_MS, "debounce", MAX_DEBOUNCE_MS;
}

/// One option's declaration, and the place of its value.
pub struct Field<'a> {
    pub name: &'static str,
    pub help: &'static str,
    pub header: &'static str,
    noun: &'static str,
    pub most: u64,
    pub value: FieldValue<'a>,
}

/// The types that an option may have.
pub enum FieldValue<'a> {
    /// Its header is in milliseconds, and so is its limit.
    Duration(&'a mut Option<Duration>),
    /// Its header is in milliseconds since 1970. Its limit is in milliseconds from now.
    SystemTime(&'a mut Option<SystemTime>),
    /// It is from 0 to its limit.
    Number(&'a mut Option<f64>),
    /// It has from one byte to its limit.
    Text(&'a mut Option<String>),
    Flag(&'a mut Option<bool>),
}

impl TaskOptions {
    /// Reads the headers of a task that arrived at `now_us`, or says which one is wrong.
    pub fn read(headers: &Headers, now_us: u64) -> Result<Self, String> {
        let mut options = Self::default();
        options.fields().try_for_each(|field| field.read(headers, now_us))?;
        if options.unique.is_none() && options.unique_for.or(options.debounce).is_some() {
            return Err("the headers tds-unique-ms and tds-debounce-ms need a tds-unique".into());
        }
        Ok(options)
    }

    /// Leaves out the headers that are wrong, so that a rejected task can be replayed without them.
    pub fn read_valid(headers: &Headers, now_us: u64) -> Self {
        let mut options = Self::default();
        options.fields().for_each(|field| _ = field.read(headers, now_us));
        options
    }

    /// Lets a sender refuse what the dispatcher would reject. The reason names no header.
    pub fn check(&mut self) -> Result<(), String> {
        self.fields().try_for_each(|field| field.check())
    }

    /// Sets the header of each option that has a value.
    pub fn write(mut self, headers: &mut Headers) {
        self.fields().for_each(|field| field.write(headers));
    }
}

impl Field<'_> {
    fn read(self, headers: &Headers, now_us: u64) -> Result<(), String> {
        let Self { header, most, value, .. } = self;
        if !headers.has_value(header) {
            return Ok(());
        }
        let must_be = |what: &str| format!("the header {header} must be {what}");
        let duration = |millis: Option<f64>, most: u64| {
            let millis = millis.filter(|&millis| is_within(millis, most));
            millis
                .map(|millis| Duration::from_micros((millis * 1000.0).round() as u64))
                .ok_or_else(|| must_be(&format!("a number of milliseconds from 0 to {most}")))
        };
        match value {
            FieldValue::Duration(value) => *value = Some(duration(headers.number(header), most)?),
            FieldValue::SystemTime(value) => {
                let since_epoch = duration(headers.unix_millis(header), now_us / 1000 + most)?;
                *value = Some(UNIX_EPOCH + since_epoch);
            }
            FieldValue::Number(value) => {
                let number = headers.number(header).filter(|&it| is_within(it, most));
                *value = Some(number.ok_or_else(|| must_be(&numbers(most)))?);
            }
            FieldValue::Text(value) => {
                // An id from a database is as good a text as any.
                let text = match headers.bytes(header) {
                    Some(bytes) => str::from_utf8(bytes).ok().map(str::to_owned),
                    None => headers.integer(header).map(|number| number.to_string()),
                };
                let text = text.filter(|it| fits(it, most));
                *value = Some(text.ok_or_else(|| must_be(&texts(most)))?);
            }
            FieldValue::Flag(value) => {
                *value = Some(headers.flag(header).ok_or_else(|| must_be("true or false"))?);
            }
        }
        Ok(())
    }

    fn check(self) -> Result<(), String> {
        let Self { noun, most, value, .. } = self;
        let within_reach = |ahead: Duration| {
            (ahead <= Duration::from_millis(most))
                .then_some(())
                .ok_or_else(|| format!("the {noun} must be from 0 to {} days ahead", most / DAY_MS))
        };
        match value {
            FieldValue::Duration(&mut Some(duration)) => within_reach(duration),
            FieldValue::SystemTime(&mut Some(time)) if time < UNIX_EPOCH => {
                Err(format!("the {noun} is before 1970"))
            }
            FieldValue::SystemTime(&mut Some(time)) => {
                within_reach(time.duration_since(SystemTime::now()).unwrap_or_default())
            }
            FieldValue::Number(&mut Some(number)) if !is_within(number, most) => {
                Err(format!("the {noun} must be {}, not {number}", numbers(most)))
            }
            FieldValue::Text(Some(text)) if !fits(text, most) => {
                Err(format!("the {noun} must be {}, and has {}", texts(most), text.len()))
            }
            _ => Ok(()),
        }
    }

    fn write(self, headers: &mut Headers) {
        // It is rounded up, so that a task is never early.
        let millis = |duration: Duration| {
            Value::LongLongInt(
                duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX),
            )
        };
        let value = match self.value {
            FieldValue::Duration(duration) => duration.map(millis),
            FieldValue::SystemTime(time) => time.map(since_epoch).map(millis),
            FieldValue::Number(number) => number.map(Value::Double),
            FieldValue::Text(text) => text.take().map(|text| Value::LongString(text.into())),
            FieldValue::Flag(flag) => flag.map(Value::Boolean),
        };
        if let Some(value) = value {
            headers.set(self.header, value);
        }
    }
}

fn is_within(number: f64, most: u64) -> bool {
    (0.0..=most as f64).contains(&number)
}

fn numbers(most: u64) -> String {
    format!("a number from 0 to {most}")
}

fn fits(text: &str, most: u64) -> bool {
    (1..=most).contains(&(text.len() as u64))
}

fn texts(most: u64) -> String {
    format!("UTF-8 text of 1 to {most} bytes")
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: u64 = 1_800_000_000_000;

    #[test]
    fn every_option_is_read_as_it_was_written() {
        let mut options = TaskOptions::default();
        for (field, n) in options.fields().zip(1..) {
            match field.value {
                FieldValue::Duration(value) => *value = Some(Duration::from_millis(n)),
                FieldValue::SystemTime(value) => {
                    *value = Some(UNIX_EPOCH + Duration::from_millis(NOW_MS + n));
                }
                FieldValue::Number(value) => *value = Some(n as f64 + 0.5),
                FieldValue::Text(value) => *value = Some(format!("é{n}")),
                FieldValue::Flag(value) => *value = Some(n % 2 == 0),
            }
        }
        let mut headers = Headers::default();
        options.clone().write(&mut headers);
        assert_eq!(headers.0.len(), TaskOptions::HEADERS.len());
        assert_eq!(TaskOptions::read(&headers, NOW_MS * 1000), Ok(options));
    }

    #[test]
    fn a_wrong_header_is_named_and_a_null_is_no_header() {
        let mut headers = Headers::default();
        headers.set_integer(header::DELAY_MS, 5).set(header::NOT_BEFORE, Value::Void);
        let valid = TaskOptions { delay: Some(Duration::from_millis(5)), ..TaskOptions::default() };
        assert_eq!(TaskOptions::read(&headers, 0).as_ref(), Ok(&valid));

        headers.set_integer(header::DEADLINE, MAX_DEADLINE_MS.cast_signed() + 1);
        let reason = TaskOptions::read(&headers, 0).unwrap_err();
        assert!(reason.starts_with("the header tds-deadline must be"), "{reason}");
        assert_eq!(TaskOptions::read_valid(&headers, 0), valid);
    }

    #[test]
    fn a_cost_a_key_and_a_flag_are_read_from_what_clients_send_or_refused_with_the_range() {
        let text = |text: &str| Value::LongString(text.into());
        let read = |name, value| TaskOptions::read(Headers::default().set(name, value), 0);
        assert_eq!(read(header::COST, text(" 2.5")).unwrap().cost, Some(2.5));
        assert_eq!(read(header::KEY, Value::LongInt(17)).unwrap().key.unwrap(), "17");
        for value in [Value::Boolean(true), Value::LongInt(1), text("True"), text("1")] {
            assert_eq!(read(header::AT_MOST_ONCE, value).unwrap().at_most_once, Some(true));
        }
        for (name, value, range) in [
            (header::COST, Value::LongInt(-1), "from 0 to 1000000000000"),
            (header::COST, text("NaN"), "from 0 to 1000000000000"),
            (header::KEY, text(&"k".repeat(257)), "1 to 256 bytes"),
            (header::KEY, text(""), "1 to 256 bytes"),
            (header::KEY, Value::ByteArray(vec![0xff].into()), "UTF-8"),
            (header::AT_MOST_ONCE, text("perhaps"), "true or false"),
        ] {
            let reason = read(name, value).unwrap_err();
            assert!(reason.contains(name) && reason.contains(range), "{reason}");
        }
    }

    #[test]
    fn every_option_is_in_the_manual() {
        let manual = include_str!("../../../docs/protocol.md");
        for header in TaskOptions::HEADERS {
            assert!(manual.contains(&format!("`{header}`")), "{header}");
        }
    }
}
