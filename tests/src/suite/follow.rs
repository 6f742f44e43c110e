//! Following files loses and repeats nothing as they grow and are rotated.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use koel::test::Collected;
use koel::{Lines, Run, Topology};
use tempfile::tempdir;

use super::{outcome, wait_until};

struct Following {
    run: Run,
    lines: Collected<String>,
}

impl Following {
    fn start(path: &Path) -> Self {
        let topology = Topology::new().threads(2);
        let lines = topology.spout("lines", Lines::new([path]).follow(true)).collect("out");
        Self { run: topology.start().unwrap(), lines }
    }

    #[track_caller]
    fn expect(&self, expected: &[&str]) {
        self.lines.wait_for(|lines| lines.len() >= expected.len());
        assert_eq!(self.lines.take(), expected);
    }

    fn finish(self) -> Vec<String> {
        self.run.control().finish();
        outcome(self.run).unwrap();
        self.lines.take()
    }
}

fn append(path: &Path, bytes: impl AsRef<[u8]>) {
    OpenOptions::new()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
        .write_all(bytes.as_ref())
        .unwrap();
}

#[test]
fn a_line_waits_for_its_newline_or_the_finish() {
    let folder = tempdir().unwrap();
    let log = folder.path().join("log");
    append(&log, b"one\ncaf\xc3");
    let following = Following::start(&log);
    following.expect(&["one"]);
    append(&log, b"\xa9\nthr");
    following.expect(&["café"]);
    assert_eq!(following.finish(), ["thr"]);
}

#[test]
fn a_renamed_file_is_read_to_its_end_and_not_again() {
    for whole_folder in [false, true] {
        let folder = tempdir().unwrap();
        let (log, old) = (folder.path().join("log"), folder.path().join("log.1"));
        append(&log, "one\n");
        let following = Following::start(if whole_folder { folder.path() } else { &log });
        following.expect(&["one"]);
        fs::rename(&log, &old).unwrap();
        append(&old, "two\n");
        append(&log, "\u{feff}three\n");
        following.expect(&["two", "three"]);
        // Its writer has not moved on yet.
        append(&old, "four\n");
        following.expect(&["four"]);
        assert_eq!(following.finish(), [""; 0]);
    }
}

#[test]
fn a_truncated_file_is_read_from_its_start_even_if_it_has_grown_back() {
    let folder = tempdir().unwrap();
    let log = folder.path().join("log");
    append(&log, "the first\ncut");
    let following = Following::start(&log);
    following.expect(&["the first"]);
    fs::write(&log, "short\n").unwrap();
    following.expect(&["cut", "short"]);
    fs::write(&log, "longer than before\n").unwrap();
    following.expect(&["longer than before"]);
    assert_eq!(following.finish(), [""; 0]);
}

#[test]
fn a_copy_made_before_truncating_is_not_read_again() {
    let folder = tempdir().unwrap();
    let (log, copy) = (folder.path().join("log"), folder.path().join("log.1"));
    append(&log, "one\n");
    let following = Following::start(folder.path());
    following.expect(&["one"]);
    append(&log, "two\n");
    fs::copy(&log, &copy).unwrap();
    fs::write(&log, "three\n").unwrap();
    following.lines.wait_for(|lines| lines.len() >= 2);
    append(&log, "four\n");
    following.lines.wait_for(|lines| lines.contains(&"four".to_owned()));
    let mut lines = following.finish();
    lines.sort();
    assert_eq!(lines, ["four", "three", "two"]);
}

#[test]
fn a_new_file_in_a_folder_is_found() {
    let folder = tempdir().unwrap();
    append(&folder.path().join("b"), "same\n");
    let following = Following::start(folder.path());
    following.expect(&["same"]);
    append(&folder.path().join("a"), "same\n");
    following.expect(&["same"]);
}

#[test]
fn a_new_file_that_repeats_an_old_one_is_no_copy() {
    for whole_folder in [false, true] {
        let folder = tempdir().unwrap();
        let log = folder.path().join("log");
        append(&log, "ping\n".repeat(1000));
        let following = Following::start(if whole_folder { folder.path() } else { &log });
        following.expect(&["ping"; 1000]);
        fs::rename(&log, folder.path().join("log.1")).unwrap();
        // It keeps growing, so a wait for it to settle would never end.
        let mut written = 0;
        let mut read = Vec::new();
        wait_until(|| {
            append(&log, "ping\n");
            written += 1;
            read.extend(following.lines.take());
            !read.is_empty()
        });
        assert!(written < 1000);
        following.expect(&vec!["ping"; written - read.len()]);
    }
}

#[test]
fn archives_and_a_half_written_character_do_not_end_the_run() {
    let folder = tempdir().unwrap();
    append(&folder.path().join("log.2.gz"), b"\x1f\x8b\n");
    append(&folder.path().join("log"), b"one\ncaf\xc3");
    let following = Following::start(folder.path());
    following.expect(&["one"]);
    assert_eq!(following.finish(), ["caf"]);
}
