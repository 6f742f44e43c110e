//! Hides a spout's or bolt's type, so that the executor is written and compiled once.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::task::Poll;

use anyhow::Result;

use super::joint::Joint;
use super::pace::{Pace, Site};
use crate::component::{Bolt, Ending, Next, Spout};
use crate::context::Context;
use crate::outlet::Target;
use crate::output::{AnyOutput, Outputs};

/// A hook with no result.
pub(crate) enum Hook<'a> {
    Open(&'a mut Context),
    Tick,
    Idle,
    Finish,
    Close(Ending),
}

/// A spout or bolt with its outputs.
pub(crate) trait Stage: Any {
    fn call(&mut self, hook: Hook<'_>) -> Result<()>;

    fn outputs(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput));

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
}

impl<S: Spout> SpoutStage<S> {
    pub fn build(spout: S, outputs: S::Outputs) -> Built {
        Built { stage: Rc::new(RefCell::new(Self { spout, outputs })), joint: None }
    }
}

impl<S: Spout> Stage for SpoutStage<S> {
    fn call(&mut self, hook: Hook<'_>) -> Result<()> {
        match hook {
            Hook::Open(context) => self.spout.open(context),
            Hook::Tick => self.spout.tick(&mut self.outputs),
            Hook::Idle => Ok(()),
            Hook::Finish => self.spout.finish(&mut self.outputs),
            Hook::Close(ending) => self.spout.close(ending),
        }
    }

    fn outputs(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput)) {
        self.outputs.visit(visit);
    }

    fn pull(&mut self, pace: &Pace, once: bool) -> Result<Next> {
        loop {
            let next = self.spout.next(&mut self.outputs)?;
            pace.count();
            if next != Next::More || pace.is_paused() || once {
                return Ok(next);
            }
        }
    }
}

pub(crate) struct BoltStage<B: Bolt> {
    pub bolt: B,
    pub outputs: B::Outputs,
}

impl<B: Bolt> BoltStage<B> {
    pub fn build(bolt: B, outputs: B::Outputs, site: Site) -> Built {
        let stage = Rc::new(RefCell::new(Self { bolt, outputs }));
        let joint = Target::Call(Box::new(Joint::new(stage.clone(), site)));
        Built { stage, joint: Some(Box::new(joint)) }
    }
}

impl<B: Bolt> Stage for BoltStage<B> {
    fn call(&mut self, hook: Hook<'_>) -> Result<()> {
        match hook {
            Hook::Open(context) => self.bolt.open(context),
            Hook::Tick => self.bolt.tick(&mut self.outputs),
            Hook::Idle => self.bolt.idle(&mut self.outputs),
            Hook::Finish => self.bolt.finish(&mut self.outputs),
            Hook::Close(ending) => self.bolt.close(ending),
        }
    }

    fn outputs(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput)) {
        self.outputs.visit(visit);
    }

    fn poll(&mut self) -> Result<Poll<()>> {
        self.bolt.poll(&mut self.outputs)
    }
}
