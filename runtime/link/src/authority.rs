//! Makes keys and certificates, and reads who a certificate is of.

use std::time::{Duration, SystemTime};

use koel_protocol::{Credentials, Holder, HolderId, Role};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ED25519, PublicKeyData, SignatureAlgorithm,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, seconds_now};

/// A certificate is valid from this long before it is made, for machines whose clocks are behind.
const SKEW: Duration = Duration::from_secs(24 * 3600);

/// A new private key, for which a certificate is to be asked.
pub struct Key(KeyPair);

impl Key {
    /// Makes an Ed25519 key.
    pub fn generate() -> Result<Self> {
        KeyPair::generate_for(&PKCS_ED25519).map(Self).map_err(Error::credentials)
    }

    /// The half that is sent to the master.
    pub fn public(&self) -> Vec<u8> {
        self.0.public_key_raw().to_vec()
    }

    /// Adds this key to the credentials that were issued for it.
    pub fn complete(self, issued: Credentials) -> Credentials {
        Credentials { key: self.0.serialize_pem(), ..issued }
    }
}

struct PublicKey<'a>(&'a [u8; 32]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ED25519
    }
}

/// The certificate authority of one cluster.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    name: String,
    certificate: String,
    key: String,
}

fn parameters(name: &str, hosts: Vec<String>, lifetime: Duration) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(hosts).map_err(Error::credentials)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    let now = SystemTime::now();
    (parameters.not_before, parameters.not_after) = ((now - SKEW).into(), (now + lifetime).into());
    Ok(parameters)
}

impl Authority {
    /// How long an authority lasts, and so the longest that a certificate can.
    pub const LIFETIME: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

    /// Makes the authority of a new cluster.
    pub fn generate() -> Result<Self> {
        let (Key(key), name) =
            (Key::generate()?, format!("Koel cluster {:016x}", rand::random::<u64>()));
        let certificate = Self::parameters(&name)?.self_signed(&key).map_err(Error::credentials)?;
        Ok(Self { name, certificate: certificate.pem(), key: key.serialize_pem() })
    }

    fn parameters(name: &str) -> Result<CertificateParams> {
        let mut parameters = parameters(name, Vec::new(), Self::LIFETIME)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(parameters)
    }

    /// Certifies `public_key` as that of `holder`, whom people know by `name`.
    pub fn issue(
        &self,
        holder: Holder,
        name: &str,
        public_key: &[u8],
        lifetime: Duration,
    ) -> Result<Credentials> {
        let mut parameters = parameters(name, vec![server_name(holder)], lifetime)?;
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if matches!(holder.role, Role::Master | Role::Worker) {
            parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let public_key = PublicKey(public_key.try_into().map_err(Error::credentials)?);
        let key = KeyPair::from_pem(&self.key).map_err(Error::credentials)?;
        let issuer = Issuer::new(Self::parameters(&self.name)?, key);
        let certificate = parameters.signed_by(&public_key, &issuer).map_err(Error::credentials)?;
        Ok(Credentials {
            renew_at: seconds_now() + lifetime.as_secs() / 2,
            expires_at: seconds_now() + lifetime.as_secs(),
            authority: self.certificate.clone(),
            certificate: certificate.pem(),
            key: String::new(),
        })
    }

    /// Like `issue`, with a new key.
    pub fn equip(&self, holder: Holder, name: &str, lifetime: Duration) -> Result<Credentials> {
        let key = Key::generate()?;
        self.issue(holder, name, &key.public(), lifetime).map(|issued| key.complete(issued))
    }
}

/// The one DNS name in a holder's certificate. TLS checks it when that holder is called.
pub(crate) fn server_name(holder: Holder) -> String {
    format!("{}.{}.koel", holder.id, holder.role)
}

/// Whose these credentials are, by their own word.
pub fn holder_in(credentials: &Credentials) -> Option<Holder> {
    holder_of(&CertificateDer::from_pem_slice(credentials.certificate.as_bytes()).ok()?)
}

pub(crate) fn holder_of(certificate: &CertificateDer<'_>) -> Option<Holder> {
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    let (id, role) =
        certificate.valid_dns_names().next()?.strip_suffix(".koel")?.split_once('.')?;
    let role = Role::ALL.into_iter().find(|known| known.to_string() == role)?;
    Some(Holder { role, id: HolderId(u64::from_str_radix(id, 16).ok()?) })
}
