//! Word count with no engine: a map for each thread, merged at the end.

use std::{error::Error, io, path::Path, thread};

use koel_peers::WordCounts;
use koel_workloads::{Task, TextShare, Work, print_ranking};

fn main() -> Result<(), Box<dyn Error>> {
    let Task { threads, work, state: None } = Task::from_env() else {
        return Err("this program takes no checkpoints".into());
    };
    let Work::WordCount(file) = &work else {
        return Err("the loop runs only `wordcount`".into());
    };
    let parts = thread::scope(|scope| {
        let spawn = |index| scope.spawn(move || count(file, index, threads));
        let readers: Vec<_> = (0..threads).map(spawn).collect();
        let joined = readers.into_iter().map(|reader| reader.join());
        joined.map(|part| part.expect("a reader panicked")).collect::<io::Result<Vec<_>>>()
    })?;
    let whole = parts.into_iter().reduce(merge).unwrap_or_default();
    Ok(print_ranking(whole.0.into_iter().collect())?)
}

fn count(file: &Path, index: usize, readers: usize) -> io::Result<WordCounts> {
    let mut share = TextShare::open(file, index, readers)?;
    let mut counts = WordCounts::default();
    while let Some(block) = share.next_block()? {
        for word in block.split_ascii_whitespace() {
            match counts.0.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(counts.0.insert(word.into(), 1)),
            }
        }
    }
    Ok(counts)
}

fn merge(mut whole: WordCounts, part: WordCounts) -> WordCounts {
    for (word, count) in part.0 {
        *whole.0.entry(word).or_default() += count;
    }
    whole
}
