//! The window join, as windows whose totals are the tuples of both sides.

use std::marker::PhantomData;
use std::rc::Rc;

use koel_engine::{Aggregate, Data, KeyFn, Output, Timed};

use super::bolt::Windower;
use super::kinds::AnyShape;
use super::{Shape, TimeWindow, Windowed, Windows};
use crate::keyed::Keyed;
use crate::stream::Stream;
use crate::time::operator::Attached;

type Both<L, R> = (Vec<L>, Vec<R>);

/// Adds tuples of `T` to the side that the function picks.
#[derive(Clone)]
struct Side<L, R, T>(fn(&mut Both<L, R>) -> &mut Vec<T>);

impl<L: Data, R: Data, T: Data> Aggregate<T> for Side<L, R, T> {
    type Total = Both<L, R>;

    fn first(&self, tuple: &T) -> Both<L, R> {
        let mut both = Both::default();
        *self.0(&mut both) = vec![tuple.clone()];
        both
    }

    fn add(&self, both: &mut Both<L, R>, tuple: &T) {
        self.0(both).push(tuple.clone());
    }

    fn merge(&self, both: &mut Both<L, R>, later: &Both<L, R>) {
        both.0.extend_from_slice(&later.0);
        both.1.extend_from_slice(&later.1);
    }
}

impl<L: Data + Timed, X: KeyFn<L>, W: TimeWindow> Windows<L, X, W> {
    /// The tuples of this stream and of `right` in each window that has any: a full outer join.
    pub fn cogroup<R: Data + Timed, Y: KeyFn<R, Key = X::Key>>(
        &self,
        name: &str,
        right: &Keyed<R, Y>,
    ) -> Stream<Windowed<X::Key, Both<L, R>>> {
        match self.shape(name, true) {
            AnyShape::Fixed(shape) => self.cogroup_in(shape, name, right),
            AnyShape::Gaps(shape) => self.cogroup_in(shape, name, right),
        }
    }

    /// Pairs each tuple with every one of `right` that has its key and is in the same window, when
    /// that closes.
    pub fn join<R: Data + Timed, Y: KeyFn<R, Key = X::Key>>(
        &self,
        name: &str,
        right: &Keyed<R, Y>,
    ) -> Stream<Windowed<X::Key, (L, R)>> {
        self.cogroup(name, right).finished_by(name, |both, out: &mut Output<_>| {
            let (lefts, rights) = (both.value.0.len(), both.value.1.len());
            if lefts > 0 && rights > 0 {
                // There may be very many pairs, so they are made only as they are needed.
                let both = Rc::new(both.clone());
                out.emit_all((0..lefts * rights).map(move |pair| {
                    let Windowed { window, ref key, value: (ref left, ref right), is_correction } =
                        *both;
                    let value = (left[pair / rights].clone(), right[pair % rights].clone());
                    Windowed { window, key: key.clone(), value, is_correction }
                }));
            }
        })
    }

    fn cogroup_in<R: Data + Timed, Y: KeyFn<R, Key = X::Key>>(
        &self,
        shape: impl Shape,
        name: &str,
        input: &Keyed<R, Y>,
    ) -> Stream<Windowed<X::Key, Both<L, R>>> {
        let (left, right) = (Side(|both| &mut both.0), Side(|both| &mut both.1));
        let windower = Windower { shape, left, right, types: PhantomData::<fn(X::Key, L)> };
        Attached::new(&self.keyed, name, windower).and(input).results()
    }
}
