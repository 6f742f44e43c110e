//! One subscription at one broker, for as long as its channel lasts.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::Task;
use super::access::Access;
use crate::duplex::Duplex;
use crate::wire::{FromClient, Hello, ToClient};
use crate::{Error, Parcel, Subscription};

/// How long the mesh may take to confirm it.
const PATIENCE: Duration = Duration::from_secs(15);
/// The broker is told each time that this much has been taken.
const STEP: u64 = 256 << 10;

/// The channel is always read, so that it holds up no other. The broker bounds what gathers here.
pub struct Feed {
    parcels: mpsc::UnboundedReceiver<Result<Parcel, Error>>,
    taken: watch::Sender<u64>,
    _task: Task,
}

fn parting(last: Result<ToClient, koel_link::Error>) -> Error {
    match last {
        Ok(ToClient::TooSlow) => Error::TooSlow,
        Ok(ToClient::Dismissed(why)) => Error::Unreachable(why),
        Ok(_) => Error::Failed("the broker spoke out of turn".into()),
        Err(koel_link::Error::Lost(_)) => Error::Unreachable("its broker was lost".into()),
        Err(error) => error.into(),
    }
}

impl Feed {
    /// Returns once the whole mesh routes to it.
    pub async fn open(access: &Access, subscription: &Arc<Subscription>) -> Result<Self, Error> {
        let Duplex { mut reader, mut writer } =
            access.open(&Hello::Subscribe(subscription.clone())).await?;
        match timeout(PATIENCE, reader.receive()).await {
            Ok(Ok(ToClient::Confirmed)) => {}
            Ok(other) => return Err(parting(other)),
            Err(_) => {
                return Err(Error::Unreachable(
                    "a part of the mesh cannot be reached: see `koel mesh`".into(),
                ));
            }
        }
        let ((sender, parcels), (taken, mut to_tell)) =
            (mpsc::unbounded_channel(), watch::channel(0));
        let reading = async move {
            let last = loop {
                match reader.receive().await {
                    Ok(ToClient::Events(parcel)) => drop(sender.send(Ok(parcel))),
                    last => break last,
                }
            };
            let _ = sender.send(Err(parting(last)));
        };
        let telling = async move {
            while to_tell.changed().await.is_ok() {
                let took = FromClient::Took(*to_tell.borrow_and_update());
                let _ = writer.send(took).await;
            }
        };
        let task = tokio::spawn(async { _ = tokio::join!(reading, telling) });
        Ok(Self { parcels, taken, _task: Task(task) })
    }

    /// It may be cancelled. An error is its last word.
    pub async fn next(&mut self) -> Result<Parcel, Error> {
        let parcel =
            self.parcels.recv().await.unwrap_or(Err(Error::Unreachable("it has ended".into())))?;
        self.taken.send_if_modified(|taken| {
            std::mem::replace(taken, *taken + parcel.batch.cost() as u64) / STEP < *taken / STEP
        });
        Ok(parcel)
    }
}
