//! Topics, and the patterns that choose them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::SyntaxError;

const MAX_LENGTH: usize = 255;
const MAX_PARTS: usize = 32;

/// Stands for one part.
pub(crate) const ANY: &str = "*";
/// Stands for one or more parts at the end.
pub(crate) const REST: &str = ">";

macro_rules! dotted {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            /// Its text.
            pub fn as_str(&self) -> &str {
                &self.0
            }

            pub(crate) fn parts(&self) -> std::str::Split<'_, char> {
                self.0.split('.')
            }
        }

        impl FromStr for $name {
            type Err = SyntaxError;

            fn from_str(text: &str) -> Result<Self, SyntaxError> {
                check($what, text).map(|()| Self(text.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = SyntaxError;

            fn try_from(text: String) -> Result<Self, SyntaxError> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(text)
            }
        }
    };
}

dotted! {
    /// What events are published under, such as `drones.position`.
    Topic, "topic"
}
dotted! {
    /// A topic in which `*` stands for one part, and a last `>` for one or more.
    Pattern, "pattern"
}

fn check(what: &'static str, text: &str) -> Result<(), SyntaxError> {
    let wrong = |at: usize, cause: &str| Err(SyntaxError::new(what, text, at, cause));
    if text.len() > MAX_LENGTH {
        return wrong(MAX_LENGTH, &format!("it is longer than {MAX_LENGTH} bytes"));
    }
    let mut start = 0;
    for (number, part) in text.split('.').enumerate() {
        let unprintable = part.find(|it: char| it.is_whitespace() || it.is_control());
        match (unprintable, part.find(['*', '>'])) {
            _ if number == MAX_PARTS => {
                return wrong(start, &format!("it has more than {MAX_PARTS} parts"));
            }
            _ if part.is_empty() => return wrong(start, "a part is empty"),
            (Some(at), _) => return wrong(start + at, "it has a space or a control character"),
            (_, Some(at)) if what == "topic" => {
                return wrong(start + at, "only a subscription may have `*` or `>`");
            }
            (_, Some(at)) if part.len() > 1 => {
                return wrong(start + at, "`*` and `>` stand for whole parts, between dots");
            }
            _ if part == REST && start + 1 < text.len() => return wrong(start, "`>` must be last"),
            _ => start += part.len() + 1,
        }
    }
    Ok(())
}

impl Pattern {
    /// Whether it chooses this topic.
    pub fn matches(&self, topic: &Topic) -> bool {
        self.takes(topic.parts())
    }

    /// Whether it chooses every topic that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.takes(other.parts())
    }

    fn takes<'a>(&self, mut others: impl Iterator<Item = &'a str>) -> bool {
        for part in self.parts() {
            match (part, others.next()) {
                (REST, Some(_)) => return true,
                (_, None | Some(REST)) => return false,
                (part, Some(other)) if part != ANY && part != other => return false,
                _ => {}
            }
        }
        others.next().is_none()
    }

    /// Whether some topic is chosen by both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (mut ours, mut theirs) = (self.parts(), other.parts());
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) | (Some(REST), Some(_)) | (Some(_), Some(REST)) => return true,
                (Some(one), Some(other)) if one == other || one == ANY || other == ANY => {}
                _ => return false,
            }
        }
    }

    pub(crate) fn is_wild(&self) -> bool {
        self.0.contains(['*', '>'])
    }

    pub(crate) fn everything() -> Self {
        Self(REST.into())
    }
}

impl From<Topic> for Pattern {
    fn from(topic: Topic) -> Self {
        Self(topic.0)
    }
}
