//! A bolt that spends each of the four resources on a task.

use std::fs::File;
use std::os::unix::fs::FileExt;

use koel::{Bolt, Output, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::schedule::Task;

/// What one unit is: hashes for each task, a table and the places changed in it, and bytes.
const HASHES: usize = 3000;
const TABLE: usize = 1 << 20;
const TOUCHES: usize = 16;
const WRITTEN: usize = 256;
const SENT: usize = 256;
/// The journal goes to disk in blocks, each synced, and starts over at this size.
const BLOCK: usize = 256 << 10;
const JOURNAL: u64 = 16 << 20;

/// How much of each resource a task takes.
#[derive(Clone, Copy)]
pub struct Units {
    pub cpu: usize,
    pub memory: usize,
    pub disk: usize,
    pub network: usize,
}

impl Units {
    pub fn payload(self, task: u64) -> String {
        format!("{task:016x}").repeat(self.network * SENT / 16)
    }
}

pub struct Work {
    units: Units,
    /// Scratch, which no result depends on, so it is not managed state.
    table: Vec<u64>,
    journal: File,
    block: Vec<u8>,
    offset: u64,
}

impl Work {
    pub fn new(units: Units) -> Result<Self> {
        // The working folder is on the worker's own disk, where the temporary one may be memory.
        let (table, journal) = (vec![1; units.memory * TABLE / 8], tempfile::tempfile_in(".")?);
        Ok(Self { units, table, journal, block: Vec::new(), offset: 0 })
    }
}

impl Bolt for Work {
    type Input = (Task, String);
    type Outputs = Output<u64>;

    fn execute(&mut self, (task, payload): &Self::Input, out: &mut Output<u64>) -> Result<()> {
        let again = |hash: u64| xxh3_64_with_seed(&hash.to_le_bytes(), task.id);
        let mut hash = xxh3_64_with_seed(payload.as_bytes(), 0);
        (0..self.units.cpu * HASHES).for_each(|_| hash = again(hash));
        for _ in 0..self.units.memory * TOUCHES {
            let place = hash as usize % self.table.len();
            self.table[place] ^= hash;
            hash = again(hash);
        }
        self.block.extend(hash.to_le_bytes().repeat(self.units.disk * WRITTEN / 8));
        if self.block.len() >= BLOCK {
            self.journal.write_all_at(&self.block, self.offset)?;
            self.journal.sync_data()?;
            self.offset = (self.offset + self.block.len() as u64) % JOURNAL;
            self.block.clear();
        }
        out.emit_owned(task.due);
        Ok(())
    }
}
