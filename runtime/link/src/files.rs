//! Sends a file in frames, and takes one in only if it has the hash that it should.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use koel_protocol::{FileHash, Upload};
use ring::digest::{Context, SHA256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Channel, Error, Result};

const CHUNK: usize = 1 << 20;

fn finish(hasher: Context) -> FileHash {
    FileHash(hasher.finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))
}

/// The hash of a file. It blocks.
pub fn hash_file(path: &Path) -> io::Result<FileHash> {
    let (mut file, mut hasher) =
        (BufReader::with_capacity(CHUNK, File::open(path)?), Context::new(&SHA256));
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        file.consume(CHUNK);
    }
    Ok(finish(hasher))
}

/// Sends the file at `path`.
pub async fn send_file(channel: &mut Channel, path: &Path) -> Result<()> {
    let unreadable = |error| Error::System(format!("cannot read {}", path.display()), error);
    let (mut file, mut chunk) =
        (tokio::fs::File::open(path).await.map_err(unreadable)?, vec![0; CHUNK]);
    loop {
        let read = file.read(&mut chunk).await.map_err(unreadable)?;
        channel.writer.send_with(&(), &chunk[..read]).await?;
        if read == 0 {
            return Ok(());
        }
    }
}

/// Takes in `file`, and keeps it in `folder` under its hash. Until it is whole and on disk it has a
/// name that starts with a dot.
pub async fn receive_file(channel: &mut Channel, file: &Upload, folder: &Path) -> Result<()> {
    let unwritable = |error| Error::System(format!("cannot write to {}", folder.display()), error);
    let (open, partial) = tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?.into_parts();
    let (mut open, mut hasher, mut size) = (tokio::fs::File::from(open), Context::new(&SHA256), 0);
    while size <= file.size
        && let ((), chunk) = channel.reader.receive_with(CHUNK).await?
        && !chunk.is_empty()
    {
        hasher.update(&chunk);
        size += chunk.len() as u64;
        open.write_all(&chunk).await.map_err(unwritable)?;
    }
    if (size, finish(hasher)) != (file.size, file.hash) {
        let name = file.name.escape_debug();
        return Err(Error::Malformed(format!(
            "`{name}` does not match its hash: it has changed or is damaged"
        )));
    }
    open.flush().await.and(open.sync_all().await).map_err(unwritable)?;
    // A program cannot be started while it is open for writing.
    drop(open);
    partial.persist(folder.join(file.hash.to_string())).map_err(|error| unwritable(error.error))?;
    tokio::fs::File::open(folder).await.map_err(unwritable)?.sync_all().await.map_err(unwritable)
}
