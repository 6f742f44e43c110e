//! What a runner asks of the master: the store, and a place for its output.
//!
//! Every call waits for as long as the master is out of reach. Tuples flow meanwhile, because only
//! commits depend on it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use koel_link::{Client, Endpoint, Error};
use koel_protocol::{Launch, Mark, Refusal, Request, RunnerId, StoreCall, TopologyId};
use koel_store::{Backend, BackendError};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::wait;

/// How long a silence shows that the master has gone.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Master {
    client: Arc<Client>,
    links: Handle,
    topology: TopologyId,
    runner: RunnerId,
    /// Why a call is waiting, if one is.
    trouble: Arc<Mutex<Option<String>>>,
}

impl Master {
    pub(super) fn new(launch: &Launch, endpoint: Endpoint, links: Handle) -> Self {
        let client = Arc::new(Client::new(endpoint, launch.master.clone(), PATIENCE));
        Self {
            client,
            links,
            topology: launch.topology,
            runner: launch.runner,
            trouble: Arc::default(),
        }
    }

    pub(super) fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    pub fn print(&self, writer: &str, number: u64, lines: &[u8]) -> Result<(), Error> {
        let mark = Mark { writer: writer.into(), number };
        self.call::<()>(Request::Print(self.topology, Some(self.runner), mark), lines.into())
            .map(drop)
    }

    /// Fails if this runner has been replaced.
    pub(super) fn check(&self) -> Result<(), BackendError> {
        self.store::<()>(StoreCall::Check, Vec::new()).map(drop)
    }

    fn call<T: DeserializeOwned + Send + 'static>(
        &self,
        request: Request,
        body: Vec<u8>,
    ) -> Result<(T, Bytes), Error> {
        let (client, trouble) = (self.client.clone(), self.trouble.clone());
        wait(&self.links, async move {
            let mut waited = false;
            let waiting = |error: &Error| {
                waited = true;
                if trouble.lock().replace(format!("commits are waiting: {error}")).is_none() {
                    tracing::warn!("commits are waiting: {error}");
                }
            };
            let outcome = client.persist(&request, &body, waiting).await;
            if waited && trouble.lock().take().is_some() {
                tracing::info!("commits are going on");
            }
            outcome
        })
    }

    fn store<T: DeserializeOwned + Send + 'static>(
        &self,
        call: StoreCall,
        body: Vec<u8>,
    ) -> Result<(T, Bytes), BackendError> {
        self.call(Request::Store(self.topology, self.runner, call), body).map_err(|error| {
            match error {
                Error::Refused(Refusal::Fenced) => BackendError::Fenced,
                error => BackendError::Unavailable(error.to_string()),
            }
        })
    }
}

impl Backend for Master {
    fn create(&self, path: &str, parts: &[Bytes]) -> Result<bool, BackendError> {
        Ok(self.store(StoreCall::Create(path.into()), parts.concat())?.0)
    }

    fn get(&self, path: &str) -> Result<Option<Bytes>, BackendError> {
        let (found, file): (bool, _) = self.store(StoreCall::Get(path.into()), Vec::new())?;
        Ok(found.then_some(file))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, BackendError> {
        Ok(self.store(StoreCall::List(folder.into()), Vec::new())?.0)
    }

    fn remove(&self, path: &str) -> Result<(), BackendError> {
        self.store::<()>(StoreCall::Remove(path.into()), Vec::new()).map(drop)
    }

    fn fences(&self) -> bool {
        true
    }
}
