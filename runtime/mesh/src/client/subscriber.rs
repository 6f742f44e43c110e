//! Subscribes live: drops what comes twice, and tells of what may not have come.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::Client;
use super::access::{Access, PATIENCE, persist};
use super::feed::Feed;
use super::receiver::{Receiver, Sender};
use crate::{Batch, Error, Parcel, Subscription, Topic};

/// At least so many publishers are remembered.
const PUBLISHERS: usize = 100_000;

/// What a live subscriber gets.
#[derive(Clone, Debug, PartialEq)]
pub enum Delivery {
    /// Some events of one publisher, in order. There is at least one.
    Events(Topic, Batch),
    /// Events may be missing here, for this reason.
    Gap(String),
}

/// A live subscription.
pub type Subscriber = Receiver<Delivery>;

impl Client {
    /// Subscribes live. It returns once the whole mesh routes to it, so it misses nothing that is
    /// published from then on, unless it is told.
    pub fn subscribe(&self, subscription: Subscription) -> Result<Subscriber, Error> {
        let (access, subscription) = (self.0.access.clone(), Arc::new(subscription));
        let (its_access, its_subscription) = (access.clone(), subscription.clone());
        let feed = self.wait(async move {
            persist(3 * PATIENCE, || Feed::open(&its_access, &its_subscription)).await
        })?;
        Ok(Receiver::spawn(self, |sender| async move {
            relay(feed, &access, &subscription, &sender).await
        }))
    }
}

async fn relay(
    mut feed: Feed,
    access: &Access,
    subscription: &Arc<Subscription>,
    sender: &Sender<Delivery>,
) -> Error {
    let (mut order, deliver) = (Order::default(), async |it| _ = sender.send(Ok(it)).await);
    loop {
        match feed.next().await {
            Ok(parcel) => {
                for delivery in order.take(parcel) {
                    deliver(delivery).await;
                }
            }
            Err(error) if error.is_passing() => {
                deliver(Delivery::Gap(error.to_string())).await;
                match persist(Duration::MAX, || Feed::open(access, subscription)).await {
                    Ok(next) => feed = next,
                    Err(error) => return error,
                }
            }
            Err(error) => return error,
        }
    }
}

/// How far each publisher has got. The older half is forgotten when the newer is full.
#[derive(Default)]
pub(crate) struct Order([HashMap<u64, u64>; 2]);

impl Order {
    pub fn take(&mut self, parcel: Parcel) -> impl Iterator<Item = Delivery> + use<> {
        let [newer, older] = &mut self.0;
        let seen = newer.get(&parcel.publisher).or_else(|| older.get(&parcel.publisher)).copied();
        let is_new = seen.is_none_or(|seen| seen < parcel.to);
        if is_new {
            newer.insert(parcel.publisher, parcel.to);
        }
        if newer.len() >= PUBLISHERS {
            *older = std::mem::take(newer);
        }
        let gap = seen.map_or(parcel.is_loss(), |seen| seen < parcel.since).then(|| {
            Delivery::Gap(format!(
                "some events of `{}` could not reach all of the mesh, or were past a rate limit",
                parcel.topic
            ))
        });
        let events = (is_new && !parcel.batch.is_empty())
            .then_some(Delivery::Events(parcel.topic, parcel.batch));
        gap.into_iter().chain(events)
    }
}
