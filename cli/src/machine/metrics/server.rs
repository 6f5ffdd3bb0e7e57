//! As much of HTTP as a scrape needs. A client that is slow or silent holds up no other.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

pub const DEFAULT_PORT: &str = "9836";

const MOST_CLIENTS: usize = 128;
const LONGEST_REQUEST_BYTES: usize = 16 << 10;
const CLIENT_TIME: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// `HOST:PORT`, or either alone. Without a host it is loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let port = text.strip_prefix(':').unwrap_or(text);
    if port.bytes().all(|byte| byte.is_ascii_digit()) {
        let port: u16 = port.parse().map_err(|_| "a port is from 0 to 65535".to_owned())?;
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().or_else(|_| format!("{text}:{DEFAULT_PORT}").to_socket_addrs());
    let address = found.ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    address.ok_or(format!("expected a port or an address, such as {DEFAULT_PORT} or 0.0.0.0:{DEFAULT_PORT}"))
}

pub fn serve(listener: &TcpListener, metrics: impl Fn() -> Result<String> + Sync) -> ! {
    let (clients, metrics) = (&AtomicUsize::new(0), &metrics);
    thread::scope(|scope| {
        loop {
            // A lack of descriptors or threads is temporary, so the server goes on.
            let Ok((stream, _)) = listener.accept() else {
                thread::sleep(PAUSE_AFTER_FAILURE);
                continue;
            };
            let answer_client = move || {
                let _ = answer(stream, metrics);
                clients.fetch_sub(1, Ordering::Relaxed);
            };
            let is_full = clients.fetch_add(1, Ordering::Relaxed) >= MOST_CLIENTS;
            if is_full || thread::Builder::new().spawn_scoped(scope, answer_client).is_err() {
                clients.fetch_sub(1, Ordering::Relaxed);
            }
        }
    })
}

fn answer(mut stream: TcpStream, metrics: impl Fn() -> Result<String>) -> io::Result<()> {
    let head = read_head(&mut stream)?;
    let mut words = head.split_whitespace();
    let (method, target) = (words.next().unwrap_or(""), words.next().unwrap_or(""));
    let (status, body) = match (method, target.split('?').next()) {
        ("GET" | "HEAD", Some("/" | "/metrics")) => match metrics() {
            Ok(text) => ("200 OK", text),
            Err(error) => ("500 Internal Server Error", format!("{error:#}\n")),
        },
        ("GET" | "HEAD", _) => ("404 Not Found", "The metrics are at /metrics\n".to_owned()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nAllow: GET, HEAD\r\n\
         X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == "HEAD" { "" } else { &body },
    );
    stream.set_write_timeout(Some(CLIENT_TIME))?;
    stream.write_all(response.as_bytes())
}

/// Up to the empty line. Closing with headers unread would reset the connection.
fn read_head(stream: &mut TcpStream) -> io::Result<String> {
    let deadline = Instant::now() + CLIENT_TIME;
    let (mut head, mut chunk) = (String::new(), [0; 2048]);
    while !head.contains("\n\r\n") && !head.contains("\n\n") {
        // A time of zero is refused, which ends the connection.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let length = stream.read(&mut chunk)?;
        if length == 0 || head.len() > LONGEST_REQUEST_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        head += &String::from_utf8_lossy(&chunk[..length]);
    }
    Ok(head)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_on_loopback_unless_it_names_a_host() {
        let parsed = ["9400", ":9400", "0.0.0.0:1", "[::1]:2", "10.0.0.1"].map(|text| parse_address(text).unwrap());
        let expected = ["127.0.0.1:9400", "127.0.0.1:9400", "0.0.0.0:1", "[::1]:2", "10.0.0.1:9836"];
        assert_eq!(parsed.map(|address| address.to_string()), expected);
        assert!(parse_address("70000").is_err() && parse_address("").is_err());
    }
}
