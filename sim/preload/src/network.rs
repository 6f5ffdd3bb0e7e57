//! Refuses to look up or reach another machine while the network is closed.
//!
//! The command refuses the system calls too, but it sees no host's name, and not every kernel lets it see the calls.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::OnceLock;
use std::{env, iter, slice};

use gpualloc_sim_network::{CLOSED_PORTS_VARIABLE, is_this_machine, may_reach, parse_address, refusal};
use libc::{addrinfo, sockaddr, socklen_t};

use crate::next::next;

/// None if the network is open. It is read at the start, since the program may change its environment.
pub fn closed_ports() -> Option<&'static [u16]> {
    static PORTS: OnceLock<Option<Vec<u16>>> = OnceLock::new();
    let parse = |ports: String| ports.split(',').filter_map(|port| port.parse().ok()).collect();
    PORTS.get_or_init(|| env::var(CLOSED_PORTS_VARIABLE).ok().map(parse)).as_deref()
}

#[unsafe(no_mangle)]
extern "C" fn getaddrinfo(
    name: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
) -> c_int {
    let result = next!(getaddrinfo: extern "C" fn(_, _, _, _) -> c_int)(name, service, hints, found);
    // SAFETY: the caller passed what `getaddrinfo` takes, and after a success `found` leads to a list.
    unsafe {
        let only_parses = hints.as_ref().is_some_and(|hints| hints.ai_flags & libc::AI_NUMERICHOST != 0);
        if closed_ports().is_none() || name.is_null() || only_parses {
            return result;
        }
        let name = CStr::from_ptr(name).to_string_lossy();
        let list = iter::successors((result == 0).then(|| (*found).as_ref()).flatten(), |entry| entry.ai_next.as_ref());
        let mut addresses = list.filter_map(|entry| read(entry.ai_addr, entry.ai_addrlen));
        if addresses.any(|address| is_this_machine(address.ip())) || !may_be_another_machine(&name) {
            return result;
        }
        tell(name);
        if result == 0 {
            libc::freeaddrinfo(*found);
        }
    }
    libc::EAI_NONAME
}

/// Launchers ask for this machine's own name in vain, and an address is judged when it is used.
fn may_be_another_machine(name: &str) -> bool {
    let own = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let is_own = [own.trim(), "localhost", ""].iter().any(|own| own.split('.').next() == name.split('.').next());
    !is_own && name.parse::<IpAddr>().is_err()
}

#[unsafe(no_mangle)]
extern "C" fn connect(socket: c_int, address: *const sockaddr, size: socklen_t) -> c_int {
    if refuses(address, size) { -1 } else { next!(connect: extern "C" fn(_, _, _) -> c_int)(socket, address, size) }
}

#[unsafe(no_mangle)]
extern "C" fn sendto(
    socket: c_int,
    data: *const c_void,
    bytes: usize,
    flags: c_int,
    address: *const sockaddr,
    size: socklen_t,
) -> isize {
    if refuses(address, size) {
        return -1;
    }
    next!(sendto: extern "C" fn(_, _, _, _, _, _) -> isize)(socket, data, bytes, flags, address, size)
}

/// If so, it sets `errno`.
fn refuses(address: *const sockaddr, size: socklen_t) -> bool {
    let Some(closed_ports) = closed_ports() else { return false };
    let Some(address) = read(address, size).filter(|&address| !may_reach(address, closed_ports)) else { return false };
    tell(address);
    // SAFETY: every thread has an `errno`.
    unsafe { *libc::__errno_location() = libc::ENETUNREACH };
    true
}

fn read(address: *const sockaddr, size: socklen_t) -> Option<SocketAddr> {
    let size = (size as usize).min(size_of::<libc::sockaddr_in6>());
    // SAFETY: the caller of the C function vouches for that many bytes.
    (!address.is_null()).then(|| parse_address(unsafe { slice::from_raw_parts(address.cast(), size) })).flatten()
}

/// cli/src/protect/notices.rs shows it to the user.
fn tell(host: impl Display) {
    let Some(scratch) = env::var_os("GPUALLOC_SIM_SCRATCH") else { return };
    let notices = File::options().append(true).open(Path::new(&scratch).join("notices"));
    let _ = notices.and_then(|mut notices| notices.write_all(format!("{}\n", refusal(host)).as_bytes()));
}
