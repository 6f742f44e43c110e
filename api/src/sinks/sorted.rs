//! The sink that prints a sorted report when the run ends.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use koel_engine::{Bolt, Context, Ending, Tuple};
use koel_runner::write_stdout;

use super::{BUFFER, Format};

type SortKey<T, K> = Arc<dyn Fn(&T) -> K + Send + Sync>;

/// Prints its lines in order when the run ends. See [`Stdout::sorted_by_key`](crate::Stdout::sorted_by_key).
pub struct SortedStdout<T: ?Sized, K> {
    format: Format<T>,
    key: SortKey<T, K>,
    text: String,
    lines: Vec<Line<K>>,
}

struct Line<K> {
    key: K,
    /// The first bytes of the text, which settle most ties without a cache miss.
    prefix: u64,
    text: Range<u32>,
}

impl<T: ?Sized, K> SortedStdout<T, K> {
    pub(super) fn new(format: Format<T>, key: SortKey<T, K>) -> Self {
        Self { format, key, text: String::new(), lines: Vec::new() }
    }
}

impl<T: ?Sized, K> Clone for SortedStdout<T, K> {
    fn clone(&self) -> Self {
        Self::new(self.format.clone(), self.key.clone())
    }
}

impl<T: Tuple + ?Sized, K: Ord + 'static> Bolt for SortedStdout<T, K> {
    type Input = T;
    type Outputs = ();

    fn open(&mut self, context: &mut Context) -> Result<()> {
        ensure!(
            context.parallelism() == 1,
            "a sorted sink needs every tuple in one executor: put `.global()` before it"
        );
        Ok(())
    }

    fn execute(&mut self, tuple: &T, (): &mut ()) -> Result<()> {
        let start = self.text.len();
        self.format.append(tuple, &mut self.text)?;
        let end = u32::try_from(self.text.len()).context("a sorted report is limited to 4 GiB")?;
        let mut prefix = [0; 8];
        prefix.iter_mut().zip(&self.text.as_bytes()[start..]).for_each(|(to, from)| *to = *from);
        self.lines.push(Line {
            key: (self.key)(tuple),
            prefix: u64::from_be_bytes(prefix),
            text: start as u32..end,
        });
        Ok(())
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        if ending == Ending::Failed {
            return Ok(());
        }
        let text = |line: &Line<K>| {
            &self.text.as_bytes()[line.text.start as usize..line.text.end as usize]
        };
        self.lines.sort_unstable_by(|a, b| {
            (&a.key, a.prefix).cmp(&(&b.key, b.prefix)).then_with(|| text(a).cmp(text(b)))
        });
        let mut buffer = Vec::new();
        for line in &self.lines {
            buffer.extend_from_slice(text(line));
            if buffer.len() >= BUFFER {
                write_stdout(&buffer)?;
                buffer.clear();
            }
        }
        Ok(write_stdout(&buffer)?)
    }
}
