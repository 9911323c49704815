//! The configuration files of a node.

use std::{fs, path::Path};

use crate::{Port, Result, Tls};

/// After a crash, RabbitMQ may dead-letter into a queue that is not back yet, and by default tries
/// again only three minutes later.
const ADVANCED_CONFIG: &str =
    "[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 10000}]}].\n";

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
