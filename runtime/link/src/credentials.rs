//! Credentials as they are handed over and kept: join tokens and profiles.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use koel_protocol::{Credentials, Request};
use pem::{EncodeConfig, LineEnding, Pem};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::{Client, Error, Result};

const TOKEN: &str = "koel1";
const LABELS: [&str; 3] = ["CERTIFICATE", "CERTIFICATE", "PRIVATE KEY"];

/// The wall clock, as certificates count it.
pub fn seconds_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

fn checksum(text: &str) -> String {
    BASE64.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..6])
}

/// One line that holds the authority, the certificate and the key, with a checksum.
pub fn to_token(credentials: &Credentials) -> Result<String> {
    let mut token = TOKEN.to_owned();
    for part in [&credentials.authority, &credentials.certificate, &credentials.key] {
        token += &format!(
            ".{}",
            BASE64.encode(pem::parse(part).map_err(Error::credentials)?.contents())
        );
    }
    Ok(format!("{token}.{}", checksum(&token)))
}

/// Reads what `to_token` wrote. White space, as from a pasted line that was wrapped, is ignored.
pub fn from_token(token: &str) -> Result<Credentials> {
    let token: String = token.trim_start_matches('\u{feff}').split_whitespace().collect();
    let wrong = |cause: &str| Error::Credentials(format!("the join token is not valid: {cause}"));
    let parts = token.strip_prefix(TOKEN).ok_or_else(|| wrong("it does not start with `koel1`"))?;
    let whole = token.rsplit_once('.').is_some_and(|(text, sum)| checksum(text) == sum);
    let as_issued = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let parts = parts.split('.').skip(1).zip(LABELS).filter_map(|(part, label)| {
        Some(pem::encode_config(&Pem::new(label, BASE64.decode(part).ok()?), as_issued))
    });
    let parts = <[String; 3]>::try_from(Vec::from_iter(parts)).ok().filter(|_| whole);
    let [authority, certificate, key] =
        parts.ok_or_else(|| wrong("it is cut short or mistyped"))?;
    Ok(Credentials { renew_at: u64::MAX, expires_at: u64::MAX, authority, certificate, key })
}

/// All that it takes to call a master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The master's addresses. The first to answer is used.
    pub master: Vec<String>,
    /// Who calls.
    pub credentials: Credentials,
}

impl Profile {
    /// Reads a TOML file. An error never quotes it, as it holds a key.
    pub fn load(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(|error| {
            Error::System(format!("cannot read the profile {}", path.display()), error)
        })?;
        toml::from_str(&text).map_err(|error| {
            Error::Credentials(format!(
                "{} is not a Koel profile: {}",
                path.display(),
                error.message()
            ))
        })
    }

    /// Gets the next certificate if that is due, has `master` show it, and saves it at `path`.
    pub async fn renew(&mut self, master: &Client, path: &Path) -> Result<()> {
        if seconds_now() < self.credentials.renew_at {
            return Ok(());
        }
        self.credentials = master.certify(Request::Renew).await?;
        master.endpoint.renew(&self.credentials)?;
        self.save(path)
    }

    /// Writes or replaces the file, for its owner alone.
    pub fn save(&self, path: &Path) -> Result<()> {
        write_private(path, &toml::to_string(self).map_err(Error::credentials)?)
    }
}

/// Writes or replaces a file in one durable step, so that only its owner can read it.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| Error::System(format!("cannot write {}", path.display()), error))
}

/// Makes a folder that only its owner can enter, unless it is there.
pub fn create_private(folder: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.map_err(|error| {
        Error::System(format!("cannot make the folder {}", folder.display()), error)
    })
}
