//! Takes a runner's standard error to its log, and its standard output to the master.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use koel_protocol::{Mark, Request, TopologyId};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Notify, watch};

use crate::Site;
use crate::logs::Log;
use crate::redaction::Redaction;

const BLOCK: usize = 64 << 10;
/// A longer line of the log is cut.
const LONGEST_LINE: usize = 16 << 10;
/// How many lines of the log go into the message about a crash, and how much of each.
const LAST_LINES: usize = 12;
const SHOWN: usize = 300;
/// Past this much output that the master has not taken, the runner's writes wait.
const BACKLOG: usize = 64 << 20;
const PIECE: usize = 1 << 20;

/// Reads once, and says whether the pipe goes on. A daemon that the runner left behind could keep
/// it open for ever, so it also ends with the first pause after the runner's `life`.
async fn fill(
    pipe: &mut (impl AsyncRead + Unpin),
    life: &mut watch::Receiver<()>,
    bytes: &mut Vec<u8>,
) -> bool {
    bytes.reserve(BLOCK);
    let abandoned = async {
        let _ = life.changed().await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    tokio::select! {
        biased;
        read = pipe.read_buf(bytes) => matches!(read, Ok(1..)),
        () = abandoned => false,
    }
}

/// Returns the last few lines.
pub async fn record(
    mut pipe: impl AsyncRead + Unpin,
    mut life: watch::Receiver<()>,
    log: Rc<RefCell<Log>>,
    redaction: Rc<Redaction>,
) -> String {
    let (mut unread, mut last, mut open) = (Vec::new(), VecDeque::new(), true);
    while open {
        open = fill(&mut pipe, &mut life, &mut unread).await;
        let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let whole = if open { whole } else { unread.len() };
        let text = String::from_utf8_lossy(&unread[..whole]);
        let lines = Vec::from_iter(text.lines().map(|line| redaction.cut(line, LONGEST_LINE)));
        log.borrow_mut().append(lines.iter().map(String::as_str));
        last.extend(lines.into_iter().filter(|line| !line.is_empty()));
        last.drain(..last.len().saturating_sub(LAST_LINES));
        unread.drain(..whole);
        // Enough of an endless line is kept to know a secret that the cut would split.
        unread.truncate(LONGEST_LINE + redaction.longest() + 1);
    }
    Vec::from_iter(last.iter().map(|line| format!("{line:.SHOWN$}"))).join("\n")
}

/// Passes on whole lines, so that those of two runners do not mix. Returns when the master has all.
pub async fn relay(
    mut pipe: impl AsyncRead + Unpin,
    mut life: watch::Receiver<()>,
    site: Arc<Site>,
    topology: TopologyId,
) {
    let (backlog, open) = (RefCell::new(Vec::new()), Cell::new(true));
    let (filled, drained) = (Notify::new(), Notify::new());
    let reading = async {
        let mut block = Vec::new();
        while open.get() {
            open.set(fill(&mut pipe, &mut life, &mut block).await);
            backlog.borrow_mut().append(&mut block);
            filled.notify_one();
            while backlog.borrow().len() > BACKLOG {
                drained.notified().await;
            }
        }
    };
    let sending = async {
        let mut mark = Mark { writer: format!("{:x}", rand::random::<u128>()), number: 0 };
        while open.get() || !backlog.borrow().is_empty() {
            let piece = take_lines(&mut backlog.borrow_mut(), open.get());
            drained.notify_one();
            if piece.is_empty() {
                filled.notified().await;
                continue;
            }
            mark.number += 1;
            if let Err(error) = site
                .master
                .persist::<()>(&Request::Print(topology, None, mark.clone()), &piece, |_| ())
                .await
            {
                tracing::warn!("{} bytes of a runner's output are lost: {error}", piece.len());
            }
        }
    };
    tokio::join!(reading, sending);
}

fn take_lines(backlog: &mut Vec<u8>, open: bool) -> Vec<u8> {
    let is_end = |&byte: &u8| byte == b'\n';
    let (first, rest) = backlog.split_at(backlog.len().min(PIECE));
    let end =
        first.iter().rposition(is_end).or_else(|| Some(PIECE + rest.iter().position(is_end)?));
    let unfinished = if open && backlog.len() <= BACKLOG { 0 } else { backlog.len() };
    backlog.drain(..end.map_or(unfinished, |end| end + 1)).collect()
}
