//! Sinks that commit in two phases, and the adapter that makes one a plain [`Bolt`].

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Poll;

use anyhow::{Error, Result};
use koel_engine::{
    Anchor, Bolt, Context, Data, Ending, ExecutorState, Guarantee, Saved, Snapshot, Tuple,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A sink whose output shows only once it can no longer be rolled back.
///
/// At each checkpoint it prepares a transaction, which the checkpoint holds, and once that is
/// durable it commits. Without checkpoints it does both when the run has ended well. Under
/// tracking it does both at least once a checkpoint interval, and only then are its tuples acked.
pub trait TwoPhaseSink: 'static {
    /// The tuples that it takes.
    type Input: Tuple + ?Sized;

    /// All that any executor, in any process, needs to commit what was prepared.
    type Transaction: Data;

    /// Whether hooks may block. If so each executor gets a thread of its own.
    const BLOCKING: bool = true;

    /// Called first. Where no checkpoint decides, [`Context::tick_every`] sets how often it commits.
    fn open(&mut self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Adds a tuple to the open transaction. If it fails, it must have added nothing.
    fn write(&mut self, tuple: &Self::Input) -> Result<()>;

    /// Makes what was written durable but not visible, if there is anything, and opens the next
    /// transaction. `number` grows with each of this executor's transactions, across resumes too.
    fn prepare(&mut self, number: u64) -> Result<Option<Self::Transaction>>;

    /// Makes a transaction visible. After a crash it is called again, so it must be safe to repeat.
    fn commit(&mut self, transaction: &Self::Transaction) -> Result<()>;

    /// For a sink of one executor, what each checkpoint keeps of where its prepared output ends.
    #[doc(hidden)]
    fn place(&self) -> Option<Self::Transaction> {
        None
    }

    /// Takes that back after `open`, when the run resumes or the executor has moved.
    #[doc(hidden)]
    fn go_to(&mut self, _place: Self::Transaction) {}

    /// Called in the first executor when a run resumes, after the checkpoint's transactions are
    /// committed: the moment to discard all others. Those of the checkpoint were below `next_number`.
    fn recover(&mut self, _next_number: u64) -> Result<()> {
        Ok(())
    }

    /// Called when the run fails, to discard the open transaction and these, which will never commit.
    fn abort(&mut self, _prepared: &[Self::Transaction]) -> Result<()> {
        Ok(())
    }

    /// Called after the last tuple, if the run finishes.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether to commit now, where no checkpoint decides. It is asked after each tuple, and with
    /// `idle` when the input pauses.
    fn is_due(&self, _idle: bool) -> bool {
        false
    }

    /// Whether it holds so much that the next checkpoint should not wait for its time. It is asked
    /// after each tuple.
    fn is_full(&self) -> bool {
        false
    }
}

/// What [`Stream::sink`](crate::Stream::sink) takes: a [`Bolt`] with no outputs, or a [`TwoPhaseSink`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a sink of `{T}`",
    note = "a sink is a `Bolt` whose `Outputs` is `()`, or a `TwoPhaseSink`, and its `Input` is the stream's tuple type"
)]
pub trait IntoSink<T: ?Sized, Kind>: Sized + 'static {
    #[doc(hidden)]
    type Bolt: Bolt<Input = T, Outputs = ()>;

    #[doc(hidden)]
    fn into_bolt(self) -> Self::Bolt;
}

#[diagnostic::do_not_recommend]
impl<B: Bolt<Outputs = ()>> IntoSink<B::Input, ()> for B {
    type Bolt = B;

    fn into_bolt(self) -> B {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<S: TwoPhaseSink> IntoSink<S::Input, TwoPhase<S>> for S {
    type Bolt = TwoPhase<S>;

    fn into_bolt(self) -> TwoPhase<S> {
        TwoPhase {
            sink: self,
            books: Books { executor: 0, next_number: 0, prepared: Vec::new(), place: None },
            committed: Arc::default(),
            governed: false,
            unacked: Anchor::default(),
            most_unacked: usize::MAX,
            hurry: None,
            has_hurried: false,
            failure: None,
        }
    }
}

/// A two-phase sink with its transactions.
pub struct TwoPhase<S: TwoPhaseSink> {
    sink: S,
    books: Books<S::Transaction>,
    /// For each executor, the `next_number` of its last commit in this process.
    committed: Arc<Mutex<HashMap<usize, u64>>>,
    /// Whether checkpoints decide when it commits.
    governed: bool,
    unacked: Anchor,
    most_unacked: usize,
    /// Asks for a checkpoint, once for each transaction.
    hurry: Option<Box<dyn Fn()>>,
    has_hurried: bool,
    /// A commit that failed in `execute`. It is returned from `poll`, as it is not that tuple's fault.
    failure: Option<Error>,
}

/// What each executor keeps in a checkpoint.
#[derive(Clone, Serialize, Deserialize)]
struct Books<T> {
    executor: usize,
    next_number: u64,
    prepared: Vec<T>,
    place: Option<T>,
}

impl<S: TwoPhaseSink> TwoPhase<S> {
    fn prepare_open(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.has_hurried = false;
        if let Some(transaction) = self.sink.prepare(self.books.next_number)? {
            self.books.prepared.push(transaction);
            self.books.next_number += 1;
        }
        Ok(())
    }

    fn commit_prepared(&mut self) -> Result<()> {
        if !self.books.prepared.is_empty() {
            self.books.prepared.iter().try_for_each(|prepared| self.sink.commit(prepared))?;
            self.books.prepared.clear();
            if self.governed {
                self.committed.lock().insert(self.books.executor, self.books.next_number);
            }
        }
        Ok(())
    }

    fn commit_unless_governed(&mut self) -> Result<()> {
        if !self.governed {
            self.prepare_open()?;
            self.commit_prepared()?;
            std::mem::take(&mut self.unacked).ack();
        }
        Ok(())
    }

    fn is_tracked(&self) -> bool {
        self.most_unacked < usize::MAX
    }
}

impl<S: TwoPhaseSink> Bolt for TwoPhase<S> {
    type Input = S::Input;
    type Outputs = ();

    const BLOCKING: bool = S::BLOCKING;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.sink.open(context)?;
        self.books.executor = context.index();
        self.committed = context.lasting(|| Ok(Arc::default()))?;
        let settings = context.settings();
        if settings.guarantee == Guarantee::AtLeastOnce {
            // Its tuples must neither time out nor use up what the spouts may have pending.
            self.most_unacked = settings.max_pending.div_ceil(2 * context.parallelism());
            let period = settings.checkpoint_interval.min(settings.message_timeout / 4);
            context.tick_every(context.tick_period().map_or(period, |own| own.min(period)));
        }
        self.governed = context.has_store() && !self.is_tracked();
        self.hurry = Some(Box::new(context.checkpoint_trigger()));
        Ok(())
    }

    #[inline]
    fn execute(&mut self, tuple: &S::Input, (): &mut ()) -> Result<()> {
        self.sink.write(tuple)?;
        if self.is_tracked() {
            self.unacked.add_current();
        }
        if self.governed {
            if self.sink.is_full() && !std::mem::replace(&mut self.has_hurried, true) {
                self.hurry.as_ref().inspect(|hurry| hurry());
            }
        } else if self.sink.is_due(false) || self.unacked.messages() >= self.most_unacked {
            self.failure = self.commit_unless_governed().err();
        }
        Ok(())
    }

    fn poll(&mut self, (): &mut ()) -> Result<Poll<()>> {
        self.failure.take().map_or(Ok(Poll::Ready(())), Err)
    }

    fn tick(&mut self, (): &mut ()) -> Result<()> {
        self.commit_unless_governed()
    }

    fn idle(&mut self, (): &mut ()) -> Result<()> {
        if self.sink.is_due(true) { self.commit_unless_governed() } else { Ok(()) }
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }

    fn finish(&mut self, (): &mut ()) -> Result<()> {
        self.sink.finish()
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        // A checkpoint may have become durable with what is prepared, whatever this run has heard.
        let doomed = if self.governed { &[][..] } else { &self.books.prepared };
        if ending == Ending::Failed { self.sink.abort(doomed) } else { Ok(()) }
    }
}

impl<S: TwoPhaseSink> ExecutorState for TwoPhase<S> {
    fn prepare(&mut self) -> Result<bool> {
        if self.is_tracked() { self.commit_unless_governed() } else { self.prepare_open() }?;
        Ok(!self.books.prepared.is_empty())
    }

    fn save(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        self.books.place = self.sink.place();
        snapshot.add(&self.books)
    }

    fn commit(&mut self, _: &Saved) -> Result<()> {
        self.commit_prepared()
    }

    fn restore(&mut self, saved: &Saved, context: &mut Context) -> Result<()> {
        let all: Vec<Books<S::Transaction>> = saved.all()?;
        self.books.next_number = all.iter().map(|books| books.next_number).max().unwrap_or(0);
        all.iter().filter_map(|books| books.place.clone()).for_each(|it| self.sink.go_to(it));
        if saved.is_handed_over() {
            // They commit with the next checkpoint, which must not pass for one that has.
            let inherited = saved.share::<Books<S::Transaction>>()?.into_iter();
            self.books.prepared.extend(inherited.flat_map(|books| books.prepared));
            self.books.next_number += u64::from(all.iter().any(|books| !books.prepared.is_empty()));
            return Ok(());
        }
        if context.index() > 0 {
            return Ok(());
        }
        for books in all.iter().filter(|_| saved.is_uncommitted()) {
            if self.committed.lock().get(&books.executor) != Some(&books.next_number) {
                books.prepared.iter().try_for_each(|prepared| self.sink.commit(prepared))?;
                self.committed.lock().insert(books.executor, books.next_number);
            }
        }
        self.sink.recover(self.books.next_number)
    }

    fn absorbs_tuples(&self) -> bool {
        false
    }
}
