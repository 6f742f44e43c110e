//! An executor's part in a move: it stays and changes its links, or leaves, or arrives.
//!
//! One that leaves copies its keyed state to its heirs while it works on. Then a barrier passes
//! through the old links. Behind it each executor uses the new ones, and an heir starts once it has
//! the last changes. Nothing is stored, so a failure on the way is like any other.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use bytes::Bytes;
use crossbeam_channel::Receiver;
use serde::{Deserialize, Serialize};

use super::measuring::Meter;
use super::sweep::Phase;
use super::{Blueprint, Executor, Letterbox, Pause, Status, Step, Turn};
use crate::checkpoint::{Saved, Snapshot};
use crate::component::Ending;
use crate::edge::{End, Signal};
use crate::team::Subject;

/// What comes from one step of a leaving executor to this step of an heir.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Bequest {
    /// Keyed state.
    Keys(usize),
    /// All key groups have been copied once.
    Copied,
    /// The executor state of the executor with this index, out of so many.
    Items(usize, [usize; 2]),
    /// That is all. Its next tick was this far off.
    Done(usize, Option<Duration>),
}

/// An executor that arrives, as one step of one that leaves knows it.
pub(crate) struct Heir {
    pub way: End<Letterbox<(Bequest, Bytes)>>,
    /// The position of the component among its steps.
    pub step: usize,
    pub groups: Range<usize>,
    pub gets_items: bool,
}

impl Heir {
    fn send(&self, bequest: Bequest, body: Bytes) {
        match &self.way {
            End::Here(letterbox) => letterbox.receive((bequest, body)),
            &End::Away { ref team, runner, link: heir } => {
                Subject::Bequest { heir, bequest }.send(&**team, runner, body)
            }
        }
    }
}

/// The heirs of each step.
pub(crate) struct Will(pub Vec<Vec<Heir>>);

/// What becomes of an executor that is running when a move begins.
pub(crate) enum Fate {
    Stay(Box<Blueprint>),
    Leave(Will),
}

pub(crate) struct Arrival {
    bequests: Receiver<(Bequest, Bytes)>,
    /// How many more are to say `Copied`, until that is reported, and how many `Done`.
    copying: Option<usize>,
    giving: usize,
    /// By step, and then by the index of the giver.
    items: HashMap<usize, Vec<Vec<Bytes>>>,
}

impl Arrival {
    pub fn new(bequests: Receiver<(Bequest, Bytes)>, givers: usize) -> Self {
        Self { bequests, copying: Some(givers), giving: givers, items: HashMap::new() }
    }
}

pub(super) enum Transit {
    Staying(Box<Blueprint>),
    /// Once all heirs have opened, it has the key groups that are still to be copied.
    Leaving(Will, Option<Range<usize>>),
    Arriving(Arrival),
}

impl Transit {
    pub fn start(&mut self) {
        if let Self::Leaving(_, uncopied) = self {
            *uncopied = Some(0..crate::key::KEY_GROUPS);
        }
    }
}

impl Step {
    fn bequeath_keys(&self, group: usize, all: bool, heirs: &[Heir]) {
        let heir = heirs.iter().find(|heir| heir.groups.contains(&group));
        let Some(heir) = heir.filter(|_| self.context.groups.contains(&group)) else { return };
        let keys = self.with(|stage| stage.keyed_state().map(|it| it.copy(group, all)).transpose());
        if let Some(keys) = keys.flatten().filter(|keys| !keys.is_empty()) {
            heir.send(Bequest::Keys(heir.step), keys);
        }
    }

    fn bequeath_rest(&self, heirs: &[Heir]) {
        self.context.groups.clone().for_each(|group| self.bequeath_keys(group, false, heirs));
        let items = self.with(|stage| {
            let Some(state) = stage.state() else { return Ok(None) };
            let mut snapshot = Snapshot::new(false, true);
            state.prepare()?;
            state.save(&mut snapshot).map(|()| Some(snapshot.end().0))
        });
        // After a failure the heirs must not start.
        let Some(items) = items else { return };
        let giver = [self.context.index, self.context.parallelism];
        let tick = self.next_tick().map(|due| due.saturating_duration_since(Instant::now()));
        for heir in heirs {
            if let Some(items) = items.clone().filter(|_| heir.gets_items) {
                heir.send(Bequest::Items(heir.step, giver), items);
            }
            heir.send(Bequest::Done(heir.step, tick), Bytes::new());
        }
    }
}

impl Executor {
    pub(super) fn accept(&mut self, fate: Fate) {
        // The next coordinator has not heard of it.
        self.told_of_exhaustion = matches!(fate, Fate::Leave(_));
        self.transit = Some(match fate {
            Fate::Stay(blueprint) => Transit::Staying(blueprint),
            Fate::Leave(will) => Transit::Leaving(will, None),
        });
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.transit, Some(Transit::Leaving(..)))
    }

    /// Copies a turn's worth of key groups, and says whether there are more.
    pub(super) fn copy_ahead(&mut self) -> bool {
        let Some(Transit::Leaving(Will(heirs), uncopied)) = &mut self.transit else { return false };
        let Some(groups) = uncopied else { return false };
        self.pace.begin_turn(Instant::now());
        for group in groups {
            self.steps[0].bequeath_keys(group, true, &heirs[0]);
            self.pace.check_clock();
            if self.pace.is_paused() {
                return true;
            }
        }
        heirs.iter().flatten().for_each(|heir| heir.send(Bequest::Copied, Bytes::new()));
        *uncopied = None;
        false
    }

    /// Sends the barrier of the move on, and the rest of its state if it leaves.
    pub(super) fn pass_switch(&mut self, ending: Option<Ending>) -> Phase {
        self.signal(Signal::Barrier);
        if let Some(Transit::Leaving(Will(heirs), _)) = &self.transit {
            if let Some(roots) = self.source.roots() {
                roots.pass_barrier();
                let owed = "a failed message has yet to be sent again, so its position cannot move";
                self.steps[0]
                    .with(|_| (!roots.is_owed_from_before_barrier()).then_some(()).context(owed));
            }
            self.steps.iter().zip(heirs).for_each(|(step, heirs)| step.bequeath_rest(heirs));
        }
        Phase::Switching(ending)
    }

    /// Ends its part, now that nothing waits on its old links.
    pub(super) fn switch(&mut self, ending: Option<Ending>) {
        self.unreported = Some(Status::Switched);
        let Some(Transit::Staying(mut blueprint)) = self.transit.take() else {
            self.has_left = true;
            return;
        };
        for (step, &id) in self.steps.iter().zip(&*blueprint.spot.components.clone()) {
            step.relink(id, &mut blueprint);
        }
        let Blueprint { inbox, ledgers, gauge, .. } = *blueprint;
        self.source.switch(inbox);
        self.has_new_links = true;
        self.meter = gauge.map(Meter::new);
        self.pace.tracker.iter().zip(ledgers).for_each(|(tracker, to)| tracker.redirect(to));
        self.phase = ending.map_or(Phase::Running, Phase::Ended);
        ending.inspect(|&ending| self.signal(Signal::End(ending)));
    }

    /// The turn of an executor that is arriving.
    pub(super) fn inherit(&mut self, now: Instant) -> Turn {
        let Some(Transit::Arriving(arrival)) = &mut self.transit else { return Turn::Again };
        self.pace.begin_turn(now);
        loop {
            if arrival.copying.take_if(|left| *left == 0).is_some() {
                self.unreported = Some(Status::Copied);
                return Turn::Again;
            }
            if self.pace.is_paused_for(Pause::Time) || self.pace.is_paused_for(Pause::Failed) {
                return Turn::Again;
            }
            if arrival.giving == 0 {
                break;
            }
            let Ok((bequest, body)) = arrival.bequests.try_recv() else { return Turn::Idle };
            match bequest {
                Bequest::Keys(step) => {
                    let step = &self.steps[step];
                    let groups = &step.context.groups;
                    step.with(|it| it.keyed_state().map_or(Ok(()), |it| it.restore(&body, groups)));
                }
                Bequest::Copied => arrival.copying.iter_mut().for_each(|left| *left -= 1),
                Bequest::Items(step, [index, givers]) => {
                    arrival.items.entry(step).or_insert_with(|| vec![Vec::new(); givers])[index]
                        .push(body)
                }
                Bequest::Done(step, tick) => {
                    arrival.giving -= 1;
                    tick.inspect(|&wait| self.steps[step].tick_by(now + wait));
                }
            }
            self.pace.check_clock();
        }
        for (step, executors) in arrival.items.drain() {
            self.steps[step].with_context(|stage, context| {
                let saved = Saved {
                    executors: executors.into(),
                    index: context.index,
                    parallelism: context.parallelism,
                    finished: self.finished_before,
                    uncommitted: false,
                    handed_over: true,
                };
                stage.state().map_or(Ok(()), |state| state.restore(&saved, context))
            });
        }
        (self.transit, self.unreported) = (None, Some(Status::Switched));
        self.start(now);
        Turn::Again
    }
}
