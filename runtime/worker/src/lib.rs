//! Koel's worker: it starts and watches a runner for each topology that the master gives it,
//! reports its machine's load, and hosts a broker. It knows no topology of its own.

mod actor;
mod attendance;
mod board;
mod cache;
mod cgroup;
mod identity;
mod keeper;
mod load;
mod logs;
mod pipes;
mod process;
mod redaction;

use std::fs::{self, File, TryLockError};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use actix::{Actor, System};
use anyhow::{Context, Result, bail};
use koel_link::{Client, Endpoint, create_private, with_port};
use koel_mesh::broker;
use koel_protocol::{Credentials, Name, Registration, Resources};
use tokio::sync::watch;

use self::actor::{Dismiss, Worker};
use self::board::Board;
use self::cache::Cache;
use self::identity::Identity;
use self::load::Meter;

/// How a worker is set up.
#[derive(Clone)]
pub struct Settings {
    /// Its folder. Nothing in it has to outlast the worker.
    pub data: PathBuf,
    /// The master's hosts and ports.
    pub master: Vec<String>,
    /// The join token, which is needed when it has no current certificate.
    pub token_file: Option<PathBuf>,
    /// Its name, if it is not to keep or make one.
    pub name: Option<Name>,
    /// Its zone.
    pub zone: Option<Name>,
    /// What components may require of it.
    pub labels: Vec<Name>,
    /// Whether it takes no executors.
    pub broker_only: bool,
    /// Where it takes calls, if not on the address that reaches the master. Runners share the IP address.
    pub listen: Option<SocketAddr>,
    /// The host, and perhaps the port, that others are to call.
    pub advertise: Option<String>,
    /// The ports that it and its runners may use, if not any.
    pub ports: Option<RangeInclusive<u16>>,
    /// The cores that it may use, if not all that its cgroup allows.
    pub cores: Option<f64>,
    /// The same for bytes of memory.
    pub memory: Option<u64>,
    /// The bytes that its disk can move in a second. No system reports this.
    pub disk_bandwidth: u64,
    /// The same for its network, if not the speed of its fastest interface.
    pub network_bandwidth: Option<u64>,
    /// The most bytes of log that it keeps for each topology.
    pub log_limit: u64,
}

/// What all of a worker's runners are started with.
struct Site {
    settings: Settings,
    capacity: Resources,
    /// The address that runners listen on, and the host that their peers call.
    bind: IpAddr,
    host: String,
    credentials: watch::Sender<Credentials>,
    /// For all but heartbeats, which must not wait behind a download.
    master: Client,
    cache: Cache,
    board: Board,
    broker: broker::Running,
}

/// Runs a worker on this thread until `stop` resolves or the master shuts it out. `ready` is given
/// its name once the master has it. No runner outlives the call.
pub fn run(
    mut settings: Settings,
    ready: impl FnOnce(&Name) + Send + 'static,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    settings.data = path::absolute(&settings.data)?;
    let _lock = lock(&settings.data)?;
    // Heartbeats have a thread of their own, which neither a disk nor a chatty runner can hold up.
    let links = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("koel-links")
        .enable_all()
        .build()?;
    System::new().block_on(async {
        let mut stop = std::pin::pin!(stop);
        let (identity, endpoint, site, registration) = tokio::select! {
            opened = links.spawn(open(settings)) => opened??,
            () = &mut stop => return Ok(()),
        };
        let worker = Worker::new(site.clone())?.start();
        links.spawn(logs::serve(endpoint.clone(), site.settings.data.join("logs")));
        let attending = links.spawn(attendance::attend(
            identity,
            endpoint.clone(),
            registration,
            site,
            worker.clone(),
            ready,
        ));
        let outcome = tokio::select! {
            () = stop => Ok(()),
            ended = attending => Err(ended?),
        };
        worker.send(Dismiss).await?;
        endpoint.close().await;
        outcome
    })
}

fn lock(folder: &Path) -> Result<File> {
    create_private(folder)?;
    let unusable = || format!("cannot use the folder {}", folder.display());
    let lock = File::create(folder.join(".lock")).with_context(unusable)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another worker is using {}", folder.display()),
        locked => locked.with_context(unusable)?,
    }
    // The runners of an earlier worker died with it.
    let _ = fs::remove_dir_all(folder.join("runners"));
    ["runners", "logs"].iter().try_for_each(|name| create_private(&folder.join(name)))?;
    Ok(lock)
}

/// Joins the cluster, and starts to listen and to measure.
async fn open(settings: Settings) -> Result<(Identity, Endpoint, Arc<Site>, Registration)> {
    let (identity, own_ip) = Identity::establish(&settings).await?;
    let listen = settings.listen.unwrap_or((own_ip, 0).into());
    let endpoint = Endpoint::listen(listen, &identity.credentials, settings.ports.clone())?;
    let port = endpoint.address().context("the socket has no address")?.port();
    let reachable = if listen.ip().is_unspecified() { own_ip } else { listen.ip() };
    let address = with_port(settings.advertise.as_ref().unwrap_or(&reachable.to_string()), port);
    let (host, _) = address.rsplit_once(':').expect("it was given a port");

    let meter = Meter::new(&settings)?;
    let credentials = watch::Sender::new(identity.credentials.clone());
    let broker = broker::start(broker::Settings {
        bind: listen.ip(),
        ports: settings.ports.clone(),
        host: host.into(),
        master: settings.master.clone(),
        credentials: credentials.subscribe(),
    })?;
    let site = Arc::new(Site {
        capacity: meter.capacity,
        bind: listen.ip(),
        host: host.into(),
        credentials,
        broker,
        master: Client::new(endpoint.clone(), settings.master.clone(), attendance::PATIENCE),
        cache: Cache::open(settings.data.join("files"))?,
        board: Board::default(),
        settings,
    });
    meter.start(Arc::downgrade(&site))?;
    let (name, zone, architecture) =
        (identity.name.clone(), site.settings.zone.clone(), std::env::consts::ARCH.into());
    let labels = site.settings.labels.iter().cloned().collect();
    let (capacity, broker_only) = (site.capacity, site.settings.broker_only);
    let registration =
        Registration { name, zone, labels, address, architecture, capacity, broker_only };
    Ok((identity, endpoint, site, registration))
}
