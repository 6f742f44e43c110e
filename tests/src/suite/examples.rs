//! The examples as real processes: their flags, output, signals and exit status.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::Once;

use koel_rig::{Signal, signal};
use tempfile::tempdir;

use super::wait_until;

/// The folder with Koel's binaries, and below it the examples. They are built at the first call.
pub fn programs() -> PathBuf {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        let mut build = Command::new(env!("CARGO"));
        build
            .args([
                "build",
                "--quiet",
                "--workspace",
                "--examples",
                "--features=koel-tests/fixture",
            ])
            .args(["--bin=koel", "--bin=koel-master", "--bin=koel-worker", "--bin=workloads"])
            .args(["--bin=nexmark", "--bin=top-words", "--bin=drone-cargo"])
            .args((!cfg!(debug_assertions)).then_some("--release"));
        assert!(build.status().unwrap().success());
    });
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// The binary of an example, or of one of the whole topologies.
pub fn program(name: &str) -> PathBuf {
    Some(programs().join("examples").join(name))
        .filter(|it| it.exists())
        .unwrap_or(programs().join(name))
}

pub fn example(name: &str) -> Command {
    let mut command = Command::new(program(name));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn with_input(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

/// The exit status, standard output and standard error.
pub fn seen(output: Output) -> (i32, String, String) {
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// What `wordcount` should print, counted a byte at a time.
pub fn ranking(text: &str) -> String {
    let mut counts = HashMap::<_, u64>::new();
    for word in
        text.as_bytes().split(|byte| b" \t\n\r\x0c".contains(byte)).filter(|word| !word.is_empty())
    {
        *counts.entry(word).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(word, count)| (std::cmp::Reverse(count), word));
    counts
        .iter()
        .map(|(word, count)| format!("{}\t{count}\n", str::from_utf8(word).unwrap()))
        .collect()
}

fn check_every_way_to_count(text: &str) {
    let folder = tempdir().unwrap();
    let file = folder.path().join("in.txt");
    fs::write(&file, text).unwrap();
    let expected = (0, ranking(text), String::new());
    for threads in ["1", "2", "5"] {
        let wordcount = || {
            let mut command = example("wordcount");
            command.args(["--threads", threads]);
            command
        };
        assert!(
            seen(wordcount().arg(&file).output().unwrap()) == expected,
            "a file on {threads} threads"
        );
        assert!(
            seen(with_input(&mut wordcount(), text.as_bytes())) == expected,
            "a pipe on {threads} threads"
        );

        let out = folder.path().join(threads);
        assert_eq!(
            seen(wordcount().arg(&file).arg("--output").arg(&out).output().unwrap()),
            (0, String::new(), String::new())
        );
        let parts = fs::read_dir(out).unwrap().map(|entry| entry.unwrap().path());
        let written: String = parts
            .inspect(|path| assert_eq!(path.extension().unwrap(), "tsv"))
            .map(|path| fs::read_to_string(path).unwrap())
            .collect();
        let [mut written, mut wanted] =
            [&written, &expected.1].map(|text| Vec::from_iter(text.lines()));
        written.sort_unstable();
        wanted.sort_unstable();
        assert!(written == wanted, "a folder on {threads} threads");
    }
}

#[test]
fn wordcount_matches_an_independent_count() {
    let word = |n: u64| {
        format!(
            "{}{}",
            ["a", "Ä", "語", "a-rather-long-word-"][(n % 4) as usize],
            n * n % 9973 / (n % 7 + 1)
        )
    };
    let text: String = (0..60_000)
        .map(|n| word(n) + [" ", "\t", "\r\n", "  ", "\n\n", "\u{a0}"][(n % 6) as usize])
        .collect();
    check_every_way_to_count(&text);
    check_every_way_to_count("");
}

#[test]
#[ignore = "needs Debian's dict-gcide"]
fn wordcount_matches_an_independent_count_of_a_dictionary() {
    let mut latin1 = Vec::new();
    flate2::read::GzDecoder::new(File::open("/usr/share/dictd/gcide.dict.dz").unwrap())
        .read_to_end(&mut latin1)
        .unwrap();
    check_every_way_to_count(&latin1.into_iter().map(char::from).collect::<String>());
}

#[test]
fn bad_input_gives_one_line_and_no_counts() {
    let message = "error: `lines` failed: standard input, line 2, byte offset 6: byte 0xff is not UTF-8 text; convert the file to UTF-8\n";
    assert_eq!(
        seen(with_input(&mut example("wordcount"), b"fine\nx\xff\n")),
        (1, String::new(), message.to_owned())
    );
}

#[test]
fn bad_flags_are_refused() {
    for (flag, cause) in [
        ("--threads=0", "--threads"),
        ("--rate=0", "above zero"),
        ("--rate=NaN", "above zero"),
        ("nothing.txt", "nothing.txt"),
    ] {
        let (status, counts, message) = seen(example("wordcount").arg(flag).output().unwrap());
        assert!(status != 0 && counts.is_empty() && message.contains(cause), "{flag}: {message}");
    }
}

#[test]
fn help_shows_the_programs_flags_and_the_standard_ones() {
    let (_, help, _) = seen(example("wordcount").arg("--help").output().unwrap());
    assert!(
        help.starts_with("Counts the words")
            && help.contains("--follow")
            && help.contains("--threads <N>"),
        "{help}"
    );
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    for flags in [&[][..], &["--follow"]] {
        let mut child = example("wordcount").args(flags).spawn().unwrap();
        drop(child.stdout.take());
        let mut input = child.stdin.take();
        input.as_mut().unwrap().write_all(b"some words\n").unwrap();
        // Running counts must end even though the input stays open.
        input.take_if(|_| flags.is_empty());
        assert_eq!(seen(child.wait_with_output().unwrap()), (0, String::new(), String::new()));
    }
}

#[test]
fn follow_reports_running_counts_until_it_is_interrupted() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    let mut log = File::create(&path).unwrap();
    let mut child = example("wordcount").arg(&path).arg("--follow").spawn().unwrap();
    let mut counts = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    for (text, count) in [("koel\n", "koel\t1"), ("koel koel\nlast", "koel\t3")] {
        log.write_all(text.as_bytes()).unwrap();
        assert_eq!(counts.next().unwrap(), count);
    }
    signal(child.id(), Signal::INT);
    assert_eq!(Vec::from_iter(counts), ["last\t1"]);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_signal_finishes_the_run_with_its_results() {
    for name in [Signal::INT, Signal::TERM] {
        let mut child = example("wordcount").spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        // More than the pipe and the spout can hold, so some of it has been counted.
        input.write_all("koel\n".repeat(400_000).as_bytes()).unwrap();
        signal(child.id(), name);
        let (status, counts, _) = seen(child.wait_with_output().unwrap());
        assert!(status == 0 && counts.starts_with("koel\t"), "{status} {counts}");
    }
}

#[test]
fn a_second_signal_ends_a_run_that_cannot_finish() {
    let mut child = example("wordcount").spawn().unwrap();
    let words: String = (0..100_000).map(|word| format!("{word}\n")).collect();
    child.stdin.take().unwrap().write_all(words.as_bytes()).unwrap();
    // The report has begun, and fills the pipe.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    wait_until(|| {
        signal(child.id(), Signal::INT);
        child.try_wait().unwrap().is_some()
    });
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn primes_lists_the_primes_and_reports_its_counter() {
    for threads in ["1", "3", "40"] {
        let output = example("primes").args(["30", "--threads", threads]).output().unwrap();
        assert_eq!(
            seen(output),
            (0, "2\n3\n5\n7\n11\n13\n17\n19\n23\n29\n".to_owned(), "primes found: 10\n".to_owned())
        );
    }
}

#[test]
fn following_the_output_folder_is_refused() {
    let folder = tempdir().unwrap();
    let output = example("wordcount")
        .args([".", "--follow", "--output", "new/out"])
        .current_dir(&folder)
        .output();
    let (status, _, message) = seen(output.unwrap());
    assert!(status == 1 && message.contains("is inside the input folder"), "{message}");
}

#[test]
#[ignore = "needs util-linux's `script` for a terminal"]
fn a_long_run_shows_progress_on_a_terminal() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("in.txt"), "koel\n".repeat(100_000)).unwrap();
    let command =
        format!("stty cols 100; {:?} in.txt --rate 40000", example("wordcount").get_program());
    let output = Command::new("script")
        .args(["-qec", &command, "/dev/null"])
        .env("TERM", "xterm")
        .current_dir(&folder)
        .output();
    let (status, screen, _) = seen(output.unwrap());
    assert!(status == 0 && screen.contains("% of 488.28 KiB") && screen.contains("/s"), "{screen}");
    assert!(screen.contains("koel\t100000"), "{screen}");
}
