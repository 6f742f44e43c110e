//! The links of one attempt: they carry the engine's letters, and the questions of components that open.
//!
//! All letters to one runner share a stream. The receiver never waits to hand one on, because each
//! edge has credit of its own, so a slow edge holds back no other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use koel_engine::{Agreements, Arrangement, Gauge, Letter, MAX_BATCH, Mailbox, Team};
use koel_link::{Channel, Connection, Error};
use koel_protocol::{Refusal, Roster};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, oneshot};

use super::gathering::{Line, Node};
use super::reports::{Gauges, for_engine};
use super::sightings::Sighting;
use super::wait;

/// How many files one question is about.
const FILES_AT_ONCE: usize = 1000;

/// Each has a channel of its own.
#[derive(Serialize, Deserialize)]
enum Question {
    /// The body is a proposal, and that of the answer is the first that was made.
    Agree(String),
    /// It is refused unless the files are seen alike.
    Compare(Vec<Sighting>),
}

struct Peer {
    connection: Connection,
    /// Credit bounds the batches in it, and the barrier and pending messages bound the rest.
    outbox: UnboundedSender<(Letter, Bytes)>,
}

pub(super) struct Session {
    node: Arc<Node>,
    roster: Roster,
    here: usize,
    arrangement: Arrangement,
    before: Option<Arrangement>,
    /// By number, with none for this runner.
    peers: Vec<Option<Peer>>,
    mailbox: Arc<Mailbox>,
    agreed: Mutex<Agreements>,
    disbanded: Notify,
}

/// The executors of `roster`, with its runners numbered as in `team`.
fn arrangement(roster: &Roster, team: &Roster) -> Arrangement {
    let numbers: HashMap<_, _> = team.members.iter().map(|member| member.runner).zip(0..).collect();
    let starts = |starts: &[u8]| starts.iter().map(|&start| start.into()).collect();
    Arrangement {
        scale: for_engine(&roster.scale),
        cuts: roster.cuts.iter().map(|(name, its)| (name.clone(), starts(its))).collect(),
        homes: roster
            .homes
            .iter()
            .map(|&home| numbers[&roster.members[home as usize].runner])
            .collect(),
    }
}

impl Session {
    /// A move has the roster that it comes `from`.
    pub fn start(
        node: Arc<Node>,
        roster: Roster,
        from: Option<&Roster>,
        here: usize,
        lines: Vec<Line>,
        mailbox: Arc<Mailbox>,
    ) -> Arc<Self> {
        let ends = lines.into_iter().map(|(connection, channel)| {
            let (outbox, queue) = unbounded_channel();
            (Some(Peer { connection, outbox }), (channel, queue))
        });
        let (mut peers, ends): (Vec<_>, Vec<_>) = ends.unzip();
        peers.insert(here, None);
        let (before, arrangement) =
            (from.map(|from| arrangement(from, &roster)), arrangement(&roster, &roster));
        let (agreed, disbanded) = Default::default();
        let session = Arc::new(Self {
            node,
            roster,
            here,
            arrangement,
            before,
            peers,
            mailbox,
            agreed,
            disbanded,
        });
        tokio::spawn(session.clone().carry(ends));
        session
    }

    async fn carry(self: Arc<Self>, ends: Vec<(Channel, UnboundedReceiver<(Letter, Bytes)>)>) {
        let others = self
            .peers
            .iter()
            .zip(&self.roster.members)
            .filter_map(|(peer, member)| peer.as_ref().zip(Some(member)));
        let links = others.zip(ends).map(async |((peer, member), (channel, queue))| {
            let Err(error) = self.exchange(&peer.connection, channel, queue).await;
            // A peer that closes a link has given the attempt up, and says why itself.
            if peer.connection.is_broken() || !matches!(error.downcast_ref(), Some(Error::Lost(_)))
            {
                self.node.note_trouble(format!(
                    "the link from worker `{}` to worker `{}` broke: {error:#}",
                    self.worker(),
                    member.worker
                ));
            }
        });
        let mut links = FuturesUnordered::from_iter(links);
        tokio::select! {
            Some(()) = links.next() => {}
            () = self.node.outlive(self.roster.epoch) => {}
            () = self.disbanded.notified() => {}
        }
        self.mailbox.sever();
        self.peers.iter().flatten().for_each(|peer| peer.connection.close());
        self.node.progress.send_if_modified(|progress| {
            progress.epoch == self.roster.epoch && std::mem::take(&mut progress.running)
        });
    }

    async fn exchange(
        self: &Arc<Self>,
        connection: &Connection,
        Channel { mut writer, mut reader }: Channel,
        mut queue: UnboundedReceiver<(Letter, Bytes)>,
    ) -> Result<Infallible> {
        let sending = async {
            let mut letters = Vec::new();
            loop {
                queue.recv_many(&mut letters, 256).await;
                writer.send_all(letters.drain(..)).await?;
            }
        };
        let receiving = async {
            loop {
                let (letter, body) = reader.receive_with(MAX_BATCH).await?;
                self.mailbox.deliver(letter, body)?;
            }
        };
        let answering = async {
            loop {
                tokio::spawn(self.clone().answer(connection.accept().await?));
            }
        };
        tokio::select! {
            failed = sending => failed,
            failed = receiving => failed,
            failed = answering => failed,
        }
    }

    async fn answer(self: Arc<Self>, mut channel: Channel) -> Result<()> {
        Ok(match channel.reader.receive_with(MAX_BATCH).await? {
            (Question::Agree(question), proposal) => {
                channel.grant(&(), &self.settle(question, proposal)).await
            }
            (Question::Compare(sightings), _) => {
                let compare = move || sightings.iter().try_for_each(Sighting::confirm);
                match tokio::task::spawn_blocking(compare).await? {
                    Ok(()) => channel.grant(&(), &[]).await,
                    Err(why) => {
                        channel
                            .refuse(&Refusal::Invalid(format!(
                                "on worker `{}`, {why}",
                                self.worker()
                            )))
                            .await
                    }
                }
            }
        }?)
    }

    fn settle(&self, question: String, proposal: Bytes) -> Bytes {
        self.agreed.lock().entry(question).or_insert(proposal).clone()
    }

    /// Asks the other `runners` at once, and returns the bodies of their answers.
    fn ask(&self, runners: &[usize], question: Question, body: Bytes) -> Result<Vec<Bytes>> {
        let peers = runners.iter().filter_map(|&runner| self.peers[runner].as_ref());
        let connections = Vec::from_iter(peers.map(|peer| peer.connection.clone()));
        let answers = wait(&self.node.links, async move {
            let answers = connections.iter().map(async |connection| {
                Ok(connection.open(&question, &body).await?.answer::<()>().await?.1)
            });
            try_join_all(Vec::from_iter(answers)).await
        });
        answers.map_err(|error| {
            // First, so that the component is not blamed for a lost link.
            if !matches!(error, Error::Refused(_)) {
                self.mailbox.sever();
                self.disband();
            }
            error.into()
        })
    }
}

/// A team that is disbanded if the attempt that wanted it has ended meanwhile.
struct Unclaimed(Option<Arc<Session>>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        self.0.take().inspect(|session| session.disband());
    }
}

impl Team for Session {
    fn here(&self) -> usize {
        self.here
    }

    fn worker(&self) -> String {
        self.roster.members[self.here].worker.to_string()
    }

    fn size(&self) -> usize {
        self.peers.len()
    }

    fn arrangement(&self) -> &Arrangement {
        &self.arrangement
    }

    fn before(&self) -> Option<&Arrangement> {
        self.before.as_ref()
    }

    fn successor(&self, mailbox: Arc<Mailbox>) -> BoxFuture<'static, Arc<dyn Team>> {
        let (node, epoch, (mut tell, told)) =
            (self.node.clone(), self.roster.epoch, oneshot::channel());
        self.node.links.spawn(async move {
            tokio::select! {
                session = node.successor(epoch, mailbox) => drop(tell.send(Unclaimed(Some(session)))),
                () = tell.closed() => {}
            }
        });
        Box::pin(async {
            told.await.ok().and_then(|mut it| it.0.take()).expect("it waits for ever") as _
        })
    }

    fn watch(&self, all: Vec<Arc<Gauge>>) {
        let mut gauges = self.node.gauges.lock();
        let attempt = gauges.as_ref().map_or(0, |earlier| earlier.attempt + 1);
        *gauges = Some(Gauges { epoch: self.roster.epoch, attempt, since: Instant::now(), all });
    }

    fn has_run(&self) -> bool {
        self.roster.has_run
    }

    fn send(&self, runner: usize, letter: Letter, body: Bytes) {
        let peer = self.peers[runner].as_ref().expect("a runner sends itself no letters");
        // If the link has ended, so has the attempt.
        let _ = peer.outbox.send((letter, body));
    }

    fn note_start(&self) {
        self.node.enter(self.roster.epoch);
        self.node.progress.send_modify(|progress| progress.running = true);
    }

    fn note_failed_move(&self, why: String) {
        self.node.note_failed_move(self.roster.epoch, why);
    }

    fn agreements(&self) -> Agreements {
        self.agreed.lock().clone()
    }

    fn agree(&self, question: String, proposal: Bytes) -> Result<Bytes> {
        if self.here == 0 {
            return Ok(self.settle(question, proposal));
        }
        Ok(self.ask(&[0], Question::Agree(question), proposal)?.remove(0))
    }

    fn check_shared(&self, files: &[PathBuf], runners: &[usize]) -> Result<()> {
        for files in files.chunks(FILES_AT_ONCE).filter(|_| runners != [self.here]) {
            let sightings = files.iter().map(|path| Sighting::of(path)).collect::<Result<_>>()?;
            let compared = self.ask(runners, Question::Compare(sightings), Bytes::new());
            compared.map_err(|error| anyhow!("{error}, unlike on worker `{}`", self.worker()))?;
        }
        Ok(())
    }

    fn check_current(&self) -> Result<()> {
        Ok(self.node.master.check()?)
    }

    fn disband(&self) {
        self.disbanded.notify_one();
    }
}
