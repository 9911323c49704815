//! Where a broker's management API is.

use std::net::IpAddr;

use url::Url;

use crate::{Error, Result};

/// The management URL, with the credentials of `amqp` unless `given` has its own.
///
/// A guess stays on the broker's host, and has TLS if the broker's URL has.
pub(crate) fn of(amqp: &Url, given: Option<&str>) -> Result<Url> {
    let host = amqp.host_str().unwrap_or_default();
    let guess = match (amqp.scheme(), amqp.port()) {
        ("amqp", None | Some(5672)) => format!("http://{host}:15672"),
        (_, None | Some(5671)) => format!("https://{host}:15671"),
        ("amqp", Some(port)) => format!("http://{host}:{}", port.saturating_add(1)),
        (_, Some(port)) => format!("https://{host}:{}", port.saturating_add(1)),
    };
    let mut url = parse_url(given.unwrap_or(&guess))?;
    if url.username().is_empty() {
        let user = Some(amqp.username()).filter(|user| !user.is_empty());
        set_credentials(&mut url, user.unwrap_or("guest"), amqp.password().unwrap_or("guest"));
    }
    Ok(url)
}

/// Whether the guessed address can be trusted with a password. On another machine, the port after an
/// unusual one may well lead to someone else's broker.
pub fn is_safe_to_guess(amqp: &Url) -> bool {
    let host = amqp.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let usual = if amqp.scheme() == "amqps" { 5671 } else { 5672 };
    is_loopback || amqp.port().is_none_or(|port| port == usual)
}

/// Checks the form of a management URL.
pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or(Error::BadUrl)
}

/// Puts a user and a password into a URL that has a host.
pub fn set_credentials(url: &mut Url, user: &str, password: &str) {
    // These fail only without a host.
    let _ = url.set_username(user);
    let _ = url.set_password(Some(password));
}

pub(crate) fn without_credentials(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unusual_port_allows_a_guess_only_on_this_machine() {
        let is_safe = |url| is_safe_to_guess(&Url::parse(url).unwrap());
        let safe = ["amqp://mq", "amqps://mq:5671", "amqp://127.0.0.1:6000", "amqp://[::1]:6000"];
        assert!(safe.into_iter().all(is_safe));
        assert!(!["amqp://mq:6000", "amqps://10.0.0.1:5672"].into_iter().any(is_safe));
    }

    #[test]
    fn the_management_url_follows_from_the_broker_url_unless_given() {
        for (amqp, given, expected) in [
            ("amqp://mq", None, "http://guest:guest@mq:15672/"),
            ("amqp://a:p%40ss@mq:5672/x", None, "http://a:p%40ss@mq:15672/"),
            ("amqp://a:b@[::1]:6000", None, "http://a:b@[::1]:6001/"),
            ("amqps://a:b@mq", None, "https://a:b@mq:15671/"),
            ("amqp://a:b@mq", Some("https://admin/mq"), "https://a:b@admin/mq"),
            ("amqp://a:b@mq", Some("http://c:d@admin"), "http://c:d@admin/"),
        ] {
            assert_eq!(of(&Url::parse(amqp).unwrap(), given).unwrap().as_str(), expected);
        }
    }
}
