//! Names and numbers that identify things.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_NAME: usize = 63;

/// The name of a topology, a worker or a profile. It is safe in a path, a table and a message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

/// Text that is not a [`Name`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a valid name: use 1 to {MAX_NAME} ASCII letters, digits, `-`, `_` and `.`, starting with a letter or digit"
)]
pub struct BadName(String);

impl TryFrom<String> for Name {
    type Error = BadName;

    fn try_from(name: String) -> Result<Self, BadName> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        let valid = plain && name.starts_with(char::is_alphanumeric) && name.len() <= MAX_NAME;
        if valid { Ok(Self(name)) } else { Err(BadName(name.chars().take(100).collect())) }
    }
}

impl FromStr for Name {
    type Err = BadName;

    fn from_str(name: &str) -> Result<Self, BadName> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(text)
    }
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(text, "{:016x}", self.0)
            }
        }
    };
}

id! {
    /// One topology from its submit to its removal. A name can be used again, and this cannot.
    TopologyId
}
id! {
    /// One process of a runner.
    RunnerId
}
id! {
    /// Whoever has a certificate. It stays the same through renewals.
    HolderId
}

/// The SHA-256 of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileHash(#[serde(with = "hex")] pub [u8; 32]);

impl fmt::Display for FileHash {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        text.write_str(&hex::encode(self.0))
    }
}
