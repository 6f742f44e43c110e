//! Takes calls, checks what each caller may do, and carries out its requests.

mod attendance;
mod data;
mod mesh;

use std::collections::HashMap;
use std::sync::Arc;

use actix::Addr;
use koel_link::{Channel, Connection, Endpoint, Error, Incoming, Writer};
use koel_protocol::{Action, Code, MAX_OBJECT, Name, Refusal, Request, Role, TopologyId};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::AsyncWrite;
use tokio::sync::watch;

use crate::actor::{Master, ask};
use crate::storage::Storage;

type Result<T> = std::result::Result<T, Error>;

pub struct Service {
    pub master: Addr<Master>,
    pub endpoint: Endpoint,
    pub storage: Storage,
    /// The connections over which workers' logs are read.
    pub to_workers: Mutex<HashMap<Name, Connection>>,
}

/// Who is calling.
struct Caller {
    connection: Connection,
    name: Name,
}

/// What `role` may not do if it asks this, in words.
fn forbidden(role: Role, request: &Request) -> Option<&'static str> {
    use Role::{Admin, Join, Mesh, ReadOnly, Worker};
    let (roles, deed): (&[Role], _) = match request {
        Request::Join(..) => (&[Join], "join as a worker"),
        Request::Renew(_) => (&[Worker, Admin, ReadOnly, Mesh], "be renewed"),
        Request::Mesh => (&[Worker, Admin, ReadOnly, Mesh], "use the mesh"),
        Request::Store(..) | Request::Print(..) | Request::Attend(_) | Request::Fetch(_) => {
            (&[Worker], "act as a worker")
        }
        Request::Workers
        | Request::Topologies
        | Request::Status(_)
        | Request::Logs(..)
        | Request::Output(..)
        | Request::Scenario
        | Request::Certificates => (&[Admin, ReadOnly], "look at the cluster"),
        Request::Upload(_) | Request::Submit(..) => (&[Admin], "submit a topology"),
        Request::Act(..) => (&[Admin], "change a topology"),
        Request::Drain(..) => (&[Admin], "drain a worker"),
        Request::Issue(..) | Request::Revoke(_) | Request::RotateToken => {
            (&[Admin], "change who has access")
        }
    };
    (!roles.contains(&role)).then_some(deed)
}

fn denied(role: Role, deed: &str) -> Error {
    Refusal::Denied(format!("a certificate with the role `{role}` may not {deed}")).into()
}

/// Sends the latest value, and again at each change, until there will be no more.
async fn keep_told<T: Clone + Serialize>(
    writer: &mut Writer<impl AsyncWrite + Unpin>,
    mut news: watch::Receiver<T>,
) -> Result<()> {
    loop {
        let latest = news.borrow_and_update().clone();
        writer.send(&latest).await?;
        if news.changed().await.is_err() {
            return Ok(());
        }
    }
}

/// Does file work where it holds up no connection.
async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await.map_err(anyhow::Error::from).flatten();
    outcome.map_err(|error| Refusal::Failed(format!("{error:#}")).into())
}

impl Service {
    pub async fn listen(self: Arc<Self>) {
        while let Some(incoming) = self.endpoint.accept().await {
            tokio::spawn(self.clone().serve(incoming));
        }
    }

    async fn serve(self: Arc<Self>, incoming: Incoming) -> Option<()> {
        let admit = |connection| ask(&self.master, |master| master.admit(connection));
        let connection = incoming.admit(admit).await?;
        let holder = connection.peer;
        let name = ask(&self.master, move |it| {
            it.registry.admit(holder).cloned().map_err(Refusal::Denied)
        });
        let caller = Arc::new(Caller { connection, name: name.await.ok()? });
        loop {
            let (channel, service, caller) =
                (caller.connection.accept().await.ok()?, self.clone(), caller.clone());
            tokio::spawn(async move { service.answer(&caller, channel).await });
        }
    }

    async fn answer(&self, caller: &Caller, mut channel: Channel) {
        let refusal = match self.carry_out(caller, &mut channel).await {
            Ok(()) | Err(Error::Lost(_) | Error::ShutOut(_)) => return,
            Err(Error::Refused(refusal)) => refusal,
            Err(Error::Malformed(why)) => Refusal::Denied(why),
            Err(error) => Refusal::Failed(error.to_string()),
        };
        if let Refusal::Denied(_) | Refusal::Failed(_) | Refusal::Fenced = refusal {
            let Caller { connection, name } = caller;
            tracing::warn!(
                "refused a request from {} `{name}` at {}: {refusal}",
                connection.peer.role,
                connection.address()
            );
        }
        let _ = channel.refuse(&refusal).await;
    }

    async fn carry_out(&self, caller: &Caller, channel: &mut Channel) -> Result<()> {
        let holder = caller.connection.peer;
        let (request, body) = channel
            .reader
            .receive_with(if holder.role == Role::Worker { MAX_OBJECT } else { 0 })
            .await?;
        if let Some(deed) = forbidden(holder.role, &request) {
            return Err(denied(holder.role, deed));
        }
        match request {
            Request::Store(id, runner, call) => self.store(id, runner, call, body, channel).await,
            Request::Print(id, runner, mark) => self.print(id, runner, mark, body, channel).await,
            Request::Output(id, from, follow) => {
                self.relay(id, from, follow, holder.role == Role::Admin, channel).await
            }
            Request::Mesh => self.mesh(caller, channel).await,
            Request::Fetch(hash) => self.send_upload(hash, channel).await,
            Request::Upload(file) => self.take_upload(&file, channel).await,
            Request::Attend(registration) => self.attend(caller, registration, channel).await,
            Request::Logs(worker, request) => {
                channel.grant(&self.read_log(worker, &request).await?, &[]).await
            }
            Request::Submit(name, code, awaited) => {
                self.submit(name, *code, awaited, channel).await
            }
            Request::Act(name, action) => {
                if let Action::Update(change) = &action {
                    self.check_uploads(&change.code)?;
                }
                let removed =
                    ask(&self.master, move |master| master.cluster.act(&name, action)).await?;
                self.discard(removed).await?;
                channel.grant(&(), &[]).await
            }
            Request::Workers => self.reply(channel, |it| Ok(it.cluster.worker_views())).await,
            Request::Drain(name, drained) => {
                self.reply(channel, move |it| it.cluster.drain(&name, drained)).await
            }
            Request::Scenario => self.reply(channel, |it| it.cluster.scenario()).await,
            Request::Topologies => self.reply(channel, |it| Ok(it.cluster.summaries())).await,
            Request::Status(name) => {
                self.reply(channel, move |it| Ok(it.cluster.details(it.cluster.find(&name)?))).await
            }
            Request::Certificates => {
                self.reply(channel, |it| Ok(Vec::from_iter(it.registry.holders.values().cloned())))
                    .await
            }
            Request::Renew(key) => {
                self.reply(channel, move |it| it.registry.renew(holder, &key)).await
            }
            Request::Join(name, key) => self.enlist(caller, name, Role::Worker, key, channel).await,
            Request::Issue(name, role @ (Role::Admin | Role::ReadOnly | Role::Mesh), key) => {
                self.enlist(caller, name, role, key, channel).await
            }
            Request::Issue(_, role, _) => {
                Err(Refusal::Invalid(format!("a profile cannot have the role `{role}`")).into())
            }
            Request::Revoke(name) => {
                let done = format!("`{}` has revoked `{name}`", caller.name);
                self.reply(channel, move |it| {
                    it.registry.revoke(&name).map(|()| tracing::info!("{done}"))
                })
                .await
            }
            Request::RotateToken => {
                tracing::info!("`{}` is replacing the join token", caller.name);
                let rotate = |Master { registry, .. }: &mut Master| {
                    registry.rotate_token().map_err(|error| Refusal::Failed(error.to_string()))?;
                    Ok(registry.keys.token.clone())
                };
                self.reply(channel, rotate).await
            }
        }
    }

    async fn reply<T: Serialize + Send + Sync + 'static>(
        &self,
        channel: &mut Channel,
        errand: impl FnOnce(&mut Master) -> std::result::Result<T, Refusal> + Send + 'static,
    ) -> Result<()> {
        channel.grant(&ask(&self.master, errand).await?, &[]).await
    }

    async fn enlist(
        &self,
        caller: &Caller,
        name: Name,
        role: Role,
        key: Vec<u8>,
        channel: &mut Channel,
    ) -> Result<()> {
        tracing::info!(
            "certifying {role} `{name}` for `{}` at {}",
            caller.name,
            caller.connection.address()
        );
        self.reply(channel, move |master| master.registry.enlist(name, role, &key)).await
    }

    async fn submit(
        &self,
        name: Name,
        code: Code,
        awaited: bool,
        channel: &mut Channel,
    ) -> Result<()> {
        self.check_uploads(&code)?;
        let (new, known) = (TopologyId(rand::random::<u64>() >> 11), name.clone());
        // Before it can print, so that one which resumes is read from where it had stopped.
        let known =
            ask(&self.master, move |master| Ok(master.cluster.find(&known).ok().map(|it| it.id)))
                .await?;
        let printed = match known.filter(|_| awaited).map(|id| self.storage.shelf(id)) {
            Some(shelf) => on_disk(move || shelf.output(false)?.end()).await?,
            None => 0,
        };
        let (id, replaced) =
            ask(&self.master, move |master| master.cluster.submit(name, code, awaited, new))
                .await?;
        self.discard(replaced).await?;
        channel.grant(&(id, if id == new { 0 } else { printed }), &[]).await
    }

    fn check_uploads(&self, code: &Code) -> Result<()> {
        let missing = code.uploads().find(|file| !self.storage.claim(file));
        missing.map_or(Ok(()), |file| {
            Err(Refusal::Invalid(format!("{:?} has not been uploaded", file.name)).into())
        })
    }

    async fn discard(&self, topology: Option<TopologyId>) -> Result<()> {
        let Some(id) = topology else { return Ok(()) };
        self.storage.remove(id).await.map_err(|error| Refusal::Failed(format!("{error:#}")).into())
    }
}
