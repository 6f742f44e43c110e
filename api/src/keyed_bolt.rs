//! Bolts with state for each key, and the adapter that makes one a plain [`Bolt`].

use std::task::{Poll, Waker};

use anyhow::Result;
use koel_engine::{
    AnyKeyed, Bolt, Context, Data, Ending, ExecutorState, KeyFn, KeyedState, Outputs, State, Tuple,
    Tuples,
};

/// How many keys are finished before other executors get a turn.
const KEYS_PER_POLL: usize = 2048;

/// A [`Bolt`] behind a grouping by key, which is handed the state of each tuple's key.
///
/// Its hooks are called as a bolt's are.
pub trait KeyedBolt: 'static {
    /// The tuples that it takes.
    type Input: Tuple + ?Sized;

    /// The owned form of the key: `String` for `str`.
    type Key: Data;

    /// What is kept for each key: a [`Value`](crate::Value), a [`List`](crate::List), a
    /// [`Map`](crate::Map), or a tuple of them.
    type State: State;

    /// What it emits to: an [`Output`](crate::Output), a tuple of them, or `()`.
    type Outputs: Outputs;

    /// Whether hooks may block. If so each executor gets a thread of its own.
    const BLOCKING: bool = false;

    /// Called first.
    fn open(&mut self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Handles one tuple.
    fn execute(
        &mut self,
        tuple: &Self::Input,
        state: &mut Self::State,
        out: &mut Self::Outputs,
    ) -> Result<()>;

    /// Called at the interval given to [`Context::tick_every`], with the state of all of this executor's keys.
    fn tick(
        &mut self,
        _keys: &mut KeyedState<Self::Key, Self::State>,
        _out: &mut Self::Outputs,
    ) -> Result<()> {
        Ok(())
    }

    /// Called when the input pauses or ends, and before each checkpoint.
    fn idle(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// What the bolt keeps in checkpoints besides the state of its keys.
    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        None
    }

    /// Called for each key that has state when the run finishes, at the pace of the bolts downstream.
    fn finish_key(
        &mut self,
        _key: Self::Key,
        _state: Self::State,
        _out: &mut Self::Outputs,
    ) -> Result<()> {
        Ok(())
    }

    /// Called after the last `finish_key`.
    fn finish(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// Called last, if `open` succeeded, when the whole topology has ended.
    fn close(&mut self, _ending: Ending) -> Result<()> {
        Ok(())
    }
}

type Unfinished<B> =
    Box<dyn Iterator<Item = Result<(<B as KeyedBolt>::Key, <B as KeyedBolt>::State)>>>;

/// A keyed bolt with its state, and `X` to find the key of its main input.
pub struct Stateful<B: KeyedBolt, X> {
    pub(crate) bolt: B,
    pub(crate) state: KeyedState<B::Key, B::State>,
    key: X,
    unfinished: Option<Unfinished<B>>,
    waker: Waker,
}

impl<B: KeyedBolt, X> Stateful<B, X> {
    pub(crate) fn new(bolt: B, key: X, context: &Context) -> Self {
        Self {
            bolt,
            state: KeyedState::new(context),
            key,
            unfinished: None,
            waker: context.waker(),
        }
    }
}

impl<B: KeyedBolt, X: KeyFn<B::Input, Key = B::Key>> Bolt for Stateful<B, X> {
    type Input = B::Input;
    type Outputs = B::Outputs;

    const BLOCKING: bool = B::BLOCKING;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.bolt.open(context)
    }

    fn execute(&mut self, tuple: &B::Input, out: &mut B::Outputs) -> Result<()> {
        self.state.execute(tuple, &self.key, |state| self.bolt.execute(tuple, state, out))
    }

    #[inline(always)]
    fn execute_batch(
        &mut self,
        tuples: &mut Tuples<'_, B::Input>,
        out: &mut B::Outputs,
    ) -> Result<()> {
        self.state
            .execute_batch(tuples, &self.key, |tuple, state| self.bolt.execute(tuple, state, out))
    }

    fn tick(&mut self, out: &mut B::Outputs) -> Result<()> {
        self.bolt.tick(&mut self.state, out)
    }

    fn idle(&mut self, out: &mut B::Outputs) -> Result<()> {
        self.bolt.idle(out)
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        self.bolt.state()
    }

    fn keyed_state(&mut self) -> Option<&mut dyn AnyKeyed> {
        Some(&mut self.state)
    }

    fn finish(&mut self, _: &mut B::Outputs) -> Result<()> {
        self.unfinished = Some(Box::new(self.state.drain()));
        Ok(())
    }

    fn poll(&mut self, out: &mut B::Outputs) -> Result<Poll<()>> {
        let Some(unfinished) = &mut self.unfinished else { return Ok(Poll::Ready(())) };
        for _ in 0..KEYS_PER_POLL {
            // Whatever paused the executor also wakes it.
            if out.is_full() {
                return Ok(Poll::Pending);
            }
            let Some((key, state)) = unfinished.next().transpose()? else {
                self.unfinished = None;
                return self.bolt.finish(out).map(Poll::Ready);
            };
            self.bolt.finish_key(key, state, out)?;
        }
        self.waker.wake_by_ref();
        Ok(Poll::Pending)
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        self.bolt.close(ending)
    }
}
