//! The kinds of window, and how each is added to a topology.

use std::marker::PhantomData;
use std::time::Duration;

use koel_engine::{Aggregate, Data, KeyFn, PartialKey, Timed, Tuple};

use super::bolt::Windower;
use super::counts::Counter;
use super::grid::{Grid, LONGEST};
use super::panes::Fixed;
use super::presum::Presum;
use super::sessions::Gaps;
use super::{Shape, Windowed, Windows};
use crate::keyed::Keyed;
use crate::stream::Stream;
use crate::time::operator::Attached;

/// Windows of one length, end to end. One starts at the start of 1970 in UTC.
#[derive(Clone, Copy, Debug)]
pub struct Tumbling(Sliding);

impl Tumbling {
    /// Windows of this length.
    pub fn of(size: Duration) -> Self {
        Self(Sliding::of(size, size))
    }

    /// Starts them this much later, as the days of another time zone do.
    pub fn offset(self, offset: Duration) -> Self {
        Self(self.0.offset(offset))
    }
}

/// Windows of one length that overlap. One starts at the start of 1970 in UTC.
#[derive(Clone, Copy, Debug)]
pub struct Sliding {
    size: Duration,
    step: Duration,
    offset: Duration,
}

impl Sliding {
    /// Windows of the length `size`, one starting at every `step`.
    pub fn of(size: Duration, step: Duration) -> Self {
        Self { size, step, offset: Duration::ZERO }
    }

    /// Starts them this much later.
    pub fn offset(self, offset: Duration) -> Self {
        Self { offset, ..self }
    }
}

/// Windows that last from a tuple until there has been none with its key for some time.
#[derive(Clone, Copy, Debug)]
pub struct Sessions(Duration);

impl Sessions {
    /// Two tuples that are this far apart, with none between, are in different sessions.
    pub fn with_gap(gap: Duration) -> Self {
        Self(gap)
    }
}

/// Windows of a number of each key's tuples, in order of arrival. They need no event time.
#[derive(Clone, Copy, Debug)]
pub struct Count {
    size: u32,
    step: u32,
}

impl Count {
    /// One window for each `size` tuples. At the finish, those that are left make a short one.
    pub fn of(size: u32) -> Self {
        Self { size, step: size }
    }

    /// A window of the last `size` tuples after every `step`. The first ones are short.
    pub fn every(self, step: u32) -> Self {
        Self { step, ..self }
    }
}

/// [`Tumbling`], [`Sliding`], [`Sessions`] or [`Count`], as windows of `T`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be windows of `{T}`",
    note = "`Tumbling`, `Sliding` and `Sessions` need tuples that implement `koel::Timed`"
)]
pub trait WindowKind<T: Tuple + ?Sized>: Copy {
    /// What is emitted for a window of the key `K` with the total `A`.
    type Result<K: Data, A: Data>: Data;

    /// Adds the bolt. Totals that `grow` with their tuples gain nothing from being made in parts.
    #[doc(hidden)]
    fn attach<X: KeyFn<T>, A: Aggregate<T>>(
        windows: &Windows<T, X, Self>,
        name: &str,
        aggregate: A,
        grows: bool,
    ) -> Stream<Self::Result<X::Key, A::Total>>;
}

/// The kinds of window that are in event time.
pub trait TimeWindow: Copy {
    /// The size, step and offset of windows on a grid, or else the gap between sessions.
    #[doc(hidden)]
    fn measures(self) -> Result<[Duration; 3], Duration>;
}

impl TimeWindow for Tumbling {
    fn measures(self) -> Result<[Duration; 3], Duration> {
        self.0.measures()
    }
}

impl TimeWindow for Sliding {
    fn measures(self) -> Result<[Duration; 3], Duration> {
        Ok([self.size, self.step, self.offset])
    }
}

impl TimeWindow for Sessions {
    fn measures(self) -> Result<[Duration; 3], Duration> {
        Err(self.0)
    }
}

pub(super) enum AnyShape {
    Fixed(Fixed),
    Gaps(Gaps),
}

impl<T: Tuple + ?Sized, X: KeyFn<T>, W> Windows<T, X, W> {
    fn check(&self, name: &str, grid: Grid) {
        if let Some(flaw) = grid.flaw() {
            self.keyed
                .ungrouped
                .graph
                .refuse(format!("`{name}` cannot have these windows: {flaw}"));
        }
    }

    pub(super) fn shape(&self, name: &str, grows: bool) -> AnyShape
    where
        W: TimeWindow,
    {
        let micros = |time: Duration| time.as_micros().min(LONGEST as u128 + 1) as i64;
        let (measures, keep) = (self.kind.measures(), micros(self.corrected_for));
        let [size, slide, offset] =
            measures.unwrap_or_else(|gap| [gap, gap, Duration::ZERO]).map(micros);
        let grid = Grid { size, slide, offset };
        self.check(name, grid);
        match measures {
            Ok(_) => AnyShape::Fixed(Fixed { grid, keep, grows }),
            Err(_) => AnyShape::Gaps(Gaps { gap: size, keep }),
        }
    }
}

impl<T: Data + Timed, W: TimeWindow> WindowKind<T> for W {
    type Result<K: Data, A: Data> = Windowed<K, A>;

    fn attach<X: KeyFn<T>, A: Aggregate<T>>(
        windows: &Windows<T, X, W>,
        name: &str,
        aggregate: A,
        grows: bool,
    ) -> Stream<Windowed<X::Key, A::Total>> {
        let Windows { keyed, is_combined, .. } = windows;
        let shape = match windows.shape(name, grows) {
            AnyShape::Gaps(gaps) => return alone(keyed, name, gaps, aggregate).results(),
            AnyShape::Fixed(fixed) if grows || !is_combined => {
                return alone(keyed, name, fixed, aggregate).results();
            }
            AnyShape::Fixed(fixed) => fixed,
        };
        let (key, summed) = (keyed.key.clone(), aggregate.clone());
        let helpers = keyed
            .ungrouped
            .helpers(name, move |context| Presum::new(key.clone(), summed.clone(), shape, context));
        let (totals, tuples) = helpers
            .reduce(|all, more| (all.0.merge(&more.0), all.1.merge(&more.1)))
            .expect("a stream has a source");
        let bolt = alone(&Keyed::new(&tuples, keyed.key.clone()), name, shape, aggregate);
        bolt.and_totals(&Keyed::new(&totals, PartialKey::default())).results()
    }
}

/// Adds windows that have one input.
fn alone<T: Data + Timed, X: KeyFn<T>, W: Shape, A: Aggregate<T>>(
    input: &Keyed<T, X>,
    name: &str,
    shape: W,
    left: A,
) -> Attached<Windower<X::Key, W, T, A>, T, X, ()> {
    Attached::new(input, name, Windower { shape, left, right: (), types: PhantomData })
}

impl<T: Tuple + ?Sized> WindowKind<T> for Count {
    type Result<K: Data, A: Data> = (K, A);

    fn attach<X: KeyFn<T>, A: Aggregate<T>>(
        windows: &Windows<T, X, Self>,
        name: &str,
        aggregate: A,
        grows: bool,
    ) -> Stream<(X::Key, A::Total)> {
        let [size, slide] = [windows.kind.size, windows.kind.step].map(i64::from);
        // The windows end at the multiples of the step.
        let grid = Grid { size, slide, offset: -size };
        windows.check(name, grid);
        let (shape, key) = (Fixed { grid, keep: 0, grows }, windows.keyed.key.clone());
        windows.keyed.apply_with(name, move |_| {
            Ok(Counter {
                shape,
                key: key.clone(),
                aggregate: aggregate.clone(),
                tuple: PhantomData,
            })
        })
    }
}
