//! Koel's links: QUIC with mutual TLS, a version handshake, and bincode frames with size limits.
//!
//! A cluster's [`Authority`] signs every certificate, and nothing else is trusted. A certificate
//! names a role and a holder, and no address, so a peer is the same under any host name.

mod authority;
mod client;
mod connection;
mod credentials;
mod endpoint;
mod files;
mod frame;

use std::io;

pub use authority::{Authority, Key, holder_in};
pub use client::Client;
pub use connection::{Channel, Connection, Incoming};
pub use credentials::{Profile, create_private, from_token, seconds_now, to_token, write_private};
pub use endpoint::{Endpoint, with_port};
pub use files::{hash_file, receive_file, send_file};
pub use frame::{Reader, Writer};
use koel_protocol::Refusal;

/// Why a link could not be made or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing answers at an address, or it has no IP address.
    #[error("cannot reach {0}: {1}")]
    Unreachable(String, String),
    /// One side does not accept the other's certificate. Nothing is known of who the other side is.
    #[error("{0}")]
    Untrusted(String),
    /// The other side is of this cluster, and will not have this one.
    #[error("{0}")]
    ShutOut(String),
    /// The connection has broken, or the stream has ended early.
    #[error("the connection was lost: {0}")]
    Lost(String),
    /// A frame is too large, or does not decode.
    #[error("{0}")]
    Malformed(String),
    /// The request was answered with this.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A key, a certificate, a token or a profile cannot be used.
    #[error("{0}")]
    Credentials(String),
    /// A socket or a file cannot be used.
    #[error("{0}: {1}")]
    System(String, io::Error),
}

impl Error {
    /// Whether the same request may work later, with nobody doing anything about it.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(..) | Self::Lost(_) | Self::Refused(Refusal::Later(_)))
    }

    fn credentials(error: impl ToString) -> Self {
        Self::Credentials(format!("the credentials cannot be used: {}", error.to_string()))
    }

    fn lost(error: impl ToString) -> Self {
        Self::Lost(error.to_string())
    }
}

type Result<T> = std::result::Result<T, Error>;

#[cfg(test)]
mod tests;
