//! Who is at the other end of a connection.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::HolderId;

/// What a certificate allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// To serve the cluster.
    Master,
    /// Only to ask for a worker's certificate. A join token has this role.
    Join,
    /// To run topologies. A worker's runners use its certificate.
    Worker,
    /// Every command.
    Admin,
    /// The commands that change nothing.
    ReadOnly,
    /// Only to publish and subscribe.
    Mesh,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 6] =
        [Self::Master, Self::Join, Self::Worker, Self::Admin, Self::ReadOnly, Self::Mesh];
}

impl fmt::Display for Role {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        text.write_str(match self {
            Self::Master => "master",
            Self::Join => "join",
            Self::Worker => "worker",
            Self::Admin => "admin",
            Self::ReadOnly => "read-only",
            Self::Mesh => "mesh",
        })
    }
}

/// What a certificate says of whoever has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The role.
    pub role: Role,
    /// The number under which the master knows it.
    pub id: HolderId,
}

impl Holder {
    /// The master, at whatever address.
    pub const MASTER: Self = Self { role: Role::Master, id: HolderId(0) };
}

/// All that one side of a connection needs. Certificates and the key are PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Credentials {
    /// When half of the certificate's life is over, in seconds since 1970.
    pub renew_at: u64,
    /// When all of it is.
    pub expires_at: u64,
    /// The certificate of the cluster's authority, which is the only one that is trusted.
    pub authority: String,
    /// The holder's certificate.
    pub certificate: String,
    /// Its private key. The master's answers leave this empty, as it never sees the key.
    pub key: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        text.debug_struct("Credentials").finish_non_exhaustive()
    }
}
