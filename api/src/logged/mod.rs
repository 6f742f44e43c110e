//! The adapter that makes a source which cannot replay safe, by logging it.

pub(crate) mod cursor;
pub(crate) mod journal;

use std::sync::Arc;
use std::task::Poll;

use anyhow::{Context as _, Result, ensure};
use koel_engine::{Context, Data, ExecutorState, Next, Output, Replayable, Resume, Spout};
use parking_lot::Mutex;

use self::cursor::{Cursor, Place};
pub use self::journal::Inlet;

type Source<T> = Box<dyn FnOnce(Inlet<T>) -> Result<()> + Send>;

/// A replayable spout for a source that cannot replay, such as a socket or a queue.
///
/// Each message is written to the store before it is acknowledged or emitted, and a resume reads
/// it from there. Messages that arrive during one write share the next. With no store, a message is
/// acknowledged once it is emitted. The spout has one executor.
///
/// ```
/// let topology = koel::Topology::new().state("memory://");
/// let (sender, requests) = std::sync::mpsc::channel::<String>();
/// # sender.send("hello".into())?;
/// # drop(sender);
/// let source = koel::Logged::new(move |inlet| {
///     requests.iter().try_for_each(|request| inlet.send(&request, || println!("it is safe")))
/// });
/// let requests = topology.spout("requests", source).collect("seen");
/// # topology.try_run()?;
/// # assert_eq!(requests.take(), ["hello"]);
/// # Ok::<(), koel::Error>(())
/// ```
pub struct Logged<T> {
    source: Arc<Mutex<Option<Source<T>>>>,
    cursor: Option<Cursor<T>>,
    /// Where a spout that has finished was.
    finished: Option<Place>,
}

impl<T: Data> Logged<T> {
    /// `source` is called once, on a thread of its own, and carries on through restarts. The input
    /// ends when it has returned and no clone of the inlet is left. Its error ends the run.
    pub fn new(source: impl FnOnce(Inlet<T>) -> Result<()> + Send + 'static) -> Self {
        Self { source: Arc::new(Mutex::new(Some(Box::new(source)))), cursor: None, finished: None }
    }

    fn begin(&mut self, context: &Context, from: Option<Place>) -> Result<()> {
        let cursor = Cursor::open(context, from, |cursor| {
            let source = self.source.lock().take().context("one source cannot feed two spouts")?;
            cursor.inlet().feed_from(source)
        });
        self.cursor = Some(cursor?);
        Ok(())
    }
}

impl<T> Clone for Logged<T> {
    fn clone(&self) -> Self {
        Self { source: self.source.clone(), cursor: None, finished: None }
    }
}

impl<T: Data> Spout for Logged<T> {
    type Outputs = Output<T>;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        ensure!(
            context.parallelism() == 1,
            "a logged source has one executor: put a grouping after it"
        );
        if context.resumes() { Ok(()) } else { self.begin(context, None) }
    }

    fn next(&mut self, out: &mut Output<T>) -> Result<Next> {
        Ok(match self.cursor.as_mut().map_or(Ok(Poll::Ready(None)), Cursor::next)? {
            Poll::Ready(Some(message)) => {
                out.emit_owned(message);
                Next::More
            }
            Poll::Ready(None) => Next::Done,
            Poll::Pending => Next::Idle,
        })
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }

    /// What has been acknowledged must not be left behind.
    fn finish(&mut self, out: &mut Output<T>) -> Result<()> {
        self.cursor.as_ref().inspect(|cursor| cursor.close());
        while self.next(out)? == Next::More {}
        Ok(())
    }
}

impl<T: Data> Replayable for Logged<T> {
    type Position = Place;

    fn positions(&mut self) -> Result<Vec<Place>> {
        Ok(self.cursor.as_ref().map(Cursor::place).or(self.finished).into_iter().collect())
    }

    fn resume(&mut self, mut from: Resume<Place>, context: &mut Context) -> Result<()> {
        if from.finished {
            self.finished = from.all.pop();
            return Ok(());
        }
        self.begin(context, from.all.pop())
    }

    fn committed(&mut self, places: Vec<Place>) -> Result<()> {
        self.cursor.iter().zip(places).for_each(|(cursor, place)| cursor.release(place));
        Ok(())
    }
}
