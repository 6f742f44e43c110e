//! Publishes and subscribes, for a topology or any other program.

mod access;
mod durable;
mod feed;
mod follower;
mod publisher;
mod receiver;
mod subscriber;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use koel_link::{Endpoint, Profile, write_private};
use koel_protocol::Name;
use koel_store::Retention;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use self::access::{Access, Choice, PATIENCE, Remote, persist};
pub use self::durable::{Depositor, DurablePublisher};
pub use self::follower::{Follower, Start};
pub use self::publisher::Publisher;
pub use self::receiver::Receiver;
pub(crate) use self::subscriber::Order;
pub use self::subscriber::{Delivery, Subscriber};
use crate::broker::Alone;
use crate::thread::Thread;
use crate::{Archive, BrokerId, Call, Directory, Error, MeshView, Topic, TopicCall, TopicReply};

/// The most publishers that one client may have at once.
pub const MAX_PUBLISHERS: usize = 256;
/// The same for subscriptions. Each of both takes one of a connection's 512 channels.
pub const MAX_SUBSCRIPTIONS: usize = 250;

/// The bytes of each topic that a process keeps in memory.
const IN_MEMORY: u64 = 256 << 20;
/// How often the master is asked for its directory.
const REFRESH: Duration = Duration::from_secs(1);

/// A way into the mesh. Clones share one connection. Its calls block, and work on any thread.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    access: Arc<Access>,
    handle: Handle,
    /// For each durable publisher that live subscribers have missed events of, where that ended.
    breaks: Mutex<HashMap<u64, u64>>,
    _thread: Option<Thread>,
}

impl Client {
    fn new(access: Arc<Access>, handle: Handle, thread: Option<Thread>) -> Self {
        Self(Arc::new(Inner { access, handle, breaks: Mutex::default(), _thread: thread }))
    }

    /// Joins the cluster of a profile, through the broker of the worker `via`, or else any.
    ///
    /// It renews the profile when that is due. It keeps a list of the brokers beside it, with
    /// `.brokers` added to the name, for when the master is down.
    pub fn connect(profile: impl AsRef<Path>, via: Option<&str>) -> Result<Self, Error> {
        let (path, loaded) = (profile.as_ref().to_owned(), Profile::load(profile.as_ref())?);
        let via =
            via.map(str::parse::<Name>).transpose().map_err(|it| Error::Refused(it.to_string()))?;
        let (choice, profile) =
            (via.map_or(Choice::Any(Mutex::default()), Choice::Named), loaded.clone());
        let (thread, access) = Thread::start(move || {
            let endpoint = Endpoint::new(&profile.credentials, None)?;
            Ok((cluster(endpoint.clone(), profile.master, choice), Some(endpoint)))
        })?;
        let client = Self::new(access.clone(), thread.handle.clone(), Some(thread));
        let (its_access, list) = (access.clone(), path.with_added_extension("brokers"));
        let its_list = list.clone();
        client.wait(async move { find_brokers(&its_access, &its_list).await })?;
        client.0.handle.spawn(keep_up(access, loaded, path, list));
        Ok(client)
    }

    /// A runner's, which calls its own worker's broker from the runner's endpoint.
    #[doc(hidden)]
    pub fn of_runner(
        endpoint: Endpoint,
        master: Vec<String>,
        broker: (BrokerId, String),
        links: Handle,
    ) -> Self {
        Self::new(cluster(endpoint, master, Choice::Own(broker.0, broker.1)), links, None)
    }

    /// A mesh of one broker inside this process, whose logs are in a folder or else in memory.
    #[doc(hidden)]
    pub fn local(folder: Option<&Path>) -> Result<Self, Error> {
        let archive = match folder {
            Some(folder) => Archive::open(folder.as_os_str(), Retention::default()),
            None => Archive::open(
                "memory://".as_ref(),
                Retention { bytes: IN_MEMORY, ..Retention::default() },
            ),
        };
        let archive = Arc::new(archive.map_err(|error| Error::Failed(error.to_string()))?);
        archive.trim().map_err(|error| Error::Failed(error.to_string()))?;
        let (thread, access) =
            Thread::start(|| Ok((Arc::new(Access::Local(Alone::start(), archive)), None)))?;
        Ok(Self::new(access, thread.handle.clone(), Some(thread)))
    }

    /// Whether a durable subscriber has asked for this topic, as far as the master last said. Such a
    /// subscriber gets only what is published durably.
    pub fn is_wanted_durably(&self, topic: &Topic) -> bool {
        let wanted = match &*self.0.access {
            Access::Cluster(remote) => {
                return remote.directory.lock().wanted.iter().any(|it| it.matches(topic));
            }
            Access::Local(_, archive) => archive.wanted(),
        };
        wanted.iter().any(|it| it.matches(topic))
    }

    /// Makes a call on the logs, and waits so long for a master that is down.
    fn call_topics(&self, call: TopicCall, patience: Duration) -> Result<TopicReply, Error> {
        let access = self.0.access.clone();
        self.wait(async move { persist(patience, || access.topics(call.clone())).await })
    }

    /// Runs `work` on the thread of the links, and blocks until it is done.
    fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        block_on(self.0.handle.spawn(work)).map_err(|error| Error::Failed(error.to_string()))?
    }
}

/// Asks a master what the mesh is like.
pub async fn view(master: &koel_link::Client) -> Result<MeshView, koel_link::Error> {
    Ok(crate::duplex::Duplex::call(&master.connection().await?, &Call::View).await?.0)
}

fn out_of_turn() -> Error {
    Error::Failed("the master has answered another question".into())
}

/// The caller may be inside a tokio task, whose budget would never be renewed while it blocks.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

/// A task that ends when this is dropped.
struct Task(tokio::task::JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn cluster(endpoint: Endpoint, master: Vec<String>, choice: Choice) -> Arc<Access> {
    let (master, (directory, connection)) =
        (koel_link::Client::new(endpoint.clone(), master, PATIENCE), Default::default());
    Arc::new(Access::Cluster(Box::new(Remote { endpoint, master, choice, directory, connection })))
}

fn read_list(list: &Path) -> Option<Directory> {
    serde_json::from_slice(&fs::read(list).ok()?).ok()
}

/// The list only helps, so a folder that cannot be written is no error.
fn write_list(list: &Path, remote: &Remote) {
    let directory = remote.directory.lock().clone();
    if read_list(list).as_ref() != Some(&directory)
        && let Ok(text) = serde_json::to_string(&directory)
    {
        let _ = write_private(list, &text);
    }
}

async fn find_brokers(access: &Access, list: &Path) -> Result<(), Error> {
    let Access::Cluster(remote) = access else { return Ok(()) };
    let known = read_list(list);
    match timeout(if known.is_some() { REFRESH } else { Duration::MAX }, remote.refresh()).await {
        // A worker that has just come up is soon in the mesh.
        Ok(Ok(())) => {
            let look = || async {
                if remote.broker().is_err() {
                    remote.refresh().await?;
                }
                remote.broker()
            };
            persist(PATIENCE, look).await?;
            write_list(list, remote);
        }
        Ok(Err(error)) if known.is_none() || !error.is_passing() => return Err(error),
        _ => *remote.directory.lock() = known.unwrap_or_default(),
    }
    // Where rules tell zones apart, two runs of one command must get the same broker.
    if let (Choice::Any(at), false) = (&remote.choice, remote.directory.lock().has_rules) {
        *at.lock() = rand::random::<u16>().into();
    }
    Ok(())
}

/// Keeps the directory and the certificate current.
async fn keep_up(access: Arc<Access>, mut profile: Profile, path: PathBuf, list: PathBuf) {
    let Access::Cluster(remote) = &*access else { return };
    loop {
        if let Err(error) = profile.renew(&remote.master, &path).await
            && !error.is_passing()
        {
            tracing::warn!("the profile cannot be renewed: {error}");
        }
        sleep(REFRESH).await;
        if remote.refresh().await.is_ok() {
            write_list(&list, remote);
        }
    }
}
