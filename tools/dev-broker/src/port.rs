use std::{
    io,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
};

use tokio::net::TcpSocket;

/// Below the ephemeral ports, so that no outgoing connection takes one while its server is down.
const RANGE: Range<u16> = 16_000..25_000;

/// A free TCP port on loopback, for a server in another process that may be restarted.
///
/// While it lives, no other `Port` on this machine has the same number.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number serves as a lock between processes.
    _claim: UdpSocket,
}

impl Port {
    /// Picks a port.
    pub fn reserve() -> io::Result<Self> {
        let first = rand::random_range(RANGE);
        (first..RANGE.end)
            .chain(RANGE.start..first)
            .find_map(|number| Self::claim(number).ok())
            .ok_or_else(|| io::Error::other(format!("no loopback port in {RANGE:?} is free")))
    }

    /// That very port, if it is free.
    pub(crate) fn claim(number: u16) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let claim = UdpSocket::bind(address)?;
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _claim: claim })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// The port on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
