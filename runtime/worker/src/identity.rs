//! A worker's name and certificate: how it gets them, keeps them and renews them.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use koel_link::{Client, Endpoint, Error, Profile, from_token, seconds_now, write_private};
use koel_protocol::{Credentials, Name, Request};

use crate::Settings;
use crate::attendance::PATIENCE;

const NAME: &str = "name";
const CREDENTIALS: &str = "credentials.toml";

pub struct Identity {
    pub name: Name,
    pub credentials: Credentials,
}

impl Identity {
    /// The stored identity if it is still good, and otherwise a new one for the join token. Also
    /// returns the address from which the master is reached. It waits for as long as that is down.
    pub async fn establish(settings: &Settings) -> Result<(Self, IpAddr)> {
        let stored_name =
            fs::read_to_string(settings.data.join(NAME)).ok().and_then(|it| it.trim().parse().ok());
        let name = settings.name.clone().or(stored_name.clone()).map_or_else(new_name, Ok)?;
        let (stored, token) =
            (Profile::load(&settings.data.join(CREDENTIALS)), read_token(settings));
        let stored = stored.ok().map(|profile| profile.credentials).filter(|stored| {
            let other_cluster =
                token.as_ref().is_ok_and(|token| token.authority != stored.authority);
            stored_name.as_ref() == Some(&name)
                && seconds_now() < stored.expires_at
                && !other_cluster
        });
        let (joining, shown) = (stored.is_none(), stored.map_or(token, Ok)?);
        let master = Client::new(
            Endpoint::new(&shown, settings.ports.clone())?,
            settings.master.clone(),
            PATIENCE,
        );
        let mut warned = false;
        let (credentials, address) = loop {
            let call = async {
                let address = master.connection().await?.address();
                let join = master.certify(|key| Request::Join(name.clone(), key));
                Ok::<_, Error>((if joining { join.await? } else { shown.clone() }, address))
            };
            match call.await {
                Ok(reached) => break reached,
                Err(error) if error.is_passing() && !std::mem::replace(&mut warned, true) => {
                    tracing::warn!("{error}; trying on")
                }
                Err(error) if error.is_passing() => {}
                Err(error) if joining => {
                    bail!("the join token was refused at {}: {error}", settings.master.join(" or "))
                }
                Err(error) => bail!(
                    "this worker's certificate was refused: {error}; to join anew with the token, delete {}",
                    settings.data.join(CREDENTIALS).display()
                ),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        };
        master.close().await;
        let identity = Self { name, credentials };
        if joining {
            identity.save(settings)?;
        }
        // Connecting a UDP socket sends nothing, and has the system choose the route.
        let any = if address.is_ipv6() {
            IpAddr::from(Ipv6Addr::UNSPECIFIED)
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        let probe = UdpSocket::bind((any, 0))?;
        probe.connect(address)?;
        Ok((identity, probe.local_addr()?.ip()))
    }

    /// Gets the next certificate if that is due, and says whether it has.
    pub async fn renew(&mut self, master: &Client, settings: &Settings) -> Result<bool> {
        if seconds_now() < self.credentials.renew_at {
            return Ok(false);
        }
        if seconds_now() > self.credentials.expires_at {
            *self = Self::establish(&Settings {
                name: Some(self.name.clone()),
                ports: None,
                ..settings.clone()
            })
            .await?
            .0;
            return Ok(true);
        }
        self.credentials = master.certify(Request::Renew).await?;
        if let Err(error) = tokio::task::block_in_place(|| self.save(settings)) {
            tracing::warn!("the new certificate is only in memory: {error:#}");
        }
        Ok(true)
    }

    fn save(&self, settings: &Settings) -> Result<()> {
        let profile =
            Profile { master: settings.master.clone(), credentials: self.credentials.clone() };
        profile.save(&settings.data.join(CREDENTIALS))?;
        Ok(write_private(&settings.data.join(NAME), &format!("{}\n", self.name))?)
    }
}

fn read_token(settings: &Settings) -> Result<Credentials> {
    let path = settings
        .token_file
        .as_ref()
        .context("this worker has no current certificate: give `--token-file`")?;
    let token =
        fs::read(path).with_context(|| format!("cannot read the join token {}", path.display()))?;
    from_token(&String::from_utf8_lossy(&token))
        .with_context(|| format!("cannot use {}", path.display()))
}

/// The host's name, and a few digits because a host may have several workers.
fn new_name() -> Result<Name> {
    let host = sysinfo::System::host_name().unwrap_or_default();
    let host = host.split('.').next().and_then(|host| host.parse::<Name>().ok());
    let host = host.map_or("worker".into(), |host| host.to_string());
    Ok(format!("{host:.50}-{:04x}", rand::random::<u16>()).parse()?)
}
