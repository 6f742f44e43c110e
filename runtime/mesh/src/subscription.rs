//! What a subscriber wants.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::filter::{self, Filter};
use crate::{Pattern, SyntaxError};

/// A pattern of topics, and perhaps a filter on their events.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Texts", try_from = "Texts")]
pub struct Subscription {
    pub(crate) filter: Option<Filter>,
    /// Whether it wants only what is kept in the store, where it can catch up.
    pub(crate) durable: bool,
    pub(crate) pattern: Pattern,
    text: Option<Box<str>>,
}

#[derive(Serialize, Deserialize)]
struct Texts(Pattern, Option<Box<str>>, bool);

impl Subscription {
    /// Checks both texts.
    pub fn new(pattern: &str, filter: Option<&str>) -> Result<Self, SyntaxError> {
        Texts(pattern.parse()?, filter.map(Into::into), false).try_into()
    }

    /// Its pattern.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// Whether its filter, if it has one, lets this event through.
    pub fn passes(&self, event: &[u8]) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.passes(event))
    }

    /// Whether it gets all that `other` does. It may say no in error, but never yes.
    pub fn covers(&self, other: &Self) -> bool {
        let implied = |wider| other.filter.as_ref().is_some_and(|it| it.implies(wider));
        (other.durable || !self.durable)
            && self.pattern.covers(&other.pattern)
            && self.filter.as_ref().is_none_or(implied)
    }

    pub(crate) fn everything() -> Self {
        Self { filter: None, durable: false, pattern: Pattern::everything(), text: None }
    }

    pub(crate) fn durable(self) -> Self {
        Self { durable: true, ..self }
    }

    /// About how many bytes it takes in a message.
    pub(crate) fn size(&self) -> usize {
        self.pattern.as_str().len() + self.text.as_ref().map_or(0, |text| text.len()) + 8
    }

    fn identity(&self) -> (&Pattern, &Option<Box<str>>, bool) {
        (&self.pattern, &self.text, self.durable)
    }
}

impl TryFrom<Texts> for Subscription {
    type Error = SyntaxError;

    fn try_from(Texts(pattern, text, durable): Texts) -> Result<Self, SyntaxError> {
        Ok(Self { filter: text.as_deref().map(filter::parse).transpose()?, durable, pattern, text })
    }
}

impl From<Subscription> for Texts {
    fn from(Subscription { pattern, text, durable, .. }: Subscription) -> Self {
        Self(pattern, text, durable)
    }
}

impl PartialEq for Subscription {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Subscription {}

impl Hash for Subscription {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Display for Subscription {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pattern.fmt(text)?;
        self.text.iter().try_for_each(|filter| write!(text, " where {filter}"))
    }
}
