//! Random events and subscriptions, and SQL's meaning of them, with no cleverness.

use std::cmp::Ordering;

use super::*;

#[derive(Clone, Debug)]
pub enum Sql {
    Not(Box<Sql>),
    And(Box<[Sql; 2]>),
    Or(Box<[Sql; 2]>),
    Compare(&'static str, &'static str, Value),
    Mirrored(Value, &'static str, &'static str),
    Fields(&'static str, &'static str, &'static str),
    In(&'static str, bool, Vec<Value>),
    Between(&'static str, bool, Value, Value),
    Like(&'static str, bool, String),
    Null(&'static str, bool),
}

const FIELDS: [&str; 5] = ["a", "a", "b", "c.d", "e.1"];
const OPS: [&str; 8] = ["=", "=", "<>", "!=", "<", "<=", ">", ">="];

fn text(random: &mut Random, letters: &[char]) -> String {
    (0..random.random_range(0..4)).map(|_| letters.choose(random).unwrap()).collect()
}

fn value(random: &mut Random) -> Value {
    match random.random_range(0..10) {
        0..5 => json!(random.random_range(-4..5)),
        5..7 => json!(f64::from(random.random_range(-9..10)) / 2.0),
        7..9 => json!(text(random, &['x', 'é', '\''])),
        _ => json!(random.random::<bool>()),
    }
}

pub fn event(random: &mut Random) -> Value {
    let [a, b, d, e] =
        [(); 4].map(|()| if random.random_bool(0.1) { Value::Null } else { value(random) });
    let mut event = json!({"a": a, "aa": [{"a": 1}], "b": b, "c": {"a": 2, "d": d}, "e": [[3], e]});
    event.as_object_mut().unwrap().retain(|_, _| random.random_bool(0.9));
    event
}

pub fn topic(random: &mut Random) -> String {
    Vec::from_iter((0..random.random_range(1..4)).map(|_| *["p", "q", "r"].choose(random).unwrap()))
        .join(".")
}

pub fn pattern(random: &mut Random) -> String {
    let topic = topic(random);
    let mut parts =
        Vec::from_iter(topic.split('.').map(|it| if random.random_bool(0.3) { "*" } else { it }));
    if random.random_bool(0.25) {
        *parts.last_mut().unwrap() = ">";
    }
    parts.join(".")
}

pub fn chooses(pattern: &str, topic: &str) -> bool {
    match (pattern.split_once('.'), topic.split_once('.')) {
        (Some((part, more)), Some((name, rest))) => {
            (part == "*" || part == name) && chooses(more, rest)
        }
        (None, rest) => pattern == ">" || rest.is_none() && (pattern == "*" || pattern == topic),
        (Some(_), None) => false,
    }
}

fn like(pattern: &[char], text: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['%', rest @ ..] => (0..=text.len()).any(|skipped| like(rest, &text[skipped..])),
        [first, rest @ ..] => {
            text.first().is_some_and(|it| (first == it || *first == '_') && like(rest, &text[1..]))
        }
    }
}

fn compare(one: &Value, op: &str, other: &Value) -> Option<bool> {
    let order = match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64().partial_cmp(&other.as_f64())?,
        (Value::String(one), Value::String(other)) => one.cmp(other),
        (Value::Bool(one), Value::Bool(other)) => one.cmp(other),
        _ => return None,
    };
    Some(match order {
        Ordering::Less => ["<", "<=", "<>", "!="].contains(&op),
        Ordering::Equal => ["=", "<=", ">="].contains(&op),
        Ordering::Greater => [">", ">=", "<>", "!="].contains(&op),
    })
}

/// `OR` if `decisive` is true, and otherwise `AND`.
fn join(decisive: bool, parts: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let parts = Vec::from_iter(parts);
    if parts.contains(&Some(decisive)) {
        Some(decisive)
    } else {
        (!parts.contains(&None)).then_some(!decisive)
    }
}

fn spell(value: &Value) -> String {
    value.as_str().map_or(value.to_string(), |text| format!("'{}'", text.replace('\'', "''")))
}

impl Sql {
    pub fn random(random: &mut Random, depth: u32) -> Self {
        let (field, op, not) = (
            *FIELDS.choose(random).unwrap(),
            *OPS.choose(random).unwrap(),
            random.random_bool(0.2),
        );
        match random.random_range(if depth == 0 { 6..18 } else { 0..18 }) {
            0 => Self::Not(Self::random(random, depth - 1).into()),
            1..4 => Self::And([(); 2].map(|()| Self::random(random, depth - 1)).into()),
            4..6 => Self::Or([(); 2].map(|()| Self::random(random, depth - 1)).into()),
            6..10 => Self::Compare(field, op, value(random)),
            10 => Self::Mirrored(value(random), op, field),
            11 => Self::Fields(field, op, FIELDS.choose(random).unwrap()),
            12 => Self::In(
                field,
                not,
                (0..random.random_range(1..4)).map(|_| value(random)).collect(),
            ),
            13..15 => Self::Between(field, not, value(random), value(random)),
            15..17 => Self::Like(field, not, text(random, &['x', 'é', '%', '%', '_'])),
            _ => Self::Null(field, not),
        }
    }

    pub fn text(&self) -> String {
        let not = |not: &bool| if *not { "not " } else { "" };
        match self {
            Self::Not(inner) => format!("NOT ({})", inner.text()),
            Self::And(both) => format!("{} And {}", both[0].text(), both[1].text()),
            Self::Or(both) => format!("({} OR {})", both[0].text(), both[1].text()),
            Self::Compare(field, op, value) => format!("{field}{op}{}", spell(value)),
            Self::Mirrored(value, op, field) => format!("{} {op} {field}", spell(value)),
            Self::Fields(field, op, other) => format!("{field} {op} {other}"),
            Self::In(field, no, all) => format!(
                "{field} {}IN ({})",
                not(no),
                Vec::from_iter(all.iter().map(spell)).join(",")
            ),
            Self::Between(field, no, a, b) => {
                format!("{field} {}BETWEEN {} AND {}", not(no), spell(a), spell(b))
            }
            Self::Like(field, no, pattern) => format!("{field} {}LIKE '{pattern}'", not(no)),
            Self::Null(field, no) => format!("{field} IS {}NULL", not(no)),
        }
    }

    pub fn truth(&self, event: &Value) -> Option<bool> {
        let of = |field: &str| {
            event.pointer(&format!("/{}", field.replace('.', "/"))).unwrap_or(&Value::Null)
        };
        let letters = |text: &str| Vec::from_iter(text.chars());
        match self {
            Self::Not(inner) => inner.truth(event).map(|it| !it),
            Self::And(both) => join(false, both.iter().map(|it| it.truth(event))),
            Self::Or(both) => join(true, both.iter().map(|it| it.truth(event))),
            Self::Compare(field, op, value) => compare(of(field), op, value),
            Self::Mirrored(value, op, field) => compare(value, op, of(field)),
            Self::Fields(field, op, other) => compare(of(field), op, of(other)),
            Self::In(field, no, all) => {
                join(true, all.iter().map(|it| compare(of(field), "=", it))).map(|it| it != *no)
            }
            Self::Between(field, no, a, b) => {
                join(false, [compare(of(field), ">=", a), compare(of(field), "<=", b)])
                    .map(|it| it != *no)
            }
            Self::Like(field, no, pattern) => {
                of(field).as_str().map(|it| like(&letters(pattern), &letters(it)) != *no)
            }
            Self::Null(field, no) => Some(of(field).is_null() != *no),
        }
    }
}

/// A subscription, both ways.
pub struct Twin {
    pub real: Subscription,
    pattern: String,
    sql: Option<Sql>,
}

impl Twin {
    pub fn random(random: &mut Random) -> Self {
        let (pattern, sql) =
            (pattern(random), random.random_bool(0.9).then(|| Sql::random(random, 2)));
        Self {
            real: Subscription::new(&pattern, sql.as_ref().map(Sql::text).as_deref()).unwrap(),
            pattern,
            sql,
        }
    }

    pub fn wants(&self, topic: &str, event: &Value) -> bool {
        chooses(&self.pattern, topic)
            && self.sql.as_ref().is_none_or(|sql| sql.truth(event) == Some(true))
    }
}
