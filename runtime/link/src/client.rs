//! Calls the master, and connects again whenever the connection has been lost.

use std::time::Duration;

use bytes::Bytes;
use koel_protocol::{Credentials, Holder, Request};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::{Channel, Connection, Endpoint, Error, Key, Result};

/// How long `persist` waits before it asks again.
const PAUSE: Duration = Duration::from_millis(100);

/// A way to the master, over one connection at a time.
pub struct Client {
    pub(crate) endpoint: Endpoint,
    addresses: Vec<String>,
    patience: Duration,
    connection: Mutex<Option<Connection>>,
}

impl Client {
    /// A master that is silent for `patience` counts as out of reach.
    pub fn new(endpoint: Endpoint, addresses: Vec<String>, patience: Duration) -> Self {
        Self { endpoint, addresses, patience, connection: Mutex::default() }
    }

    /// The connection, which is made if need be.
    pub async fn connection(&self) -> Result<Connection> {
        let mut kept = self.connection.lock().await;
        if let Some(open) = kept.as_ref().filter(|connection| connection.is_open()) {
            return Ok(open.clone());
        }
        match self.endpoint.connect(&self.addresses, Holder::MASTER, self.patience).await {
            Err(Error::Unreachable(at, why)) => {
                Err(Error::Unreachable(format!("the master at {at}"), why))
            }
            made => made.map(|made| kept.insert(made).clone()),
        }
    }

    /// Makes a request, and returns the answer with its body and the channel for what follows.
    pub async fn begin<T: DeserializeOwned>(
        &self,
        request: &Request,
        body: &[u8],
    ) -> Result<(T, Bytes, Channel)> {
        let mut channel = self.connection().await?.open(request, body).await?;
        let (answer, body) = channel.answer().await?;
        Ok((answer, body, channel))
    }

    /// Makes a request that has no body, and returns the answer.
    pub async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(self.begin(request, &[]).await?.0)
    }

    /// Makes a request that is safe to repeat until the master answers it, however long that takes.
    /// `waiting` hears each reason for the wait.
    pub async fn persist<T: DeserializeOwned>(
        &self,
        request: &Request,
        body: &[u8],
        mut waiting: impl FnMut(&Error),
    ) -> Result<(T, Bytes)> {
        loop {
            match self.begin(request, body).await {
                // A certificate that ran out while the master was down is soon renewed.
                Err(error) if error.is_passing() || matches!(error, Error::Untrusted(_)) => {
                    waiting(&error)
                }
                outcome => return outcome.map(|(answer, body, _)| (answer, body)),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Closes the endpoint.
    pub async fn close(self) {
        self.endpoint.close().await;
    }

    /// Makes a key, and has it certified by the request that `ask` makes of its public half.
    pub async fn certify(&self, ask: impl FnOnce(Vec<u8>) -> Request) -> Result<Credentials> {
        let key = Key::generate()?;
        self.call(&ask(key.public())).await.map(|issued| key.complete(issued))
    }
}
