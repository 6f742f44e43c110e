//! The two ends of a word count: a reader's share of the file, and the printed ranking.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Take, Write},
    path::Path,
};

/// Small enough to stay in the second-level cache while it is tokenised.
const BLOCK: u64 = 64 * 1024;

/// One reader's share of a UTF-8 file, handed out in blocks of whole lines from one buffer.
#[derive(Debug)]
pub struct TextShare {
    file: Take<File>,
    buffer: Vec<u8>,
    handed_out: usize,
}

impl TextShare {
    /// Opens share `index` of `readers`. Every line belongs to exactly one share.
    pub fn open(path: &Path, index: usize, readers: usize) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        let edge = |index: usize| line_start(&file, length * index as u64 / readers as u64);
        let (start, end) = (edge(index)?, edge(index + 1)?);
        file.seek(SeekFrom::Start(start))?;
        Ok(Self { file: file.take(end - start), buffer: Vec::new(), handed_out: 0 })
    }

    /// The next block, or `None` at the end of the share.
    pub fn next_block(&mut self) -> io::Result<Option<&str>> {
        self.buffer.drain(..self.handed_out);
        self.handed_out = loop {
            let read = (&mut self.file).take(BLOCK).read_to_end(&mut self.buffer)?;
            if read == 0 {
                break self.buffer.len();
            }
            if let Some(newline) = self.buffer.iter().rposition(|&byte| byte == b'\n') {
                break newline + 1;
            }
        };
        let block = str::from_utf8(&self.buffer[..self.handed_out])
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok((!block.is_empty()).then_some(block))
    }
}

/// The first offset at or after `offset` where a line starts or the file ends.
fn line_start(mut file: &File, offset: u64) -> io::Result<u64> {
    let Some(before) = offset.checked_sub(1) else {
        return Ok(0);
    };
    file.seek(SeekFrom::Start(before))?;
    Ok(before + BufReader::new(file).skip_until(b'\n')? as u64)
}

/// Prints every `word<TAB>count` on stdout, most frequent first, ties by the word's bytes.
pub fn print_ranking<W: AsRef<str>>(mut counts: Vec<(W, u64)>) -> io::Result<()> {
    counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.as_ref().cmp(b.0.as_ref())));
    let mut out = BufWriter::with_capacity(BLOCK as usize, io::stdout().lock());
    for (word, count) in &counts {
        out.write_all(word.as_ref().as_bytes())?;
        writeln!(out, "\t{count}")?;
    }
    out.flush()
}

#[cfg(test)]
mod tests {
    use std::{env, fs, process};

    use super::*;

    #[test]
    fn shares_tile_the_file_in_whole_lines() {
        let path = env::temp_dir().join(format!("koel-text-share-{}", process::id()));
        let long_line = "é".repeat(100_000);
        let large = format!("{}{long_line}\nend", "one two\n\nthree\n".repeat(20_000));
        for text in ["", "a", "a\nb\n", &large] {
            fs::write(&path, text).unwrap();
            for readers in 1..=5 {
                let mut whole = String::new();
                for index in 0..readers {
                    let mut share = TextShare::open(&path, index, readers).unwrap();
                    while let Some(block) = share.next_block().unwrap() {
                        assert!(whole.is_empty() || whole.ends_with('\n'));
                        whole.push_str(block);
                    }
                }
                assert_eq!(whole, text);
            }
        }
        fs::remove_file(path).unwrap();
    }
}
