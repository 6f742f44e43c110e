//! A topology's standard output: numbered pieces, each added once, of which the latest are kept.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use koel_protocol::Mark;
use parking_lot::Mutex;
use redb::{Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition};
use tokio::sync::Notify;

use crate::database::open_private;

/// How many bytes are kept. Each piece counts for a little more than it has.
const KEPT: u64 = if cfg!(test) { 1000 } else { 64 << 20 };
const OVERHEAD: u64 = 100;
/// How many writers are remembered. Only a recent one can repeat itself.
const WRITERS: u64 = 10_000;
/// How long a reader that has lost its connection may take to come back.
const ABSENCE: Duration = Duration::from_secs(60);
/// About how much is read at once.
const READ: usize = 1 << 20;

/// By number: the bytes of all before it, and its own.
const PIECES: TableDefinition<u64, (u64, &[u8])> = TableDefinition::new("pieces");
/// By writer: its last number, and that of the piece that it became.
const MARKS: TableDefinition<&str, (u64, u64)> = TableDefinition::new("marks");

pub struct Output {
    database: Database,
    /// For each reader that must miss nothing, the first piece that it lacks, and when it left.
    holds: Mutex<HashMap<u64, (u64, Option<Instant>)>>,
    pub grown: Notify,
}

/// Keeps what its reader has yet to read.
pub struct Hold(Arc<Output>, u64);

impl Output {
    /// If it is `awaited`, a reader has a while to turn up.
    pub fn open(path: &Path, awaited: bool) -> Result<Self> {
        let database = open_private(path)?;
        let transaction = database.begin_write()?;
        drop((transaction.open_table(PIECES)?, transaction.open_table(MARKS)?));
        transaction.commit()?;
        let holds = awaited.then(|| (0, (0, Some(Instant::now())))).into_iter().collect();
        Ok(Self { database, holds: Mutex::new(holds), grown: Notify::new() })
    }

    /// Durably adds a piece, unless it is a repeat. Says no if there is no room until more is read.
    pub fn append(&self, mark: &Mark, text: &[u8]) -> Result<bool> {
        let transaction = self.database.begin_write()?;
        let (mut pieces, mut marks) =
            (transaction.open_table(PIECES)?, transaction.open_table(MARKS)?);
        if marks.get(mark.writer.as_str())?.is_some_and(|last| last.value().0 >= mark.number) {
            return Ok(true);
        }
        let (number, before) = pieces.last()?.map_or((0, 0), |(number, piece)| {
            let (before, text) = piece.value();
            (number.value() + 1, before + text.len() as u64 + OVERHEAD)
        });
        let (held, end) = (self.first_held(), before + text.len() as u64);
        loop {
            let oldest = pieces.first()?.map(|(number, piece)| (number.value(), piece.value().0));
            let Some((oldest, _)) = oldest.filter(|(_, start)| end - start > KEPT) else { break };
            if oldest >= held {
                return Ok(false);
            }
            pieces.remove(oldest)?;
        }
        pieces.insert(number, (before, text))?;
        marks.insert(mark.writer.as_str(), (mark.number, number))?;
        if marks.len()? > 2 * WRITERS {
            let mut ages =
                marks.iter()?.map(|mark| Ok(mark?.1.value().1)).collect::<Result<Vec<_>>>()?;
            let cut = *ages.select_nth_unstable(WRITERS as usize).1;
            marks.retain(|_, (_, piece)| piece >= cut)?;
        }
        drop((pieces, marks));
        transaction.commit()?;
        self.grown.notify_waiters();
        Ok(true)
    }

    fn first_held(&self) -> u64 {
        let mut holds = self.holds.lock();
        holds.retain(|_, (_, left)| left.is_none_or(|left| left.elapsed() < ABSENCE));
        holds.values().map(|(piece, _)| *piece).min().unwrap_or(u64::MAX)
    }

    /// The number that the next piece will have.
    pub fn end(&self) -> Result<u64> {
        let pieces = self.database.begin_read()?.open_table(PIECES)?;
        Ok(pieces.last()?.map_or(0, |(number, _)| number.value() + 1))
    }

    /// Some of the pieces from `from` on, joined, with the numbers of the first and the last.
    pub fn read(&self, from: u64) -> Result<Option<(u64, u64, Vec<u8>)>> {
        let (pieces, mut read) = (self.database.begin_read()?.open_table(PIECES)?, None);
        for piece in pieces.range(from..)? {
            let (number, piece) = piece?;
            let (_, last, text) = read.get_or_insert((number.value(), 0, Vec::new()));
            *last = number.value();
            text.extend_from_slice(piece.value().1);
            if text.len() >= READ {
                break;
            }
        }
        Ok(read)
    }

    /// A hold from piece `from`. It takes the place of those whose readers have left.
    pub fn hold(self: &Arc<Self>, from: u64) -> Hold {
        let hold = Hold(self.clone(), rand::random());
        let mut holds = self.holds.lock();
        holds.retain(|_, (_, left)| left.is_none());
        holds.insert(hold.1, (from, None));
        hold
    }
}

impl Hold {
    pub fn reach(&self, piece: u64) {
        self.0.holds.lock().insert(self.1, (piece, None));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.holds.lock().entry(self.1).and_modify(|(_, left)| *left = Some(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(output: &Output, writer: &str, number: u64, text: &str) -> bool {
        output.append(&Mark { writer: writer.into(), number }, text.as_bytes()).unwrap()
    }

    #[test]
    fn a_repeat_is_dropped_even_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Output::open(&folder.path().join("output"), false).unwrap();
        for (number, text) in [(0, "one "), (4, "two "), (4, "two "), (0, "one ")] {
            assert!(append(&open(), "a", number, text));
        }
        assert!(append(&open(), "b", 0, "three"));
        assert_eq!(open().read(0).unwrap(), Some((0, 2, b"one two three".into())));
        let output = open();
        assert_eq!((output.read(3).unwrap(), output.end().unwrap()), (None, 3));
    }

    #[test]
    fn old_pieces_make_room_only_once_they_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let output = Arc::new(Output::open(&folder.path().join("output"), true).unwrap());
        let append = |number| append(&output, "a", number, &"x".repeat(400));
        assert_eq!([0, 1, 2].map(append), [true, true, false]);
        let hold = output.hold(0);
        assert!(!append(2));
        hold.reach(1);
        assert_eq!([2, 3].map(append), [true, false]);
        drop(hold);
        assert!(!append(3));
        assert!(matches!(output.read(0).unwrap(), Some((1, 2, _))));
    }
}
