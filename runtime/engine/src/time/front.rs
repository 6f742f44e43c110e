//! Makes one watermark of many.

use std::time::{Duration, Instant};

use super::{Activity, Timestamp, Timing, Watermark};

/// How long idle streams are waited for when the first of them wakes. A burst tends to reach all
/// partitions at once, and the one that is read first must not make the others late.
const GRACE: Duration = Duration::from_secs(1);

/// The watermark of streams that each go at their own pace.
#[derive(Default)]
pub(crate) struct Front {
    was_idle: bool,
    /// When the answer may change by itself.
    pub grace_until: Option<Instant>,
}

impl Front {
    /// The least among the active `members`. If none is active, it is the greatest of the idle ones.
    pub fn of(
        &mut self,
        members: impl Iterator<Item = Watermark> + Clone,
        now: Instant,
    ) -> Option<Watermark> {
        let all = together(members.clone())?;
        let was_idle = std::mem::replace(&mut self.was_idle, all.activity == Activity::Idle);
        let is_woken = was_idle && all.activity == Activity::Active;
        let until = if is_woken { Some(now + GRACE) } else { self.grace_until };
        self.grace_until = until.filter(|&until| until > now);
        let awaited = if self.grace_until.is_some() { Activity::Idle } else { Activity::Active };
        let time = match all.activity {
            Activity::Active => members.filter(|it| it.activity <= awaited).map(|it| it.time).min(),
            Activity::Idle => {
                // What has ended stands in only for streams that have yet to begin, and only in the past.
                let of = |activity| {
                    members.clone().filter(move |it| it.activity == activity).map(|it| it.time)
                };
                let ended = || of(Activity::Absent).filter(|&time| time < Timestamp::now()).max();
                of(Activity::Idle)
                    .max()
                    .filter(|&time| time > Timestamp::MIN)
                    .or_else(ended)
                    .or(Some(Timestamp::MIN))
            }
            Activity::Absent => members.map(|it| it.time).max(),
        };
        Some(Watermark { time: time?, ..all })
    }
}

/// The watermark of streams that have the same sources. One that seems idle while another is not has
/// merely yet to hear of it, so none is left out.
fn together(members: impl Iterator<Item = Watermark>) -> Option<Watermark> {
    members.reduce(|one, other| {
        let now = |it: Watermark| it.now.unwrap_or(Watermark::START.time);
        Watermark {
            time: one.time.min(other.time),
            activity: one.activity.min(other.activity),
            now: one.now.or(other.now).map(|_| now(one).min(now(other))),
        }
    })
}

/// One input of a bolt that has event time.
struct Input {
    /// The numbers of its links, and their front if each sender has partitions of its own.
    links: Vec<usize>,
    front: Option<Front>,
    /// The first input that has the same sources.
    kin: usize,
}

/// The watermarks of all the links into one executor.
pub(crate) struct Watermarks {
    links: Vec<Watermark>,
    inputs: Vec<Input>,
    front: Front,
    /// What the bolt was last told.
    pub told: Watermark,
}

impl Watermarks {
    /// For a bolt whose inputs come from these `senders`.
    pub fn new(senders: &[&Timing]) -> Self {
        let input = |sender: &&Timing| Input {
            links: Vec::new(),
            front: sender.independent.then(Front::default),
            kin: senders.iter().take_while(|other| other.origins != sender.origins).count(),
        };
        let inputs = senders.iter().map(input).collect();
        Self { links: Vec::new(), inputs, front: Front::default(), told: Watermark::START }
    }

    /// Adds the next link, with its input if it carries watermarks.
    pub fn admit(&mut self, input: Option<usize>) {
        input.inspect(|&input| self.inputs[input].links.push(self.links.len()));
        self.links.push(Watermark::START);
    }

    pub fn link(&mut self, link: usize) -> &mut Watermark {
        &mut self.links[link]
    }

    /// The bolt's watermark, if that has changed. Its time never goes back.
    pub fn review(&mut self, now: Instant) -> Option<Watermark> {
        let mut kins = vec![None; self.inputs.len()];
        for Input { links, front, kin } in &mut self.inputs {
            let members = links.iter().map(|&link| self.links[link]);
            let own = match front {
                Some(front) => front.of(members, now),
                None => together(members),
            };
            kins[*kin] = together(kins[*kin].into_iter().chain(own));
        }
        let mut new = self.front.of(kins.iter().flatten().copied(), now)?;
        new.time = new.time.max(self.told.time);
        (std::mem::replace(&mut self.told, new) != new).then_some(new)
    }

    /// When to `review` even if no link has changed.
    pub fn next_review(&self) -> Option<Instant> {
        let fronts = self.inputs.iter().flat_map(|input| &input.front).chain([&self.front]);
        fronts.filter_map(|front| front.grace_until).min()
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{Absent, Active, Idle};
    use super::*;

    /// Inputs of two links each. The closure sets a link, and gives the bolt's time in seconds.
    fn bolt(inputs: &[(usize, bool)]) -> impl FnMut(usize, i64, Activity, u64) -> i64 + use<> {
        let timings = Vec::from_iter(inputs.iter().map(|&(origin, independent)| Timing {
            origins: [origin].into(),
            independent,
            ..Timing::default()
        }));
        let (mut marks, start) = (Watermarks::new(&Vec::from_iter(&timings)), Instant::now());
        (0..2 * inputs.len()).for_each(|link| marks.admit(Some(link / 2)));
        move |link, time, activity, millis| {
            *marks.link(link) = Watermark { time: Timestamp::from_secs(time), activity, now: None };
            marks.review(start + Duration::from_millis(millis));
            marks.told.time.as_secs().max(-1)
        }
    }

    #[test]
    fn a_sender_holds_time_back_until_it_is_idle_and_for_a_moment_after_all_were() {
        let mut set = bolt(&[(0, true)]);
        assert_eq!(
            [set(0, 50, Active, 0), set(1, 10, Active, 0), set(1, 10, Idle, 0)],
            [-1, 10, 50]
        );
        assert_eq!([set(0, 60, Idle, 0), set(0, 90, Active, 5000)], [60, 60]);
        assert_eq!([set(0, 95, Active, 5999), set(0, 95, Active, 6000)], [60, 95]);
    }

    #[test]
    fn a_sender_with_no_partition_is_never_waited_for() {
        let mut set = bolt(&[(0, true)]);
        assert_eq!([set(1, 0, Absent, 0), set(0, 5, Idle, 0), set(0, 9, Active, 0)], [-1, 5, 9]);
    }

    #[test]
    fn a_sender_that_has_ended_does_not_make_an_idle_one_late() {
        let mut set = bolt(&[(0, true)]);
        assert_eq!([set(0, 5, Active, 0), set(1, 90, Absent, 0), set(0, 5, Idle, 0)], [-1, 5, 5]);
    }

    #[test]
    fn an_idle_link_holds_time_back_while_another_from_the_same_sources_is_active() {
        let mut regrouped = bolt(&[(0, false)]);
        assert_eq!([regrouped(0, 5, Idle, 0), regrouped(1, 9, Active, 9000)], [-1, 5]);
        for (origin, expected) in [(0, 5), (1, 9)] {
            let mut set = bolt(&[(0, true), (origin, true)]);
            let times = [set(2, 9, Active, 0), set(3, 9, Active, 0), set(0, 5, Idle, 0)];
            assert_eq!((times, set(1, 5, Idle, 0)), ([-1; 3], expected));
        }
    }
}
