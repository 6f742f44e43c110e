//! Who has been given a certificate, and who is shut out.
//!
//! A certificate is accepted only if its holder is listed here and not revoked. Revoking a holder
//! thus covers every certificate that it has had or copied.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use koel_link::{Authority, Key, from_token, seconds_now, to_token};
use koel_protocol::{CertificateView, Credentials, Holder, HolderId, Name, Refusal, Role};
use serde::{Deserialize, Serialize};

/// The name of the join token's holder.
const JOIN: &str = "join-token";
/// The most holders, so that whoever has the join token cannot fill the disk.
const MAX_HOLDERS: usize = 100_000;
/// How long an expired holder stays listed. A revoked one is told so for that long.
const REMEMBERED: u64 = 7 * 24 * 3600;

/// The cluster's secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keys {
    pub authority: Authority,
    /// It is empty until the first is made.
    pub token: String,
}

pub struct Registry {
    pub keys: Keys,
    pub holders: BTreeMap<HolderId, CertificateView>,
    lifetime: Duration,
    /// The holders that must be stored. So must the keys, if there are any.
    pub changed: BTreeSet<HolderId>,
}

impl Registry {
    /// Without `keys` it is that of a new cluster.
    pub fn new(
        keys: Option<Keys>,
        holders: BTreeMap<HolderId, CertificateView>,
        lifetime: Duration,
    ) -> Result<Self> {
        let keys = match keys {
            Some(keys) => keys,
            None => Keys { authority: Authority::generate()?, token: String::new() },
        };
        let mut registry = Self { keys, holders, lifetime, changed: BTreeSet::new() };
        if from_token(&registry.keys.token).is_err() {
            registry.rotate_token()?;
        }
        Ok(registry)
    }

    /// The holder's name, if it is welcome.
    pub fn admit(&self, holder: Holder) -> Result<&Name, String> {
        match self.holders.get(&holder.id).filter(|known| known.role == holder.role) {
            Some(CertificateView { revoked: false, name, .. }) => Ok(name),
            _ if holder.role == Role::Join => {
                Err("the join token has been replaced: get the current one from the master".into())
            }
            Some(known) => Err(format!("the certificate of `{}` has been revoked", known.name)),
            None => Err("the master does not know this certificate".into()),
        }
    }

    /// Makes a new holder, and its first certificate.
    pub fn enlist(
        &mut self,
        name: Name,
        role: Role,
        public_key: &[u8],
    ) -> Result<Credentials, Refusal> {
        if self.holders.len() >= MAX_HOLDERS {
            return Err(Refusal::Invalid(format!(
                "the cluster has its limit of {MAX_HOLDERS} certificates"
            )));
        }
        // A revocation goes by name, so it would take both.
        let is_other = |it: &&CertificateView| it.name == name && it.role != role && !it.revoked;
        if let Some(other) = self.holders.values().find(is_other) {
            return Err(Refusal::Invalid(format!(
                "the name `{name}` is in use, with the role `{}`",
                other.role
            )));
        }
        self.certify(Holder { role, id: HolderId(rand::random()) }, name, public_key)
    }

    pub fn renew(&mut self, holder: Holder, public_key: &[u8]) -> Result<Credentials, Refusal> {
        let name = self.admit(holder).map_err(Refusal::Denied)?.clone();
        self.certify(holder, name, public_key)
    }

    fn certify(
        &mut self,
        holder: Holder,
        name: Name,
        public_key: &[u8],
    ) -> Result<Credentials, Refusal> {
        let lifetime = if holder.role == Role::Join { Authority::LIFETIME } else { self.lifetime };
        let issued = self.keys.authority.issue(holder, &name.to_string(), public_key, lifetime);
        let issued = issued.map_err(|error| Refusal::Invalid(error.to_string()))?;
        // An earlier certificate, from when they were made to last longer, is still good.
        let expires_at =
            self.holders.get(&holder.id).map_or(0, |it| it.expires_at).max(issued.expires_at);
        self.holders.insert(
            holder.id,
            CertificateView { name, role: holder.role, expires_at, revoked: false },
        );
        self.changed.insert(holder.id);
        Ok(issued)
    }

    /// The credentials that the master itself shows.
    pub fn own(&self) -> Result<Credentials> {
        Ok(self.keys.authority.equip(Holder::MASTER, "master", self.lifetime)?)
    }

    pub fn revoke(&mut self, name: &Name) -> Result<(), Refusal> {
        match self.revoke_all(|holder| holder.name == *name && holder.role != Role::Join) {
            0 if name.to_string() == JOIN => {
                Err(Refusal::Invalid("`koel rotate-token` replaces the join token".into()))
            }
            0 => Err(Refusal::Invalid(format!("no certificate is in use under the name `{name}`"))),
            _ => Ok(()),
        }
    }

    fn revoke_all(&mut self, is_unwanted: impl Fn(&CertificateView) -> bool) -> usize {
        let unwanted =
            self.holders.iter_mut().filter(|(_, holder)| !holder.revoked && is_unwanted(holder));
        let revoked = unwanted.map(|(id, holder)| {
            holder.revoked = true;
            self.changed.insert(*id)
        });
        revoked.count()
    }

    pub fn rotate_token(&mut self) -> Result<()> {
        let (key, earlier) =
            (Key::generate()?, self.holders.extract_if(.., |_, it| it.role == Role::Join));
        self.changed.extend(earlier.map(|(id, _)| id));
        let issued = self.enlist(JOIN.parse()?, Role::Join, &key.public())?;
        self.keys.token = to_token(&key.complete(issued))?;
        Ok(())
    }

    /// Forgets the holders whose certificates are long over.
    pub fn prune(&mut self) {
        let now = seconds_now();
        let over = self.holders.extract_if(.., |_, holder| holder.expires_at + REMEMBERED < now);
        self.changed.extend(over.map(|(id, _)| id));
    }
}
