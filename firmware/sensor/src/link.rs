//! The way to a gateway.

use embedded_io_async::{ErrorKind, Read, Write};

/// What the board provides: TCP, a modem or a serial line.
pub trait Network {
    type Stream<'a>: Read + Write
    where
        Self: 'a;

    /// A new stream to the gateway. The one before has been dropped.
    async fn connect(&mut self) -> Result<Self::Stream<'_>, ErrorKind>;
}

/// A [`Network`] and the choice of how to protect it: `Tls`, or [`Plain`].
pub trait Link {
    async fn open(&mut self) -> Result<impl Read + Write, LinkError>;
}

/// No TLS. Anyone on the network can read the samples, or acknowledge them in the gateway's place.
pub struct Plain<N>(pub N);

/// Why a connection ended. The samples stay queued, and the device tries again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the network failed: {0}")]
    Network(ErrorKind),
    #[error("the gateway did not answer in time")]
    Timeout,
    #[error("the connection was closed")]
    Closed,
    #[error("the server did not prove to be the gateway: check the CA and the gateway's name")]
    Untrusted,
    #[error("the TLS handshake failed: check the port, and the device's certificate")]
    Handshake,
    #[error("the server does not answer as a Longhaul gateway does")]
    Protocol,
    #[error(
        "the gateway refused with the MQTT reason code {0:#04x}: its list of unreadable messages says why"
    )]
    Refused(u8),
    #[error(transparent)]
    Queue(#[from] crate::Error),
}

impl<N: Network> Link for Plain<N> {
    async fn open(&mut self) -> Result<impl Read + Write, LinkError> {
        self.0.connect().await.map_err(LinkError::Network)
    }
}
