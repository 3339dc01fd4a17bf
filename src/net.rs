//! Outgoing connections: TCP or a Unix socket, with or without TLS.

use std::{fmt, io, path::PathBuf, sync::Arc};

use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsConnector;

pub trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static> Io for T {}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

pub struct Connection {
    pub io: Box<dyn Io>,
    /// The TLS handshake agreed on HTTP/2.
    pub h2: bool,
}

impl Address {
    /// Reads `host`, `host:port` or `[v6]:port`.
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        let authority: http::uri::Authority = text.parse().ok()?;
        let port = match text.strip_prefix(authority.host())? {
            "" => default_port,
            _ => authority.port_u16()?,
        };
        let host = authority.host().trim_matches(['[', ']']);
        (!host.is_empty()).then(|| Self::Tcp { host: host.into(), port })
    }

    /// Names are resolved anew each time, so that a service that moved is found.
    pub async fn connect(&self, tls: Option<&Arc<ClientConfig>>) -> io::Result<Connection> {
        let (host, port) = match self {
            Self::Tcp { host, port } => (host, *port),
            Self::Unix(path) => {
                return Ok(Connection {
                    io: Box::new(UnixStream::connect(path).await?),
                    h2: false,
                });
            }
        };
        let tcp = TcpStream::connect((host.as_str(), port)).await?;
        tcp.set_nodelay(true)?;
        let Some(tls) = tls else { return Ok(Connection { io: Box::new(tcp), h2: false }) };
        let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
        let stream = Box::pin(TlsConnector::from(tls.clone()).connect(name, tcp)).await?;
        let h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Connection { io: Box::new(stream), h2 })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// An error with its causes, on one line.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
