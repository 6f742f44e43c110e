//! The sink for a folder of files.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use koel_engine::{Bolt, Context, Ending, Tuple};

use super::{BUFFER, Format};

/// Writes a line for each tuple to files named `SINK-EXECUTOR-NUMBER.EXTENSION` in a folder.
///
/// A file is hidden and ends in `.tmp` until it is complete and synced to disk, which by default
/// is when the whole run has ended well. A folder that already holds files with the extension is
/// refused, so that the results of two runs are never mixed or lost.
pub struct Files<T: ?Sized> {
    folder: PathBuf,
    extension: String,
    format: Format<T>,
    roll: Option<Duration>,
    /// The sink's name and the executor's index.
    stem: String,
    first: bool,
    number: u64,
    text: String,
    file: Option<File>,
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
        Self::with_format(folder.into(), extension, Format(Arc::new(format)), None)
    }

    /// Also completes each executor's file this often, if it has any lines: for a stream with no end.
    pub fn roll_every(self, period: impl Into<Option<Duration>>) -> Self {
        Self { roll: period.into(), ..self }
    }

    fn with_format(
        folder: PathBuf,
        extension: &str,
        format: Format<T>,
        roll: Option<Duration>,
    ) -> Self {
        let extension = extension.trim_start_matches('.').to_owned();
        Self {
            folder,
            extension,
            format,
            roll,
            stem: String::new(),
            first: false,
            number: 0,
            text: String::new(),
            file: None,
        }
    }

    fn finished_path(&self) -> PathBuf {
        self.folder.join(format!("{}-{:08}.{}", self.stem, self.number, self.extension))
    }

    fn unfinished_path(&self) -> PathBuf {
        self.folder.join(format!(".{}-{}.tmp", self.stem, std::process::id()))
    }

    fn write(&mut self) -> Result<()> {
        let path = self.unfinished_path();
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(
                File::create_new(&path)
                    .with_context(|| format!("cannot create {}", path.display()))?,
            ),
        };
        file.write_all(self.text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        self.text.clear();
        Ok(())
    }

    /// Does all that a full disk can fail, short of making the file visible.
    fn sync(&mut self) -> Result<()> {
        if !self.text.is_empty() {
            self.write()?;
        }
        let synced = self.file.as_ref().map_or(Ok(()), File::sync_all);
        synced.with_context(|| format!("cannot write {}", self.unfinished_path().display()))
    }

    fn commit(&mut self) -> Result<()> {
        self.sync()?;
        if self.file.take().is_some() {
            let path = self.finished_path();
            if path.exists() {
                bail!(
                    "{} was written by another run; this run's lines are in {}",
                    path.display(),
                    self.unfinished_path().display()
                );
            }
            let renamed = fs::rename(self.unfinished_path(), &path)
                .and_then(|()| File::open(&self.folder)?.sync_all());
            renamed.with_context(|| format!("cannot create {}", path.display()))?;
            self.number += 1;
        }
        Ok(())
    }
}

/// A file in `folder` whose name has this ending.
fn find_ending(folder: &Path, ending: &str) -> std::io::Result<Option<PathBuf>> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().ends_with(ending.as_bytes()) {
            return Ok(Some(entry.path()));
        }
    }
    Ok(None)
}

impl<T: ?Sized> Clone for Files<T> {
    fn clone(&self) -> Self {
        Self::with_format(self.folder.clone(), &self.extension, self.format.clone(), self.roll)
    }
}

impl<T: Tuple + ?Sized> Bolt for Files<T> {
    type Input = T;
    type Outputs = ();

    /// Syncing waits for the disk.
    const BLOCKING: bool = true;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.stem = format!("{}-{:03}", context.name(), context.index());
        self.first = context.index() == 0;
        if let Some(period) = self.roll {
            context.tick_every(period);
        }
        let earlier = fs::create_dir_all(&self.folder)
            .and_then(|()| find_ending(&self.folder, &format!(".{}", self.extension)));
        if let Some(earlier) = earlier
            .with_context(|| format!("cannot use {} as the output folder", self.folder.display()))?
        {
            bail!(
                "the output folder already holds {}: remove the earlier results or choose another folder",
                earlier.display()
            );
        }
        Ok(())
    }

    fn execute(&mut self, tuple: &T, (): &mut ()) -> Result<()> {
        self.format.append(tuple, &mut self.text)?;
        if self.text.len() >= BUFFER { self.write() } else { Ok(()) }
    }

    fn tick(&mut self, (): &mut ()) -> Result<()> {
        self.commit()
    }

    fn finish(&mut self, (): &mut ()) -> Result<()> {
        // An empty result is an empty file, so that it can be told from no result.
        if self.first && self.number == 0 {
            self.write()?;
        }
        self.sync()
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        if ending != Ending::Failed {
            return self.commit();
        }
        let path = self.unfinished_path();
        let removed = self.file.take().map_or(Ok(()), |_| fs::remove_file(&path));
        removed.with_context(|| format!("cannot remove {}", path.display()))
    }
}
