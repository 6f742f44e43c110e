//! How a client reaches a broker and the logs: on a cluster, or inside its own process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use koel_link::{Connection, Endpoint};
use koel_protocol::{Holder, Name, Role};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::broker::Alone;
use crate::duplex::Duplex;
use crate::wire::Hello;
use crate::{Archive, BrokerId, Call, Directory, Error, Party, Rules, TopicCall, TopicReply};

/// How long a silence shows that a broker, or the master, has gone.
pub const PATIENCE: Duration = Duration::from_secs(3);
pub const PAUSE: Duration = Duration::from_millis(100);

pub enum Access {
    Local(Alone, Arc<Archive>),
    Cluster(Box<Remote>),
}

pub struct Remote {
    pub endpoint: Endpoint,
    pub master: koel_link::Client,
    pub choice: Choice,
    /// The last that the master gave.
    pub directory: Mutex<Directory>,
    pub connection: tokio::sync::Mutex<Option<Connection>>,
}

/// Which broker a client calls.
pub enum Choice {
    /// That of a runner's worker.
    Own(BrokerId, String),
    Named(Name),
    /// The one at this position, and if that fails the next.
    Any(Mutex<usize>),
}

/// Tries `attempt` again for as long as its failure may pass, but not past `patience`.
pub async fn persist<T, F: Future<Output = Result<T, Error>>>(
    patience: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T, Error> {
    let begun = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.is_passing() && begun.elapsed() < patience => sleep(PAUSE).await,
            outcome => return outcome,
        }
    }
}

impl Access {
    pub async fn open(&self, hello: &Hello) -> Result<Duplex, Error> {
        let mut channel = match self {
            Self::Local(broker, _) => broker.channel(),
            Self::Cluster(remote) => remote.connection().await?.channel().await?.into(),
        };
        let granted = channel.ask::<()>(hello).await;
        // A broker that is not in the mesh would be called for ever.
        if let (Err(error), Self::Cluster(remote)) = (&granted, self)
            && error.is_passing()
        {
            remote.pass_over().await;
        }
        Ok(granted.map(|()| channel)?)
    }

    pub async fn topics(&self, call: TopicCall) -> Result<TopicReply, Error> {
        match self {
            Self::Cluster(remote) => remote.call(&Call::Topics(remote.broker()?.0, call)).await,
            Self::Local(_, archive) => {
                let archive = archive.clone();
                let answer = move || archive.answer(call, &Party::default(), &Rules::default());
                let answer = tokio::task::spawn_blocking(answer).await;
                Ok(answer
                    .map_err(|error| Error::Failed(error.to_string()))?
                    .map_err(koel_link::Error::from)?
                    .0)
            }
        }
    }
}

impl Remote {
    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        Ok(Duplex::call(&self.master.connection().await?, call).await?.0)
    }

    pub async fn refresh(&self) -> Result<(), Error> {
        let directory = self.call(&Call::Directory).await?;
        *self.directory.lock() = directory;
        Ok(())
    }

    pub fn broker(&self) -> Result<(BrokerId, String), Error> {
        let Directory { brokers, .. } = &*self.directory.lock();
        let (found, missing) = match &self.choice {
            Choice::Own(id, address) => return Ok((*id, address.clone())),
            Choice::Named(name) => (
                brokers.iter().find(|it| it.0 == *name),
                format!("no worker named `{name}` is in the mesh"),
            ),
            Choice::Any(at) => (
                brokers.get(*at.lock() % brokers.len().max(1)),
                "no worker is up: start `koel-worker` first".into(),
            ),
        };
        found.map(|(_, id, address)| (*id, address.clone())).ok_or(Error::Unreachable(missing))
    }

    async fn connection(&self) -> Result<Connection, Error> {
        let mut kept = self.connection.lock().await;
        if let Some(open) = kept.as_ref().filter(|connection| connection.is_open()) {
            return Ok(open.clone());
        }
        let (id, address) = self.broker()?;
        match self.endpoint.connect(&[address], Holder { role: Role::Worker, id }, PATIENCE).await {
            Ok(made) => Ok(kept.insert(made).clone()),
            Err(error) => {
                self.choose_another();
                Err(match error {
                    koel_link::Error::Unreachable(at, why) => {
                        Error::Unreachable(format!("cannot reach the broker at {at}: {why}"))
                    }
                    error => error.into(),
                })
            }
        }
    }

    async fn pass_over(&self) {
        if self
            .connection
            .lock()
            .await
            .take_if(|it| it.is_open() && matches!(self.choice, Choice::Any(_)))
            .is_some()
        {
            self.choose_another();
        }
    }

    fn choose_another(&self) {
        if let Choice::Any(at) = &self.choice {
            *at.lock() += 1;
        }
    }
}
