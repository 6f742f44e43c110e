//! Connects the runners of a roster with each other, anew for each attempt.
//!
//! Each runner calls those after it in the roster. The first starts an attempt by calling, and the
//! others wait for its call.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use koel_engine::{Cluster, Ending, Mailbox, RunError, Team};
use koel_link::{Channel, Connection, Endpoint, Incoming};
use koel_protocol::{Holder, HolderId, Member, Outcome, Progress, Role, Roster, RunnerId, Wish};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use super::master::Master;
use super::session::Session;
use super::wait;

/// How long a link may be silent. QUIC rides out anything shorter, and loses nothing.
const PATIENCE: Duration = Duration::from_secs(8);
/// The wait between two attempts in one epoch.
const PAUSE: Duration = Duration::from_millis(50);

/// The first message on a link.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
struct Call {
    epoch: u64,
    attempt: u64,
    to: RunnerId,
}

/// The link to one other runner, and the channel for its letters.
pub(super) type Line = (Connection, Channel);

/// This runner, as its peers meet it.
pub(super) struct Node {
    id: RunnerId,
    pub endpoint: Endpoint,
    pub master: Arc<Master>,
    pub links: Handle,
    /// What the worker has last said, and what it is to hear.
    pub direction: watch::Sender<(Option<Roster>, Wish)>,
    pub progress: watch::Sender<Progress>,
    attempts: AtomicU64,
    /// Each worker's latest call that no attempt has taken.
    calls: Mutex<HashMap<HolderId, (Call, Line)>>,
    called: Notify,
}

impl Node {
    pub fn start(
        id: RunnerId,
        endpoint: Endpoint,
        master: Arc<Master>,
        links: Handle,
    ) -> Arc<Self> {
        let (direction, (progress, attempts, calls, called)) =
            (watch::Sender::new((None, Wish::Run)), Default::default());
        let node = Arc::new(Self {
            id,
            endpoint,
            master,
            links,
            direction,
            progress,
            attempts,
            calls,
            called,
        });
        let listener = node.clone();
        node.links.spawn(async move {
            while let Some(incoming) = listener.endpoint.accept().await {
                tokio::spawn(listener.clone().answer(incoming));
            }
        });
        node
    }

    async fn answer(self: Arc<Self>, incoming: Incoming) -> Option<()> {
        let connection = incoming.admit_only(Role::Worker).await?;
        let mut channel = connection.accept().await.ok()?;
        let call = channel.reader.receive::<Call>().await;
        let call = call.inspect_err(|error| {
            tracing::warn!("refused a call from {}: {error}", connection.address())
        });
        // The port may have been another runner's.
        let call = call.ok().filter(|call| call.to == self.id)?;
        let mut calls = self.calls.lock();
        calls.retain(|_, (_, (connection, _))| connection.is_open());
        if calls.get(&connection.peer.id).is_none_or(|(earlier, _)| *earlier < call) {
            calls.insert(connection.peer.id, (call, (connection, channel)));
        }
        self.called.notify_waiters();
        Some(())
    }

    /// Waits until the worker no longer wants this epoch.
    pub async fn outlive(&self, epoch: u64) {
        let is_over = |(roster, wish): &(Option<Roster>, Wish)| {
            matches!(wish, Wish::Exit { .. }) || roster.as_ref().is_none_or(|it| it.epoch != epoch)
        };
        let _ = self.direction.subscribe().wait_for(is_over).await;
    }

    pub fn note_trouble(&self, trouble: String) {
        self.progress.send_modify(|progress| {
            if progress.trouble.replace(trouble.clone()).as_ref() != Some(&trouble) {
                tracing::warn!("{trouble}");
            }
        });
    }

    async fn next_team(self: Arc<Self>, mailbox: Arc<Mailbox>) -> Option<Arc<Session>> {
        let mut direction = self.direction.subscribe();
        loop {
            let (roster, wish) = direction.borrow_and_update().clone();
            if let Wish::Exit { .. } = wish {
                return None;
            }
            let Progress { epoch, outcome, .. } = self.progress.borrow().clone();
            let roster = roster.filter(|roster| roster.epoch != epoch || outcome.is_none());
            let here = roster
                .as_ref()
                .and_then(|it| it.members.iter().position(|it| it.runner == self.id));
            let Some((roster, here)) = roster.zip(here) else {
                direction.changed().await.ok()?;
                continue;
            };
            if roster.epoch != epoch {
                self.progress.send_replace(Progress { epoch: roster.epoch, ..Progress::default() });
            } else if here == 0 {
                tokio::time::sleep(PAUSE).await;
            }
            let lines = tokio::select! {
                lines = self.connect(&roster, here) => lines,
                () = self.outlive(roster.epoch) => continue,
            };
            match lines {
                Ok(Some(lines)) => {
                    self.progress.send_if_modified(|progress| progress.trouble.take().is_some());
                    return Some(Session::start(self, roster, here, lines, mailbox));
                }
                Ok(None) => {}
                Err(error) => self.note_trouble(format!("{error:#}")),
            }
        }
    }

    /// A line to each other member, in their order. There are none if the first gives the attempt up.
    async fn connect(&self, roster: &Roster, here: usize) -> Result<Option<Vec<Line>>> {
        let (epoch, members) = (roster.epoch, &roster.members);
        let (attempt, first) = match here {
            0 => (self.attempts.fetch_add(1, Ordering::Relaxed), None),
            _ => {
                let (call, line) = self.take_call(&members[0], |call| call.epoch == epoch).await;
                (call.attempt, Some(line))
            }
        };
        let others = members.iter().enumerate().skip(1).filter(|(at, _)| *at != here);
        let lines = try_join_all(others.map(async |(at, member)| {
            let call = Call { epoch, attempt, to: member.runner };
            if at < here {
                return Ok(self
                    .take_call(member, |its| *its == Call { to: self.id, ..call })
                    .await
                    .1);
            }
            let (from, to) = (&members[here].worker, &member.worker);
            self.call(member, call)
                .await
                .with_context(|| format!("worker `{from}` has no link to worker `{to}`"))
        }));
        let Some(first) = first else { return lines.await.map(Some) };
        let lines = tokio::select! {
            lines = lines => lines?,
            _ = first.0.closed() => return Ok(None),
        };
        Ok(Some([first].into_iter().chain(lines).collect()))
    }

    async fn call(&self, member: &Member, call: Call) -> Result<Line> {
        let (address, holder) =
            ([member.address.clone()], Holder { role: Role::Worker, id: member.holder });
        let connection = self.endpoint.connect(&address, holder, PATIENCE).await?;
        let channel = connection.open(&call, &[]).await?;
        Ok((connection, channel))
    }

    async fn take_call(&self, from: &Member, wanted: impl Fn(&Call) -> bool) -> (Call, Line) {
        loop {
            let called = self.called.notified();
            if let Some((_, call)) = self
                .calls
                .lock()
                .extract_if(|holder, (call, _)| *holder == from.holder && wanted(call))
                .next()
            {
                return call;
            }
            called.await;
        }
    }
}

/// The engine's handle on the node.
pub(super) struct Membership(pub Arc<Node>);

impl Cluster for Membership {
    fn gather(&self, mailbox: Arc<Mailbox>) -> Option<Arc<dyn Team>> {
        Some(wait(&self.0.links, self.0.clone().next_team(mailbox))?)
    }

    fn conclude(&self, outcome: Result<Ending, RunError>) {
        let outcome = match outcome {
            Ok(Ending::Finished) => Outcome::Finished,
            Ok(_) => Outcome::Stopped,
            Err(error) => {
                tracing::error!("{error}");
                Outcome::Failed(error.to_string())
            }
        };
        self.0.progress.send_modify(|progress| progress.outcome = Some(outcome));
    }
}
