//! The team and the mailbox of one attempt, from when they are gathered until they are let go.

use std::sync::{Arc, OnceLock};

use actix::dev::channel::{self, AddressReceiver};
use actix::{Actor, Addr};
use tokio::sync::{mpsc, oneshot};

use super::RunError;
use crate::coordinator::{Conclusion, Coordinator, Event, Foreman};
use crate::team::{Cluster, Cue, Mailbox, Subject, Team};

/// Dropping it disbands the team.
pub(super) struct Crew {
    pub team: Option<Arc<dyn Team>>,
    pub mailbox: Arc<Mailbox>,
    /// The other ends of the mailbox. The first two are taken when their actors start.
    pub foreman: Option<AddressReceiver<Foreman>>,
    pub coordinator: Option<AddressReceiver<Coordinator>>,
    cues: mpsc::Receiver<Cue>,
    /// A cue that has come, and is kept for `cue`.
    pub early: Option<Cue>,
    /// For a move, what to say if it ends now. There is nothing once it has succeeded.
    pub excuse: Option<String>,
}

/// The address of an actor that has yet to start.
fn address<A: Actor>() -> (Addr<A>, Option<AddressReceiver<A>>) {
    let (sender, receiver) = channel::channel(16);
    (Addr::new(sender), Some(receiver))
}

impl Crew {
    pub fn alone() -> Self {
        let ((to_foreman, foreman), (to_coordinator, coordinator)) = (address(), address());
        // One of each kind.
        let (to_cues, cues) = mpsc::channel(3);
        let mailbox = Arc::new(Mailbox {
            foreman: to_foreman,
            coordinator: to_coordinator,
            cues: to_cues,
            routes: OnceLock::new(),
        });
        Self { team: None, mailbox, foreman, coordinator, cues, early: None, excuse: None }
    }

    fn with(mut self, team: Arc<dyn Team>) -> Self {
        self.excuse = team.before().map(|_| "a link between two runners broke".into());
        self.team = Some(team);
        self
    }

    /// In a cluster it waits for a team. There is none if the runner is to exit.
    pub fn gather(cluster: Option<&dyn Cluster>) -> Option<Self> {
        let crew = Self::alone();
        let Some(cluster) = cluster else { return Some(crew) };
        let team = cluster.gather(crew.mailbox.clone())?;
        Some(crew.with(team))
    }

    /// Waits for the crew of a move. A local run waits for ever.
    pub fn successor(&self) -> impl Future<Output = Self> + use<> {
        let (crew, team) = (Self::alone(), self.team.clone());
        async move {
            let Some(team) = team else { return std::future::pending().await };
            let next = team.successor(crew.mailbox.clone()).await;
            crew.with(next)
        }
    }

    /// Waits for its coordinator's conclusion, and has that yield whenever a move's crew is ready.
    /// Returns that crew too if it has, and otherwise disbands the team.
    pub async fn lead(
        &self,
        mut concluded: oneshot::Receiver<Conclusion>,
    ) -> Option<(Conclusion, Option<Self>)> {
        let mut next: Option<Self> = None;
        let mut conclusion = loop {
            let gathered = async {
                match &mut next {
                    None => Some(self.successor().await),
                    // Nothing but its severing can come before it is told to take over.
                    Some(next) => Some(next.cue().await).and(None),
                }
            };
            next = tokio::select! {
                conclusion = &mut concluded => break conclusion.ok()?,
                gathered = gathered => gathered,
            };
            self.mailbox.coordinator.do_send(Event::Yield(next.is_some()));
        };
        if conclusion.yielded && next.is_none() {
            self.mailbox.sever();
            (conclusion.outcome, conclusion.severed) = (Err(RunError::Severed), true);
        }
        next.take_if(|_| !conclusion.yielded);
        self.team.iter().filter(|_| next.is_none()).for_each(|team| team.disband());
        Some((conclusion, next))
    }

    /// Tells the runner that coordinates this move that the attempt `before` it has yielded.
    pub fn tell_to_take_over(&self, before: &Self) {
        let Some((team, before)) = self.team.as_deref().zip(before.team.as_deref()) else { return };
        match team.here() {
            0 => _ = self.mailbox.cues.try_send(Cue::TakeOver(before.agreements())),
            _ => Subject::TakeOver.send_value(team, 0, &before.agreements()),
        }
    }

    pub fn leads(&self) -> bool {
        self.team.as_ref().is_none_or(|team| team.here() == 0)
    }

    /// It may be cancelled.
    pub async fn cue(&mut self) -> Cue {
        match self.early.take() {
            Some(cue) => cue,
            None => self.cues.recv().await.unwrap_or(Cue::Severed),
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let Some(team) = &self.team else { return };
        if let Some(why) = self.excuse.take().filter(|_| team.here() == 0) {
            team.note_failed_move(why);
        }
        team.disband();
    }
}
