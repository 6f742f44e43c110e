//! The worker actor. It has a keeper for each assignment, and watches what their runners take.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, Message, ResponseFuture};
use bytesize::ByteSize;
use koel_protocol::{Assignment, Orders};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use crate::board::{Seat, seat_of};
use crate::keeper::Keeper;
use crate::{Site, logs};

/// How often the runners' memory is looked at.
const WATCH: Duration = Duration::from_millis(50);
/// The part of the worker's memory that its runners may take together.
const USABLE: f64 = 0.9;
/// About how long a runner's usual size is averaged over.
const USUAL: Duration = Duration::from_secs(10);

/// New orders from the master.
pub struct Obey(pub Orders);

impl Message for Obey {
    type Result = ();
}

/// Kills every runner, and is answered when that is done.
pub struct Dismiss;

impl Message for Dismiss {
    type Result = ();
}

struct Post {
    assignment: watch::Sender<Assignment>,
    /// Takes the limit that the runner has outgrown.
    excess: mpsc::Sender<String>,
    /// The runner's usual size, which is nothing when it is new.
    usual: Cell<f64>,
    /// Aborting it kills the runner.
    keeper: JoinHandle<()>,
}

pub struct Worker {
    site: Arc<Site>,
    posts: BTreeMap<Seat, Post>,
    processes: sysinfo::System,
    dismissed: bool,
}

impl Worker {
    pub fn new(site: Arc<Site>) -> anyhow::Result<Self> {
        Ok(Self {
            site,
            posts: BTreeMap::new(),
            processes: sysinfo::System::new()?,
            dismissed: false,
        })
    }

    fn watch_memory(&mut self) {
        let (board, system) = (&self.site.board, &mut self.processes);
        let pid = |seat| board.edit(seat, |report| report.pid).flatten().map(Pid::from_u32);
        let runners = Vec::from_iter(
            self.posts.iter().filter_map(|(&seat, post)| Some((seat, post, pid(seat)?))),
        );
        // With those of the last look, so that the ones which have gone are forgotten.
        let pids = runners.iter().map(|&(.., pid)| pid).chain(system.processes().keys().copied());
        let pids = Vec::from_iter(BTreeSet::from_iter(pids));
        if pids.is_empty() {
            return;
        }
        let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&pids), true, only_memory);
        let (mut total, mut culprit) = (0, None);
        for (seat, post, pid) in runners {
            let memory = system.process(pid).map_or(0, sysinfo::Process::memory);
            board.edit(seat, |report| report.memory = memory);
            let growth = memory as f64 - post.usual.get();
            post.usual.update(|usual| usual + growth * WATCH.div_duration_f64(USUAL));
            match post.assignment.borrow().code.memory {
                Some(limit) if memory > limit => {
                    let _ =
                        post.excess.try_send(format!("its memory limit of {}", ByteSize(limit)));
                }
                _ => (total, culprit) = (total + memory, culprit.max(Some((growth as i64, seat)))),
            }
        }
        // Before the kernel has to choose, since that might kill anything. The one that has grown is to blame.
        let capacity = self.site.capacity.memory;
        if let Some((_, seat)) = culprit.filter(|_| total as f64 > capacity as f64 * USABLE) {
            let _ = self.posts[&seat]
                .excess
                .try_send(format!("what is left of the worker's {} of memory", ByteSize(capacity)));
        }
    }
}

impl Actor for Worker {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(WATCH, |worker, _| worker.watch_memory());
    }
}

impl Handler<Obey> for Worker {
    type Result = ();

    fn handle(&mut self, Obey(Orders { assignments, topologies }): Obey, _: &mut Context<Self>) {
        if self.dismissed {
            return;
        }
        let unwanted =
            self.posts.extract_if(.., |&seat, _| assignments.iter().all(|it| seat_of(it) != seat));
        unwanted.for_each(|(_, post)| post.keeper.abort());
        self.site.board.set_seats(assignments.iter().map(seat_of));
        self.site.cache.trim(assignments.iter().flat_map(|it| it.code.uploads()));
        logs::keep_only(&self.site.settings.data.join("logs"), &topologies);
        for assignment in assignments {
            let seat = seat_of(&assignment);
            if let Some(post) = self.posts.get(&seat) {
                post.assignment
                    .send_if_modified(|given| std::mem::replace(given, assignment) != *given);
                continue;
            }
            let ((assignment, orders), (excess, excesses)) =
                (watch::channel(assignment), mpsc::channel(1));
            let keeper = actix::spawn(Keeper::keep(self.site.clone(), orders, excesses));
            self.posts.insert(seat, Post { assignment, excess, usual: Cell::new(0.0), keeper });
        }
    }
}

impl Handler<Dismiss> for Worker {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Dismiss, _: &mut Context<Self>) -> Self::Result {
        self.dismissed = true;
        let posts = std::mem::take(&mut self.posts);
        posts.values().for_each(|post| post.keeper.abort());
        Box::pin(async move {
            for post in posts.into_values() {
                let _ = post.keeper.await;
            }
        })
    }
}
