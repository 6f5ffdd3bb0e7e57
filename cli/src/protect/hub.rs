//! The program's only way to the Hugging Face Hub: a server on loopback that passes on requests which read.
//!
//! A proxy could not tell a read from an upload, since both are encrypted. So the program is given this as its
//! `HF_ENDPOINT`, and gpualloc makes each request again, to the user's endpoint and through the user's proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, Response};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Method, StatusCode, Url, redirect};

use super::notices::Notices;

pub const ENDPOINT_VARIABLE: &str = "HF_ENDPOINT";
const USUAL_ENDPOINT: &str = "https://huggingface.co";
/// Python's clients read these, beside the `SSL_CERT_FILE` that every client does.
const CERTIFICATE_VARIABLES: [&str; 2] = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

/// Only the redirect to a large file has these.
const FILE_HEADERS: [&str; 3] = ["x-repo-commit", "x-linked-etag", "x-linked-size"];
const MOST_REDIRECTS: usize = 10;
const LONGEST_REQUEST_BYTES: u64 = 16 << 20;
const CONNECT_TIME: Duration = Duration::from_secs(10);

pub struct Gateway {
    listener: TcpListener,
    relay: Relay,
}

struct Relay {
    endpoint: String,
    own_origin: String,
    /// Starts every path, so that the machine's other users cannot borrow this user's proxy.
    secret: String,
    client: OnceLock<Result<Client, String>>,
    notices: Notices,
}

struct Request {
    method: Method,
    /// With its query, after the secret.
    path: String,
    headers: HeaderMap,
}

impl Gateway {
    pub fn bind(notices: Notices) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let given = env::var(ENDPOINT_VARIABLE).ok().filter(|given| !given.is_empty());
        let endpoint = given.as_deref().unwrap_or(USUAL_ENDPOINT).trim_end_matches('/').to_owned();
        let mut secret = [0; 16];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
        let secret = format!("/{:032x}", u128::from_ne_bytes(secret));
        let own_origin = format!("http://{}", listener.local_addr()?);
        Ok(Self { listener, relay: Relay { endpoint, own_origin, secret, client: OnceLock::new(), notices } })
    }

    pub fn add_to(&self, command: &mut Command) {
        command.env(ENDPOINT_VARIABLE, self.relay.own_endpoint());
        // Xet fetches from hosts of its own. The Hub serves the same files over plain HTTP.
        command.envs([("HF_HUB_DISABLE_XET", "1"), ("HF_HUB_DISABLE_TELEMETRY", "1")]);
    }

    pub fn serve(self) -> io::Result<()> {
        let relay = Arc::new(self.relay);
        let serve = move || {
            for stream in self.listener.incoming().map_while(Result::ok) {
                let relay = relay.clone();
                let _ = thread::Builder::new().spawn(move || relay.answer(&stream));
            }
        };
        thread::Builder::new().spawn(serve).map(drop)
    }
}

impl Relay {
    fn own_endpoint(&self) -> String {
        format!("{}{}", self.own_origin, self.secret)
    }

    fn answer(&self, mut stream: &TcpStream) -> Result<()> {
        let mut input = BufReader::new(stream).take(LONGEST_REQUEST_BYTES);
        let request = Request::read(&mut input, &self.secret)?;
        let host = Url::parse(&self.endpoint).ok().and_then(|url| url.host_str().map(str::to_owned));
        let host = host.unwrap_or_else(|| ENDPOINT_VARIABLE.to_owned());
        let fetched = if request.only_reads() {
            let mut body = Vec::new();
            input.by_ref().take(request.body_bytes()).read_to_end(&mut body)?;
            let unreachable = |error| (StatusCode::BAD_GATEWAY, format!("cannot reach {host}: {error}"));
            self.fetch(&request, &body).map_err(|error| unreachable(error.root_cause().to_string()))
        } else {
            let message = format!(
                "the program was kept from writing to {host}, since a simulated run's results are junk; --network \
                 allows it"
            );
            Err((StatusCode::FORBIDDEN, message))
        };
        match fetched {
            Ok((status, headers, mut response)) => {
                write_head(stream, status, &headers)?;
                io::copy(&mut response, &mut stream)?;
            }
            Err((status, message)) => {
                self.notices.add(&message);
                let shown = HeaderValue::try_from(format!("gpualloc: {message}"))?;
                let headers = [(HeaderName::from_static("x-error-message"), shown), (header::CONTENT_LENGTH, 0.into())];
                write_head(stream, status, &HeaderMap::from_iter(headers))?;
            }
        }
        // Closing with an upload unread would reset the connection, and the client would never see the refusal.
        stream.shutdown(Shutdown::Write)?;
        io::copy(&mut input.into_inner(), &mut io::sink())?;
        Ok(())
    }

    /// Follows redirects, since the program cannot reach the hosts that they name.
    fn fetch(&self, request: &Request, body: &[u8]) -> Result<(StatusCode, HeaderMap, Response)> {
        let client = self.client.get_or_init(|| client().map_err(|error| error.to_string()));
        let client = client.as_ref().map_err(|error| anyhow!("{error}"))?;
        let mut url = Url::parse(&format!("{}{}", self.endpoint, request.path))?;
        let (mut asked, mut of_file) = (request.headers.clone(), HeaderMap::new());
        for _ in 0..MOST_REDIRECTS {
            let sent = client.request(request.method.clone(), url.clone()).headers(asked.clone());
            let response = if body.is_empty() { sent } else { sent.body(body.to_vec()) }.send()?;
            let mut headers = without_connection_headers(response.headers().clone());
            for name in FILE_HEADERS {
                of_file.extend(headers.get(name).map(|value| (HeaderName::from_static(name), value.clone())));
            }
            let Some(location) = headers.remove(header::LOCATION).filter(|_| response.status().is_redirection()) else {
                headers.extend(of_file);
                if let Some(next_page) = headers.get_mut(header::LINK) {
                    *next_page = self.through_gateway(next_page.to_str()?).try_into()?;
                }
                return Ok((response.status(), headers, response));
            };
            // The address of a large file may be signed for GET alone, and the redirect says all that HEAD asks.
            if let Some(size) = of_file.get("x-linked-size").cloned().filter(|_| request.method == Method::HEAD) {
                of_file.insert(header::CONTENT_LENGTH, size);
                return Ok((StatusCode::OK, of_file, response));
            }
            let next = url.join(location.to_str()?)?;
            if next.origin() != url.origin() {
                asked.remove(header::AUTHORIZATION);
                asked.remove(header::COOKIE);
            }
            url = next;
        }
        bail!("it redirects without end")
    }

    /// A mirror may pass on links that name the Hub itself.
    fn through_gateway(&self, links: &str) -> String {
        links.replace(&self.endpoint, &self.own_endpoint()).replace(USUAL_ENDPOINT, &self.own_endpoint())
    }
}

impl Request {
    fn read(input: &mut impl BufRead, secret: &str) -> Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(input.read_until(b'\n', &mut head)? > 0, "the request ends early");
        }
        let mut room = [httparse::EMPTY_HEADER; 100];
        let mut parsed = httparse::Request::new(&mut room);
        parsed.parse(&head)?;
        let path = parsed.path.and_then(|path| path.strip_prefix(secret)).filter(|path| path.starts_with('/'));
        let header = |header: &httparse::Header| Ok((header.name.try_into()?, header.value.try_into()?));
        Ok(Self {
            method: parsed.method.unwrap_or_default().parse()?,
            path: path.context("the request is not the program's")?.to_owned(),
            headers: without_connection_headers(parsed.headers.iter().map(header).collect::<Result<_>>()?),
        })
    }

    fn body_bytes(&self) -> u64 {
        self.headers.get(header::CONTENT_LENGTH).and_then(|size| size.to_str().ok()?.parse().ok()).unwrap_or(0)
    }

    /// The Hub's one query that is a POST is `/api/TYPE/OWNER/NAME/paths-info/REVISION`, which data sets need.
    fn only_reads(&self) -> bool {
        let segments: Vec<&str> = self.path.split(['?', '#']).next().unwrap_or_default().split('/').collect();
        let is_query = matches!(segments[..], ["", "api", "models" | "datasets" | "spaces", _, _, "paths-info", _]);
        matches!(self.method, Method::GET | Method::HEAD) || (self.method == Method::POST && is_query)
    }
}

fn without_connection_headers(mut headers: HeaderMap) -> HeaderMap {
    for name in ["connection", "keep-alive", "transfer-encoding", "upgrade", "host"] {
        headers.remove(name);
    }
    headers
}

fn write_head(mut stream: &TcpStream, status: StatusCode, headers: &HeaderMap) -> io::Result<()> {
    let mut head = format!("HTTP/1.1 {status}\r\nconnection: close\r\n").into_bytes();
    for (name, value) in headers {
        head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    stream.write_all(&head)
}

/// It trusts whom the program's own client would: the system's list, the user's, and Mozilla's, which `certifi` has.
fn client() -> reqwest::Result<Client> {
    #[allow(deprecated, reason = "the other provider is a large C library, which a wheel for an old glibc must build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let files = CERTIFICATE_VARIABLES.into_iter().filter_map(env::var_os);
    let users = files.flat_map(|file| rustls_native_certs::load_certs_from_paths(Some(Path::new(&file)), None).certs);
    let all = users.chain(rustls_native_certs::load_native_certs().certs);
    let all = all.chain(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned());
    let usable = all.filter(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
    let builder = Client::builder().tls_certs_only(usable.filter_map(|root| Certificate::from_der(&root).ok()));
    builder.redirect(redirect::Policy::none()).timeout(None).connect_timeout(CONNECT_TIME).build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_could_write_is_told_from_one_that_reads() {
        let reads =
            |line: &str| Request::read(&mut format!("{line} HTTP/1.1\r\n\r\n").as_bytes(), "/s").unwrap().only_reads();
        assert!(reads("GET /s/a/b/resolve/main/x") && reads("POST /s/api/datasets/a/b/paths-info/main?expand=1"));
        for line in [
            "PUT /s/a/b/resolve/main/x",
            "DELETE /s/api/models/a/b/paths-info/main",
            "POST /s/api/models/a/b/commit/paths-info",
            "POST /s/api/models/a/paths-info/commit/main",
            "POST /s/api/models/a/b/paths-info/../commit/main",
            "POST /s/api/repos/create?/a/paths-info/main",
        ] {
            assert!(!reads(line), "{line}");
        }
        assert!(Request::read(&mut &b"GET /other/a HTTP/1.1\r\n\r\n"[..], "/s").is_err());
        assert!(Request::read(&mut &b"GET /s.example.org/a HTTP/1.1\r\n\r\n"[..], "/s").is_err());
    }
}
