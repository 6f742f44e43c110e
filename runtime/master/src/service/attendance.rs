//! The master's side of its talk with a worker.

use std::time::Duration;

use koel_link::{Channel, Error};
use koel_protocol::{Holder, LogChunk, LogRequest, Name, Orders, Refusal, Registration, Role};
use tokio::sync::watch;

use super::{Caller, Result, Service, keep_told};
use crate::actor::{Master, ask};
use crate::cluster::Enrolment;

/// How long a worker may take to answer for its log.
const PATIENCE: Duration = Duration::from_secs(3);

impl Service {
    /// Takes heartbeats and gives orders for as long as the connection lasts.
    pub(super) async fn attend(
        &self,
        caller: &Caller,
        registration: Registration,
        channel: &mut Channel,
    ) -> Result<()> {
        let (name, connection) = (caller.name.clone(), caller.connection.clone());
        if registration.name != name {
            return Err(Refusal::Denied(format!(
                "the certificate is not that of `{}`",
                registration.name
            ))
            .into());
        }
        let address = registration.address.clone();
        let (sender, orders) = watch::channel(Orders::default());
        let register = move |master: &mut Master| {
            master.cluster.register(registration, connection.peer.id)?;
            if let Some((earlier, _)) = master.attending.insert(name.clone(), (connection, sender))
            {
                earlier.shut_out(format!("another worker has taken the name `{name}`"));
            }
            Ok(())
        };
        // That changes the stored state, so the worker's orders are set before this returns.
        ask(&self.master, register).await?;
        channel.grant(&(), &[]).await?;
        tracing::info!("worker `{}` is attending from {address}", caller.name);
        let ordering = keep_told(&mut channel.writer, orders);
        let hearing = async {
            loop {
                let (heartbeat, name, connection) = (
                    channel.reader.receive().await?,
                    caller.name.clone(),
                    caller.connection.clone(),
                );
                let hear = move |master: &mut Master| {
                    // One that was replaced while this waited speaks for nobody.
                    if connection.is_open() {
                        master.cluster.hear(&name, heartbeat);
                    }
                    Ok(())
                };
                ask(&self.master, hear).await?;
            }
        };
        let ended: Result<()> = tokio::select! {
            ended = ordering => ended,
            ended = hearing => ended,
        };
        tracing::info!("worker `{}` has left", caller.name);
        let name = caller.name.clone();
        let hang_up = move |master: &mut Master| {
            // It may have called again already.
            if master.attending.get(&name).is_none_or(|(connection, _)| !connection.is_open()) {
                master.cluster.hang_up(&name);
            }
            Ok(())
        };
        ask(&self.master, hang_up).await?;
        ended
    }

    pub(super) async fn read_log(&self, worker: Name, request: &LogRequest) -> Result<LogChunk> {
        let name = worker.clone();
        let Enrolment { registration, holder, .. } = ask(&self.master, move |master| {
            master
                .cluster
                .enrolment(&name)
                .cloned()
                .ok_or(Refusal::Invalid(format!("there is no worker named `{name}`")))
        })
        .await?;
        let read = async {
            let kept = self
                .to_workers
                .lock()
                .get(&worker)
                .filter(|it| it.is_open() && it.peer.id == holder)
                .cloned();
            let (address, holder) =
                ([registration.address], Holder { role: Role::Worker, id: holder });
            let connection = match kept {
                Some(connection) => connection,
                None => self.endpoint.connect(&address, holder, PATIENCE).await?,
            };
            self.to_workers.lock().insert(worker.clone(), connection.clone());
            Ok(connection.open(request, &[]).await?.answer().await?.0)
        };
        read.await.map_err(|error: Error| Refusal::Later(error.to_string()).into())
    }
}
