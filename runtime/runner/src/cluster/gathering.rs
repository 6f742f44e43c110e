//! Connects the runners of a roster with each other, anew for each attempt.
//!
//! Each runner calls those after it in the roster. The first starts an attempt by calling, and the
//! others wait for its call. The runners of a move connect while the attempt before is running.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use koel_engine::{Cluster, Ending, Mailbox, RunError, Team};
use koel_link::{Channel, Connection, Endpoint, Incoming};
use koel_protocol::{
    Direction, Holder, HolderId, Member, Outcome, Progress, Role, Roster, RunnerId, Wish,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

use super::master::Master;
use super::reports::Gauges;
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
    pub direction: watch::Sender<Direction>,
    pub progress: watch::Sender<Progress>,
    pub gauges: Mutex<Option<Gauges>>,
    attempts: AtomicU64,
    /// The last epoch that it has tried to move to. A move gets one try.
    last_move: AtomicU64,
    /// Each worker's latest call in each epoch that no attempt has taken.
    calls: Mutex<HashMap<(HolderId, u64), (Call, Line)>>,
    called: Notify,
}

impl Node {
    pub fn start(
        id: RunnerId,
        endpoint: Endpoint,
        master: Arc<Master>,
        links: Handle,
    ) -> Arc<Self> {
        let (direction, progress, gauges, attempts, last_move, calls, called) = Default::default();
        let node = Arc::new(Self {
            id,
            endpoint,
            master,
            links,
            direction,
            progress,
            gauges,
            attempts,
            last_move,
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
        let caller = (connection.peer.id, call.epoch);
        if calls.get(&caller).is_none_or(|(earlier, _)| *earlier < call) {
            calls.insert(caller, (call, (connection, channel)));
        }
        self.called.notify_waiters();
        Some(())
    }

    /// Waits until the worker no longer wants this epoch.
    pub async fn outlive(&self, epoch: u64) {
        let is_over = |Direction { roster, next, wish, .. }: &Direction| {
            matches!(wish, Wish::Exit { .. })
                || roster.iter().chain(next).all(|it| it.epoch != epoch)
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

    pub fn note_failed_move(&self, epoch: u64, why: String) {
        tracing::warn!("a move is given up: {why}");
        self.progress.send_modify(|progress| progress.failed_move = Some((epoch, why)));
    }

    /// Starts the progress of another epoch.
    pub fn enter(&self, epoch: u64) {
        self.progress.send_if_modified(|progress| {
            let is_new = progress.epoch != epoch;
            if is_new {
                *progress = Progress {
                    epoch,
                    failed_move: progress.failed_move.take(),
                    ..Progress::default()
                };
            }
            is_new
        });
    }

    fn position(&self, roster: &Roster) -> Option<usize> {
        roster.members.iter().position(|member| member.runner == self.id)
    }

    async fn next_team(self: Arc<Self>, mailbox: Arc<Mailbox>) -> Option<Arc<Session>> {
        let mut direction = self.direction.subscribe();
        loop {
            let Direction { roster, wish, .. } = direction.borrow_and_update().clone();
            if let Wish::Exit { .. } = wish {
                return None;
            }
            let Progress { epoch, outcome, .. } = self.progress.borrow().clone();
            let roster = roster.filter(|roster| roster.epoch > epoch || outcome.is_none());
            let Some((here, roster)) = roster.and_then(|it| Some((self.position(&it)?, it))) else {
                // One that is in no roster yet may be brought in by a move.
                if let Some(session) = self.join_move(None, &mailbox).await {
                    return Some(session);
                }
                direction.changed().await.ok()?;
                continue;
            };
            if roster.epoch == epoch && here == 0 {
                tokio::time::sleep(PAUSE).await;
            }
            self.enter(roster.epoch);
            let lines = tokio::select! {
                lines = self.connect(&roster, here) => lines,
                () = self.outlive(roster.epoch) => continue,
            };
            match lines {
                Ok(Some(lines)) => {
                    self.progress.send_if_modified(|progress| progress.trouble.take().is_some());
                    return Some(Session::start(self, roster, None, here, lines, mailbox));
                }
                Ok(None) => {}
                Err(error) => self.note_trouble(format!("{error:#}")),
            }
        }
    }

    /// Waits for a move out of `epoch` that this runner is part of.
    pub async fn successor(self: Arc<Self>, epoch: u64, mailbox: Arc<Mailbox>) -> Arc<Session> {
        let mut direction = self.direction.subscribe();
        loop {
            if let Some(session) = self.join_move(Some(epoch), &mailbox).await {
                return session;
            }
            direction.changed().await.expect("the node has the sender");
        }
    }

    /// Connects to the runners of the move that is wanted, if there is one and it comes `from` this
    /// runner's epoch, or else brings this runner in.
    async fn join_move(
        self: &Arc<Self>,
        from: Option<u64>,
        mailbox: &Arc<Mailbox>,
    ) -> Option<Arc<Session>> {
        let Direction { roster, next, .. } = self.direction.borrow().clone();
        let (roster, next) = roster.zip(next)?;
        let here = self
            .position(&next)
            .filter(|_| self.position(&roster).map(|_| roster.epoch) == from)?;
        if self.last_move.load(Ordering::Relaxed) >= next.epoch {
            return None;
        }
        let lines = tokio::select! {
            lines = self.connect(&next, here) => lines,
            () = self.outlive(next.epoch) => return None,
        };
        self.last_move.store(next.epoch, Ordering::Relaxed);
        let lines = lines.map_err(|error| self.note_failed_move(next.epoch, format!("{error:#}")));
        Some(Session::start(self.clone(), next, Some(&roster), here, lines.ok()??, mailbox.clone()))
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
                .extract_if(|(holder, _), (call, _)| *holder == from.holder && wanted(call))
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
