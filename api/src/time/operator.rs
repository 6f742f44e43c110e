//! The bolt that all windows and joins run in. It keeps their keyed state, wakes each key when event
//! time gets to it, and deals with late tuples.

use std::any::TypeId;
use std::marker::PhantomData;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, bail};
use koel_engine::{
    AnyKeyed, Bolt, Counter, Data, Intake, KeyFn, KeyedState, Late, Mark, Output, TimeRole, Timers,
    Timestamp, Tuples, Value, Watermark,
};

use crate::keyed::Keyed;
use crate::stream::Stream;
use crate::wiring::Wiring;

/// The smallest step of time.
pub(super) const INSTANT: Duration = Duration::from_micros(1);

/// What happens to one key as event time passes.
pub(super) trait Operator: Clone + Send + 'static {
    type Key: Data;
    type State: Data + Default;
    type Out: Data;

    /// Emits the first of what is due at `watermark`, and frees what that leaves of no use. Returns the
    /// watermark at which to be called again. No result may be from before the one that it last returned,
    /// less an [`INSTANT`].
    fn wake(
        &self,
        key: Self::Key,
        state: &mut Self::State,
        watermark: Timestamp,
        out: &mut Output<Self::Out>,
    ) -> Option<Timestamp>;

    /// Whether a tuple of this `time` has missed a result at `watermark`.
    #[inline(always)]
    fn is_late(&self, time: Timestamp, watermark: Timestamp) -> bool {
        time < watermark
    }

    /// The settings that its state would be misread without.
    fn terms(&self) -> String {
        String::new()
    }

    /// For how long a late tuple is still taken.
    fn grace(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether state that needs no waking is still of use.
    fn keeps(&self, _state: &Self::State) -> bool {
        false
    }
}

/// How an operator takes its input with this number.
pub(super) trait Takes<T, const INPUT: usize>: Operator {
    fn time(&self, tuple: &T) -> Timestamp;

    /// How many tuples this one stands for.
    fn weight(&self, _tuple: &T) -> u64 {
        1
    }

    /// Returns a watermark by which the key must be woken.
    fn take(
        &self,
        tuple: &T,
        state: &mut Self::State,
        watermark: Timestamp,
        out: &mut Output<Self::Out>,
    ) -> Timestamp;
}

/// The results, and the late tuples of each input.
type Outputs<O, L, R> = (Output<<O as Operator>::Out>, Output<L>, Output<R>);

/// An operator whose inputs are of `L`, with the key that `X` finds, and perhaps of `R`.
pub(super) struct Timely<O: Operator, L, X, R> {
    operator: O,
    state: KeyedState<O::Key, (Value<O::State>, Timers)>,
    key: X,
    policies: [Late; 2],
    late: Counter,
    inputs: PhantomData<fn(L, R)>,
}

/// One input's way with late tuples.
struct Latecomers<'a, T: Data> {
    policy: Late,
    count: &'a Counter,
    out: Option<&'a mut Output<T>>,
}

impl<T: Data> Latecomers<'_, T> {
    #[cold]
    #[inline(never)]
    fn take(&mut self, tuple: &T, weight: u64, [time, reached]: [Timestamp; 2]) -> Result<()> {
        match (self.policy, &mut self.out) {
            (Late::Divert, Some(out)) => out.emit(tuple),
            (Late::Drop, _) => {}
            _ => bail!(
                "it is late: its time is {time}, and event time had reached {reached} (allow more lateness, or use `.late()` or `.drop_late()`)"
            ),
        }
        self.count.add(weight);
        Ok(())
    }
}

/// Gives an operator a tuple of one of its inputs, or the latecomers if it is late.
#[inline(always)]
fn admit<O: Takes<T, INPUT>, T: Data, const INPUT: usize>(
    operator: &O,
    [own, promised]: [Timestamp; 2],
    mut late: Latecomers<'_, T>,
    out: &mut Output<O::Out>,
) -> impl FnMut(&T, &mut (Value<O::State>, Timers)) -> Result<()> {
    #[inline(always)]
    move |tuple, (state, timers)| {
        let time = operator.time(tuple);
        if operator.is_late(time, promised) {
            let weight = operator.weight(tuple);
            if operator.is_late(time, promised - operator.grace()) {
                return late.take(tuple, weight, [time, promised]);
            }
            late.count.add(weight);
        }
        timers.bring_forward(operator.take(tuple, state.or_default(), own, out));
        Ok(())
    }
}

impl<O: Operator, L: Data, X, R: Data> Timely<O, L, X, R> {
    /// The bolt's own watermark, and the one that the current batch is judged by.
    fn watermarks(&self) -> [Timestamp; 2] {
        [self.state.watermark(), self.state.moment().time]
    }

    fn take<T: Data, const INPUT: usize>(
        &mut self,
        tuples: &mut Tuples<'_, T>,
        key: &impl KeyFn<T>,
        (policy, late): (Late, Option<&mut Output<T>>),
        out: &mut Output<O::Out>,
    ) -> Result<()>
    where
        O: Takes<T, INPUT>,
    {
        let late = Latecomers { policy, count: &self.late, out: late };
        let admit = admit(&self.operator, self.watermarks(), late, out);
        self.state.execute_batch(tuples, key, admit)
    }
}

impl<O: Takes<L, 0>, L: Data, X: KeyFn<L>, R: Data> Bolt for Timely<O, L, X, R> {
    type Input = L;
    type Outputs = Outputs<O, L, R>;

    const TIME: TimeRole = TimeRole::Needs;

    fn execute(&mut self, tuple: &L, (out, late, _): &mut Self::Outputs) -> Result<()> {
        let late = Latecomers { policy: self.policies[0], count: &self.late, out: Some(late) };
        let mut admit = admit(&self.operator, self.watermarks(), late, out);
        self.state.execute(tuple, &self.key, |state| admit(tuple, state))
    }

    fn execute_batch(&mut self, tuples: &mut Tuples<'_, L>, out: &mut Self::Outputs) -> Result<()> {
        self.take(tuples, &self.key.clone(), (self.policies[0], Some(&mut out.1)), &mut out.0)
    }

    fn mark(&mut self, mark: Mark, _: &mut Self::Outputs) -> Result<Option<Mark>> {
        if let Mark::Watermark(watermark) = mark {
            self.state.advance(watermark);
        }
        Ok(Some(mark))
    }

    fn poll(&mut self, (out, ..): &mut Self::Outputs) -> Result<Poll<()>> {
        let (operator, watermark) = (&self.operator, self.state.watermark());
        self.state.fire(|key, _, (value, timers)| {
            let state = value.or_default();
            match operator.wake(key, state, watermark, out) {
                Some(next) => timers.bring_forward(next),
                None if operator.keeps(state) => {}
                None => _ = value.take(),
            }
            Ok(())
        })
    }

    fn keyed_state(&mut self) -> Option<&mut dyn AnyKeyed> {
        Some(&mut self.state)
    }

    fn finish(&mut self, _: &mut Self::Outputs) -> Result<()> {
        self.state.advance(Watermark { time: Timestamp::MAX, ..Watermark::START });
        Ok(())
    }
}

/// An operator in a topology, which can be given further inputs.
pub(super) struct Attached<O: Operator, L, X, R>(Wiring<Timely<O, L, X, R>>);

impl<O: Takes<L, 0>, L: Data, X: KeyFn<L, Key = O::Key>, R: Data> Attached<O, L, X, R> {
    pub fn new(input: &Keyed<L, X>, name: &str, operator: O) -> Self {
        let key = input.key.clone();
        let wiring = input.stream().connect_with(name, move |context| {
            let [(left, late), (right, _)] = [0, 1].map(|input| context.late_policy(input));
            let (operator, mut state, key) =
                (operator.clone(), KeyedState::new(context), key.clone());
            state.terms = operator.terms();
            Ok(Timely { operator, state, key, policies: [left, right], late, inputs: PhantomData })
        });
        wiring.edit(|bolt| bolt.late_outputs.push((1, TypeId::of::<L>())));
        Self(wiring)
    }

    /// Adds the other side of a join.
    pub fn and<Y: KeyFn<R, Key = O::Key>>(self, input: &Keyed<R, Y>) -> Self
    where
        O: Takes<R, 1>,
    {
        let key = input.key.clone();
        let intake = Intake::with(move |bolt: &mut Timely<O, L, X, R>, tuples, out| {
            bolt.take::<R, 1>(tuples, &key, (bolt.policies[1], Some(&mut out.2)), &mut out.0)
        });
        self.0.feed(&input.stream(), &intake);
        self.0.edit(|bolt| bolt.late_outputs.push((2, TypeId::of::<R>())));
        self
    }

    /// Adds what senders have summed up of the first input.
    pub fn and_totals<P: Data, Y: KeyFn<P, Key = O::Key>>(self, input: &Keyed<P, Y>) -> Self
    where
        O: Takes<P, 2>,
    {
        let key = input.key.clone();
        let intake = Intake::with(move |bolt: &mut Timely<O, L, X, R>, tuples, out| {
            bolt.take::<P, 2>(tuples, &key, (bolt.policies[0], None), &mut out.0)
        });
        self.0.feed(&input.stream(), &intake);
        self
    }

    pub fn results(self) -> Stream<O::Out> {
        self.0.outputs().0
    }
}
