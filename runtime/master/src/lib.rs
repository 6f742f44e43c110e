//! Koel's master: it keeps topologies and their checkpoints, and places executors on workers.
//!
//! It is on no edge between executors, so tuples flow while it is down.

mod actor;
mod cluster;
mod database;
mod mesh;
mod output;
mod placement;
mod registry;
mod service;
mod storage;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, System};
use anyhow::{Context, Result};
use koel_link::{Endpoint, create_private, with_port};
use koel_mesh::{Archive, Retention, Rules, Shape};
pub use placement::Placer;
use tokio::sync::oneshot;

use self::actor::{Clock, Master, ask};
use self::cluster::Cluster;
use self::database::Database;
use self::mesh::Mesh;
use self::registry::Registry;
use self::service::Service;
use self::storage::Storage;

/// How often uploads that nothing needs are deleted.
const SWEEP: Duration = Duration::from_secs(600);

/// How a master is set up.
pub struct Settings {
    /// Its folder.
    pub data: PathBuf,
    /// Where it takes QUIC calls.
    pub listen: SocketAddr,
    /// The host, and perhaps the port, that profiles are to call.
    pub advertise: Option<String>,
    /// Where it answers `/healthz`, if anywhere.
    pub http: Option<SocketAddr>,
    /// How long a worker may be silent before its executors go elsewhere.
    pub worker_timeout: Duration,
    /// How long a certificate lasts. It is renewed halfway.
    pub certificate_lifetime: Duration,
    /// How executors are placed.
    pub placer: Arc<dyn Placer>,
    /// The sizes of the mesh.
    pub shape: Shape,
    /// What its gateways enforce.
    pub rules: Rules,
    /// How much of each durable topic is kept.
    pub retention: Retention,
}

/// Runs a master on this thread until `stop` resolves. `ready` is given its address once it takes
/// calls, and `join-token` and `admin.toml` are in its folder.
pub fn run(
    settings: Settings,
    ready: impl FnOnce(&str),
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let Settings { data: folder, certificate_lifetime: lifetime, .. } = settings;
    create_private(&folder)?;
    let (database, stored) = Database::open(folder.join("master.redb"))?;
    let (clock, storage) = (Clock::start(), Storage::open(&folder, settings.retention)?);
    let registry = Registry::new(stored.keys, stored.holders, lifetime)?;
    let cluster = Cluster::new(
        stored.workers,
        stored.topologies,
        settings.worker_timeout,
        settings.placer,
        clock.now(),
    );

    // Packets have threads of their own, so a write to the database delays no acknowledgement.
    let links = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("koel-links")
        .enable_all()
        .build()?;
    let credentials = registry.own()?;
    let endpoint =
        links.block_on(async { Endpoint::listen(settings.listen, &credentials, None) })?;
    let addresses =
        addresses(endpoint.address().context("the socket has no address")?, settings.advertise);
    if let Some(address) = settings.http {
        let listener = links.block_on(tokio::net::TcpListener::bind(address));
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("health checks go to http://{}/healthz", listener.local_addr()?);
        let routes = axum::Router::new().route("/healthz", axum::routing::get(async || "ok\n"));
        links.spawn(axum::serve(listener, routes).into_future());
    }

    let (failure, failed) = oneshot::channel();
    let mut master = Master {
        cluster,
        registry,
        mesh: Mesh::new(stored.layout, settings.shape, settings.rules, clock.now()),
        charter: Default::default(),
        database,
        clock,
        folder,
        endpoint: endpoint.clone(),
        addresses: addresses.clone(),
        upkeep: (lifetime / 16).min(Duration::from_secs(60)),
        renew_at: credentials.renew_at,
        connections: Vec::new(),
        attending: Default::default(),
        failure: Some(failure),
    };
    master.settle().and_then(|()| master.write_files())?;
    master.issue_charter();
    System::new().block_on(async {
        let service = Arc::new(Service {
            master: master.start(),
            endpoint,
            storage,
            to_workers: Default::default(),
        });
        links.spawn(service.clone().listen());
        links.spawn(sweep(service.clone()));
        links.spawn(trim(
            service.storage.archive.clone(),
            (settings.retention.time / 16).min(SWEEP),
        ));
        ready(&addresses[0]);
        let outcome = tokio::select! {
            () = stop => Ok(()),
            error = failed => Err(error.context("the master actor has panicked")?),
        };
        service.endpoint.close().await;
        outcome
    })
}

/// The addresses at which clients are to call a master that is `bound` like this.
fn addresses(bound: SocketAddr, advertised: Option<String>) -> Vec<String> {
    if let Some(address) = advertised {
        return vec![with_port(&address, bound.port())];
    }
    if !bound.ip().is_unspecified() {
        return vec![bound.to_string()];
    }
    // The host name serves other machines, and may not resolve on this one.
    let loopback = if bound.is_ipv6() {
        Ipv6Addr::LOCALHOST.to_string()
    } else {
        Ipv4Addr::LOCALHOST.to_string()
    };
    let hosts = sysinfo::System::host_name().into_iter().chain([loopback]);
    hosts.map(|host| with_port(&host, bound.port())).collect()
}

async fn sweep(service: Arc<Service>) {
    while let Ok(needed) = ask(&service.master, |master| Ok(master.cluster.files())).await {
        let service = service.clone();
        if let Ok(Err(error)) =
            tokio::task::spawn_blocking(move || service.storage.sweep(&needed)).await
        {
            tracing::warn!("old uploads stay for now: {error:#}");
        }
        tokio::time::sleep(SWEEP).await;
    }
}

async fn trim(archive: Arc<Archive>, period: Duration) {
    loop {
        let archive = archive.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || archive.trim()).await {
            tracing::warn!("old events stay for now: {error}");
        }
        tokio::time::sleep(period).await;
    }
}
