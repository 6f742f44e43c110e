//! Operators that hold tuples until a watermark closes their slice of event time.
//!
//! Renoir's own event-time windows start at each key's first tuple and lose any that is earlier,
//! so they cannot give windows aligned to the epoch. It has no timers.

use std::collections::VecDeque;

use renoir::{
    Stream,
    operator::{Data, Operator, StreamElement},
};

/// One parallel instance of an operator.
pub trait Stage<In>: Clone + Send + 'static {
    /// What it emits.
    type Out: Data;

    /// Takes a tuple in.
    fn take(&mut self, tuple: In, time: i64);

    /// Emits what is complete, with its time, now that no tuple before `watermark` is to come.
    /// At the end of the input the watermark is `i64::MAX`.
    fn close(&mut self, watermark: i64, emit: impl FnMut(Self::Out, i64));
}

/// Passes a stream with timestamps through a copy of `stage` in each instance.
pub fn through<Op: Operator + 'static, S: Stage<Op::Out>>(
    stream: Stream<Op>,
    mut stage: S,
) -> Stream<impl Operator<Out = S::Out>> {
    let mut ready = VecDeque::new();
    stream.rich_map_custom(move |mut input| {
        if let Some(element) = ready.pop_front() {
            return element;
        }
        let (watermark, mark) = loop {
            match input.next() {
                StreamElement::Timestamped(tuple, time) => stage.take(tuple, time),
                StreamElement::Watermark(time) => break (time, StreamElement::Watermark(time)),
                StreamElement::FlushAndRestart => break (i64::MAX, StreamElement::FlushAndRestart),
                StreamElement::FlushBatch => return StreamElement::FlushBatch,
                StreamElement::Terminate => return StreamElement::Terminate,
                StreamElement::Item(_) => panic!("a tuple has no timestamp"),
            }
        };
        stage.close(watermark, |out, time| ready.push_back(StreamElement::Timestamped(out, time)));
        ready.push_back(mark);
        ready.pop_front().expect("the mark is there")
    })
}

/// A value for each slice of event time that is `WIDTH` long and not yet closed.
#[derive(Clone, Default)]
pub struct Slices<T, const WIDTH: i64> {
    /// The number of the first slice, counted from the epoch.
    first: i64,
    values: VecDeque<Option<T>>,
}

impl<T: Default, const WIDTH: i64> Slices<T, WIDTH> {
    /// The value of the slice that holds `time`.
    #[inline(always)]
    pub fn at(&mut self, time: i64) -> &mut T {
        let number = time / WIDTH;
        if (number - self.first) as usize >= self.values.len() {
            self.reach(number);
        }
        self.values[(number - self.first) as usize].get_or_insert_default()
    }

    /// Removes the earliest value whose slice ends by `watermark`, and gives it with that end.
    pub fn pop(&mut self, watermark: i64) -> Option<(i64, T)> {
        while (self.first + 1) * WIDTH <= watermark {
            let value = self.values.pop_front()?;
            self.first += 1;
            if let Some(value) = value {
                return Some((self.first * WIDTH, value));
            }
        }
        None
    }

    #[cold]
    fn reach(&mut self, number: i64) {
        if self.values.is_empty() {
            self.first = number;
        }
        while number < self.first {
            self.values.push_front(None);
            self.first -= 1;
        }
        let len = self.values.len().max((number - self.first) as usize + 1);
        self.values.resize_with(len, || None);
    }
}

/// Folds each instance's tuples into windows that start at the multiples of `SLIDE`. Emits each
/// window's end and value, at the window's last millisecond.
pub fn windows<const LENGTH: i64, const SLIDE: i64, In: Data, T: Data + Default>(
    stream: Stream<impl Operator<Out = In> + 'static>,
    add: impl Fn(&mut T, In) + Clone + Send + 'static,
) -> Stream<impl Operator<Out = (i64, T)>> {
    through(stream, Windows::<T, _, LENGTH, SLIDE> { open: Slices::default(), add })
}

#[derive(Clone)]
struct Windows<T, F, const LENGTH: i64, const SLIDE: i64> {
    /// Each window is kept under its last slice.
    open: Slices<T, SLIDE>,
    add: F,
}

impl<In, T, F, const LENGTH: i64, const SLIDE: i64> Stage<In> for Windows<T, F, LENGTH, SLIDE>
where
    In: Data,
    T: Data + Default,
    F: Fn(&mut T, In) + Clone + Send + 'static,
{
    type Out = (i64, T);

    #[inline]
    fn take(&mut self, tuple: In, time: i64) {
        for ahead in 1..LENGTH / SLIDE {
            (self.add)(self.open.at(time + ahead * SLIDE), tuple.clone());
        }
        (self.add)(self.open.at(time), tuple);
    }

    fn close(&mut self, watermark: i64, mut emit: impl FnMut((i64, T), i64)) {
        while let Some((end, value)) = self.open.pop(watermark) {
            emit((end, value), end - 1);
        }
    }
}
