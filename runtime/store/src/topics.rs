//! The logs of durable topics. One process has them open.
//!
//! A log is a run of segments, whose names say all but their contents, so that it opens with one
//! listing. A floor says where it starts, and what it must remember of the segments that have gone.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsStr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;

use crate::location::MEMORY;
use crate::objects::Objects;
use crate::{Direct, Error, Result};

const NAMES: &str = "names";
const READERS: &str = "readers";
/// The most topics, and the most patterns that readers have asked for.
const MAX_NAMES: usize = 10_000;
/// How many writers are remembered, of those that have no segment left.
const WRITERS: usize = 10_000;
/// What a segment counts for beside its contents, on a disk and in memory.
const OVERHEAD: [u64; 2] = [4096, 512];

/// How much of each topic is kept. The newest segment stays whatever its size.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Its age.
    pub time: Duration,
    /// Its size.
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { time: Duration::from_secs(24 * 3600), bytes: 1 << 30 }
    }
}

/// Who appends some events, and which of its own they are.
#[derive(Clone, Debug)]
pub struct Stamp {
    /// A number that no other writer has.
    pub writer: u64,
    /// They grow with each append.
    pub events: Range<u64>,
}

/// Logs, each under the name of its topic. Times are since 1970.
pub struct Topics {
    objects: Objects,
    retention: Retention,
    /// A log is read at its first use, and again after a failed write, which may yet have landed.
    logs: Mutex<BTreeMap<String, Arc<Slot>>>,
    readers: Mutex<Vec<String>>,
}

struct Slot(u64, Mutex<Option<Log>>);

#[derive(Default)]
struct Log {
    offsets: Range<u64>,
    segments: VecDeque<Segment>,
    /// Of their contents.
    bytes: u64,
    /// For each writer, where its last segment ends in the log's count and in its own.
    marks: HashMap<u64, (u64, u64)>,
}

#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    events: u64,
    bytes: u64,
    seconds: u64,
    writer: u64,
    mark: u64,
}

impl Segment {
    fn name(self, log: u64) -> String {
        let Self { start, events, bytes, seconds, writer, mark } = self;
        format!("logs/{log}/{start}-{events}-{bytes}-{seconds}-{writer}-{mark}")
    }

    fn named(name: &str) -> Option<Self> {
        let numbers = name.rsplit('/').next()?.split('-').map(|it| it.parse().ok());
        let [start, events, bytes, seconds, writer, mark] =
            numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self { start, events, bytes, seconds, writer, mark })
    }
}

impl Log {
    fn push(&mut self, segment: Segment) {
        self.offsets.end += segment.events;
        self.bytes += segment.bytes;
        self.marks.insert(segment.writer, (self.offsets.end, segment.mark));
        self.segments.push_back(segment);
    }
}

impl Topics {
    /// Opens a folder, a `file://` URL, or `memory://`. A folder is made if need be, and locked.
    pub fn open(location: &OsStr, retention: Retention) -> Result<Self> {
        let direct = Direct::open(location)?;
        let objects = Objects { place: direct.place.clone(), backend: Arc::new(direct) };
        let texts = |folder| -> Result<Vec<_>> {
            let text =
                |name: &str| objects.get(name).map(|it| String::from_utf8_lossy(&it).into_owned());
            objects
                .list(folder)?
                .into_iter()
                .map(|(number, name)| Ok((number, text(&name)?)))
                .collect()
        };
        let logs = texts(NAMES)?
            .into_iter()
            .map(|(log, topic)| (topic, Arc::new(Slot(log, Mutex::default()))));
        let readers = texts(READERS)?.into_iter().map(|(_, pattern)| pattern);
        Ok(Self {
            logs: Mutex::new(logs.collect()),
            readers: Mutex::new(readers.collect()),
            objects,
            retention,
        })
    }

    /// The topics that have ever had an event.
    pub fn names(&self) -> Vec<String> {
        self.logs.lock().keys().cloned().collect()
    }

    /// The patterns that `add_reader` has been given.
    pub fn readers(&self) -> Vec<String> {
        self.readers.lock().clone()
    }

    /// Remembers that someone reads the topics of this pattern.
    pub fn add_reader(&self, pattern: &str) -> Result<()> {
        let mut readers = self.readers.lock();
        if !readers.iter().any(|known| known == pattern) {
            self.enter(READERS, readers.len(), pattern)?;
            readers.push(pattern.into());
        }
        Ok(())
    }

    /// Stores a name, under a number that comes from it.
    fn enter(&self, folder: &str, count: usize, name: &str) -> Result<u64> {
        let number = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
        let created = count < MAX_NAMES
            && self
                .objects
                .create(&format!("{folder}/{number}"), Bytes::copy_from_slice(name.as_bytes()))?;
        if created { Ok(number) } else { Err(Error::Full(name.into(), MAX_NAMES)) }
    }

    /// Durably adds a segment, and returns its offset. A repeat adds nothing, and has none.
    pub fn append(
        &self,
        topic: &str,
        stamp: Stamp,
        contents: Bytes,
        now: Duration,
    ) -> Result<Option<u64>> {
        let mut logs = self.logs.lock();
        if !logs.contains_key(topic) {
            let log = self.enter(NAMES, logs.len(), topic)?;
            logs.insert(topic.into(), Arc::new(Slot(log, Mutex::default())));
        }
        drop(logs);
        self.with(topic, |number, log| {
            let Stamp { writer, events: Range { start, end: mark } } = stamp;
            if log.marks.get(&writer).is_some_and(|(_, last)| *last >= mark) {
                return Ok(None);
            }
            let (events, bytes, seconds) = (mark - start, contents.len() as u64, now.as_secs());
            let segment = Segment { start: log.offsets.end, events, bytes, seconds, writer, mark };
            self.objects.create(&segment.name(number), contents)?;
            log.push(segment);
            self.shorten(number, log, now)?;
            Ok(Some(segment.start))
        })
    }

    /// The offsets of the events that are kept.
    pub fn span(&self, topic: &str) -> Result<Range<u64>> {
        self.with(topic, |_, log| Ok(log.offsets.clone()))
    }

    /// The segment that has this offset, and where it starts.
    pub fn read(&self, topic: &str, offset: u64) -> Result<Option<(u64, Bytes)>> {
        self.with(topic, |number, log| {
            let at = log.segments.partition_point(|it| it.start + it.events <= offset);
            let segment = log.segments.get(at).filter(|it| it.start <= offset);
            segment.map(|it| Ok((it.start, self.objects.get(&it.name(number))?))).transpose()
        })
    }

    /// Removes what has grown too old. A damaged log does not keep it from the others.
    pub fn trim(&self, now: Duration) -> Result<()> {
        let trim = |topic: &String| self.with(topic, |number, log| self.shorten(number, log, now));
        Vec::from_iter(self.names().iter().map(trim)).into_iter().collect()
    }

    fn with<T: Default>(
        &self,
        topic: &str,
        work: impl FnOnce(u64, &mut Log) -> Result<T>,
    ) -> Result<T> {
        let Some(slot) = self.logs.lock().get(topic).cloned() else { return Ok(T::default()) };
        let mut kept = slot.1.lock();
        let mut log = kept.take().map_or_else(|| self.load(slot.0), Ok)?;
        work(slot.0, &mut log).inspect(|_| *kept = Some(log))
    }

    fn load(&self, number: u64) -> Result<Log> {
        let mut log = Log::default();
        if let Some((start, name)) = self.objects.list(&format!("floors/{number}"))?.pop() {
            log.offsets = start..start;
            for mut mark in self.objects.get(&name)?.chunks_exact(24) {
                log.marks.insert(mark.get_u64_le(), (mark.get_u64_le(), mark.get_u64_le()));
            }
        }
        for (start, name) in self.objects.list(&format!("logs/{number}"))? {
            match Segment::named(&name) {
                _ if start < log.offsets.start => self.objects.remove(&name)?,
                Some(segment) if start == log.offsets.end => log.push(segment),
                _ => {
                    return Err(Error::Damaged(
                        self.objects.shown(&name),
                        "the one before it is missing",
                    ));
                }
            }
        }
        Ok(log)
    }

    /// Once it is a sixteenth past a bound it goes back to that, so that floors are written seldom.
    fn shorten(&self, number: u64, log: &mut Log, now: Duration) -> Result<()> {
        let overhead = OVERHEAD[usize::from(self.objects.place == MEMORY)];
        let is_past = |log: &Log, sixteenths: u32| {
            let Retention { time, bytes } = self.retention;
            let age = log
                .segments
                .front()
                .map(|it| now.saturating_sub(Duration::from_secs(it.seconds + 1)));
            age.is_some_and(|age| age > time / 16 * sixteenths)
                || log.segments.len() > 1
                    && log.bytes + log.segments.len() as u64 * overhead
                        > (bytes / 16).saturating_mul(sixteenths.into())
        };
        if !is_past(log, 17) {
            return Ok(());
        }
        let mut gone = Vec::new();
        while is_past(log, 16)
            && let Some(segment) = log.segments.pop_front()
        {
            (log.offsets.start, log.bytes) =
                (segment.start + segment.events, log.bytes - segment.bytes);
            gone.push(segment.name(number));
        }
        let mut marks =
            Vec::from_iter(log.marks.extract_if(|_, (end, _)| *end <= log.offsets.start));
        marks.sort_by_key(|(_, (end, _))| std::cmp::Reverse(*end));
        marks.truncate(WRITERS);
        let floor = marks
            .iter()
            .flat_map(|&(writer, (end, mark))| [writer, end, mark])
            .flat_map(u64::to_le_bytes);
        let folder = format!("floors/{number}");
        gone.extend(self.objects.list(&folder)?.into_iter().map(|(_, name)| name));
        self.objects.create(&format!("{folder}/{}", log.offsets.start), floor.collect())?;
        log.marks.extend(marks);
        gone.iter().try_for_each(|name| self.objects.remove(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(topics: &Topics, writer: u64, events: Range<u64>, seconds: u64) -> Option<u64> {
        let contents = Bytes::from(vec![writer as u8; 1000]);
        topics
            .append("a.é/b", Stamp { writer, events }, contents, Duration::from_secs(seconds))
            .unwrap()
    }

    #[test]
    fn a_repeat_is_dropped_even_when_its_segment_has_gone_and_the_log_is_opened_anew() {
        let folder = tempfile::tempdir().unwrap();
        let retention = Retention { time: Duration::from_secs(100), bytes: 17_000 };
        let open = || Topics::open(folder.path().as_os_str(), retention).unwrap();
        assert_eq!(append(&open(), 1, 0..10, 0), Some(0));
        assert_eq!(
            [0..5, 0..5, 5..6].map(|it| append(&open(), 2, it, 50)),
            [Some(10), None, Some(15)]
        );
        assert_eq!(open().read("a.é/b", 14).unwrap(), Some((10, vec![2; 1000].into())));
        assert_eq!(append(&open(), 3, 0..1, 60), Some(16));
        assert_eq!(open().span("a.é/b").unwrap(), 10..17);
        assert_eq!(open().read("a.é/b", 9).unwrap(), None);
        open().trim(Duration::from_secs(160)).unwrap();
        assert_eq!(open().span("a.é/b").unwrap(), 16..17);
        open().trim(Duration::from_secs(1000)).unwrap();
        assert_eq!(
            [(1, 0..10), (2, 5..6), (2, 6..8)].map(|(by, it)| append(&open(), by, it, 1000)),
            [None, None, Some(17)]
        );
        let files = walkdir::WalkDir::new(folder.path()).into_iter().flatten();
        assert_eq!(files.filter(|it| it.path().extension().is_some()).count(), 3);
    }

    #[test]
    fn a_missing_segment_is_damage_and_no_gap() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Topics::open(folder.path().as_os_str(), Retention::default()).unwrap();
        (0..3).for_each(|at| _ = append(&open(), 1, at..at + 1, 0));
        let mut files = walkdir::WalkDir::new(folder.path()).into_iter().flatten();
        let second = files.find(|it| it.file_name().to_string_lossy().starts_with("1-1-")).unwrap();
        std::fs::remove_file(second.path()).unwrap();
        assert!(
            open().span("a.é/b").unwrap_err().to_string().ends_with("the one before it is missing")
        );
    }
}
