//! The configuration files of a node.

use std::{fs, io, path::Path};

use crate::{Error, Port, Result, Tls};

/// After a crash, RabbitMQ may dead-letter into a queue that is not back yet, and by default tries
/// again only three minutes later.
const ADVANCED_CONFIG: &str =
    "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 10000}]}].\n";

const USUAL_AMQP_PORT: u16 = 5672;
const USUAL_MANAGEMENT_PORT: u16 = 15672;

/// How a private broker differs from a stock one.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// More lines for `rabbitmq.conf`.
    pub config: String,
    /// Adds a TLS listener. Its certificates are made with the `openssl` program.
    pub tls: Option<Tls>,
}

#[derive(Debug)]
pub(crate) struct Ports {
    pub(crate) amqp: Port,
    pub(crate) amqps: Port,
    pub(crate) management: Port,
}

impl Ports {
    pub(crate) fn reserve() -> Result<Self> {
        Ok(Self { amqp: Port::reserve()?, amqps: Port::reserve()?, management: Port::reserve()? })
    }

    /// With AMQP on `wanted`, where 0 is any free port. If none is wanted, it is on the first free
    /// one of `last` and the usual one.
    pub(crate) fn for_development(wanted: Option<u16>, last: Option<u16>) -> Result<Self> {
        let preferred = match wanted {
            Some(0) => vec![],
            Some(port) => return Self::guessable(Self::claim(port)?),
            None => last.into_iter().chain([USUAL_AMQP_PORT]).collect(),
        };
        let preferred = preferred.into_iter().map(Self::claim);
        let any = std::iter::repeat_with(|| Ok(Port::reserve()?)).take(100);
        let found = preferred.chain(any).find_map(|amqp| Self::guessable(amqp.ok()?).ok());
        Ok(found.ok_or_else(|| io::Error::other("no two neighbouring loopback ports are free"))?)
    }

    /// With the management API where the commands look for it, given only the broker's URL.
    fn guessable(amqp: Port) -> Result<Self> {
        let management = Self::claim(match amqp.number() {
            USUAL_AMQP_PORT => USUAL_MANAGEMENT_PORT,
            other => other.saturating_add(1),
        })?;
        Ok(Self { amqp, amqps: Port::reserve()?, management })
    }

    fn claim(port: u16) -> Result<Port> {
        Port::claim(port).map_err(|reason| Error::Port { port, reason })
    }
}

impl Options {
    /// Writes them into `home`, which the node knows by the path `seen_as`.
    pub(crate) fn write(&self, home: &Path, ports: &Ports, ip: &str, seen_as: &Path) -> Result<()> {
        let mut config = format!(
            "listeners.tcp.1 = {ip}:{}\n\
             management.tcp.ip = {ip}\n\
             management.tcp.port = {}\n\
             loopback_users.guest = false\n",
            ports.amqp.number(),
            ports.management.number(),
        );
        if let Some(tls) = self.tls {
            config += &format!("listeners.ssl.1 = {ip}:{}\n", ports.amqps.number());
            config += &tls.config(seen_as);
        }
        fs::write(home.join("rabbitmq.conf"), format!("{config}{}\n", self.config))?;
        fs::write(home.join("advanced.config"), ADVANCED_CONFIG)?;
        let external = if self.tls.is_some() { ",rabbitmq_auth_mechanism_ssl" } else { "" };
        let plugins = format!("[rabbitmq_management{external}].\n");
        Ok(fs::write(home.join("enabled_plugins"), plugins)?)
    }
}
