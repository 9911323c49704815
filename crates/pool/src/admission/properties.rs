//! What a task's properties may hold, and the options that they carry.

use std::time::{Duration, UNIX_EPOCH};

use tds_scheduler::MILLISECOND;
use tds_wire::{Headers, MAX_DEADLINE_MS, MAX_PROPERTIES, Properties, TaskOptions, header};

use super::{Admission, Origin};

impl<R> Admission<'_, R> {
    pub(super) fn encoded_options(
        &self,
        encoded: &[u8],
        domain: &str,
    ) -> Result<TaskOptions, String> {
        check_properties_size(encoded)?;
        let properties = Properties::decode(encoded).map_err(|error| error.to_string())?;
        if properties.headers.has_value(header::RETURN_TO) {
            return Err(format!(
                "the header {} belongs on the pack, not on a task in it",
                header::RETURN_TO
            ));
        }
        // More can be read than can be sent on.
        let sendable = properties.encode().map_err(|error| error.to_string())?;
        self.options(&properties, &sendable, domain)
    }

    /// Checks the properties on the way.
    pub(super) fn options(
        &self,
        properties: &Properties,
        encoded: &[u8],
        domain: &str,
    ) -> Result<TaskOptions, String> {
        check_properties_size(encoded)?;
        self.check_passthrough_reply_to(properties, domain)?;
        let headers = &properties.headers;
        if !headers.is_finite() {
            return Err("a header holds a number that is not finite".into());
        }
        self.check_reserved_headers(headers)?;
        let mut options = TaskOptions::read(headers, self.now)?;
        let expires = match (self.origin, &properties.expiration) {
            (Origin::Expired, _) => self.now.saturating_sub(1),
            (_, None) => return Ok(options),
            (_, Some(text)) => match text.parse::<u64>() {
                Ok(ms) if ms <= MAX_DEADLINE_MS => self.now + ms * MILLISECOND,
                _ => return Err(format!("expiration must be 0 to {MAX_DEADLINE_MS} milliseconds")),
            },
        };
        let expires = UNIX_EPOCH + Duration::from_micros(expires);
        options.deadline = Some(options.deadline.map_or(expires, |it| it.min(expires)));
        Ok(options)
    }

    fn check_reserved_headers(&self, headers: &Headers) -> Result<(), String> {
        // A framework's retry copies the headers that tds gave the first forward.
        let is_echo = |name: &str| {
            self.settings.passthrough_queue.is_some()
                && [header::DOMAIN, header::UID, header::USER].contains(&name)
        };
        let is_known = |name| TaskOptions::HEADERS.contains(&name) || name == header::RETURN_TO;
        let mut names = headers.0.keys().map(String::as_str);
        match names.find(|name| {
            name.starts_with(header::RESERVED_PREFIX) && !is_known(name) && !is_echo(name)
        }) {
            None => Ok(()),
            Some(name) => Err(format!(
                "the header {name:?} is reserved: a task may have only {}, {}",
                TaskOptions::HEADERS.join(", "),
                header::RETURN_TO
            )),
        }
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
