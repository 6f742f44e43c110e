//! The links of one attempt: they carry the engine's letters, and the questions of components that open.
//!
//! All letters to one runner share a stream. The receiver never waits to hand one on, because each
//! edge has credit of its own, so a slow edge holds back no other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use koel_engine::{Letter, MAX_BATCH, Mailbox, Team};
use koel_link::{Channel, Connection, Error};
use koel_protocol::{Refusal, Roster};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::gathering::{Line, Node};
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
    homes: Vec<usize>,
    /// By number, with none for this runner.
    peers: Vec<Option<Peer>>,
    mailbox: Arc<Mailbox>,
    agreed: Mutex<HashMap<String, Bytes>>,
    disbanded: Notify,
}

impl Session {
    pub fn start(
        node: Arc<Node>,
        roster: Roster,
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
        let homes = roster.homes.iter().map(|&home| home as usize).collect();
        let (agreed, disbanded) = Default::default();
        let session =
            Arc::new(Self { node, roster, here, homes, peers, mailbox, agreed, disbanded });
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

    /// Asks all of `peers` at once, and returns the bodies of their answers.
    fn ask(&self, peers: &[Option<Peer>], question: Question, body: Bytes) -> Result<Vec<Bytes>> {
        let connections =
            Vec::from_iter(peers.iter().flatten().map(|peer| peer.connection.clone()));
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

impl Team for Session {
    fn here(&self) -> usize {
        self.here
    }

    fn worker(&self) -> String {
        self.roster.members[self.here].worker.to_string()
    }

    fn homes(&self) -> &[usize] {
        &self.homes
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
        self.node.progress.send_modify(|progress| progress.running = true);
    }

    fn agree(&self, question: String, proposal: Bytes) -> Result<Bytes> {
        if self.here == 0 {
            return Ok(self.settle(question, proposal));
        }
        Ok(self.ask(&self.peers[..1], Question::Agree(question), proposal)?.remove(0))
    }

    fn check_shared(&self, files: &[PathBuf]) -> Result<()> {
        for files in files.chunks(FILES_AT_ONCE).filter(|_| self.peers.len() > 1) {
            let sightings = files.iter().map(|path| Sighting::of(path)).collect::<Result<_>>()?;
            let compared = self.ask(&self.peers, Question::Compare(sightings), Bytes::new());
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
