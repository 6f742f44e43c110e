//! The requests that carry bulk: checkpoints, output, binaries and side files.

use std::time::Duration;

use bytes::Bytes;
use koel_link::{Channel, hash_file, receive_file, send_file};
use koel_protocol::{
    FileHash, MAX_UPLOAD, Mark, OutputFrame, Refusal, RunnerId, StoreCall, TopologyId, Upload,
};
use koel_store::Backend;

use super::{Result, Service, on_disk};
use crate::actor::ask;

/// How often a reader of output looks whether the topology has ended.
const LOOK: Duration = Duration::from_millis(25);

impl Service {
    async fn fence(&self, id: TopologyId, runner: RunnerId) -> Result<()> {
        Ok(ask(&self.master, move |master| master.cluster.fence(id, runner)).await?)
    }

    pub(super) async fn store(
        &self,
        id: TopologyId,
        runner: RunnerId,
        call: StoreCall,
        body: Bytes,
        channel: &mut Channel,
    ) -> Result<()> {
        let shelf = self.storage.shelf(id);
        let gate = match call {
            StoreCall::List(_) => (None, Some(shelf.gate.write().await)),
            _ => (Some(shelf.gate.read().await), None),
        };
        self.fence(id, runner).await?;
        let its_shelf = shelf.clone();
        let store = on_disk(move || its_shelf.store()).await?;
        match call {
            StoreCall::Create(path) => {
                let created = on_disk(move || Ok(store.create(&path, &[body])?)).await?;
                drop(gate);
                channel.grant(&created, &[]).await
            }
            StoreCall::Get(path) => {
                drop(gate);
                let file = on_disk(move || Ok(store.get(&path)?)).await?;
                channel.grant(&file.is_some(), &file.unwrap_or_default()).await
            }
            StoreCall::List(folder) => {
                drop(gate);
                channel.grant(&on_disk(move || Ok(store.list(&folder)?)).await?, &[]).await
            }
            StoreCall::Remove(path) => {
                channel.grant(&on_disk(move || Ok(store.remove(&path)?)).await?, &[]).await
            }
            StoreCall::Check => channel.grant(&(), &[]).await,
        }
    }

    pub(super) async fn print(
        &self,
        id: TopologyId,
        runner: Option<RunnerId>,
        mark: Mark,
        text: Bytes,
        channel: &mut Channel,
    ) -> Result<()> {
        let shelf = self.storage.shelf(id);
        let gate = shelf.gate.read().await;
        let (awaited, _) = ask(&self.master, move |master| {
            runner.map_or(Ok(()), |runner| master.cluster.fence(id, runner))?;
            master.cluster.output(id)
        })
        .await?;
        let its_shelf = shelf.clone();
        let append = move || {
            its_shelf
                .output(awaited)?
                .append(&mark, &text)
                .inspect_err(|_| its_shelf.close_output())
        };
        if !on_disk(append).await? {
            return Err(Refusal::Later("the reader of its output is behind".into()).into());
        }
        drop(gate);
        channel.grant(&(), &[]).await
    }

    /// Sends output, each part once the reader has confirmed the last. One who `may_hold` misses nothing.
    pub(super) async fn relay(
        &self,
        id: TopologyId,
        from: Option<u64>,
        follow: bool,
        may_hold: bool,
        channel: &mut Channel,
    ) -> Result<()> {
        let state = async || ask(&self.master, move |master| master.cluster.output(id)).await;
        let ((awaited, _), shelf) = (state().await?, self.storage.shelf(id));
        let output = on_disk(move || shelf.output(awaited)).await?;
        let (hold, mut next) = (from.filter(|_| may_hold).map(|from| output.hold(from)), from);
        let last_wanted = if follow {
            u64::MAX
        } else {
            output.end().map_err(|error| Refusal::Failed(error.to_string()))?
        };
        loop {
            let (grown, (_, ended), its_output) =
                (output.grown.notified(), state().await?, output.clone());
            let read = on_disk(move || its_output.read(next.unwrap_or(0))).await?;
            match read.filter(|(first, ..)| *first < last_wanted) {
                Some((first, ..)) if next.is_some_and(|next| next < first) => {
                    return Err(Refusal::Invalid(
                        "some output was dropped before it was read".into(),
                    )
                    .into());
                }
                Some((_, last, text)) => {
                    channel.grant(&OutputFrame::Piece(last), &text).await?;
                    channel.reader.receive::<()>().await?;
                    next = Some(last + 1);
                    hold.as_ref().inspect(|hold| hold.reach(last + 1));
                }
                None if ended || !follow => return channel.grant(&OutputFrame::End, &[]).await,
                None => tokio::select! {
                    _ = tokio::time::timeout(LOOK, grown) => {}
                    () = channel.reader.stirs() => return Ok(()),
                },
            }
        }
    }

    pub(super) async fn send_upload(&self, hash: FileHash, channel: &mut Channel) -> Result<()> {
        let path = self.storage.upload(hash);
        if !path.exists() {
            return Err(Refusal::Failed(format!(
                "the master has lost {}: `koel update` uploads it again",
                path.display()
            ))
            .into());
        }
        channel.grant(&(), &[]).await?;
        send_file(channel, &path).await
    }

    pub(super) async fn take_upload(&self, file: &Upload, channel: &mut Channel) -> Result<()> {
        if file.size > MAX_UPLOAD {
            return Err(Refusal::Invalid(format!(
                "{:?} has {} bytes, but the limit is {MAX_UPLOAD}",
                file.name, file.size
            ))
            .into());
        }
        let (path, hash) = (self.storage.upload(file.hash), file.hash);
        let wanted =
            !(self.storage.claim(file) && on_disk(move || Ok(hash_file(&path)? == hash)).await?);
        channel.grant(&wanted, &[]).await?;
        if wanted {
            receive_file(channel, file, &self.storage.uploads).await?;
            channel.grant(&(), &[]).await?;
        }
        Ok(())
    }
}
