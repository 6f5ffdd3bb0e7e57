//! Refuses the system calls by which a program would reach another machine.
//!
//! A network namespace would be simpler, but Docker gives none, and nobody could reach a server inside it.

use std::mem::offset_of;
use std::net::SocketAddr;
use std::process::Command;
use std::{env, io};

use gpualloc_sim_network::{CLOSED_PORTS_VARIABLE, is_this_machine, may_reach, parse_address, refusal};
use libc::{c_long, mmsghdr, msghdr};
use reqwest::Url;

use super::hub;
use super::notices::Notices;
use super::supervisor::{Call, Handover, Reply, Trap};

/// Each is also read in lower case.
const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
const SOCKS_PORT: u16 = 1080;

pub const TRAPS: [(c_long, Trap); 4] = [
    (libc::SYS_connect, Trap::Always),
    (libc::SYS_sendto, Trap::IfAnyBit { argument: 5, bits: u32::MAX }),
    (libc::SYS_sendmsg, Handover::OTHER_MESSAGES),
    (libc::SYS_sendmmsg, Trap::Always),
];

#[derive(Clone)]
pub struct ClosedNetwork {
    /// Where the user's proxy or Hub listens on this machine. Through either, a program could upload.
    closed_ports: Vec<u16>,
    notices: Notices,
}

impl ClosedNetwork {
    pub fn new(notices: Notices) -> Self {
        let given = proxy_variables().chain([hub::ENDPOINT_VARIABLE.to_owned()]).filter_map(|name| env::var(name).ok());
        Self { closed_ports: given.filter_map(|url| port_on_this_machine(&url)).collect(), notices }
    }

    /// The simulator's preloaded library refuses first, since it knows the host's name.
    pub fn add_to(&self, command: &mut Command) {
        let ports: Vec<String> = self.closed_ports.iter().map(u16::to_string).collect();
        command.env(CLOSED_PORTS_VARIABLE, ports.join(","));
        for name in proxy_variables() {
            command.env_remove(name);
        }
        // A script may set a proxy itself, which could not reach the Hub's gateway.
        command.envs([("NO_PROXY", "*"), ("no_proxy", "*")]);
    }

    pub fn answer(&self, call: &Call) -> io::Result<Reply> {
        for address in destinations(call)?.into_iter().filter_map(|bytes| parse_address(&bytes)) {
            if !may_reach(address, &self.closed_ports) {
                if !is_route_query(call) {
                    self.notices.add(refusal(address));
                }
                return Err(io::Error::from_raw_os_error(libc::ENETUNREACH));
            }
        }
        Ok(Reply::Proceed)
    }
}

fn proxy_variables() -> impl Iterator<Item = String> {
    PROXY_VARIABLES.into_iter().flat_map(|name| [name.to_owned(), name.to_lowercase()])
}

fn port_on_this_machine(url: &str) -> Option<u16> {
    let url = if url.contains("://") { Url::parse(url) } else { Url::parse(&format!("http://{url}")) };
    let addresses = url.ok()?.socket_addrs(|| Some(SOCKS_PORT)).ok()?;
    addresses.iter().find(|address| is_this_machine(address.ip())).map(SocketAddr::port)
}

/// Each as the bytes of a `sockaddr`.
fn destinations(call: &Call) -> io::Result<Vec<Vec<u8>>> {
    let address = |at: u64, size: u32| match at {
        0 => Ok(Vec::new()),
        _ => call.read(at, (size as usize).min(size_of::<libc::sockaddr_in6>())),
    };
    let of_message = |at: u64| {
        let header = call.read(at, size_of::<msghdr>())?;
        let word = |offset: usize| u64::from_ne_bytes(header[offset..].first_chunk().copied().unwrap_or_default());
        address(word(offset_of!(msghdr, msg_name)), word(offset_of!(msghdr, msg_namelen)) as u32)
    };
    let [_, first, second, _, fourth, fifth] = call.arguments;
    match call.number {
        libc::SYS_connect => Ok(vec![address(first, second as u32)?]),
        libc::SYS_sendto => Ok(vec![address(fourth, fifth as u32)?]),
        libc::SYS_sendmsg => Ok(vec![of_message(first)?]),
        _ => {
            let count = (second as u32).min(libc::UIO_MAXIOV as u32).into();
            (0..count).map(|index: u64| of_message(first + index * size_of::<mmsghdr>() as u64)).collect()
        }
    }
}

/// A resolver connects a UDP socket to each address that it has found, only to sort them. That is worth no notice.
fn is_route_query(call: &Call) -> bool {
    let mut protocol = [0; 32];
    let asked = rustix::fs::getxattr(call.link_to(call.integer(0)), "system.sockprotoname", &mut protocol);
    call.number == libc::SYS_connect && asked.is_ok() && protocol.starts_with(b"UDP")
}
