//! Each topology's log: a few files, named by the offsets at which they start. The oldest makes room.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use koel_link::{Channel, Endpoint, Error};
use koel_protocol::{LogChunk, LogRequest, Refusal, Role, TopologyId};

const FILES: usize = 4;
/// About how much is read at once. It is more than the longest line.
const CHUNK: u64 = 256 << 10;

pub struct Log {
    folder: PathBuf,
    file_limit: u64,
    /// The newest file, where it starts and its size.
    open: Option<(File, u64, u64)>,
    failing: bool,
}

/// The starts of the files in `folder`, in order.
fn starts(folder: &Path) -> Vec<u64> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let start =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".log")?.parse().ok();
    let mut starts = Vec::from_iter(entries.filter_map(start));
    starts.sort_unstable();
    starts
}

fn file(folder: &Path, start: u64) -> PathBuf {
    folder.join(format!("{start:016}.log"))
}

impl Log {
    /// The files together stay within `limit` bytes.
    pub fn new(logs: &Path, topology: TopologyId, limit: u64) -> Self {
        Self {
            folder: logs.join(topology.to_string()),
            file_limit: limit / FILES as u64,
            open: None,
            failing: false,
        }
    }

    /// Adds a line from the worker itself.
    pub fn note(&mut self, text: &str) {
        self.append([format!("worker: {text}").as_str()]);
    }

    /// Adds lines, each with the time in front. A log that cannot be written must not stop its runner.
    pub fn append<'a>(&mut self, lines: impl IntoIterator<Item = &'a str>) {
        let (time, mut text) =
            (humantime::format_rfc3339_millis(SystemTime::now()).to_string(), String::new());
        let written = lines.into_iter().try_for_each(|line| {
            if (text.len() + line.len()) as u64 > self.file_limit / 4 {
                self.write(&std::mem::take(&mut text))?;
            }
            text.extend([&time, " ", line, "\n"]);
            Ok(())
        });
        let written = written.and_then(|()| self.write(&text));
        if let Some(error) = written.as_ref().err().filter(|_| !self.failing) {
            tracing::warn!("cannot write the log in {}: {error}", self.folder.display());
        }
        self.failing = written.is_err();
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        let open = |start| {
            fs::create_dir_all(&self.folder)?;
            let open = File::options().create(true).append(true).open(file(&self.folder, start))?;
            open.metadata().map(|metadata| (open, start, metadata.len()))
        };
        let (mut newest, mut start, mut size) = match self.open.take() {
            Some(newest) => newest,
            None => open(starts(&self.folder).pop().unwrap_or(0))?,
        };
        if size > 0 && size + text.len() as u64 > self.file_limit {
            (newest, start, size) = open(start + size)?;
            let old = starts(&self.folder).into_iter().rev().skip(FILES);
            old.into_iter().try_for_each(|start| fs::remove_file(file(&self.folder, start)))?;
        }
        newest.write_all(text.as_bytes())?;
        self.open = Some((newest, start, size + text.len() as u64));
        Ok(())
    }
}

fn read(logs: &Path, &LogRequest { topology, from }: &LogRequest) -> io::Result<LogChunk> {
    let folder = logs.join(topology.to_string());
    let starts = starts(&folder);
    let Some(&start) = starts.iter().rfind(|&&start| start <= from).or(starts.first()) else {
        return Ok(LogChunk::default());
    };
    let (mut open, mut bytes) = (File::open(file(&folder, start))?, Vec::new());
    // An offset past the end is from before the worker's disk was wiped.
    let skipped = Some(from.saturating_sub(start))
        .filter(|&it| open.metadata().is_ok_and(|own| it <= own.len()));
    let skipped = open.seek(SeekFrom::Start(skipped.unwrap_or(0)))?;
    open.take(CHUNK).read_to_end(&mut bytes)?;
    bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    Ok(LogChunk {
        text: String::from_utf8_lossy(&bytes).into(),
        next: start + skipped + bytes.len() as u64,
    })
}

/// Deletes the logs of all but these topologies.
pub fn keep_only(logs: &Path, topologies: &[TopologyId]) {
    for entry in fs::read_dir(logs).into_iter().flatten().flatten() {
        let id = entry.file_name().to_str().and_then(|name| u64::from_str_radix(name, 16).ok());
        if id.is_some_and(|id| !topologies.contains(&TopologyId(id))) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Reads logs out to the master, which is the only caller that a worker has.
pub async fn serve(endpoint: Endpoint, logs: PathBuf) {
    while let Some(incoming) = endpoint.accept().await {
        let logs = logs.clone();
        tokio::spawn(async move {
            let connection = incoming.admit_only(Role::Master).await?;
            while let Ok(channel) = connection.accept().await {
                if let Err(error @ Error::Malformed(_)) = answer(channel, logs.clone()).await {
                    tracing::warn!("refused a request from {}: {error}", connection.address());
                }
            }
            Some(())
        });
    }
}

async fn answer(mut channel: Channel, logs: PathBuf) -> Result<(), Error> {
    let request = channel.reader.receive().await?;
    match tokio::task::spawn_blocking(move || read(&logs, &request))
        .await
        .map_err(io::Error::from)
        .flatten()
    {
        Ok(chunk) => channel.grant(&chunk, &[]).await,
        Err(error) => {
            channel.refuse(&Refusal::Failed(format!("cannot read the log: {error}"))).await
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_keeps_its_latest_lines_within_its_limit_and_reads_on_across_files() {
        let (logs, topology) = (tempfile::tempdir().unwrap(), TopologyId(1));
        let read_on = |from: &mut u64| {
            let chunks = std::iter::repeat_with(|| {
                let chunk = read(logs.path(), &LogRequest { topology, from: *from }).unwrap();
                *from = chunk.next;
                chunk.text
            });
            let text: String = chunks.take_while(|text| !text.is_empty()).collect();
            Vec::from_iter(text.lines().map(|line| line[25..].parse::<u32>().unwrap()))
        };
        let (mut follower, mut followed) = (0, Vec::new());
        for round in 0..100 {
            let lines = Vec::from_iter((0..20).map(|line| (round * 20 + line).to_string()));
            Log::new(logs.path(), topology, 4000).append(lines.iter().map(String::as_str));
            followed.extend(read_on(&mut follower));
        }
        assert!(followed.into_iter().eq(0..2000));
        let kept = read_on(&mut 0);
        assert!(
            (70..=4000 / 30).contains(&kept.len()) && kept.iter().copied().eq(kept[0]..2000),
            "{kept:?}"
        );
        keep_only(logs.path(), &[]);
        assert!(read_on(&mut 0).is_empty());
    }
}
