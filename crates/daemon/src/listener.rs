//! Accepting connections, closed by default.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use longhaul_tls::{Authority, Demand, Own, Versions};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::{either::Either, sync::CancellationToken, task::TaskTracker};

use crate::{ConfigError, Reloading};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// A whole site reconnects at once after a restart.
const BACKLOG_CONNECTIONS: u32 = 4096;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListenerConfig {
    pub listen: SocketAddr,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
    #[serde(default)]
    pub allow_plaintext: bool,
    /// By default only on loopback, and there only without `client_ca`.
    pub allow_anonymous: Option<bool>,
    #[serde(default = "default_max_connections")]
    pub max_connections: usize,
}

fn default_max_connections() -> usize {
    20_000
}

/// Who connects, which decides what the listener must demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clients {
    /// They show a bearer token with each request.
    WithTokens { may_speak_http2: bool },
    /// Beyond loopback they need a certificate or a password, unless the config names the exception.
    Devices { have_passwords: bool },
    /// Always mutual TLS 1.3.
    Nodes,
    /// The same, but a certificate that has ended gets in, to be renewed.
    Gateways,
}

pub struct Peer {
    pub address: SocketAddr,
    /// Verified against the listener's `client_ca`.
    pub certificate: Option<CertificateDer<'static>>,
    /// Whether a device may go on with no credentials.
    pub may_be_anonymous: bool,
}

pub struct Listener {
    tcp: TcpListener,
    tls: Option<Reloading<ServerConfig>>,
    allows_anonymous: bool,
    max_connections: usize,
}

impl ListenerConfig {
    /// `section` is this listener's name in the config. `issuer` renews a node's certificate.
    pub fn bind(
        &self,
        section: &str,
        clients: Clients,
        issuer: Option<Arc<Authority>>,
    ) -> Result<Listener, ConfigError> {
        let (tls, max_connections) = (self.load_tls(section, clients, issuer)?, self.max_connections);
        let listen = || {
            let socket = if self.listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(self.listen)?;
            socket.listen(BACKLOG_CONNECTIONS)
        };
        let tcp = listen().map_err(|error| {
            let problem =
                format!("cannot listen on {}: {error}. Free the port, or choose another", self.listen);
            ConfigError::new(format_args!("{section}.listen"), problem)
        })?;
        tracing::info!(tls = tls.is_some(), "{section} listens on {}", self.listen);
        let allows_anonymous = self.allow_anonymous.unwrap_or(!self.is_exposed() && self.client_ca.is_none());
        Ok(Listener { tcp, tls, allows_anonymous, max_connections })
    }

    /// Finds what [`Self::bind`] would refuse, but for a port that is taken.
    pub fn check(&self, section: &str, clients: Clients) -> Result<(), ConfigError> {
        self.load_tls(section, clients, None).map(drop)
    }

    fn is_exposed(&self) -> bool {
        !self.listen.ip().to_canonical().is_loopback()
    }

    fn load_tls(
        &self,
        section: &str,
        clients: Clients,
        issuer: Option<Arc<Authority>>,
    ) -> Result<Option<Reloading<ServerConfig>>, ConfigError> {
        let refuse =
            |key: &str, problem: &str| Err(ConfigError::new(format_args!("{section}.{key}"), problem));
        let (is_exposed, is_mutual) =
            (self.is_exposed(), matches!(clients, Clients::Nodes | Clients::Gateways));
        match (&self.cert, &self.key, &self.client_ca) {
            (Some(_), None, _) => refuse("key", "`cert` is set, so name its private key too"),
            (None, Some(_), _) | (None, _, Some(_)) => refuse("cert", "TLS needs `cert` and `key`: set both"),
            (_, _, None) if is_mutual => {
                refuse("client_ca", "this listener is always mutual TLS: set `cert`, `key` and `client_ca`")
            }
            (None, ..) if is_exposed && !self.allow_plaintext => {
                let remedy = "set `cert` and `key`, or on a closed network `allow_plaintext = true`";
                refuse("listen", &format!("{} is beyond loopback and has no TLS: {remedy}", self.listen))
            }
            (_, _, None)
                if is_exposed
                    && clients == (Clients::Devices { have_passwords: false })
                    && self.allow_anonymous.is_none() =>
            {
                let remedy = "set `client_ca`, add a device with `longhaul-gateway device add`, or on a closed network `allow_anonymous = true`";
                refuse(
                    "listen",
                    &format!("{} is beyond loopback and asks for no credentials: {remedy}", self.listen),
                )
            }
            (None, ..) => Ok(None),
            (Some(cert), Some(key), client_ca) => {
                let versions = if is_mutual { Versions::Tls13 } else { Versions::Tls12And13 };
                let demand = match clients {
                    Clients::Devices { .. } => Demand::ValidIfAny,
                    Clients::Gateways => Demand::EverValid,
                    Clients::WithTokens { .. } | Clients::Nodes => Demand::Valid,
                };
                let paths = [cert, key].into_iter().chain(client_ca).cloned().collect();
                let (own, client_ca) = (Own { issuer, ..Own::new(cert, key) }, client_ca.clone());
                let load = move || {
                    let mut config = longhaul_tls::server_config(
                        &own,
                        client_ca.as_deref().map(|ca| (ca, demand)),
                        versions,
                    )?;
                    if clients == (Clients::WithTokens { may_speak_http2: true }) {
                        Arc::make_mut(&mut config).alpn_protocols =
                            ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
                    }
                    Ok(config)
                };
                Reloading::new(paths, load).map(Some).map_err(|error| ConfigError::in_tls(section, error))
            }
        }
    }
}

impl Listener {
    /// Runs `handle` for each connection until `stop`, and then waits for those that are open.
    pub async fn serve<F>(
        self,
        stop: CancellationToken,
        handle: impl Fn(Stream, Peer) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let (handle, connections) = (Arc::new(handle), TaskTracker::new());
        while let Some(accepted) = stop.run_until_cancelled(self.tcp.accept()).await {
            let (tcp, address) = match accepted {
                Ok((_, address)) if connections.len() >= self.max_connections => {
                    tracing::warn!("refused {address}: `max_connections` is {}", self.max_connections);
                    continue;
                }
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let (handle, stop, may_be_anonymous) = (handle.clone(), stop.clone(), self.allows_anonymous);
            let tls = self.tls.as_ref().map(|config| TlsAcceptor::from(config.get()));
            connections.spawn(async move {
                // Boxed, or the handshake's state would weigh on every connection for life.
                let opening = Box::pin(stop.run_until_cancelled(open(tcp, tls))).await;
                match opening {
                    Some(Ok((stream, certificate))) => {
                        handle(stream, Peer { address, certificate, may_be_anonymous }).await
                    }
                    Some(Err(error)) => tracing::warn!("refused {address}: {error}{}", hint_for(&error)),
                    None => {}
                }
            });
        }
        drop(self.tcp);
        connections.close();
        connections.wait().await;
    }
}

/// For the usual mistakes in setting up a client.
fn hint_for(error: &std::io::Error) -> &'static str {
    use rustls::{AlertDescription, CertificateError, Error};
    match error.get_ref().and_then(|error| error.downcast_ref()) {
        Some(Error::InvalidMessage(_)) => ". This port takes only TLS",
        Some(Error::AlertReceived(AlertDescription::UnknownCA)) => {
            ". The client does not trust the CA of this listener's `cert`"
        }
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            ". `client_ca` has not signed the client's certificate"
        }
        Some(Error::InvalidCertificate(CertificateError::Other(_))) => {
            ". A client's certificate must be X.509 version 3, and no CA's"
        }
        _ => "",
    }
}

async fn open(
    tcp: TcpStream,
    tls: Option<TlsAcceptor>,
) -> std::io::Result<(Stream, Option<CertificateDer<'static>>)> {
    tcp.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok((Either::Left(tcp), None)) };
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(tcp)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
    Ok((Either::Right(Box::new(stream)), certificate))
}
