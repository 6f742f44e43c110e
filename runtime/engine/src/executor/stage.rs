//! Hides a spout's or bolt's type, so that the executor is written and compiled once.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::task::Poll;

use anyhow::Result;

use super::joint::joint;
use super::pace::Pace;
use super::relay::Relay;
use crate::checkpoint::ExecutorState;
use crate::component::{Bolt, Ending, Next, Spout};
use crate::context::Context;
use crate::outlet::Target;
use crate::output::{AnyOutput, Outputs};
use crate::state::AnyKeyed;
use crate::time::Mark;

/// A hook with no result.
pub(crate) enum Hook<'a> {
    Open(&'a mut Context),
    Tick,
    Idle,
    Flush,
    Ack(u64),
    Fail(u64),
    Mark(Mark),
    Finish,
    Close(Ending),
}

/// A spout or bolt with its outputs.
pub(crate) trait Stage: Any {
    fn call(&mut self, hook: Hook<'_>) -> Result<()>;

    fn outputs(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput));

    fn state(&mut self) -> Option<&mut dyn ExecutorState>;

    fn keyed_state(&mut self) -> Option<&mut dyn AnyKeyed> {
        None
    }

    /// Carries on a bolt's unfinished work.
    fn poll(&mut self) -> Result<Poll<()>> {
        Ok(Poll::Ready(()))
    }

    /// Takes a turn's worth of tuples from a spout. A bolt has none to give.
    fn pull(&mut self, _pace: &Pace, _once: bool) -> Result<Next> {
        Ok(Next::Done)
    }
}

/// A new stage and, for a bolt, the `Target<Input>` through which it can be fused.
pub(crate) struct Built {
    pub stage: Rc<RefCell<dyn Stage>>,
    pub joint: Option<Box<dyn Any>>,
}

pub(crate) struct SpoutStage<S: Spout> {
    spout: S,
    outputs: S::Outputs,
    /// A spout that lives through a restart may be told twice to finish.
    finished: bool,
}

impl<S: Spout> SpoutStage<S> {
    pub fn build(spout: S, outputs: S::Outputs) -> Built {
        Built {
            stage: Rc::new(RefCell::new(Self { spout, outputs, finished: false })),
            joint: None,
        }
    }
}

impl<S: Spout> Stage for SpoutStage<S> {
    fn call(&mut self, hook: Hook<'_>) -> Result<()> {
        match hook {
            Hook::Open(context) => self.spout.open(context),
            Hook::Tick => self.spout.tick(&mut self.outputs),
            Hook::Idle | Hook::Flush | Hook::Mark(_) => Ok(()),
            Hook::Ack(id) => self.spout.ack(id),
            Hook::Fail(id) => self.spout.fail(id, &mut self.outputs),
            Hook::Finish if std::mem::replace(&mut self.finished, true) => Ok(()),
            Hook::Finish => self.spout.finish(&mut self.outputs),
            Hook::Close(ending) => self.spout.close(ending),
        }
    }

    fn outputs(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput)) {
        self.outputs.visit(visit);
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        self.spout.state()
    }

    /// Acks the messages that nothing tracks.
    fn poll(&mut self) -> Result<Poll<()>> {
        let mut ids = Vec::new();
        self.outputs.visit(&mut |output| output.take_untracked(&mut ids));
        ids.into_iter().try_for_each(|id| self.spout.ack(id)).map(Poll::Ready)
    }

    fn pull(&mut self, pace: &Pace, once: bool) -> Result<Next> {
        loop {
            let next = self.spout.next(&mut self.outputs)?;
            pace.count();
            if next != Next::More || pace.is_paused() || once {
                self.outputs.visit(&mut |output| output.answered(next));
                return Ok(next);
            }
        }
    }
}

pub(crate) struct BoltStage<B: Bolt> {
    pub bolt: B,
    pub outputs: B::Outputs,
    relay: Relay,
}

impl<B: Bolt> BoltStage<B> {
    pub fn build(bolt: B, outputs: B::Outputs, context: &Context) -> Built {
        let stage = Rc::new(RefCell::new(Self { bolt, outputs, relay: Relay::new(context) }));
        let joint = Target::Call(joint(stage.clone(), context));
        Built { stage, joint: Some(Box::new(joint)) }
    }
}

impl<B: Bolt> Stage for BoltStage<B> {
    fn call(&mut self, hook: Hook<'_>) -> Result<()> {
        match hook {
            Hook::Open(context) => self.bolt.open(context),
            Hook::Tick => self.bolt.tick(&mut self.outputs),
            Hook::Idle => self.bolt.idle(&mut self.outputs),
            Hook::Flush => self.bolt.flush(&mut self.outputs),
            Hook::Ack(_) | Hook::Fail(_) => unreachable!("only a spout has messages"),
            Hook::Mark(mark) => {
                self.bolt.mark(mark, &mut self.outputs)?.inspect(|&mark| self.relay.add(mark));
                self.poll().map(drop)
            }
            Hook::Finish => self.bolt.finish(&mut self.outputs),
            Hook::Close(ending) => self.bolt.close(ending),
        }
    }

    fn outputs(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput)) {
        self.outputs.visit(visit);
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        self.bolt.state()
    }

    fn keyed_state(&mut self) -> Option<&mut dyn AnyKeyed> {
        self.bolt.keyed_state()
    }

    fn poll(&mut self) -> Result<Poll<()>> {
        self.relay.poll(&mut self.bolt, &mut self.outputs)
    }
}
