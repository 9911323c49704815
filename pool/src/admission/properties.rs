//! What a task's properties may hold, and the times that they ask for.

use std::ops::RangeInclusive;

use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{MAX_DEADLINE_MS, MAX_DELAY_MS, MAX_PROPERTIES, Properties, header};

use super::{Admission, Origin};

/// The earliest and the latest start.
pub(super) type Times = (Micros, Option<Micros>);

impl<R> Admission<'_, R> {
    pub(super) fn encoded_times(&self, encoded: &[u8]) -> Result<Times, String> {
        check_properties_size(encoded)?;
        let properties = Properties::decode(encoded).map_err(|error| error.to_string())?;
        // More can be read than can be sent on.
        let sendable = properties.encode().map_err(|error| error.to_string())?;
        self.times(&properties, &sendable)
    }

    /// Checks the properties on the way.
    pub(super) fn times(&self, properties: &Properties, encoded: &[u8]) -> Result<Times, String> {
        check_properties_size(encoded)?;
        let headers = &properties.headers;
        if !headers.is_finite() {
            return Err("a header holds a number that is not finite".into());
        }
        let known = [header::DELAY_MS, header::NOT_BEFORE, header::DEADLINE];
        // A framework's retry copies the headers that tds gave the first forward.
        let is_echo = |name: &str| {
            self.settings.passthrough_queue.is_some()
                && [header::DOMAIN, header::UID, header::USER].contains(&name)
        };
        let mut reserved = (headers.0.keys())
            .filter(|name| name.starts_with(header::RESERVED_PREFIX) && !is_echo(name));
        if let Some(name) = reserved.find(|name| !known.contains(&name.as_str())) {
            return Err(format!(
                "the header {name:?} is reserved: a task may have only {}",
                known.join(", ")
            ));
        }
        let now_ms = self.now / MILLISECOND;
        let delay = millis(properties, header::DELAY_MS, 0..=MAX_DELAY_MS)?;
        let not_before = millis(properties, header::NOT_BEFORE, 0..=now_ms + MAX_DELAY_MS)?;
        let deadline = millis(properties, header::DEADLINE, 0..=now_ms + MAX_DEADLINE_MS)?;
        let expiration = match (self.origin, &properties.expiration) {
            (Origin::Expired, _) => Some(self.now.saturating_sub(1)),
            (_, None) => None,
            (_, Some(text)) => match text.parse::<u64>() {
                Ok(ms) if ms <= MAX_DEADLINE_MS => Some(self.now + ms * MILLISECOND),
                _ => return Err(format!("expiration must be 0 to {MAX_DEADLINE_MS} milliseconds")),
            },
        };
        let due = (self.now + delay.unwrap_or(0)).max(not_before.unwrap_or(0));
        Ok((due, deadline.into_iter().chain(expiration).min()))
    }
}

fn check_properties_size(encoded: &[u8]) -> Result<(), String> {
    match encoded.len() {
        0..=MAX_PROPERTIES => Ok(()),
        size => Err(format!(
            "the properties and headers take {size} bytes, and may take {MAX_PROPERTIES}"
        )),
    }
}

/// A header in milliseconds, as microseconds.
fn millis(
    properties: &Properties,
    name: &str,
    range: RangeInclusive<u64>,
) -> Result<Option<Micros>, String> {
    if !properties.headers.has_value(name) {
        return Ok(None);
    }
    match properties.headers.integer(name).and_then(|number| u64::try_from(number).ok()) {
        Some(number) if range.contains(&number) => Ok(Some(number * MILLISECOND)),
        _ => Err(format!(
            "the header {name} must be a whole number of milliseconds from {} to {}",
            range.start(),
            range.end()
        )),
    }
}
