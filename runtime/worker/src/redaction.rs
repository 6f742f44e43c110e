//! Keeps a topology's secrets out of what its runner logs and reports.

use std::collections::BTreeMap;

use koel_protocol::{Figures, Outcome, Progress, Secret};

const MASK: &str = "[secret]";
/// The most bytes of a message that go to the master.
const LONGEST_MESSAGE: usize = 4000;

/// The shortest line of a secret with several, and the shortest start of a line, that are masked.
const SHORTEST_LINE: usize = 4;
const SHORTEST_START: usize = 8;

/// Each line of each secret, as it is and as Rust's `{:?}` shows it.
pub struct Redaction(Vec<String>);

impl Redaction {
    pub fn new(secrets: &BTreeMap<String, Secret>) -> Self {
        let lines = secrets.values().flat_map(|Secret(secret)| {
            // A bracket on a line of its own is no secret, and would be masked everywhere.
            let shortest = if secret.trim().contains('\n') { SHORTEST_LINE } else { 1 };
            secret.lines().map(str::trim).filter(move |line| line.len() >= shortest)
        });
        let forms = lines.flat_map(|line| {
            let quoted = format!("{line:?}");
            [line.to_owned(), quoted[1..quoted.len() - 1].to_owned()]
        });
        let mut forms = Vec::from_iter(forms);
        forms.dedup();
        Self(forms)
    }

    pub fn longest(&self) -> usize {
        self.0.iter().map(String::len).max().unwrap_or(0)
    }

    /// About the first `limit` bytes of `text`, with no part of a secret that it has whole.
    pub fn cut(&self, text: &str, limit: usize) -> String {
        // The runner may have cut a message short in the middle of a secret.
        let found = self.0.iter().flat_map(|form| {
            let first = &form[..form.ceil_char_boundary(SHORTEST_START)];
            let starts = text.match_indices(first).chain(text.match_indices(form.as_str()));
            starts.map(move |(start, _)| {
                let alike =
                    text[start..].chars().zip(form.chars()).take_while(|(one, other)| one == other);
                (start, start + alike.map(|(it, _)| it.len_utf8()).sum::<usize>())
            })
        });
        let mut found = Vec::from_iter(found);
        found.sort_unstable();
        let (end, mut shown, mut reached) = (text.floor_char_boundary(limit), String::new(), 0);
        for (start, after) in found.into_iter().take_while(|(start, _)| *start < end) {
            if start >= reached {
                shown.extend([&text[reached..start], MASK]);
            }
            reached = reached.max(after);
        }
        shown.extend([
            &text[reached.min(end)..end],
            if reached.max(end) < text.len() { "..." } else { "" },
        ]);
        shown
    }

    pub fn progress(&self, mut progress: Progress) -> Progress {
        let failure = match &mut progress.outcome {
            Some(Outcome::Failed(why)) => Some(why),
            _ => None,
        };
        failure
            .into_iter()
            .chain(&mut progress.trouble)
            .chain(progress.failed_move.as_mut().map(|(_, why)| why))
            .for_each(|text| *text = self.cut(text, LONGEST_MESSAGE));
        progress
    }

    /// The names of counters are the only text in them that is made while a topology runs.
    pub fn figures(&self, figures: Figures) -> Figures {
        let counters = figures
            .counters
            .into_iter()
            .map(|(name, count)| (self.cut(&name, LONGEST_MESSAGE), count));
        Figures { counters: counters.collect(), ..figures }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_form_or_part_of_a_secret_shows() {
        let secrets = [
            ("A", "hunter2"),
            ("B", "ter2000"),
            ("C", "first \"line\"\r\nsecond line\n"),
            ("D", ""),
        ];
        let redaction =
            Redaction::new(&secrets.map(|(name, text)| (name.into(), Secret(text.into()))).into());
        assert_eq!(redaction.cut("é hunter2000, hunter2!", 100), "é [secret], [secret]!");
        assert_eq!(
            redaction.cut(&format!("{:?}", secrets[2].1), 100),
            r#""[secret]\r\n[secret]\n""#
        );
        assert_eq!(redaction.cut("is hunter2 or not", 6), "is [secret]...");
        assert_eq!(redaction.cut("ééé", 3), "é...");
    }

    #[test]
    fn the_start_of_a_secret_is_masked_and_a_bracket_is_not() {
        let redaction =
            Redaction::new(&[("KEY".into(), Secret("{\n0123456789abcdef\n}".into()))].into());
        assert_eq!(redaction.cut("{ 0123456789a... }", 100), "{ [secret]... }");
    }
}
