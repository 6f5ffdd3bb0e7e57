//! Serves the metrics over HTTP. A client that is slow or silent holds up no other.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header, http};
use hyper_util::rt::TokioIo;
use tokio::{net, runtime, task, time};

pub const DEFAULT_PORT: &str = "9836";

/// Without a limit, clients that say nothing would use up the server's descriptors.
const CLIENT_TIME: Duration = Duration::from_secs(10);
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

pub fn serve(listener: TcpListener, metrics: impl Fn() -> Result<String> + 'static) -> Result<Infallible> {
    let (runtime, metrics) = (runtime::Builder::new_current_thread().enable_all().build()?, Rc::new(metrics));
    listener.set_nonblocking(true)?;
    task::LocalSet::new().block_on(&runtime, async {
        let listener = net::TcpListener::from_std(listener)?;
        loop {
            // A lack of descriptors is temporary, so the server goes on.
            let Ok((stream, _)) = listener.accept().await else {
                time::sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            };
            let metrics = metrics.clone();
            let service = service_fn(move |request| std::future::ready(answer(&request, &*metrics)));
            let client = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            task::spawn_local(time::timeout(CLIENT_TIME, client));
        }
    })
}

fn answer(request: &Request<Incoming>, metrics: impl Fn() -> Result<String>) -> http::Result<Response<String>> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/" | "/metrics") => match metrics() {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
        },
        (&Method::GET | &Method::HEAD, _) => (StatusCode::NOT_FOUND, "The metrics are at /metrics\n".to_owned()),
        _ => (StatusCode::METHOD_NOT_ALLOWED, String::new()),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::ALLOW, "GET, HEAD")
        .body(body)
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
