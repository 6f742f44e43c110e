//! The right result of each kind of work, found on one thread with no engine, and the check
//! of a program's output against it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    fs,
};

use koel_nexmark::reference;
use koel_workloads::{Digest, Histogram, Orders, Pace, Totals, Work};

use crate::Outcome;

/// What a correct program prints.
pub struct Expected {
    /// How many tuples the work has.
    pub tuples: u64,
    /// The sum of the digest lines.
    digest: Digest,
    /// The number of samples in the histogram lines.
    timed: u64,
    /// The `word<TAB>count` lines, in order.
    ranking: Vec<String>,
}

/// What a correct program measured by itself.
#[derive(Debug, Default)]
pub struct Reported {
    /// From its first tuple to its last result, if it said.
    pub seconds: Option<f64>,
    /// Its latencies, empty unless the work takes them.
    pub latencies: Histogram,
    /// How many checkpoints completed, if it said.
    pub checkpoints: Option<u32>,
}

impl Expected {
    /// Does the work.
    pub fn of(work: &Work) -> Outcome<Self> {
        Ok(match work {
            Work::KeyedWords(file) | Work::OwnMapWords { file, .. } => {
                Self::digested(word_digest(&fs::read_to_string(file)?))
            }
            Work::WordCount(file) => Self::ranked(&fs::read_to_string(file)?),
            Work::Orders(orders) => Self::digested(order_digest(orders)),
            Work::Latency(pace) => {
                Self { timed: pace.timed(), ..Self::digested(tick_digest(pace)) }
            }
            &Work::Nexmark { query, events } => Self {
                tuples: events,
                ..Self::digested(reference::digest(query.try_into()?, events))
            },
        })
    }

    /// Checks a program's whole stdout, and returns the measurements in it.
    pub fn check(&self, stdout: &str) -> Outcome<Reported> {
        let mut digest = Digest::default();
        let mut reported = Reported::default();
        let mut ranking = self.ranking.iter();
        for line in stdout.split_terminator('\n') {
            // No word holds a space, so no line of a ranking does.
            match line.split_once(' ') {
                Some(("digest", _)) => digest.merge(line.parse()?),
                Some(("latency", _)) => reported.latencies.merge(&line.parse()?),
                Some(("seconds", seconds)) => reported.seconds = Some(seconds.parse()?),
                Some(("checkpoints", count)) => reported.checkpoints = Some(count.parse()?),
                None if line == "latency" => {}
                _ => match ranking.next() {
                    Some(right) if right == line => {}
                    Some(right) => return Err(format!("{line:?} should be {right:?}").into()),
                    None => return Err(format!("{line:?} should not be there").into()),
                },
            }
        }
        if let Some(missing) = ranking.next() {
            return Err(format!("the ranking stops before {missing:?}").into());
        }
        if digest != self.digest {
            return Err(format!("`{digest}` should be `{}`", self.digest).into());
        }
        let timed = reported.latencies.count();
        if timed != self.timed {
            return Err(format!("{timed} tuples were timed, not {}", self.timed).into());
        }
        Ok(reported)
    }

    fn digested(digest: Digest) -> Self {
        Self { tuples: digest.total, digest, timed: 0, ranking: Vec::new() }
    }

    fn ranked(text: &str) -> Self {
        let mut counts = Vec::from_iter(word_counts(text));
        counts.sort_by_key(|&(word, count)| (Reverse(count), word.as_bytes()));
        Self {
            tuples: counts.iter().map(|(_, count)| count).sum(),
            digest: Digest::default(),
            timed: 0,
            ranking: counts.iter().map(|(word, n)| format!("{word}\t{n}")).collect(),
        }
    }
}

fn word_counts(text: &str) -> HashMap<&str, u64> {
    let mut counts = HashMap::new();
    let pieces = text.split([' ', '\t', '\n', '\x0c', '\r']);
    for word in pieces.filter(|piece| !piece.is_empty()) {
        *counts.entry(word).or_default() += 1;
    }
    counts
}

fn word_digest(text: &str) -> Digest {
    let mut digest = Digest::default();
    for (word, count) in word_counts(text) {
        digest.add_word(word, count);
    }
    digest
}

fn order_digest(orders: &Orders) -> Digest {
    let mut customers = vec![Totals::default(); orders.keys as usize];
    for order in (0..orders.tuples).map(|id| orders.order(id)) {
        customers[order.customer as usize].add(&order);
    }
    let mut digest = Digest::default();
    for (customer, totals) in (0..).zip(&customers).filter(|(_, totals)| totals.count > 0) {
        digest.add_totals(customer, totals);
    }
    digest
}

fn tick_digest(pace: &Pace) -> Digest {
    let mut counts = BTreeMap::new();
    for n in 0..pace.sent() {
        *counts.entry(pace.tick(n).key).or_default() += 1;
    }
    let mut digest = Digest::default();
    for (key, count) in counts {
        digest.add_count(key, count);
    }
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_ranking_passes() {
        let expected = Expected::ranked("é latency\tB\r\né\x0cx\x0by ");
        let right = "é\t2\nB\t1\nlatency\t1\nx\x0by\t1\n";
        assert_eq!(expected.tuples, 5);
        assert_eq!(expected.check(right).unwrap().seconds, None);
        let timed = expected.check(&format!("{right}seconds 1.5\n"));
        assert_eq!(timed.unwrap().seconds, Some(1.5));
        for wrong in [
            String::new(),
            right.replace('2', "3"),
            right.replace("B\t1\nlatency\t1", "latency\t1\nB\t1"),
            right.replace("x\x0by\t1\n", ""),
            format!("{right}z\t1\n"),
        ] {
            assert!(expected.check(&wrong).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn digests_add_up_only_if_each_key_is_in_one() {
        let expected = Expected::digested(word_digest("a b a"));
        let lines = |one, other| format!("{}\n{}\n", word_digest(one), word_digest(other));
        assert!(expected.check(&lines("a a", "b")).is_ok());
        assert!(expected.check(&lines("a", "a b")).is_err());
        assert!(expected.check(&lines("a", "b b")).is_err());
        assert!(expected.check("").is_err());
    }

    #[test]
    fn the_number_of_checkpoints_is_read_beside_the_digests() {
        let digest = word_digest("a");
        let check = |line| Expected::digested(digest).check(&format!("{digest}\n{line}"));
        assert_eq!(check("").unwrap().checkpoints, None);
        assert_eq!(check("checkpoints 9\n").unwrap().checkpoints, Some(9));
        assert!(check("checkpoints some\n").is_err());
    }

    #[test]
    fn every_tuple_after_the_warm_up_must_be_timed() {
        let pace = Pace { rate: 10, seconds: 2, warm_up_seconds: 1 };
        let expected = Expected::of(&Work::Latency(pace)).unwrap();
        let check = |lines| expected.check(&format!("{}\n{lines}", tick_digest(&pace)));
        assert!(check("latency 5:12\nlatency\nlatency 9:8\n").is_ok());
        assert!(check("latency 5:19\n").is_err());
        assert!(check("latency 5:30\n").is_err());
    }
}
