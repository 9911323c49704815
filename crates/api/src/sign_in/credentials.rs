//! The user and password of Basic authentication.

use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};

use crate::{
    extract,
    problem::{Problem, Result},
};

/// A password may be an OAuth token. Both have to fit in the first frames of AMQP.
const LONGEST: usize = 7000;

/// Tables are keyed by this, so that the time of a look-up says nothing about a password.
pub(super) type Fingerprint = [u8; 32];

pub(crate) struct Credentials {
    pub(super) user: String,
    pub(super) password: String,
    pub(super) fingerprint: Fingerprint,
}

impl Credentials {
    pub(crate) fn read(headers: &HeaderMap) -> Result<Self> {
        let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        value.and_then(Self::parse).ok_or_else(|| {
            let reason = "send a RabbitMQ user and its password, with Basic authentication";
            Problem::new(StatusCode::UNAUTHORIZED, reason)
        })
    }

    fn parse(header: &str) -> Option<Self> {
        let (_, encoded) =
            header.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("basic"))?;
        let text = extract::text(&BASE64_STANDARD.decode(encoded.trim()).ok()?);
        // AMQP's login separates the two with a NUL, so one inside could name another user.
        if text.len() > LONGEST || text.contains(char::is_control) {
            return None;
        }
        let (user, password) = text.split_once(':')?;
        let fingerprint = digest(&SHA256, text.as_bytes()).as_ref().try_into().ok()?;
        Some(Self { user: user.into(), password: password.into(), fingerprint })
    }
}
