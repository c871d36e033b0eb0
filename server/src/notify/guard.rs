//! Keeps tenants' destinations away from the server's own networks.
//!
//! The check is made on the very addresses that are then connected to, so a name whose answer changes
//! gains nothing. The client follows no redirect and uses no proxy.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use ipnet::IpNet;
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// IANA's special-purpose blocks. Of IPv6, only 2000::/3 is global at all.
static RESERVED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
     192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split_whitespace()
        .filter_map(|block| block.parse().ok())
        .collect()
});
const NAT64: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

#[derive(Clone)]
pub struct Guard {
    allowed: Arc<[IpNet]>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "it leads to a loopback, private or link-local address, which the operator can permit with --allow-destination"
)]
pub struct Forbidden;

impl Guard {
    pub fn new(allowed: &[IpNet]) -> Self {
        Self { allowed: allowed.into() }
    }

    fn check(&self, address: IpAddr) -> Result<(), Forbidden> {
        let address = match address.to_canonical() {
            IpAddr::V6(own) if own.segments().starts_with(&NAT64) => {
                Ipv4Addr::from_bits(own.to_bits() as u32).into()
            }
            plain => plain,
        };
        let is_in = |blocks: &[IpNet]| blocks.iter().any(|block| block.contains(&address));
        if is_in(&RESERVED) && !is_in(&self.allowed) { Err(Forbidden) } else { Ok(()) }
    }

    /// An address in a URL never reaches the resolver.
    pub fn check_literal(&self, url: &Url) -> Result<(), Forbidden> {
        let literal = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse().ok());
        literal.map_or(Ok(()), |address| self.check(address))
    }

    /// Those of the name's addresses that may be used.
    pub async fn addresses(
        &self,
        name: &str,
    ) -> std::io::Result<Result<Vec<SocketAddr>, Forbidden>> {
        let found = tokio::net::lookup_host((name, 0)).await?;
        let allowed = Vec::from_iter(found.filter(|own| self.check(own.ip()).is_ok()));
        Ok(if allowed.is_empty() { Err(Forbidden) } else { Ok(allowed) })
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            Ok(Box::new(guard.addresses(name.as_str()).await??.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It only reads the text, and connects to nothing.
    fn passes(allowed: &[IpNet], host: &str) -> bool {
        Guard::new(allowed).check_literal(&format!("http://{host}/").parse().unwrap()).is_ok()
    }

    #[test]
    fn inner_addresses_are_refused_however_they_are_written() {
        assert_eq!(RESERVED.len(), 21);
        let inner = "127.0.0.1 127.1 2130706433 0x7f.1 0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.0.1 100.64.0.1 \
                     255.255.255.255 [::] [::1] [::ffff:127.0.0.1] [::7f00:1] [64:ff9b::a00:1] [2002:7f00:1::] [fe80::1] [fd00::1]";
        inner.split_whitespace().for_each(|host| assert!(!passes(&[], host), "{host}"));
        for host in ["172.32.0.1", "[2600::1]", "[64:ff9b::ac20:1]"] {
            assert!(passes(&[], host), "{host}");
        }
    }

    #[test]
    fn the_operator_opens_only_what_is_named() {
        let allowed = ["10.1.0.0/16".parse().unwrap()];
        assert!(passes(&allowed, "10.1.2.3") && passes(&allowed, "[::ffff:10.1.2.3]"));
        assert!(!passes(&allowed, "10.2.0.1") && !passes(&allowed, "127.0.0.1"));
    }
}
