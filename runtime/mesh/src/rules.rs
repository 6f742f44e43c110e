//! What gateways let through.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use koel_protocol::{Name, Refusal};
use serde::{Deserialize, Serialize};

use crate::{Pattern, Topic};

/// All the rules of a mesh. With none, everything passes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules(pub Vec<Rule>);

/// One rule, written as `WHO ACTION PATTERN`, such as `east export drones.>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Rule {
    who: Who,
    action: Action,
    pattern: Pattern,
}

#[derive(Clone, Debug, PartialEq)]
enum Who {
    EveryZone,
    Zone(Name),
    Client(Name),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    /// Once there is one, only what they match leaves the zone, or is published by the client.
    Export,
    /// The same for what enters the zone, or reaches the client.
    Import,
    Deny,
    /// The events a second that each gateway sends into the core.
    Limit(NonZeroU64),
}

/// One end of a delivery.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Party {
    /// The zone of its broker.
    pub zone: Option<Name>,
    /// The name of its profile, unless it is a topology.
    pub client: Option<Name>,
}

type Zone<'a> = &'a Option<Name>;

impl Rule {
    fn is_for_zone(&self, zone: Zone<'_>) -> bool {
        matches!(&self.who, Who::Zone(it) if zone.as_ref() == Some(it))
            || self.who == Who::EveryZone
    }

    fn is_for_client(&self, party: &Party) -> bool {
        matches!(&self.who, Who::Client(it) if party.client.as_ref() == Some(it))
    }
}

impl Rules {
    /// Whether, of the rules that `apply`, none has this action or one has it and `fits`.
    fn allow(
        &self,
        action: Action,
        apply: impl Fn(&Rule) -> bool,
        fits: impl Fn(&Pattern) -> bool,
    ) -> bool {
        let mut rules = self.0.iter().filter(|it| it.action == action && apply(it)).peekable();
        rules.peek().is_none() || rules.any(|it| fits(&it.pattern))
    }

    fn denial(
        &self,
        apply: impl Fn(&Rule) -> bool,
        fits: impl Fn(&Pattern) -> bool,
    ) -> Option<&Rule> {
        self.0.iter().find(|it| it.action == Action::Deny && apply(it) && fits(&it.pattern))
    }

    /// Refuses a publisher, or a subscriber, that would get nothing through.
    pub fn admit(&self, party: &Party, publishes: bool, wanted: &Pattern) -> Result<(), Refusal> {
        let (action, deed) =
            if publishes { (Action::Export, "publish") } else { (Action::Import, "subscribe") };
        let applies = |rule: &Rule| rule.is_for_zone(&party.zone) || rule.is_for_client(party);
        let why = match self.denial(applies, |it| it.covers(wanted)) {
            Some(rule) => format!("the rule `{rule}` forbids it"),
            None if self.allow(action, |it| it.is_for_client(party), |it| it.overlaps(wanted)) => {
                return Ok(());
            }
            None => format!("no `{action}` rule of this profile allows it"),
        };
        Err(Refusal::Denied(format!("cannot {deed} to `{wanted}`: {why}")))
    }

    /// Whether a topic may go from a broker in one zone to a broker in another, or in the same.
    pub(crate) fn carry(&self, from: Zone<'_>, to: Zone<'_>, topic: &Topic) -> bool {
        let fits = |pattern: &Pattern| pattern.matches(topic);
        self.denial(|it| it.is_for_zone(to), fits).is_none()
            && (from == to
                || self.allow(Action::Export, |it| it.is_for_zone(from), fits)
                    && self.allow(Action::Import, |it| it.is_for_zone(to), fits))
    }

    /// Whether a subscriber's own rules let it see a topic.
    pub(crate) fn show(&self, party: &Party, topic: &Topic) -> bool {
        let (apply, fits) = (|it: &Rule| it.is_for_client(party), |it: &Pattern| it.matches(topic));
        self.denial(apply, fits).is_none() && self.allow(Action::Import, apply, fits)
    }

    /// The position and the rate of the first limit on a topic from this zone.
    pub(crate) fn limit(&self, from: Zone<'_>, topic: &Topic) -> Option<(usize, f64)> {
        self.0.iter().enumerate().find_map(|(at, rule)| match rule.action {
            Action::Limit(rate) if rule.is_for_zone(from) && rule.pattern.matches(topic) => {
                Some((at, rate.get() as f64))
            }
            _ => None,
        })
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = Vec::from_iter(text.split_whitespace());
        let form = "write `WHO export|import|deny PATTERN` or `ZONE limit PATTERN EVENTS_A_SECOND`, where WHO is a zone, `*` or `@PROFILE`";
        let [who, action, pattern, ref rate @ ..] = words[..] else { return Err(form.into()) };
        let name = |name: &str| name.parse::<Name>().map_err(|error| error.to_string());
        let who = match who.strip_prefix('@') {
            Some(client) => Who::Client(name(client)?),
            None if who == "*" => Who::EveryZone,
            None => Who::Zone(name(who)?),
        };
        let action = match (action.to_lowercase().as_str(), rate) {
            ("export", []) => Action::Export,
            ("import", []) => Action::Import,
            ("deny", []) => Action::Deny,
            ("limit", [rate]) if !matches!(who, Who::Client(_)) => Action::Limit(
                rate.parse().map_err(|_| "the rate must be a whole number above zero")?,
            ),
            _ => return Err(form.into()),
        };
        Ok(Self { who, action, pattern: pattern.parse().map_err(|it| format!("{it}"))? })
    }
}

impl fmt::Display for Action {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        text.write_str(match self {
            Self::Export => "export",
            Self::Import => "import",
            Self::Deny => "deny",
            Self::Limit(_) => "limit",
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.who {
            Who::EveryZone => write!(text, "*"),
            Who::Zone(zone) => write!(text, "{zone}"),
            Who::Client(client) => write!(text, "@{client}"),
        }?;
        write!(text, " {} {}", self.action, self.pattern)?;
        if let Action::Limit(rate) = self.action { write!(text, " {rate}") } else { Ok(()) }
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
