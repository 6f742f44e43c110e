//! One key's session windows.

use koel_engine::Data;
use serde::{Deserialize, Serialize};

use super::{Addend, Closed, Merge, Shape};
use crate::time::sorted::Sorted;

/// Sessions that end `gap` after their last tuple, and can be corrected for `keep` after that.
#[derive(Clone, Copy)]
pub(super) struct Gaps {
    pub gap: i64,
    pub keep: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session<A> {
    end: i64,
    total: A,
    /// Whether it holds a late tuple, or a session that was emitted.
    is_correction: bool,
}

/// Sessions by their start. None overlaps another.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct KeySessions<A> {
    open: Sorted<i64, Session<A>>,
    closed: Option<Box<Sorted<i64, Session<A>>>>,
}

impl<A> Default for KeySessions<A> {
    fn default() -> Self {
        Self { open: Sorted::default(), closed: None }
    }
}

/// Takes out the last session that overlaps `start..end`.
fn take_overlapping<A>(
    sessions: &mut Sorted<i64, Session<A>>,
    start: i64,
    end: i64,
) -> Option<(i64, Session<A>)> {
    let (own, _) = sessions.floor(end - 1).filter(|(_, session)| session.end > start)?;
    sessions.remove(own).map(|session| (own, session))
}

impl Shape for Gaps {
    type State<A: Data> = KeySessions<A>;

    /// Once the watermark has passed it, it might belong to a session that has closed.
    fn closes(&self, time: i64) -> i64 {
        time.saturating_add(1)
    }

    fn terms(&self, show: fn(i64) -> String) -> String {
        format!("sessions with a gap of {}", show(self.gap))
    }

    fn keep(&self) -> i64 {
        self.keep
    }

    fn add<A: Data>(
        &self,
        KeySessions { open, closed }: &mut KeySessions<A>,
        time: i64,
        watermark: i64,
        addend: impl Addend<A>,
        merge: &impl Merge<A>,
    ) -> i64 {
        let (time, end) = (time.min(i64::MAX - 1), time.saturating_add(self.gap));
        while let Some((start, session)) =
            closed.as_mut().and_then(|closed| take_overlapping(closed, time, end))
        {
            open.insert(start, Session { is_correction: true, ..session });
        }
        if let Some((_, last)) = open.floor(end - 1).filter(|it| it.0 <= time && it.1.end > time) {
            addend.add_to(&mut last.total);
            last.end = last.end.max(end);
            return last.end;
        }
        // Sessions are at least a gap long, so a tuple reaches one after it and one before it at most.
        let later = take_overlapping(open, time, end);
        let (start, mut session) = match take_overlapping(open, time, end) {
            Some((start, mut earlier)) => {
                addend.add_to(&mut earlier.total);
                (start, earlier)
            }
            None => (time, Session { end, total: addend.alone(), is_correction: false }),
        };
        if let Some((_, later)) = later {
            merge(&mut session.total, &later.total);
            session.end = later.end;
            session.is_correction |= later.is_correction;
        }
        session.is_correction |= session.end <= watermark;
        let end = session.end;
        open.insert(start, session);
        end
    }

    fn wake<A: Data>(
        &self,
        KeySessions { open, closed }: &mut KeySessions<A>,
        watermark: i64,
        _: &impl Merge<A>,
    ) -> (Option<Closed<A>>, Option<i64>) {
        let result = open.pop_if(|_, session| session.end <= watermark).map(|(start, session)| {
            if self.keep > 0 {
                closed.get_or_insert_default().insert(start, session.clone());
            }
            let Session { end, total, is_correction } = session;
            Closed { span: start..end, total, is_correction }
        });
        let expiry = |session: &Session<A>| session.end.saturating_add(self.keep);
        let oldest = closed.as_mut().and_then(|closed| {
            while closed.pop_if(|_, session| expiry(session) <= watermark).is_some() {}
            closed.first().map(|(_, session)| expiry(session))
        });
        (result, open.first().map(|(_, session)| session.end).into_iter().chain(oldest).min())
    }
}
