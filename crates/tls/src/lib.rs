//! Who is who: certificates and what they allow, the authorities that sign them, tokens and passwords.

mod authority;
mod certificate;
mod config;
mod identity;
mod password;
mod renewing;
mod secret;
mod token;
mod verify;

pub use authority::{Authority, CertificateError, KeyAndCertificate, OwnKey, Purpose};
pub use certificate::Certificate;
pub use config::{
    Own, TlsError, Versions, client_config, client_config_of_pem, first_der, provider, server_config,
};
pub use identity::{Identity, NODE_HOST};
pub use password::PasswordHash;
pub use secret::{SecretHash, new_secret};
pub use token::Token;
pub use verify::Demand;

pub fn wall_clock() -> longhaul_core::Timestamp {
    longhaul_core::Timestamp::from_micros(jiff::Timestamp::now().as_microsecond())
}
