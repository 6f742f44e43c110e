//! What can go wrong for a publisher or a subscriber.

use std::ops::Range;

use koel_protocol::Refusal;

use crate::{MAX_EVENT, Topic};

/// How much is quoted on each side of a mistake.
const QUOTED: usize = 40;

/// A topic, a pattern or a filter that is not valid.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the {what} is not valid at character {position}: {cause}\n  {before}{after}\n  {:>1$}", "^", before.chars().count() + 1)]
pub struct SyntaxError {
    what: &'static str,
    /// Where the mistake is, in characters from one.
    pub position: usize,
    /// What it is.
    pub cause: String,
    before: String,
    after: String,
}

impl SyntaxError {
    /// A mistake at the byte `at` of `text`.
    pub(crate) fn new(what: &'static str, text: &str, at: usize, cause: &str) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(at));
        let count = before.chars().count();
        let quote = |text: &str, from: usize| -> String {
            let characters = text.chars().skip(from).take(QUOTED);
            characters.map(|it| if it.is_control() { ' ' } else { it }).collect()
        };
        let (before, after) = (quote(before, count.saturating_sub(QUOTED)), quote(after, 0));
        Self { what, position: count + 1, cause: cause.into(), before, after }
    }
}

/// Why something could not be published or received.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A topic, a pattern or a filter is not valid.
    #[error(transparent)]
    Syntax(Box<SyntaxError>),
    /// An event has this many bytes.
    #[error("an event of {0} bytes is past the limit of {MAX_EVENT}")]
    TooLarge(usize),
    /// A value cannot be made an event, or an event is not of the type that was asked for.
    #[error("{0}")]
    Encoding(String),
    /// A rule, a role or a limit forbids it.
    #[error("{0}")]
    Refused(String),
    /// No broker, or no master, can be reached. That may pass.
    #[error("{0}")]
    Unreachable(String),
    /// The subscriber held its publishers up for too long.
    #[error("the subscriber was too slow, and has been cut off: it has missed events")]
    TooSlow,
    /// The events were sent, but a part of the mesh could not be reached for ten seconds.
    #[error("a part of the mesh cannot be reached, so subscribers there may have missed events")]
    Missed,
    /// The events at these offsets are no longer kept.
    #[error("{} events of `{}` left retention before they were read", .1.end - .1.start, .0)]
    Expired(Topic, Range<u64>),
    /// The store or the system has failed.
    #[error("{0}")]
    Failed(String),
}

impl From<SyntaxError> for Error {
    fn from(error: SyntaxError) -> Self {
        Self::Syntax(error.into())
    }
}

impl From<koel_link::Error> for Error {
    fn from(error: koel_link::Error) -> Self {
        use koel_link::Error::{Refused, ShutOut, Untrusted};
        match error {
            _ if error.is_passing() => Self::Unreachable(error.to_string()),
            Refused(Refusal::Denied(why) | Refusal::Invalid(why)) | ShutOut(why) => {
                Self::Refused(why)
            }
            // A certificate that ran out while the master was down is soon renewed.
            Untrusted(why) => Self::Unreachable(why),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl Error {
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
}
