//! The spout for CSV and JSON Lines.

mod survey;

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use koel_engine::{
    Context, Data, ErrorPolicy, ExecutorState, Next, Output, Replayable, Resume, Spout, caught,
    permanent,
};
use send_wrapper::SendWrapper;

use self::survey::{Formats, is_blank, survey};
use crate::formats::csv::shape::Shape;
use crate::formats::csv::table::{Reader, Table};
use crate::formats::{Csv, Json};
use crate::lines::{LineBuffer, LinesPosition, Source, Survey};

/// Emits the records of CSV or JSON Lines in files, folders and standard input, as values of `T`.
///
/// It reads, divides, follows and replays its input as [`Lines`](crate::Lines) does, and also
/// unpacks gzip. The columns of CSV are matched to a struct's fields by the header.
///
/// A row that is not a `T` ends the run with its file, line and field, unless the spout has
/// [`dead_letters`](crate::Stream::dead_letters) or the guarantee is at most once.
///
/// ```
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Sale {
///     item: String,
///     price: f64,
/// }
///
/// let topology = koel::Topology::new();
/// let sales = topology.spout("sales", koel::Records::<Sale>::csv(["sales.csv.gz"]));
/// sales.sink("out", koel::Stdout::json_lines());
/// ```
pub struct Records<T> {
    source: Source,
    formats: Formats,
    decoder: Option<Decoder<T>>,
}

impl<T: Data> Records<T> {
    /// Reads these files and folders, each as CSV or as JSON Lines by how it starts. No path, or
    /// the path `-`, is standard input.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let formats = Formats { json: true, csv: Some(Csv::new()) };
        Self { source: Source::new(paths), formats, decoder: None }
    }

    /// Reads CSV alone.
    pub fn csv(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { formats: Formats { json: false, csv: Some(Csv::new()) }, ..Self::new(paths) }
    }

    /// Reads JSON Lines alone.
    pub fn json_lines(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { formats: Formats { json: true, csv: None }, ..Self::new(paths) }
    }

    /// Reads CSV with this delimiter or decimal mark, where it would otherwise find them out.
    pub fn dialect(mut self, csv: Csv) -> Self {
        self.formats.csv = Some(csv);
        self
    }

    /// Keeps reading as [`Lines::follow`](crate::Lines::follow) does. Gzip cannot be followed.
    pub fn follow(mut self, follow: bool) -> Self {
        self.source.follow = follow;
        self
    }

    /// Caps the rows that all executors together read in a second.
    pub fn rate(mut self, rows_per_second: impl Into<Option<f64>>) -> Self {
        self.source.rate = rows_per_second.into();
        self
    }

    fn parts(&mut self) -> (&mut Source, &mut Decoder<T>) {
        (&mut self.source, self.decoder.as_mut().expect("the spout is open"))
    }
}

/// Turns rows into tuples, and hands the others to the error policy.
struct Decoder<T> {
    survey: Survey,
    shape: Shape,
    /// For the table that was read last.
    reader: Option<Reader>,
    /// A spout is sent to its thread before it opens, and stays there.
    policy: SendWrapper<ErrorPolicy>,
    tuple: PhantomData<fn() -> T>,
}

impl<T: Data> Decoder<T> {
    fn take(
        &mut self,
        buffer: &mut LineBuffer,
        most: usize,
        before: u64,
        out: &mut Output<T>,
    ) -> Result<usize> {
        let table = buffer.layout(&self.survey)?.table.as_ref();
        let same = |table: &&Arc<Table>| {
            self.reader.as_ref().is_some_and(|reader| Arc::ptr_eq(reader.table(), table))
        };
        if table.filter(same).is_none() {
            self.reader = table.map(|table| Reader::new(table.clone(), self.shape)).transpose()?;
        }
        buffer.take_rows(most, before, |row, line| {
            let mut attempts = 0;
            // No wait mends a row, so the tries that the policy asks for follow at once.
            loop {
                let error = match caught(|| decode(&mut self.reader, row)) {
                    Ok(tuple) => break tuple.into_iter().for_each(|it| out.emit_owned(it)),
                    Err(error) => anyhow!("{}: {error:#}", line.place()),
                };
                attempts += 1;
                if self.policy.handle(row, error, attempts)?.is_none() {
                    break;
                }
            }
            Ok(())
        })
    }
}

/// The row's tuple, or none if it is not meant as one.
#[inline]
fn decode<T: Data>(reader: &mut Option<Reader>, row: &str) -> Result<Option<T>> {
    let unmarked = row.strip_prefix('\u{feff}').unwrap_or(row);
    match reader {
        Some(reader) if is_blank(row, &[reader.table().delimiter]) => Ok(None),
        Some(reader) => match reader.read(row) {
            Ok(tuple) => Ok(Some(tuple)),
            Err(_) if reader.is_filler(row) => Ok(None),
            Err(error) => Err(error.into()),
        },
        None if is_blank(unmarked, &[]) => Ok(None),
        None => Json::read(unmarked).map(Some).map_err(|error| {
            let bare = row.trim_ascii();
            let advice = match bare {
                _ if bare == "[" || bare == "{" || bare.starts_with("[{") => {
                    "; JSON Lines has one record on each line, and no array around them"
                }
                _ if bare.contains('\r') => "; lines must end in LF or CRLF, not in CR alone",
                _ => "",
            };
            anyhow!("{error:#}{advice}")
        }),
    }
}

impl<T> Clone for Records<T> {
    fn clone(&self) -> Self {
        Self { source: self.source.clone(), formats: self.formats.clone(), decoder: None }
    }
}

impl<T: Data> Spout for Records<T> {
    type Outputs = Output<T>;

    const PARALLEL: bool = true;
    const PARTITIONED: bool = true;
    const REJECTS: bool = true;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        let formats = self.formats.clone();
        formats.csv.as_ref().map_or(Ok(()), Csv::check).map_err(permanent)?;
        let survey: Survey = Arc::new(move |start, ended| survey::<T>(&formats, start, ended));
        self.source.survey = Some(survey.clone());
        let (shape, policy) = (Shape::of::<T>(), SendWrapper::new(context.error_policy()));
        self.decoder = Some(Decoder { survey, shape, reader: None, policy, tuple: PhantomData });
        self.source.open(context)
    }

    fn next(&mut self, out: &mut Output<T>) -> Result<Next> {
        let (source, decoder) = self.parts();
        source.next(out, |buffer, most, before, out| decoder.take(buffer, most, before, out))
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }

    fn finish(&mut self, out: &mut Output<T>) -> Result<()> {
        let (source, decoder) = self.parts();
        source.finish(out, |buffer, most, before, out| decoder.take(buffer, most, before, out))
    }
}

impl<T: Data> Replayable for Records<T> {
    type Position = LinesPosition;

    fn positions(&mut self) -> Result<Vec<LinesPosition>> {
        Ok(self.source.positions())
    }

    fn resume(&mut self, from: Resume<LinesPosition>, context: &mut Context) -> Result<()> {
        self.source.resume(from, context)
    }

    fn committed(&mut self, positions: Vec<LinesPosition>) -> Result<()> {
        self.source.committed(positions);
        Ok(())
    }
}
