//! An HTTP client for one origin. Its errors say whether anything was sent, and it never sends a
//! request twice.

mod early;
mod pool;
mod url;

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, Response, Uri, Version, header, uri::Authority};
use hyper::{
    body::Body as _,
    client::conn::{TrySendError, http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;

use self::{
    early::ReadsOn,
    pool::{Pool, Sender},
};
pub use self::{pool::Reply, url::Url};
use crate::{body::Body, net, policy::grpc};

/// The most that a response's head may take.
const MAX_HEAD: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// What the TLS handshake agrees on. In cleartext, HTTP/2 for gRPC and HTTP/1.1 otherwise.
    Auto,
    Http1,
    Http2,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub url: Url,
    /// Present exactly if the URL asks for TLS.
    pub tls: Option<Arc<ClientConfig>>,
    pub protocol: Protocol,
    pub connect_timeout: Duration,
    pub idle_timeout: Duration,
}

impl Settings {
    pub fn new(url: Url, tls: Option<Arc<ClientConfig>>) -> Self {
        // An idle connection that the upstream closes just as it is reused looks like a crash after
        // the effect. gunicorn closes them after 2 s, so we do it first.
        let (connect_timeout, idle_timeout) = (Duration::from_secs(5), Duration::from_secs(1));
        Self { url, tls, protocol: Protocol::Auto, connect_timeout, idle_timeout }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The upstream has certainly not begun on the request.
    #[error("{0}")]
    Unsent(String),
    #[error("{0}")]
    Broken(String),
}

pub struct Upstream {
    settings: Settings,
    pool: Arc<Pool>,
}

impl Upstream {
    pub fn new(settings: Settings) -> Self {
        Self { pool: Pool::start(settings.idle_timeout), settings }
    }

    pub fn url(&self) -> &Url {
        &self.settings.url
    }

    /// Sends a request whose URI is a path, with the authority in `Host`.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Reply>, Error> {
        let protocol = self.protocol_for(&request);
        self.settings.url.rebase(request.uri_mut()).map_err(unsent)?;
        loop {
            let pooled = self.pool.take(protocol);
            let fresh = pooled.is_none();
            let mut sender = match pooled {
                Some(sender) => sender,
                None => Box::pin(self.connect(protocol)).await?,
            };
            let sent = match &mut sender {
                Sender::Http1(sender) => sender.try_send_request(self.for_http1(request)).await,
                Sender::Http2(sender, _) => {
                    Box::pin(sender.try_send_request(self.for_http2(request)?)).await
                }
            };
            match sent {
                Ok(response) => return Ok(response.map(|body| self.pool.lend(sender, body))),
                // hyper hands a request back only if none of it was written.
                Err(mut error) => match error.take_message() {
                    Some(unwritten) if !fresh => request = unwritten,
                    Some(_) => return Err(unsent(error.into_error())),
                    None => {
                        let error = classify(error);
                        if let Error::Unsent(_) = error {
                            self.pool.retire(&sender);
                        }
                        return Err(error);
                    }
                },
            }
        }
    }

    /// Opens a connection and sends nothing.
    pub async fn inspect(&self) -> Result<(), Error> {
        self.connect(self.settings.protocol).await.map(drop)
    }

    fn protocol_for(&self, request: &Request<Body>) -> Protocol {
        match self.settings.protocol {
            _ if request.headers().contains_key(header::UPGRADE) => Protocol::Http1,
            Protocol::Auto
                if request.version() == Version::HTTP_2 && grpc::is_grpc(request.headers()) =>
            {
                Protocol::Http2
            }
            Protocol::Auto if self.settings.tls.is_none() => Protocol::Http1,
            configured => configured,
        }
    }

    fn for_http1(&self, mut request: Request<Body>) -> Request<Body> {
        *request.version_mut() = Version::HTTP_11;
        let host = self.host(&request);
        if let (Some(_), Some(path)) = (request.uri().authority(), request.uri().path_and_query()) {
            *request.uri_mut() = path.clone().into();
        }
        let takes_body = matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH);
        // hyper declares no length for an empty body, and some servers insist on one.
        if takes_body && request.body().is_end_stream() {
            request.headers_mut().insert(header::CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let headers = request.headers_mut();
        if let Some(host) = host {
            headers.insert(header::HOST, host);
        }
        // TE is about one connection, and must say so (RFC 9110 section 10.1.4).
        if headers.contains_key(header::TE) {
            headers.append(header::CONNECTION, HeaderValue::from_static("te"));
        }
        request
    }

    /// What `Host` must be set to, if the request lacks it.
    fn host(&self, request: &Request<Body>) -> Option<HeaderValue> {
        if request.headers().contains_key(header::HOST) {
            return None;
        }
        request.uri().authority().unwrap_or(&self.settings.url.authority).as_str().parse().ok()
    }

    fn for_http2(&self, mut request: Request<Body>) -> Result<Request<Body>, Error> {
        *request.version_mut() = Version::HTTP_2;
        let host = request.headers_mut().remove(header::HOST);
        let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        uri.scheme = Some(self.settings.url.scheme());
        uri.authority =
            host.or(uri.authority).or_else(|| Some(self.settings.url.authority.clone()));
        *request.uri_mut() = Uri::from_parts(uri).map_err(unsent)?;
        Ok(request)
    }

    async fn connect(&self, protocol: Protocol) -> Result<Sender, Error> {
        let connected = tokio::time::timeout(self.settings.connect_timeout, self.dial(protocol));
        connected.await.unwrap_or_else(|_| Err(Error::Unsent("no connection in time".into())))
    }

    async fn dial(&self, protocol: Protocol) -> Result<Sender, Error> {
        let tls = self.settings.tls.as_deref().cloned().map(|mut tls| {
            let offered: &[&[u8]] = match protocol {
                Protocol::Auto => &[b"h2", b"http/1.1"],
                Protocol::Http1 => &[b"http/1.1"],
                Protocol::Http2 => &[b"h2"],
            };
            tls.alpn_protocols = offered.iter().map(|name| name.to_vec()).collect();
            Arc::new(tls)
        });
        let connection = self.settings.url.address.connect(tls.as_ref()).await.map_err(unsent)?;

        if connection.h2 || protocol == Protocol::Http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.max_header_list_size(MAX_HEAD as u32);
            // One stalled download must not use up the window of the calls beside it.
            builder.initial_stream_window_size(256 << 10).initial_connection_window_size(32 << 20);
            let (sender, driver) =
                builder.handshake(TokioIo::new(connection.io)).await.map_err(unsent)?;
            tokio::spawn(driver);
            return Ok(self.pool.share(sender));
        }
        let mut builder = http1::Builder::new();
        builder.max_buf_size(MAX_HEAD);
        let (sender, driver) =
            builder.handshake(TokioIo::new(ReadsOn::new(connection.io))).await.map_err(unsent)?;
        tokio::spawn(driver.with_upgrades());
        Ok(Sender::Http1(sender))
    }
}

fn unsent(error: impl std::error::Error + 'static) -> Error {
    Error::Unsent(net::explain(&error))
}

/// HTTP/2 can promise that a stream was not processed (RFC 9113 section 8.7).
fn classify(error: TrySendError<Request<Body>>) -> Error {
    let error = error.into_error();
    let cause =
        std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    let unprocessed = cause.is_some_and(|cause| {
        let graceful = cause.is_go_away() && cause.reason() == Some(h2::Reason::NO_ERROR);
        cause.is_remote() && (graceful || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
    });
    if unprocessed { unsent(error) } else { Error::Broken(net::explain(&error)) }
}
