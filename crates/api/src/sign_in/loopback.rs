//! RabbitMQ lets some users, such as `guest`, in only from loopback. It sees the dispatcher's address
//! and not the caller's, so the API has to apply that rule itself.

use std::net::IpAddr;

use axum::http::{HeaderMap, StatusCode, header, uri::Authority};

use crate::problem::{Problem, Result};

/// A proxy on this machine passes on requests from anywhere, and says so with one of these.
const PROXY_HEADERS: [&str; 5] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

pub(super) fn require(user: &str, peer: IpAddr, headers: &HeaderMap) -> Result<()> {
    let is_proxied = PROXY_HEADERS.iter().any(|name| headers.contains_key(*name));
    if peer.is_loopback() && !is_proxied && names_loopback(headers) {
        return Ok(());
    }
    let reason = format!(
        "the user {user} may call only from the dispatcher's own machine, at localhost and with no \
         proxy between: add another user to RabbitMQ"
    );
    Err(Problem::new(StatusCode::UNAUTHORIZED, reason))
}

/// A foreign page whose name has been pointed at 127.0.0.1 knows guest's password too.
fn names_loopback(headers: &HeaderMap) -> bool {
    headers.get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host();
            let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
            host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_direct_call_from_and_to_loopback_passes() {
        for (peer, name, value, passes) in [
            ("127.0.0.1", "host", "127.0.0.1:7420", true),
            ("127.0.0.9", "host", "LocalHost", true),
            ("::1", "host", "[::1]:7420", true),
            ("192.0.2.1", "host", "127.0.0.1:7420", false),
            ("2001:db8::1", "host", "localhost", false),
            ("127.0.0.1", "host", "localhost.example:7420", false),
            ("127.0.0.1", "x-forwarded-for", "127.0.0.1", false),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            let verdict = require("guest", peer.parse().unwrap(), &headers);
            assert_eq!(verdict.is_ok(), passes, "{peer} {name}: {value}");
        }
    }
}
