//! Finds followed files again at a resume. They may have been rotated, by renaming or by copying
//! and any number of times, while nothing was following them.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};

use super::listing::identity;
use super::source::Position;
use super::tail::{Bookmark, Tail, file_id, is_named_after, nanoseconds};

/// Takes `tails`, the files now under `root`, to where they were, and adds those that have left it.
pub(super) fn resume(
    root: &Path,
    tails: &mut Vec<Tail>,
    saved: &[Position],
    now: Instant,
) -> Result<()> {
    let root = identity(root);
    let bookmarks = saved.iter().filter_map(|position| match position {
        Position::Followed(bookmark) if identity(bookmark.root.path()) == root => Some(bookmark),
        _ => None,
    });
    let known: HashMap<_, _> = tails.iter().enumerate().map(|(at, tail)| (tail.id, at)).collect();
    let mut moved = Vec::new();
    for bookmark in bookmarks.clone() {
        if !known.get(&bookmark.id).map_or(Ok(false), |&at| tails[at].go_to(bookmark))? {
            moved.push(bookmark);
        }
    }
    let mut older = Vec::new();
    for bookmark in moved {
        let (path, found) = (bookmark.path.path(), find(bookmark, tails, now)?);
        if found.is_none() && bookmark.position > 0 {
            ensure!(
                !path.exists(),
                "{} has been replaced or shortened since the checkpoint, and no file beside it has what it held (to go on without the rest of that, move the new file away for one run)",
                path.display()
            );
            tracing::warn!(
                "{} has gone since the checkpoint, with any lines that were not read",
                path.display()
            );
        }
        older.extend(found);
    }
    // In a followed folder, files that came and were rotated meanwhile have been listed like any other.
    let last_seen = bookmarks.map(|bookmark| bookmark.modified).max().filter(|_| !root.is_dir());
    for path in last_seen.map(|time| rotated_since(&root, time)).unwrap_or_default() {
        let mut tail = Tail::open(path.into(), now)?;
        tail.measure(now)?;
        // A copy whose original was not truncated has nothing of its own.
        let mut known = false;
        for other in older.iter().chain(&*tails) {
            known |= other.id == tail.id || tail.starts_like(other)?;
        }
        older.extend((!known).then_some(tail));
    }
    tails.splice(..0, older);
    Ok(())
}

/// The files in the same folder as `path`.
fn beside(path: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let entries = path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
    let paths = entries.flatten().map(|entry| entry.path());
    paths.filter_map(|path| fs::metadata(&path).ok().filter(Metadata::is_file).map(|it| (path, it)))
}

/// The file that `bookmark` was in or was copied to, at that place. It is taken out of `tails`.
fn find(bookmark: &Bookmark, tails: &mut Vec<Tail>, now: Instant) -> Result<Option<Tail>> {
    let path = identity(bookmark.path.path());
    for (other, metadata) in beside(&path) {
        // Where nothing had been read, any contents would match.
        let named = bookmark.position > 0 && (other == path || is_named_after(&other, &path));
        let id = file_id(&metadata);
        if id != bookmark.id && !named {
            continue;
        }
        if let Some(at) = tails.iter().position(|tail| tail.id == id) {
            if tails[at].go_to(bookmark)? {
                return Ok(Some(tails.remove(at)));
            }
        } else {
            let mut tail = Tail::open(other.into(), now)?;
            if tail.go_to(bookmark)? {
                return Ok(Some(tail));
            }
        }
    }
    Ok(None)
}

/// The files such as `app.log.1` or `app.log-20270102` that were made after `time`, oldest first.
fn rotated_since(log: &Path, time: u128) -> Vec<PathBuf> {
    let numbered = |path: &Path| {
        let rest =
            path.as_os_str().as_encoded_bytes().strip_prefix(log.as_os_str().as_encoded_bytes());
        matches!(rest, Some([b'.' | b'-', rest @ ..]) if rest.iter().all(|byte| b"0123456789-_".contains(byte)))
    };
    let made =
        |metadata: Metadata| metadata.created().or(metadata.modified()).map_or(0, nanoseconds);
    let rotated = beside(log).filter(|(path, _)| numbered(path)).map(|(path, it)| (made(it), path));
    let mut rotated: Vec<_> = rotated.filter(|(made, _)| *made > time).collect();
    rotated.sort();
    rotated.into_iter().map(|(_, path)| path).collect()
}
