//! Keeps one assignment's runner alive: fetches its files, starts it, and starts it again.

mod crashes;
mod talk;

use std::cell::RefCell;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use koel_link::create_private;
use koel_protocol::{Assignment, Figures, RunnerState, Wish};
use rustix::process::Signal;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::crashes::{Crash, Crashes};
use self::talk::Parting;
use crate::board::{Seat, seat_of};
use crate::logs::Log;
use crate::process::Process;
use crate::redaction::Redaction;
use crate::{Site, pipes};

/// How long a runner may take to exit once it is told to, or once it has hung up.
const EXIT: Duration = Duration::from_secs(10);

pub struct Keeper {
    site: Arc<Site>,
    /// As it was at first. Only the direction and `has_run` change, and `orders` has those.
    assignment: Assignment,
    seat: Seat,
    orders: watch::Receiver<Assignment>,
    folder: PathBuf,
    log: Rc<RefCell<Log>>,
    redaction: Rc<Redaction>,
}

/// How one process has ended.
enum End {
    AsTold,
    Crashed(Crash),
    /// Another process would fare no better.
    Hopeless(String),
}

impl Keeper {
    /// `excesses` has the limits that the runner outgrows.
    pub async fn keep(
        site: Arc<Site>,
        orders: watch::Receiver<Assignment>,
        mut excesses: mpsc::Receiver<String>,
    ) {
        let assignment = orders.borrow().clone();
        let (Assignment { topology, name, seat: number, code, .. }, data) =
            (&assignment, &site.settings.data);
        let keeper = Self {
            seat: seat_of(&assignment),
            folder: data.join(format!("runners/{name}-{topology}-{number}")),
            log: Rc::new(RefCell::new(Log::new(
                &data.join("logs"),
                *topology,
                site.settings.log_limit,
            ))),
            redaction: Rc::new(Redaction::new(&code.secrets)),
            site,
            assignment,
            orders,
        };
        let (mut relays, mut crashes) = (JoinSet::new(), Crashes::default());
        let last_state = loop {
            let begun = Instant::now();
            let end = keeper.live(&mut excesses, &mut relays).await;
            let crash = match end.unwrap_or_else(|error| {
                End::Crashed(Crash { why: format!("{error:#}"), killed: false, ready: false })
            }) {
                End::AsTold => break RunnerState::Exited,
                End::Hopeless(why) => break RunnerState::Failed(why),
                End::Crashed(crash) => crash,
            };
            let has_run = keeper.orders.borrow().has_run;
            let Some(wait) = crashes.wait_after(&crash, has_run, begun.elapsed()) else {
                break RunnerState::Failed(crashes.verdict(crash));
            };
            keeper.say(&format!(
                "{}; starting it again in {wait:?}",
                crash.why.lines().next().unwrap_or_default()
            ));
            keeper.set_state(RunnerState::Starting(Some(crash.why)));
            while relays.try_join_next().is_some() {}
            tokio::select! {
                () = sleep(wait) => {}
                () = keeper.told_to_exit() => break RunnerState::Exited,
            }
        };
        if let RunnerState::Failed(why) = &last_state {
            keeper.say(why.lines().next().unwrap_or_default());
        }
        relays.join_all().await;
        keeper.set_state(last_state);
    }

    fn say(&self, text: &str) {
        tracing::info!("{}: {text}", self.assignment.name);
        self.log.borrow_mut().note(text);
    }

    fn set_state(&self, state: RunnerState) {
        self.site.board.edit(self.seat, |report| report.state = state);
    }

    async fn told_to_exit(&self) {
        let _ =
            self.orders.clone().wait_for(|it| matches!(it.direction.wish, Wish::Exit { .. })).await;
    }

    /// Lays out a new working folder with the side files, and returns the binary beside it.
    async fn prepare(&self) -> Result<(PathBuf, PathBuf)> {
        let (code, Site { cache, master, .. }) = (&self.assignment.code, &*self.site);
        let (binary, work) =
            (self.folder.join("bin").join(&code.binary.name), self.folder.join("work"));
        let _ = tokio::fs::remove_dir_all(&self.folder).await;
        create_private(&work).and(create_private(&self.folder.join("bin")))?;
        // Under its own name, which is what `ps` then shows.
        let cached = cache.fetch(&code.binary, master).await?;
        fs::hard_link(cached, &binary)
            .with_context(|| format!("cannot create {}", binary.display()))?;
        for file in &code.files {
            let (cached, copy) = (cache.fetch(file, master).await?, work.join(&file.name));
            tokio::fs::copy(cached, &copy)
                .await
                .with_context(|| format!("cannot create {}", copy.display()))?;
        }
        Ok((binary, work))
    }

    /// Sees one process through its life.
    async fn live(
        &self,
        excesses: &mut mpsc::Receiver<String>,
        relays: &mut JoinSet<()>,
    ) -> Result<End> {
        let (binary, work) = tokio::select! {
            biased;
            () = self.told_to_exit() => return Ok(End::AsTold),
            prepared = self.prepare() => prepared?,
        };
        let started = Process::start(&binary, &work, &self.assignment.code).await;
        let (mut process, socket) = started
            .map_err(|error| match error.kind() {
                std::io::ErrorKind::NotFound => {
                    anyhow::anyhow!("its loader is missing, so it is built for another platform")
                }
                _ => error.into(),
            })
            .with_context(|| format!("cannot start `{}`", self.assignment.code.binary.name))?;
        self.say(&format!("started the runner as process {}", process.pid));
        self.site.board.edit(self.seat, |report| {
            (report.pid, report.figures) = (Some(process.pid), Figures::default())
        });
        let (alive, life) = watch::channel(());
        let (stdout, stderr) = (process.child.stdout.take(), process.child.stderr.take());
        let (stdout, stderr) = stdout.zip(stderr).expect("both are piped");
        relays.spawn_local(pipes::relay(
            stdout,
            life.clone(),
            self.site.clone(),
            self.assignment.topology,
        ));
        let last_words = tokio::task::spawn_local(pipes::record(
            stderr,
            life,
            self.log.clone(),
            self.redaction.clone(),
        ));

        while excesses.try_recv().is_ok() {}
        let parting = tokio::select! {
            // A runner's last report may come just ahead of its exit.
            biased;
            parting = self.talk(socket, excesses) => parting,
            _ = process.child.wait() => Parting::HungUp,
        };
        if let Parting::HungUp = parting {
            let _ = timeout(EXIT, process.child.wait()).await;
        }
        process.kill();
        let status = process.child.wait().await?;
        drop((process, alive));
        let last_words = last_words.await?;
        let report = self.site.board.edit(self.seat, |report| {
            (report.pid, report.memory) = (None, 0);
            (
                matches!(report.state, RunnerState::Ready { .. }),
                std::mem::take(&mut report.figures.state),
            )
        });
        let (ready, state) = report.unwrap_or_default();
        Ok(match parting {
            _ if matches!(self.orders.borrow().direction.wish, Wish::Exit { .. }) => End::AsTold,
            Parting::Outgrew(limit) => {
                End::Hopeless(match state.iter().max_by_key(|(_, size)| **size) {
                    Some((name, &size)) => format!(
                        "the runner outgrew {limit}, and was stopped. Its largest state is that of `{name}`, about {}",
                        ByteSize(size)
                    ),
                    None => format!(
                        "the runner outgrew {limit}, and was stopped. It had no state that Koel manages"
                    ),
                })
            }
            Parting::Hopeless(why) => End::Hopeless(why),
            Parting::Silent => End::Crashed(Crash {
                why: "the runner stopped answering".into(),
                killed: true,
                ready,
            }),
            Parting::HungUp | Parting::Dismissed => End::Crashed(crash(status, ready, &last_words)),
        })
    }
}

fn crash(status: ExitStatus, ready: bool, last_words: &str) -> Crash {
    let killed =
        [Signal::KILL, Signal::TERM].map(|signal| Some(signal.as_raw())).contains(&status.signal());
    let when = if ready { "" } else { " before it ran its topology" };
    let words =
        if killed || last_words.is_empty() { String::new() } else { format!("\n{last_words}") };
    Crash { why: format!("the runner ended{when} ({status}){words}"), killed, ready }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
