//! This machine's own IP address, for when players are told a name.
//!
//! It comes from the kernel's tables. The name is never looked up, since DNS may be down, or point to a NAT gateway.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use crate::cli::PublicAddress;

/// The IP address that Pods report as their host's.
pub(super) fn of(address: &PublicAddress) -> IpAddr {
    // A kernel without IPv4 or IPv6 lacks that table.
    let table = |name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    match address {
        PublicAddress::Ip(ip) => *ip,
        PublicAddress::Name(name) if name == "localhost" => Ipv4Addr::LOCALHOST.into(),
        PublicAddress::Name(_) => choose(&table("route"), &table("fib_trie"), &table("if_inet6")),
    }
}

/// An IPv4 address of the default route's interface, or else a global IPv6 one, or else any.
fn choose(route: &str, fib_trie: &str, if_inet6: &str) -> IpAddr {
    let routes: Vec<_> = route.lines().filter_map(Route::parse).collect();
    let default = routes.iter().find(|route| route.mask == 0);
    // No table names an address's interface. That of a bridge or a VPN shows by the route to its network.
    let is_on_default = |address: &Ipv4Addr| {
        let narrowest =
            routes.iter().filter(|route| route.is_direct && route.covers(*address)).max_by_key(|it| it.mask);
        default.is_some_and(|default| narrowest.is_none_or(|route| route.interface == default.interface))
    };
    let outward = local_ipv4(fib_trie).find(is_on_default).map(IpAddr::from);
    let global_ipv6 = || if_inet6.lines().find_map(global_ipv6).map(IpAddr::from);
    let any = || local_ipv4(fib_trie).next().unwrap_or(Ipv4Addr::LOCALHOST).into();
    outward.or_else(global_ipv6).unwrap_or_else(any)
}

struct Route<'a> {
    interface: &'a str,
    network: u32,
    mask: u32,
    /// It has no gateway.
    is_direct: bool,
}

impl<'a> Route<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let bits = |hex| u32::from_str_radix(hex, 16).ok().map(u32::from_be);
        let [interface, network, gateway, _, _, _, _, mask, ..] = *Vec::from_iter(line.split_whitespace()) else {
            return None;
        };
        Some(Self { interface, network: bits(network)?, mask: bits(mask)?, is_direct: bits(gateway)? == 0 })
    }

    fn covers(&self, address: Ipv4Addr) -> bool {
        address.to_bits() & self.mask == self.network
    }
}

fn local_ipv4(fib_trie: &str) -> impl Iterator<Item = Ipv4Addr> {
    let mut leaf: Option<Ipv4Addr> = None;
    let addresses = fib_trie.lines().map(str::trim).filter_map(move |line| {
        if let Some(address) = line.strip_prefix("|-- ") {
            leaf = address.parse().ok();
        }
        leaf.filter(|_| line == "/32 host LOCAL")
    });
    addresses.filter(|address| !address.is_loopback() && !address.is_link_local())
}

fn global_ipv6(line: &str) -> Option<Ipv6Addr> {
    let [address, _, _, "00", ..] = *Vec::from_iter(line.split_whitespace()) else { return None };
    u128::from_str_radix(address, 16).ok().map(Ipv6Addr::from_bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(interface: &str, addresses: [[u8; 4]; 3]) -> String {
        let [network, gateway, mask] = addresses.map(u32::from_ne_bytes);
        format!("{interface}\t{network:08X}\t{gateway:08X}\t0001\t0\t0\t0\t{mask:08X}\t0\t0\t0\n")
    }

    #[test]
    fn the_default_routes_address_wins_over_loopback_and_bridges() {
        let default = route("eth0", [[0; 4], [198, 51, 100, 1], [0; 4]]);
        let bridge = route("docker0", [[172, 17, 0, 0], [0; 4], [255, 255, 0, 0]]);
        let leaf = |address| format!("   |-- {address}\n      /32 host LOCAL\n");
        let inner = leaf("127.0.0.1") + "   |-- 172.17.0.0\n      /16 link UNICAST\n" + &leaf("172.17.0.1");
        let link_local = "fe800000000000000000000000000001 02 40 20 80     eth0\n";
        let global = format!("{link_local}20010db8000000000000000000000007 02 40 00 80     eth0\n");

        let chosen = [
            choose(&(default + &bridge), &(inner.clone() + &leaf("203.0.113.7")), &global),
            choose(&bridge, &inner, &global),
            choose(&bridge, &inner, link_local),
            choose("", "", ""),
        ];

        assert_eq!(chosen.map(|ip| ip.to_string()), ["203.0.113.7", "2001:db8::7", "172.17.0.1", "127.0.0.1"]);
    }
}
