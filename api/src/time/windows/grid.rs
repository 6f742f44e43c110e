//! Where tumbling and sliding windows start and end, in microseconds or in numbers of tuples.

use std::ops::Range;

/// The longest window, gap or time for corrections, in microseconds: about 1,000 years.
pub(super) const LONGEST: i64 = 1000 * 366 * 24 * 3600 * 1_000_000;
/// The most windows that one tuple may be in.
const MAX_OVERLAP: i64 = 1_000_000;
/// Times are held within this, so that no sum overflows.
const EDGE: i64 = 1 << 62;

/// Windows of `size` that start at `offset` and at every `slide` from there.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub size: i64,
    pub slide: i64,
    pub offset: i64,
}

impl Grid {
    /// What is wrong with it, if anything.
    pub fn flaw(self) -> Option<String> {
        Some(match self {
            _ if self.size < 1 || self.slide < 1 => {
                "its size and its step must be above zero".into()
            }
            _ if self.size.max(self.offset) > LONGEST => "its windows are too long".into(),
            _ if self.slide > self.size => {
                "its step is longer than its windows, so the tuples between them would be lost"
                    .into()
            }
            _ if self.size / self.slide > MAX_OVERLAP => {
                format!("each tuple would be in more than {MAX_OVERLAP} windows")
            }
            _ => return None,
        })
    }

    /// The last start of a window at or before `time`.
    #[inline]
    fn last_start(self, time: i64) -> i64 {
        let time = time.clamp(-EDGE, EDGE);
        time - (time - self.offset).rem_euclid(self.slide)
    }

    /// The end of the first window that has `time`.
    #[inline]
    pub fn first_end(self, time: i64) -> i64 {
        self.last_start(time.clamp(-EDGE, EDGE) - self.size) + self.slide + self.size
    }

    /// The end of the last window that has `time`.
    #[inline]
    pub fn last_end(self, time: i64) -> i64 {
        self.last_start(time) + self.size
    }

    /// The stretch around `time` in which no window starts or ends. Each step has one or two.
    #[inline]
    pub fn pane(self, time: i64) -> Range<i64> {
        let start = self.last_start(time);
        let cut = if self.size == self.slide { start } else { start + self.size % self.slide };
        if time < cut { start..cut } else { cut..start + self.slide }
    }
}
