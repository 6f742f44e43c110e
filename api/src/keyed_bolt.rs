//! Bolts with state for each key, and the adapter that makes one a plain [`Bolt`].

use std::task::{Poll, Waker};

use anyhow::{Result, anyhow};
use koel_engine::{
    AnyKeyed, Bolt, Context, Data, Ending, ExecutorState, KeyFn, KeyedState, Mark, Outputs, State,
    TimeRole, Timer, Tuple, Tuples, permanent,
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
    /// [`Map`](crate::Map), [`Timers`](crate::Timers), or a tuple of them.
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

    /// Called when one of the [`Timers`](crate::Timers) in a key's state is due. What it emits for
    /// a timer in event time is not late downstream if it has the timer's time.
    fn timer(
        &mut self,
        _key: &Self::Key,
        _timer: Timer,
        _state: &mut Self::State,
        _out: &mut Self::Outputs,
    ) -> Result<()> {
        Err(permanent(anyhow!("it has set a timer, but has no `timer` hook")))
    }

    /// Called at the interval given to [`Context::tick_every`], with the state of all of this executor's keys.
    fn tick(
        &mut self,
        _keys: &mut KeyedState<Self::Key, Self::State>,
        _out: &mut Self::Outputs,
    ) -> Result<()> {
        Ok(())
    }

    /// Called when the input pauses or ends, before each checkpoint, and before a watermark passes it.
    fn idle(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// What the bolt keeps in checkpoints besides the state of its keys.
    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        None
    }

    /// The settings that its state would be misread without.
    #[doc(hidden)]
    fn terms(&self) -> String {
        String::new()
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
        let mut state = KeyedState::new(context);
        state.terms = bolt.terms();
        Self { bolt, state, key, unfinished: None, waker: context.waker() }
    }
}

impl<B: KeyedBolt, X: KeyFn<B::Input, Key = B::Key>> Bolt for Stateful<B, X> {
    type Input = B::Input;
    type Outputs = B::Outputs;

    const BLOCKING: bool = B::BLOCKING;
    const TIME: TimeRole = if B::State::TIMERS > 0 { TimeRole::Uses } else { TimeRole::None };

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

    fn mark(&mut self, mark: Mark, _: &mut B::Outputs) -> Result<Option<Mark>> {
        if let (Mark::Watermark(watermark), TimeRole::Uses) = (mark, Self::TIME) {
            self.state.advance(watermark);
        }
        Ok(Some(mark))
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
        let Some(unfinished) = &mut self.unfinished else {
            return self.state.fire(|key, timer, state| self.bolt.timer(&key, timer, state, out));
        };
        for _ in 0..KEYS_PER_POLL {
            // Whatever paused the executor also wakes it.
            if out.is_full() {
                return Ok(Poll::Pending);
            }
            let Some((key, mut state)) = unfinished.next().transpose()? else {
                self.unfinished = None;
                return self.bolt.finish(out).map(Poll::Ready);
            };
            self.state
                .fire_last(&mut state, |timer, state| self.bolt.timer(&key, timer, state, out))?;
            if !state.is_empty() {
                self.bolt.finish_key(key, state, out)?;
            }
        }
        self.waker.wake_by_ref();
        Ok(Poll::Pending)
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        self.bolt.close(ending)
    }
}
