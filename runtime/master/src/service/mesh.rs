//! The calls of brokers and their clients.

use koel_link::Channel;
use koel_mesh::{BrokerId, Call, Directory, Party, TopicCall};
use koel_protocol::{Refusal, Role};

use super::{Caller, Result, Service, denied, keep_told, on_disk};
use crate::actor::{Master, ask};

/// What `role` may not do if it asks this, in words.
fn forbidden(role: Role, call: &Call) -> Option<&'static str> {
    use Role::{Admin, Mesh, ReadOnly, Worker};
    let (roles, deed): (&[Role], _) = match call {
        Call::Attend(_) => (&[Worker], "act as a broker"),
        Call::View => (&[Admin, ReadOnly], "look at the cluster"),
        Call::Topics(_, TopicCall::Append(..)) => (&[Worker, Admin, Mesh], "publish"),
        Call::Directory | Call::Topics(..) => (&[Worker, Admin, ReadOnly, Mesh], "subscribe"),
    };
    (!roles.contains(&role)).then_some(deed)
}

impl Service {
    pub(super) async fn mesh(&self, caller: &Caller, channel: &mut Channel) -> Result<()> {
        let (call, holder) = (channel.reader.receive().await?, caller.connection.peer);
        if let Some(deed) = forbidden(holder.role, &call) {
            return Err(denied(holder.role, deed));
        }
        match call {
            Call::Attend(address) => self.attend_broker(holder.id, address, channel).await,
            Call::View => self.reply(channel, |it| Ok(it.mesh.view(it.clock.now()))).await,
            Call::Directory => {
                let layout = ask(&self.master, |it| Ok(it.mesh.layout.clone())).await?;
                let brokers =
                    layout.members().map(|(_, it)| (it.name.clone(), it.id, it.address.clone()));
                let (mut brokers, archive) =
                    (Vec::from_iter(brokers), self.storage.archive.clone());
                brokers.sort();
                let wanted = on_disk(move || Ok(archive.wanted())).await?;
                channel
                    .grant(
                        &Directory { brokers, has_rules: !layout.rules.0.is_empty(), wanted },
                        &[],
                    )
                    .await
            }
            Call::Topics(via, call) => {
                let client = (holder.role != Role::Worker).then(|| caller.name.clone());
                let via = if client.is_some() { via } else { holder.id };
                let locate = move |it: &mut Master| {
                    let zone = it
                        .cluster
                        .zone_of(via)
                        .ok_or(Refusal::Later("its broker has left the cluster".into()))?;
                    Ok((Party { zone, client }, it.mesh.layout.clone()))
                };
                let ((party, layout), archive) =
                    (ask(&self.master, locate).await?, self.storage.archive.clone());
                let (reply, wait) =
                    on_disk(move || Ok(archive.answer(call, &party, &layout.rules))).await??;
                if !wait.is_zero() {
                    tokio::time::sleep(wait).await;
                }
                channel.grant(&reply, &[]).await
            }
        }
    }

    /// Takes reports and gives charters for as long as the connection lasts.
    async fn attend_broker(
        &self,
        id: BrokerId,
        address: String,
        channel: &mut Channel,
    ) -> Result<()> {
        channel.grant(&(), &[]).await?;
        let attend =
            move |it: &mut Master| Ok((it.mesh.attend(id, address), it.charter.subscribe()));
        let (call, charter) = ask(&self.master, attend).await?;
        let telling = keep_told(&mut channel.writer, charter);
        let hearing = async {
            loop {
                let report = channel.reader.receive().await?;
                let hear = move |it: &mut Master| {
                    it.mesh.hear(id, report);
                    Ok(())
                };
                ask(&self.master, hear).await?;
            }
        };
        let ended: Result<()> = tokio::select! {
            ended = telling => ended,
            ended = hearing => ended,
        };
        let hang_up = move |it: &mut Master| {
            it.mesh.hang_up(id, call);
            Ok(())
        };
        ask(&self.master, hang_up).await?;
        ended
    }
}
