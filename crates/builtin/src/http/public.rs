//! Keeping a request to public addresses.
//!
//! The client connects to exactly what its resolver returns. So a name cannot pass the check with
//! one answer and be reached at another.

use std::{
    error::Error,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    sync::{Arc, LazyLock},
};

use ipnet::IpNet;
use reqwest::dns::{Name, Resolve, Resolving};

/// IANA's special-purpose ranges, multicast, and the one address at which Azure serves metadata.
/// Of IPv6, only those within 2000::/3 need listing.
const NOT_PUBLIC: [&str; 19] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

type LookUp = Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send>>;

/// Resolves a name to those of its addresses that are public.
#[derive(Clone)]
pub(super) struct PublicResolver {
    pub(super) look_up: Arc<dyn Fn(String) -> LookUp + Send + Sync>,
    pub(super) is_public: fn(IpAddr) -> bool,
}

/// It names no address, since a tenant reads it and should not learn the network's.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0} is private, loopback or link-local: the pool's allow list takes only public addresses"
)]
pub(super) struct NotPublic(pub(super) String);

impl PublicResolver {
    pub(super) fn of_the_system() -> Self {
        let look_up = |name: String| -> LookUp {
            Box::pin(async move {
                Ok(tokio::net::lookup_host((name, 0)).await?.map(|it| it.ip()).collect())
            })
        };
        Self { look_up: Arc::new(look_up), is_public }
    }
}

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (found, is_public) = ((self.look_up)(name.as_str().to_owned()), self.is_public);
        Box::pin(async move {
            let mut addresses = found.await?;
            addresses.retain(|&address| is_public(address));
            if addresses.is_empty() {
                return Err(NotPublic(format!("the address of {}", name.as_str())).into());
            }
            Ok(Box::new(addresses.into_iter().map(|ip| SocketAddr::new(ip, 0))) as _)
        })
    }
}

impl NotPublic {
    pub(super) fn behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |&it| it.source()).find_map(|it| it.downcast_ref())
    }
}

fn is_public(address: IpAddr) -> bool {
    static RANGES: LazyLock<[IpNet; NOT_PUBLIC.len()]> =
        LazyLock::new(|| NOT_PUBLIC.map(|range| range.parse().expect("each is a range")));
    let address = match address {
        IpAddr::V6(v6) => match stands_for(v6) {
            Some(v4) => v4.into(),
            None if v6.segments()[0] & 0xe000 == 0x2000 => address,
            None => return false,
        },
        IpAddr::V4(_) => address,
    };
    !RANGES.iter().any(|range| range.contains(&address))
}

/// The IPv4 address that the kernel or a NAT64 gateway would connect to.
fn stands_for(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => Some(Ipv4Addr::from_bits(address.to_bits() as u32)),
        _ => address.to_ipv4_mapped(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_public_only_outside_every_special_range_however_it_is_written() {
        let not_public = "0.0.0.0 0.1.2.3 10.0.0.1 10.255.255.255 100.64.0.0 100.100.100.200 \
            127.0.0.1 127.255.0.9 168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 \
            192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 \
            ::ffff:127.0.0.1 ::ffff:169.254.169.254 64:ff9b::10.0.0.1 64:ff9b:1::1 fc00::1 \
            fd00:ec2::254 fe80::1 fec0::1 ff02::1 2001::1 2001:db8::1 2002:a00:1::";
        for address in not_public.split(' ') {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 169.255.0.0 172.15.255.255 \
            172.32.0.0 192.169.0.0 223.255.255.255 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2001:200::1 \
            2a00::1";
        for address in public.split(' ') {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
