//! The configuration files of a node.

use std::fs;
use std::path::Path;

use crate::container::CONFIG_DIRECTORY;
use crate::tether::Scratch;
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
    pub(crate) fn write_for_native(&self, home: &Scratch, ports: &Ports) -> Result<()> {
        self.write(home, ports, "127.0.0.1", home.path())
    }

    pub(crate) fn write_for_container(&self, home: &Scratch, ports: &Ports) -> Result<()> {
        self.write(home, ports, "0.0.0.0", Path::new(CONFIG_DIRECTORY))
    }

    /// `seen_as` is the path by which the node knows the files of `home`.
    fn write(&self, home: &Scratch, ports: &Ports, ip: &str, seen_as: &Path) -> Result<()> {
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
        fs::write(home.path().join("rabbitmq.conf"), format!("{config}{}\n", self.config))?;
        fs::write(home.path().join("advanced.config"), ADVANCED_CONFIG)?;
        let external = if self.tls.is_some() { ",rabbitmq_auth_mechanism_ssl" } else { "" };
        let plugins = format!("[rabbitmq_management{external}].\n");
        Ok(fs::write(home.path().join("enabled_plugins"), plugins)?)
    }
}
