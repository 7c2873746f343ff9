//! Who is who: certificates and what they allow, the authorities that sign them, and bearer tokens.

mod authority;
mod config;
mod identity;
mod secret;

pub use authority::{Authority, CertificateError, KeyAndCertificate, NodeKey, Purpose};
pub use config::{
    TlsError, Versions, client_config, client_config_of_pem, first_der, provider, server_config,
};
pub use identity::{Identity, NODE_HOST};
pub use secret::{SecretHash, new_secret};
