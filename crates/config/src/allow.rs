//! The hosts that the tasks of a built-in pool may reach.

use url::Host;

use crate::{error::Result, reader::Field};

/// Compares hosts as URLs do: case, and the way in which an IP address is written, do not count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowList(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    hosts: Hosts,
    /// `None` is any.
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    One(Host),
    /// The text starts with a dot.
    EndingIn(String),
    /// Only whoever connects can tell whether a host is one of them.
    Public,
}

impl AllowList {
    pub(crate) fn read(field: &Field) -> Result<Self> {
        let read_entry = |field: &Field| {
            Entry::parse(&field.address()?).ok_or_else(|| {
                field.error(
                    "must be a name, *.name, *, an IP address or [IPv6], with or without :port",
                )
            })
        };
        field.list(read_entry).map(Self)
    }

    /// Whether `*` covers the port, so that any host is allowed at its public addresses.
    pub fn permits_public(&self, port: u16) -> bool {
        self.0.iter().any(|entry| entry.hosts == Hosts::Public && entry.covers_port(port))
    }

    pub fn has_every_public_host(&self) -> bool {
        self.0.iter().any(|entry| entry.hosts == Hosts::Public)
    }

    /// Whether the host is allowed at any address. It is written as in a URL.
    pub fn permits(&self, host: &str, port: u16) -> bool {
        Host::parse(host).is_ok_and(|host| self.0.iter().any(|entry| entry.covers(&host, port)))
    }
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (text, None),
        };
        if host == "*" {
            return Some(Self { hosts: Hosts::Public, port });
        }
        let parent = host.strip_prefix("*.");
        let name = parent.unwrap_or(host);
        if name.contains('*') {
            return None;
        }
        let hosts = match (Host::parse(name).ok()?, parent) {
            (host, None) => Hosts::One(host),
            (Host::Domain(parent), Some(_)) => Hosts::EndingIn(format!(".{parent}")),
            (_, Some(_)) => return None,
        };
        Some(Self { hosts, port })
    }

    fn covers(&self, host: &Host, port: u16) -> bool {
        let covers_host = match &self.hosts {
            Hosts::One(allowed) => allowed == host,
            Hosts::EndingIn(end) => matches!(host, Host::Domain(name) if name.ends_with(end)),
            Hosts::Public => false,
        };
        covers_host && self.covers_port(port)
    }

    fn covers_port(&self, port: u16) -> bool {
        self.port.is_none_or(|allowed| allowed == port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_every_spelling_of_its_host_and_no_other_host() {
        for (entry, host, port, expected) in [
            ("API.example.com", "api.EXAMPLE.com", 8443, true),
            ("example.com", "api.example.com", 80, false),
            ("example.com", "example.com.test", 80, false),
            ("example.com:443", "example.com", 443, true),
            ("example.com:443", "example.com", 80, false),
            ("*.example.com", "a.b.example.com", 80, true),
            ("*.example.com", "example.com", 80, false),
            ("*.example.com", "notexample.com", 80, false),
            ("*", "example.com", 80, false),
            ("192.0.2.1", "0xc0.0.2.1", 80, true),
            ("192.0.2.1", "3221225986", 80, false),
            ("192.0.2.1", "[::ffff:192.0.2.1]", 80, false),
            ("[2001:db8::1]", "[2001:DB8:0::1]", 80, true),
            ("[2001:db8::1]:80", "[2001:db8::1]", 81, false),
        ] {
            let list = AllowList(vec![Entry::parse(entry).unwrap()]);
            assert_eq!(list.permits(host, port), expected, "{entry} and {host}:{port}");
        }
    }

    #[test]
    fn an_entry_that_could_never_match_as_meant_is_refused() {
        for entry in ["**", "*.", "a*.b", "*.*.b", "*.1", "a:", "a:*", "a:65536", "::1", ":80"] {
            assert_eq!(Entry::parse(entry), None, "{entry}");
        }
    }
}
