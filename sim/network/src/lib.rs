//! Which addresses a simulated program may reach. The preloaded library and the command judge by the same rule.

use std::fmt::Display;
use std::fs;
use std::net::{IpAddr, SocketAddr};

/// Set while the network is closed, to the `closed_ports` of [`may_reach`] with commas between them.
pub const CLOSED_PORTS_VARIABLE: &str = "GPUALLOC_SIM_CLOSED_PORTS";

const DNS_PORT: u16 = 53;

/// `closed_ports` are those of this machine that lead elsewhere, as a local proxy's does.
pub fn may_reach(address: SocketAddr, closed_ports: &[u16]) -> bool {
    if is_this_machine(address.ip()) {
        return !closed_ports.contains(&address.port());
    }
    // Launchers look up this machine's own name, which on a cluster only DNS may know.
    address.port() == DNS_PORT && is_name_server(address.ip())
}

pub fn is_this_machine(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_own = || if_addrs::get_if_addrs().is_ok_and(|own| own.iter().any(|interface| interface.ip() == address));
    address.is_loopback() || address.is_unspecified() || is_own()
}

fn is_name_server(address: IpAddr) -> bool {
    let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let mut servers = settings.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
    servers.any(|server| server.parse() == Ok(address.to_canonical()))
}

/// Reads a `sockaddr`. None if it is not an Internet address.
pub fn parse_address(bytes: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?);
    match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
        libc::AF_INET => Some((*bytes.get(4..)?.first_chunk::<4>()?, port).into()),
        libc::AF_INET6 => Some((*bytes.get(8..)?.first_chunk::<16>()?, port).into()),
        _ => None,
    }
}

pub fn refusal(host: impl Display) -> String {
    format!("the program was kept from reaching {host}, since a simulated run's results are junk; --network allows it")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_and_not_its_closed_ports() {
        let reaches = |address: &str| may_reach(address.parse().unwrap(), &[3128]);
        assert!(
            ["127.0.0.1:80", "127.9.9.9:1", "[::1]:80", "0.0.0.0:80", "[::ffff:127.0.0.1]:80"].map(reaches)
                == [true; 5]
        );
        let others =
            ["203.0.113.7:80", "203.0.113.7:53", "[::ffff:203.0.113.7]:80", "[2001:db8::1]:443", "224.0.0.1:9"];
        assert!(others.map(reaches) == [false; 5]);
        assert!(["127.0.0.1:3128", "[::1]:3128", "0.0.0.0:3128"].map(reaches) == [false; 3]);
    }
}
