//! The master actor. It feeds the state machine, stores what changes, and only then gives orders.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message};
use anyhow::Result;
use koel_link::{Connection, Endpoint, Key, Profile, holder_in, seconds_now, write_private};
use koel_mesh::Charter;
use koel_protocol::{Holder, Name, Orders, Refusal, Role};
use tokio::sync::{oneshot, watch};

use crate::cluster::Cluster;
use crate::database::Database;
use crate::mesh::Mesh;
use crate::registry::Registry;

/// How often silent workers are looked for.
const TICK: Duration = Duration::from_millis(100);

/// The time since 1970, which never jumps.
pub struct Clock(Duration, Instant);

impl Clock {
    pub fn start() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now())
    }

    pub fn now(&self) -> Duration {
        self.0 + self.1.elapsed()
    }
}

pub struct Master {
    pub cluster: Cluster,
    pub registry: Registry,
    pub mesh: Mesh,
    /// What every broker is told.
    pub charter: watch::Sender<Charter>,
    pub database: Database,
    pub clock: Clock,
    pub folder: PathBuf,
    pub endpoint: Endpoint,
    /// The addresses that profiles are given.
    pub addresses: Vec<String>,
    /// How often the master's own certificates are looked at, and when its next is due.
    pub upkeep: Duration,
    pub renew_at: u64,
    pub connections: Vec<Connection>,
    /// For each worker that is attending, its connection and the way to its orders.
    pub attending: HashMap<Name, (Connection, watch::Sender<Orders>)>,
    /// Takes the error that ends the master.
    pub failure: Option<oneshot::Sender<anyhow::Error>>,
}

impl Master {
    /// Lets a connection in, and remembers it so that a revocation can close it.
    pub fn admit(&mut self, connection: Connection) -> Result<(), Refusal> {
        self.registry.admit(connection.peer).map_err(Refusal::Denied)?;
        self.connections.retain(Connection::is_open);
        self.connections.push(connection);
        Ok(())
    }

    /// Stores what has changed, tells the brokers their part of it, and says whether anything had.
    fn save(&mut self) -> Result<bool> {
        let (holders_changed, layout_changed) =
            (!self.registry.changed.is_empty(), self.mesh.changed);
        let saved = self.database.save(&mut self.cluster, &mut self.registry, &mut self.mesh)?;
        if holders_changed || layout_changed {
            self.issue_charter();
        }
        Ok(saved)
    }

    pub fn issue_charter(&self) {
        let welcome =
            self.registry.holders.iter().filter(|(_, it)| !it.revoked && it.role != Role::Join);
        let holders = Arc::new(welcome.map(|(id, it)| (*id, (it.name.clone(), it.role))).collect());
        self.charter.send_replace(Charter { layout: self.mesh.layout.clone(), holders });
    }

    /// Stores what has changed, and acts on it.
    pub fn settle(&mut self) -> Result<()> {
        let (registry, holders_changed) = (&self.registry, !self.registry.changed.is_empty());
        if holders_changed {
            self.cluster.dismiss(|it| {
                registry.admit(Holder { role: Role::Worker, id: it.holder }).is_err()
            });
        }
        if !self.save()? {
            return Ok(());
        }
        let mut orders = self.cluster.orders();
        self.attending.retain(|name, (connection, sender)| {
            let Some(orders) = orders.remove(name) else { return connection.is_open() };
            sender.send_if_modified(|given| std::mem::replace(given, orders) != *given);
            connection.is_open()
        });
        if holders_changed {
            self.write_files()?;
            for connection in &self.connections {
                if let Err(why) = self.registry.admit(connection.peer) {
                    connection.shut_out(why);
                }
            }
        }
        Ok(())
    }

    /// Keeps the join token and the administrator's profile current.
    pub fn write_files(&mut self) -> Result<()> {
        let (path, token) =
            (self.folder.join("join-token"), format!("{}\n", self.registry.keys.token));
        if std::fs::read_to_string(&path).ok().as_ref() != Some(&token) {
            write_private(&path, &token)?;
        }
        let path = self.folder.join("admin.toml");
        let kept = Profile::load(&path).ok();
        let holder = kept.as_ref().and_then(|profile| holder_in(&profile.credentials));
        let holder = holder.filter(|&it| it.role == Role::Admin && self.registry.admit(it).is_ok());
        let fresh =
            kept.as_ref().filter(|it| holder.is_some() && seconds_now() < it.credentials.renew_at);
        let credentials = match fresh {
            Some(profile) => profile.credentials.clone(),
            None => {
                let key = Key::generate()?;
                let issued = match holder {
                    Some(holder) => self.registry.renew(holder, &key.public()),
                    None => self.registry.enlist("admin".parse()?, Role::Admin, &key.public()),
                };
                self.save()?;
                key.complete(issued?)
            }
        };
        let profile = Profile { master: self.addresses.clone(), credentials };
        Ok(if kept.as_ref() == Some(&profile) { Ok(()) } else { profile.save(&path) }?)
    }

    fn keep_up(&mut self) -> Result<()> {
        if seconds_now() >= self.renew_at {
            let credentials = self.registry.own()?;
            self.endpoint.renew(&credentials)?;
            self.renew_at = credentials.renew_at;
        }
        self.registry.prune();
        self.settle()?;
        self.write_files()
    }

    /// Has the balancer look for a better placement if that is due, where it delays no heartbeat.
    fn plan(&mut self, context: &mut Context<Self>) {
        let Some(inquiry) = self.cluster.inquire() else { return };
        let master = context.address();
        tokio::task::spawn_blocking(move || {
            let proposal = inquiry.answer();
            master.do_send(Errand(move |master: &mut Self| {
                master.cluster.consider(proposal);
                Ok(())
            }));
        });
    }

    /// A master that cannot store its decisions must make none. What is on disk is still good.
    fn step(
        &mut self,
        context: &mut Context<Self>,
        step: impl FnOnce(&mut Self) -> Result<()>,
    ) -> bool {
        self.cluster.at(self.clock.now());
        let Err(error) = step(self).and_then(|()| self.settle()) else { return true };
        self.failure.take().map(|failure| failure.send(error));
        context.terminate();
        false
    }
}

impl Actor for Master {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(TICK, |master, context| {
            master.step(context, |master| {
                master.cluster.advance();
                master.mesh.advance(master.cluster.hosts(), master.clock.now());
                Ok(())
            });
            master.plan(context);
        });
        context
            .run_interval(self.upkeep, |master, context| _ = master.step(context, Self::keep_up));
    }
}

/// Something to do with the master's state. The answer comes once its effects are stored.
struct Errand<F>(F);

impl<T: 'static, F: FnOnce(&mut Master) -> Result<T, Refusal>> Message for Errand<F> {
    type Result = Result<T, Refusal>;
}

fn stopping() -> Refusal {
    Refusal::Later("the master is stopping".into())
}

impl<T: 'static, F: FnOnce(&mut Master) -> Result<T, Refusal>> Handler<Errand<F>> for Master {
    type Result = Result<T, Refusal>;

    fn handle(&mut self, Errand(errand): Errand<F>, context: &mut Context<Self>) -> Self::Result {
        let mut answer = Err(stopping());
        let stored = self.failure.is_some()
            && self.step(context, |master| {
                answer = errand(master);
                Ok(())
            });
        if stored { answer } else { Err(stopping()) }
    }
}

/// Has the master run `errand`, from any thread.
pub async fn ask<T: Send + 'static>(
    master: &Addr<Master>,
    errand: impl FnOnce(&mut Master) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    master.send(Errand(errand)).await.map_err(|_| stopping())?
}
