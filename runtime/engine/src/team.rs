//! What the engine needs in order to run a plan together with other runners, and what it sends them.
//!
//! Each attempt at a run has a team of its own, so no letter from an earlier attempt can arrive.
//! A move is an attempt too, which takes over the executors of the one before while they run.
//! The first runner of a team coordinates, with the same code as a local run.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use actix::Addr;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::Sender;

use crate::arrangement::Arrangement;
use crate::codec;
use crate::component::Ending;
use crate::coordinator::{Coordinator, Event, Foreman};
use crate::edge::{Entrance, Posted, Till};
use crate::executor::{Bequest, Command, Letterbox};
use crate::gauge::Gauge;
use crate::run::{Restored, RunError};
use crate::tracking::Note;

/// A runner's place in a cluster. Calls come from one thread.
pub trait Cluster: Send + Sync {
    /// Waits for the team of the next attempt, whose letters are to go to `mailbox`. There is none
    /// when the runner is to exit.
    fn gather(&self, mailbox: Arc<Mailbox>) -> Option<Arc<dyn Team>>;

    /// Hears how the run has ended, in the runner that coordinates it.
    fn conclude(&self, outcome: Result<Ending, RunError>);
}

/// The runners of one attempt, numbered from zero. Calls come from any thread.
pub trait Team: Send + Sync {
    /// This runner's number.
    fn here(&self) -> usize;

    /// The name of this runner's worker.
    fn worker(&self) -> String;

    /// How many runners there are. One may have no executor.
    fn size(&self) -> usize;

    /// Where the executors are to be.
    fn arrangement(&self) -> &Arrangement;

    /// If the attempt is a move, where they are until then, in this team's numbers.
    fn before(&self) -> Option<&Arrangement>;

    /// Waits for a team that is to take over from this one, with this runner in it.
    fn successor(&self, mailbox: Arc<Mailbox>) -> BoxFuture<'static, Arc<dyn Team>>;

    /// Takes the gauges of this runner's executors.
    fn watch(&self, gauges: Vec<Arc<Gauge>>);

    /// Whether this code has started before with these arguments.
    fn has_run(&self) -> bool;

    /// Queues a letter. Letters to one runner arrive in order, or else both mailboxes are severed.
    fn send(&self, runner: usize, letter: Letter, body: Bytes);

    /// Hears that all executors have opened or moved, in the runner that coordinates.
    fn note_start(&self);

    /// Hears there why a move will not get that far.
    fn note_failed_move(&self, why: String);

    /// The first answer that any runner has proposed to `question`. It blocks.
    fn agree(&self, question: String, proposal: Bytes) -> Result<Bytes>;

    /// All that has been agreed, in the runner that coordinates.
    fn agreements(&self) -> Agreements;

    /// See [`Context::check_shared`](crate::Context::check_shared). It blocks.
    fn check_shared(&self, files: &[PathBuf], runners: &[usize]) -> Result<()>;

    /// See [`Context::fence`](crate::Context::fence). It blocks.
    fn check_current(&self) -> Result<()>;

    /// Ends the attempt, which severs every runner's mailbox.
    fn disband(&self);
}

/// Questions and their answers.
pub type Agreements = HashMap<String, Bytes>;

/// What a letter between two runners is about. Its body travels beside it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Letter(Subject);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Subject {
    Message {
        link: usize,
        posted: Posted,
    },
    Refund {
        link: usize,
        charge: usize,
        price: usize,
    },
    /// The body is a `Note`.
    Note {
        ledger: usize,
    },
    /// The body is state.
    Bequest {
        heir: usize,
        bequest: Bequest,
    },
    /// The attempt before has stopped its checkpoints. The body is its `Agreements`.
    TakeOver,
    /// The body is what the attempt starts from.
    Begin,
    Command(Command),
    /// The body is an `Event`.
    Event,
}

impl Subject {
    pub fn send(self, team: &dyn Team, runner: usize, body: Bytes) {
        team.send(runner, Letter(self), body);
    }

    pub fn send_value(self, team: &dyn Team, runner: usize, value: &impl Serialize) {
        self.send(team, runner, codec::encode(value).expect("it is the engine's own").into());
    }
}

/// The numbers of the runners that do not coordinate.
pub(crate) fn followers(team: &dyn Team) -> impl Iterator<Item = usize> + Clone + use<> {
    1..team.size()
}

/// The ends in this runner of what has its other end elsewhere, by the number of the link, ledger or executor.
#[derive(Default)]
pub(crate) struct Routes {
    pub entrances: HashMap<usize, Entrance>,
    pub tills: HashMap<usize, Till>,
    pub ledgers: HashMap<usize, Letterbox<Note>>,
    pub heirs: HashMap<usize, Letterbox<(Bequest, Bytes)>>,
}

/// What an attempt that has its team waits for.
pub(crate) enum Cue {
    TakeOver(Agreements),
    Begin(Restored),
    Severed,
}

/// Takes in one attempt's letters. It never blocks, so a slow edge holds back no other.
pub struct Mailbox {
    pub(crate) foreman: Addr<Foreman>,
    pub(crate) coordinator: Addr<Coordinator>,
    pub(crate) cues: Sender<Cue>,
    /// Set before any executor opens, and so before any runner sends a tuple.
    pub(crate) routes: OnceLock<Routes>,
}

impl Mailbox {
    /// Passes a letter on. It fails if the letter makes no sense.
    pub fn deliver(&self, Letter(subject): Letter, body: Bytes) -> Result<()> {
        let routes = || self.routes.get().context("a letter came before the executors were made");
        match subject {
            Subject::Message { link, posted } => {
                let entrance = routes()?.entrances.get(&link).context("there is no such link")?;
                ensure!(entrance.receive(posted, body), "a batch came without credit");
            }
            Subject::Refund { link, charge, price } => {
                let till = routes()?.tills.get(&link).context("there is no such link")?;
                ensure!(till.receive(charge, price), "a refund came that was not owed");
            }
            Subject::Note { ledger } => {
                let ledger = routes()?.ledgers.get(&ledger).context("there is no such ledger")?;
                ledger.receive(codec::decode(&body)?);
            }
            Subject::Bequest { heir, bequest } => {
                routes()?
                    .heirs
                    .get(&heir)
                    .context("there is no such heir")?
                    .receive((bequest, body));
            }
            Subject::TakeOver => _ = self.cues.try_send(Cue::TakeOver(codec::decode(&body)?)),
            Subject::Begin => _ = self.cues.try_send(Cue::Begin(codec::decode(&body)?)),
            Subject::Command(command) => self.foreman.do_send(command),
            Subject::Event => self.coordinator.do_send(codec::decode::<Event>(&body)?),
        }
        Ok(())
    }

    /// Ends the attempt in this runner, because letters may have been lost or the team has changed.
    pub fn sever(&self) {
        let _ = self.cues.try_send(Cue::Severed);
        self.foreman.do_send(Event::Severed);
    }
}
