//! The sink for one named file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use koel_engine::{Context, Guarantee, Tuple, permanent};
use serde::{Deserialize, Serialize};

use super::disk::{cannot, check_absolute, packer, sync_folder};
use super::format::Format;
use super::{BUFFER, HELD};
use crate::folders::Folders;
use crate::formats::Encode;
use crate::stream::{Sink, Stream};
use crate::two_phase::TwoPhaseSink;

/// How many of its last bytes tell that the file is the one that was being written.
const SAMPLE: usize = 256;

impl<T: Tuple + ?Sized> Stream<T> {
    /// Adds a sink of one executor that writes a line for each tuple to the file at `path`, below
    /// the format's header. A name that ends in `.gz` gets gzip.
    ///
    /// The file grows as the run goes: with checkpoints at each one, and exactly once through
    /// crashes. A file that has anything else in it is refused, and never overwritten.
    pub fn write_file(&self, name: &str, path: impl Into<PathBuf>, format: impl Encode<T>) -> Sink {
        let path = path.into();
        self.global().sink_with(name, move |_| {
            let (text, end, device, tracked, finished) = Default::default();
            let (path, format) = (path.clone(), Format::encoder(format.clone()));
            Ok(OneFile { path, format, text, end, device, tracked, finished })
        })
    }
}

struct OneFile<T: ?Sized> {
    path: PathBuf,
    format: Format<T>,
    text: String,
    /// Where the next addition goes.
    end: Addition,
    /// The file, if it is something like `/dev/null` or a pipe, which keeps nothing to look at.
    device: Option<File>,
    /// Whether lines are committed ahead of checkpoints, so that a resume may find more.
    tracked: bool,
    finished: bool,
}

/// Bytes for the file, where they go, and the last bytes before that place.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Addition {
    offset: u64,
    before: Bytes,
    bytes: Bytes,
}

impl Addition {
    /// The place behind it.
    fn end(&self) -> Self {
        let last = |bytes: &[u8]| bytes[bytes.len().saturating_sub(SAMPLE)..].to_vec();
        let before = last(&[&self.before[..], &last(&self.bytes)].concat()).into();
        Self { offset: self.offset + self.bytes.len() as u64, before, bytes: Bytes::new() }
    }

    /// How many of its bytes are in the file already, unless the file has others in their place or
    /// before it.
    fn found_in(&self, file: &File) -> io::Result<Option<usize>> {
        let Some(past) = file.metadata()?.len().checked_sub(self.offset) else { return Ok(None) };
        let written = past.min(self.bytes.len() as u64) as usize;
        let mut found = vec![0; self.before.len() + written];
        file.read_exact_at(&mut found, self.offset - self.before.len() as u64)?;
        let same = found.strip_prefix(&*self.before) == Some(&self.bytes[..written]);
        Ok(same.then_some(written))
    }
}

impl<T: ?Sized> OneFile<T> {
    /// How long the file is. One that is not there is as good as empty.
    fn length(&self) -> u64 {
        fs::metadata(&self.path).map_or(0, |metadata| metadata.len())
    }

    fn folder(&self) -> Result<PathBuf> {
        Ok(path::absolute(&self.path)?.parent().unwrap_or(Path::new("/")).into())
    }

    fn not_ours(&self) -> String {
        format!(
            "{} does not hold just what this run has written: put it back as it was, or start over with another file",
            self.path.display()
        )
    }

    /// Writes what the file lacks of `addition`.
    fn add(&self, addition: &Addition) -> Result<()> {
        let failed = || cannot("write", &self.path);
        if let Some(mut device) = self.device.as_ref() {
            return device.write_all(&addition.bytes).with_context(failed);
        }
        ensure!(self.length() >= addition.offset, self.not_ours());
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&self.path);
        let file = file.with_context(failed)?;
        // Of two runs that began at once, the second must see what the first has written.
        let found = file.lock().and_then(|()| addition.found_in(&file)).with_context(failed)?;
        let written = found.with_context(|| self.not_ours())?;
        file.write_all_at(&addition.bytes[written..], addition.offset + written as u64)
            .and_then(|()| file.sync_data())
            .with_context(failed)?;
        if addition.offset == 0 { sync_folder(&self.folder()?) } else { Ok(()) }
    }
}

impl<T: Tuple + ?Sized> TwoPhaseSink for OneFile<T> {
    type Input = T;
    type Transaction = Addition;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        ensure!(context.parallelism() == 1, "one file is written by one executor");
        check_absolute("file", &self.path, context)?;
        self.tracked = context.settings().guarantee == Guarantee::AtLeastOnce;
        let (name, folder) = (self.path.display(), self.folder()?);
        ensure!(!self.path.is_dir(), "{name} is a folder: give the name of a file");
        ensure!(folder.is_dir(), "cannot create {name}: there is no folder {}", folder.display());
        if self.path.exists() && !self.path.is_file() {
            let device = File::options().append(true).open(&self.path);
            self.device = Some(device.with_context(|| cannot("write", &self.path))?);
            return Ok(());
        }
        let header = self.format.header();
        let has_no_rows = self.length() <= header.len() as u64
            && std::fs::read(&self.path).map_or(true, |text| header.as_bytes().starts_with(&text));
        ensure!(
            context.resumes() || context.is_arriving() || has_no_rows,
            "{name} exists already: remove it, or choose another file"
        );
        Folders::of(context)?.write_file(&folder, &self.path)
    }

    fn write(&mut self, tuple: &T) -> Result<()> {
        self.format.append(tuple, &mut self.text)
    }

    fn finish(&mut self) -> Result<()> {
        self.finished = true;
        Ok(())
    }

    fn prepare(&mut self, _: u64) -> Result<Option<Addition>> {
        // With no tuples there is still a file, so that an empty result can be told from none.
        let first = self.end.offset == 0;
        if self.text.is_empty() && !(first && std::mem::take(&mut self.finished)) {
            return Ok(None);
        }
        let mut text = std::mem::take(&mut self.text);
        if first {
            text.insert_str(0, &self.format.header());
        }
        let mut bytes = text.into_bytes();
        if self.path.extension().is_some_and(|ending| ending == "gz") {
            let mut member = packer();
            member.write_all(&bytes)?;
            bytes = member.finish()?;
        }
        let addition = Addition { bytes: bytes.into(), ..self.end.clone() };
        self.end = addition.end();
        Ok(Some(addition))
    }

    fn commit(&mut self, addition: &Addition) -> Result<()> {
        self.add(addition).map_err(permanent)
    }

    fn place(&self) -> Option<Addition> {
        Some(self.end.clone())
    }

    fn go_to(&mut self, place: Addition) {
        self.end = place;
    }

    fn recover(&mut self, _: u64) -> Result<()> {
        if self.device.is_some() || (self.end.offset == 0 && self.length() == 0) {
            return Ok(());
        }
        self.add(&self.end).map_err(permanent)?;
        let length = self.length();
        if self.tracked {
            let mut before = vec![0; length.min(SAMPLE as u64) as usize];
            let start = length - before.len() as u64;
            let read = File::open(&self.path).and_then(|it| it.read_exact_at(&mut before, start));
            read.with_context(|| cannot("read", &self.path))?;
            self.end = Addition { offset: length, before: before.into(), bytes: Bytes::new() };
        }
        ensure!(length == self.end.offset, self.not_ours());
        Ok(())
    }

    fn is_due(&self, idle: bool) -> bool {
        idle || self.text.len() >= 16 * BUFFER
    }

    fn is_full(&self) -> bool {
        self.text.len() >= HELD
    }
}
