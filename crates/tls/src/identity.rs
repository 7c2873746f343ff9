//! The role that a certificate of the cluster's CA gives its holder. It is a URI among the certificate's
//! subject alternative names:
//!
//! ```text
//! longhaul://node/NAME
//! longhaul://gateway/NAME/KEYSPACE[,KEYSPACE…]
//! longhaul://invited/NAME
//! ```

use std::fmt;

use longhaul_core::Keyspaces;
use rustls::pki_types::CertificateDer;

/// The host name in every node's certificate. Nodes dial each other by it, and then check the identity.
pub const NODE_HOST: &str = "node.longhaul.invalid";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    Node {
        name: String,
    },
    /// It may write to these keyspaces, and do nothing else.
    Gateway {
        name: String,
        keyspace: Keyspaces,
    },
    /// A token. It may ask once for the certificate of this node or gateway, and do nothing else.
    Invited {
        name: String,
    },
}

impl Identity {
    /// Reads the identity of a certificate that TLS has already verified.
    pub fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        crate::Certificate::from_der(certificate)?.identity
    }

    pub fn name(&self) -> &str {
        let (Self::Node { name } | Self::Gateway { name, .. } | Self::Invited { name }) = self;
        name
    }

    pub(crate) fn from_uri(uri: &str) -> Option<Self> {
        match uri.strip_prefix("longhaul://")?.split('/').collect::<Vec<_>>()[..] {
            ["node", name] => Some(Self::Node { name: name.into() }),
            ["invited", name] => Some(Self::Invited { name: name.into() }),
            ["gateway", name, keyspace] => {
                Some(Self::Gateway { name: name.into(), keyspace: keyspace.parse().ok()? })
            }
            _ => None,
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node { name } => write!(f, "longhaul://node/{name}"),
            Self::Invited { name } => write!(f, "longhaul://invited/{name}"),
            Self::Gateway { name, keyspace } => write!(f, "longhaul://gateway/{name}/{keyspace}"),
        }
    }
}
