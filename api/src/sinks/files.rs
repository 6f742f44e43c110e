//! The sink for a folder of files.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use flate2::write::GzEncoder;
use koel_engine::{Context, Data, Fence, Guarantee, Tuple, permanent};
use serde::{Deserialize, Serialize};

use super::BUFFER;
use super::disk::{cannot, check_absolute, packer, sync_folder};
use super::format::Format;
use crate::folders::Folders;
use crate::formats::{Csv, Encode, Json};
use crate::two_phase::TwoPhaseSink;

/// Writes a line for each tuple to files named `SINK-EXECUTOR-NUMBER.EXTENSION` in a folder.
///
/// A file is hidden and ends in `.tmp` until it is committed: at each checkpoint, or without
/// checkpoints when the whole run has ended well. A folder that holds files with the extension from
/// another run is refused, so that the results of two runs are never mixed or lost.
pub struct Files<T: ?Sized> {
    folder: PathBuf,
    extension: String,
    format: Format<T>,
    roll: Option<Duration>,
    gzip: bool,
    sink: String,
    executor: usize,
    /// Whether files are committed ahead of checkpoints, so that a resume may find numbers taken.
    tracked: bool,
    fence: Fence,
    lowest_number: u64,
    /// Whether this executor has the empty file to write, should there be no other.
    closing_first: bool,
    text: String,
    file: Option<(File, String)>,
    /// With gzip, what packs the open file.
    packer: Option<GzEncoder<Vec<u8>>>,
}

/// A file that is complete and on disk, under a hidden name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Staged {
    folder: OsString,
    hidden: String,
    name: String,
}

impl<T: ?Sized> Files<T> {
    /// Writes each tuple with [`Display`].
    pub fn display(folder: impl Into<PathBuf>, extension: &str) -> Self
    where
        T: Display,
    {
        Self::with_format(folder.into(), extension, Format::display(), None)
    }

    /// Writes what `format` appends for each tuple, and a newline.
    pub fn new(
        folder: impl Into<PathBuf>,
        extension: &str,
        format: impl Fn(&T, &mut String) -> fmt::Result + Send + Sync + 'static,
    ) -> Self {
        Self::with_format(folder.into(), extension, Format::Function(Arc::new(format)), None)
    }

    /// Writes each tuple in a [format](crate::formats), with its header at the top of each file.
    pub fn encoded(folder: impl Into<PathBuf>, extension: &str, format: impl Encode<T>) -> Self {
        Self::with_format(folder.into(), extension, Format::encoder(format), None)
    }

    /// Writes [`Csv`] to `.csv` files.
    pub fn csv(folder: impl Into<PathBuf>) -> Self
    where
        T: Data,
    {
        Self::encoded(folder, "csv", Csv::new())
    }

    /// Writes [`Json`] to `.jsonl` files.
    pub fn json_lines(folder: impl Into<PathBuf>) -> Self
    where
        T: Serialize,
    {
        Self::encoded(folder, "jsonl", Json)
    }

    /// Packs each file with gzip, and ends its name in `.gz`.
    pub fn gzip(self) -> Self {
        let extension = format!("{}.gz", self.extension.trim_end_matches(".gz"));
        Self { gzip: true, extension, ..self }
    }

    /// Without checkpoints, also commits each executor's file this often: for a stream with no end.
    pub fn roll_every(self, period: impl Into<Option<Duration>>) -> Self {
        Self { roll: period.into(), ..self }
    }

    fn with_format(
        folder: PathBuf,
        extension: &str,
        format: Format<T>,
        roll: Option<Duration>,
    ) -> Self {
        Self {
            folder,
            extension: extension.trim_start_matches('.').to_owned(),
            format,
            roll,
            gzip: false,
            sink: String::new(),
            executor: 0,
            tracked: false,
            fence: Fence::default(),
            lowest_number: 0,
            closing_first: false,
            text: String::new(),
            file: None,
            packer: None,
        }
    }

    fn name(&self, number: u64) -> String {
        format!("{}-{:03}-{number:08}.{}", self.sink, self.executor, self.extension)
    }

    /// The last part of `name`, if the rest is `start`, this sink's name, an executor and `end`.
    fn last_part<'a>(&self, name: &'a str, start: &str, end: &str) -> Option<&'a str> {
        let parts = name.strip_prefix(start)?.strip_prefix(&self.sink)?.strip_suffix(end)?;
        let (executor, last) = parts.strip_prefix('-')?.split_once('-')?;
        (executor.parse::<u8>().is_ok() && !last.contains('-')).then_some(last)
    }

    /// The names in the folder, which is made if need be.
    fn names(&self) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
        let names = fs::create_dir_all(&self.folder)
            .and_then(|()| fs::read_dir(&self.folder)?.map(name).collect());
        names.with_context(|| format!("cannot use {} as the output folder", self.folder.display()))
    }

    fn hidden_name(&self) -> String {
        format!(".{}-{:03}-{:x}.tmp", self.sink, self.executor, rand::random::<u64>())
    }

    /// Has every runner look for a new file in the folder.
    fn check_shared(&self, context: &Context) -> Result<()> {
        let path = self.folder.join(self.hidden_name());
        fs::write(&path, "").with_context(|| cannot("create", &path))?;
        let seen = context.check_shared(std::slice::from_ref(&path));
        remove(&path)?;
        seen.with_context(|| {
            format!("the workers do not share the output folder {}", self.folder.display())
        })
    }

    /// A failure here is no tuple's fault, and leaves a part of a line in the file.
    fn write_out(&mut self, last: bool) -> Result<()> {
        let (file, hidden) = match &mut self.file {
            Some(open) => open,
            None => {
                let hidden = self.hidden_name();
                let path = self.folder.join(&hidden);
                let file = File::create_new(&path).with_context(|| cannot("create", &path));
                self.text.insert_str(0, &self.format.header());
                self.packer = self.gzip.then(packer);
                self.file.insert((file.map_err(permanent)?, hidden))
            }
        };
        let written = match &mut self.packer {
            Some(packer) => packer
                .write_all(self.text.as_bytes())
                .and_then(|()| if last { packer.try_finish() } else { Ok(()) })
                .and_then(|()| file.write_all(&std::mem::take(packer.get_mut()))),
            None => file.write_all(self.text.as_bytes()),
        };
        self.text.clear();
        written.with_context(|| cannot("write", &self.folder.join(hidden))).map_err(permanent)
    }
}

/// Removes a hidden file, unless an executor on another worker has just done so.
fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| cannot("remove", path)),
    }
}

impl<T: ?Sized> Clone for Files<T> {
    fn clone(&self) -> Self {
        let (folder, format) = (self.folder.clone(), self.format.clone());
        Self { gzip: self.gzip, ..Self::with_format(folder, &self.extension, format, self.roll) }
    }
}

impl<T: Tuple + ?Sized> TwoPhaseSink for Files<T> {
    type Input = T;
    type Transaction = Staged;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        (self.sink, self.executor) = (context.name().to_owned(), context.index());
        self.tracked = context.settings().guarantee == Guarantee::AtLeastOnce;
        if let Some(period) = self.roll {
            context.tick_every(period);
        }
        check_absolute("folder", &self.folder, context)?;
        self.fence = context.fence();
        let ending = format!(".{}", self.extension);
        // After a resume, files that this sink or another of the topology may have written can stay.
        let ours = |name: &str| {
            let parts = name.rsplitn(3, '-').take(2).filter(|part| part.parse::<u64>().is_ok());
            context.resumes() && parts.count() == 2
        };
        let mut names = self.names()?.into_iter();
        if let Some(earlier) =
            names.find(|name| name.strip_suffix(&ending).is_some_and(|it| !ours(it)))
        {
            bail!(
                "the output folder already holds {}: remove the earlier results or choose another folder",
                self.folder.join(earlier).display()
            );
        }
        Folders::of(context)?.write(&self.folder)?;
        if context.worker().is_some() && (self.executor == 0 || context.is_arriving()) {
            self.check_shared(context)?;
        }
        if context.has_store() {
            // The folder itself may be new. One that cannot be read was not made just now.
            let above = path::absolute(&self.folder)?;
            above.ancestors().skip(1).for_each(|folder| _ = sync_folder(folder));
        }
        Ok(())
    }

    fn write(&mut self, tuple: &T) -> Result<()> {
        self.format.append(tuple, &mut self.text)?;
        if self.text.len() >= BUFFER { self.write_out(false) } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<()> {
        self.closing_first = self.executor == 0;
        Ok(())
    }

    fn prepare(&mut self, number: u64) -> Result<Option<Staged>> {
        // An empty result is an empty file, so that it can be told from no result.
        if !self.text.is_empty() || self.file.is_some() || (self.closing_first && number == 0) {
            self.write_out(true)?;
        }
        let Some((file, hidden)) = &self.file else { return Ok(None) };
        file.sync_all()
            .with_context(|| cannot("write", &self.folder.join(hidden)))
            .map_err(permanent)?;
        sync_folder(&self.folder)?;
        let mut number = number.max(self.lowest_number);
        while self.tracked && self.folder.join(self.name(number)).exists() {
            number += 1;
        }
        self.lowest_number = number + 1;
        let (folder, name) = (path::absolute(&self.folder)?.into(), self.name(number));
        Ok(self.file.take().map(|(_, hidden)| Staged { folder, hidden, name }))
    }

    fn commit(&mut self, Staged { folder, hidden, name }: &Staged) -> Result<()> {
        let folder = Path::new(folder);
        let (hidden, path) = (folder.join(hidden), folder.join(name));
        // A runner that has been replaced may be making the same commit at this moment.
        let is_done = || path.exists() && !hidden.exists();
        match (hidden.exists(), path.exists()) {
            (true, false) => {
                let renamed = fs::rename(&hidden, &path)
                    .or_else(|error| is_done().then_some(()).ok_or(error));
                renamed.with_context(|| cannot("create", &path))?
            }
            (_, true) if is_done() => {}
            (false, _) => {
                bail!("the lines for {} are gone from {}", path.display(), hidden.display())
            }
            (true, true) => bail!(
                "{} was written by another run; this run's lines are in {}",
                path.display(),
                hidden.display()
            ),
        }
        sync_folder(folder)
    }

    fn recover(&mut self, next_number: u64) -> Result<()> {
        let ending = format!(".{}", self.extension);
        let names = self.names()?;
        // Otherwise a runner that was frozen could remove the files of the one that replaced it.
        self.fence.check()?;
        for name in names {
            let path = self.folder.join(&name);
            let number =
                self.last_part(&name, "", &ending).and_then(|part| part.parse::<u64>().ok());
            ensure!(
                self.tracked || number.is_none_or(|number| number < next_number),
                "{} is newer than the checkpoint, so its lines would be written twice",
                path.display()
            );
            if self.last_part(&name, ".", ".tmp").is_some() {
                remove(&path)?;
            }
        }
        Ok(())
    }

    fn abort(&mut self, prepared: &[Staged]) -> Result<()> {
        let open = self.file.take().map(|(_, hidden)| hidden);
        // Where another run has taken the name, the error has told the user where the lines are.
        let unclaimed = prepared.iter().filter(|staged| !self.folder.join(&staged.name).exists());
        open.iter()
            .chain(unclaimed.map(|staged| &staged.hidden))
            .try_for_each(|hidden| remove(&self.folder.join(hidden)))
    }
}
