//! The line spout gives the same lines at any parallelism, or says where the input is wrong.

use std::fs;
use std::path::Path;

use koel::{Lines, Topology};
use proptest::prelude::*;
use tempfile::tempdir;

use super::{outcome, seeded};

fn read(path: &Path, threads: usize) -> Result<Vec<String>, String> {
    let topology = Topology::new().threads(threads);
    let lines = topology.spout("lines", Lines::new([path])).collect("out");
    outcome(topology.start().unwrap()).map(|_| lines.take()).map_err(|error| error.to_string())
}

/// Reads `bytes` from a file, whose path is `FILE` in an error.
fn read_bytes(bytes: impl AsRef<[u8]>, threads: usize) -> Result<Vec<String>, String> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("in.txt");
    fs::write(&path, bytes).unwrap();
    read(&path, threads).map_err(|error| error.replace(path.to_str().unwrap(), "FILE"))
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// A file's lines, and the file as someone might have saved them.
fn saved_text() -> impl Strategy<Value = (Vec<String>, String)> {
    let lines =
        prop::collection::vec(prop_oneof![4 => "[a é語]{0,3}", 1 => "[a-z \t]{0,200}"], 0..150);
    (lines, any::<[bool; 3]>()).prop_map(|(lines, [mark, crlf, last_newline])| {
        let newline = if crlf { "\r\n" } else { "\n" };
        let ending = if lines.last().is_some_and(|last| last_newline || last.is_empty()) {
            newline
        } else {
            ""
        };
        let text = format!("{}{}{ending}", if mark { "\u{feff}" } else { "" }, lines.join(newline));
        (lines, text)
    })
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn every_line_comes_once(files in prop::collection::vec(saved_text(), 0..4), threads in 2..12_usize) {
        let folder = tempdir().unwrap();
        for (number, (_, text)) in files.iter().enumerate() {
            fs::write(folder.path().join(number.to_string()), text).unwrap();
        }
        let expected: Vec<_> = files.into_iter().flat_map(|(lines, _)| lines).collect();
        prop_assert_eq!(&read(folder.path(), 1).unwrap(), &expected);
        prop_assert_eq!(sorted(read(folder.path(), threads).unwrap()), sorted(expected));
    }
}

#[test]
fn tiny_files_split_at_every_byte() {
    let cases: [(&str, &[&str]); 7] = [
        ("", &[]),
        ("\u{feff}", &[]),
        ("\n", &[""]),
        ("\u{feff}\n", &[""]),
        ("\u{feff}é\r\nb", &["b", "é"]),
        ("a\n\u{feff}b\n", &["a", "\u{feff}b"]),
        ("\n\na\rb\n", &["", "", "a\rb"]),
    ];
    for (text, expected) in cases {
        for threads in [1, 2, 3, 12] {
            assert_eq!(
                sorted(read_bytes(text, threads).unwrap()),
                expected,
                "{text:?} on {threads} threads"
            );
        }
    }
}

#[test]
fn a_ten_megabyte_line_stays_whole() {
    let long = "é".repeat(5 << 20);
    for threads in [1, 5] {
        assert!(sorted(read_bytes(format!("a\n{long}\nb"), threads).unwrap()) == ["a", "b", &long]);
    }
}

#[test]
fn a_line_past_the_limit_is_named() {
    let limit = "x".repeat(64 << 20);
    assert_eq!(read_bytes(format!("\u{feff}{limit}\r\n"), 1).unwrap()[0].len(), 64 << 20);
    for excess in ["x\n".to_owned(), "x".repeat(1 << 20)] {
        let error = read_bytes(format!("a\nb\n{limit}{excess}"), 2).unwrap_err();
        assert_eq!(
            error,
            "`lines` failed: FILE, line 3, byte offset 4: the line is longer than the limit of 64 MiB"
        );
    }
}

#[test]
fn bytes_that_are_not_text_are_named_at_any_parallelism() {
    let before = "fine\n".repeat(30_000);
    for threads in [1, 2, 5] {
        let error =
            |bad: &[u8]| read_bytes([before.as_bytes(), bad].concat(), threads).unwrap_err();
        assert_eq!(
            error(b"caf\xe9\n"),
            "`lines` failed: FILE, line 30001, byte offset 150003: byte 0xe9 is not UTF-8 text; convert the file to UTF-8"
        );
        assert!(error(b"\ncut \xe8\xaa").contains("line 30002, byte offset 150005: byte 0xe8"));
        assert!(
            error(b"a\0b\0").contains("line 30001, byte offset 150001: a zero byte is not text")
        );
    }
}

#[test]
fn a_missing_file_is_named() {
    let error = read(Path::new("no/such.txt"), 2).unwrap_err();
    assert_eq!(
        error,
        "`lines` failed: cannot read no/such.txt: No such file or directory (os error 2)"
    );
}

#[test]
fn a_folder_is_read_with_its_subfolders_but_not_its_hidden_files() {
    let folder = tempdir().unwrap();
    for name in ["b", "a/deep/c", ".git/d", "a/.e"] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    assert_eq!(read(folder.path(), 1).unwrap(), ["a/deep/c", "b"]);
    assert_eq!(read(&folder.path().join("a/.e"), 1).unwrap(), ["a/.e"]);
    std::os::unix::fs::symlink(folder.path(), folder.path().join("a/loop")).unwrap();
    assert!(
        read(folder.path(), 1)
            .unwrap_err()
            .ends_with("a/loop: a link leads back to a folder above it")
    );
}

#[test]
fn a_file_that_shrinks_while_it_is_read_is_an_error() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("in.txt");
    fs::write(&path, "line\n".repeat(100_000)).unwrap();
    let topology = Topology::new().threads(1);
    topology
        .spout("lines", Lines::new([&path]))
        .for_each("truncate", move |_| Ok(fs::write(&path, "")?));
    assert!(
        super::error(topology)
            .ends_with("in.txt shrank from 500000 to 0 bytes while it was being read")
    );
}

#[test]
fn the_rate_caps_all_executors_together() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("in.txt"), "line\n".repeat(201)).unwrap();
    let topology = Topology::new().threads(4);
    topology.spout("lines", Lines::new([folder.path()]).rate(1000.0));
    let report = super::run(topology);
    assert_eq!(report.emitted["lines"], 201);
    assert!(report.elapsed.as_millis() >= 200);
}
