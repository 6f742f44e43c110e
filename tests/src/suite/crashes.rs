//! Real processes with `--state` that are killed, interrupted, doubled or out of disk.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use koel_rig::{Signal, signal};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tempfile::{TempDir, tempdir};

use super::examples::{example, ranking, seen, with_input};
use super::{files_under, lines_in, wait_until};

/// An input file, a state folder and an output folder.
struct Place(TempDir);

/// Where a kill fell, as the files that it left tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    BeforeFirstCheckpoint,
    DuringCheckpoint,
    BeforeCommit,
}

impl Place {
    fn with(input: &str) -> Self {
        let place = Self(tempdir().unwrap());
        fs::write(place.path("input"), input).unwrap();
        place
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, name: &str, arguments: &str) -> Command {
        let mut command = example(name);
        command.current_dir(self.0.path()).args(["--state", "state"]).args(arguments.split(' '));
        command
    }

    fn manifest(&self) -> Option<(PathBuf, Vec<u8>)> {
        let mut manifests =
            files_under(&self.path("state/manifests")).into_iter().map(|(path, _)| path);
        let newest =
            manifests.rfind(|path| path.extension().is_some_and(|ending| ending == "koel"))?;
        fs::read(&newest).ok().map(|bytes| (newest, bytes))
    }

    fn is_at(&self, moment: Moment) -> bool {
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        let in_manifest = |text: &str| {
            self.manifest()
                .is_some_and(|(_, it)| it.windows(text.len()).any(|part| part == text.as_bytes()))
        };
        match moment {
            Moment::BeforeFirstCheckpoint => self.path("state").exists() && !in_manifest("lines"),
            Moment::DuringCheckpoint => {
                files_under(&self.path("state")).iter().any(|(path, _)| name(path).contains('#'))
                    && in_manifest("lines")
            }
            Moment::BeforeCommit => files_under(&self.path("out"))
                .iter()
                .any(|(path, _)| name(path).ends_with(".tmp") && in_manifest(&name(path))),
        }
    }

    /// Every file with its size and when it was written.
    fn everything(&self) -> Vec<(PathBuf, u64, std::time::SystemTime)> {
        let files = files_under(self.0.path()).into_iter();
        files
            .map(|(path, size)| (path.clone(), size, path.metadata().unwrap().modified().unwrap()))
            .collect()
    }
}

/// Kills the child as soon as `now` holds. Says whether it had ended by then, which must be well.
fn kill_when(mut child: Child, mut now: impl FnMut() -> bool) -> bool {
    while child.try_wait().unwrap().is_none() && !now() {
        std::thread::yield_now();
    }
    child.kill().unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.code().is_none_or(|code| code == 0), "{output:?}");
    output.status.success()
}

/// Kills and resumes `name` until it ends, and all over again until kills have fallen at each
/// moment. `check` is given the output after each kill, and whether it must be complete.
fn kill_again_and_again(name: &str, input: &str, check: impl Fn(&Path, bool)) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let moments = [Moment::BeforeFirstCheckpoint, Moment::DuringCheckpoint, Moment::BeforeCommit];
    let mut hit = BTreeSet::new();
    for round in 0.. {
        assert!(round < 40, "kills fell only at {hit:?}");
        let place = Place::with(input);
        let start = |threads: usize| {
            let flags = format!(
                "input --output out --rate 40000 --checkpoint-interval 20ms --threads {threads}"
            );
            place.command(name, &flags).spawn().unwrap()
        };
        for (kill, threads) in [2, 5, 3].into_iter().cycle().enumerate() {
            let (started, wait) =
                (Instant::now(), Duration::from_millis(random.random_range(0..150)));
            let ended = match kill {
                0..2 => kill_when(start(threads), || place.is_at(moments[kill])),
                2..8 => kill_when(start(threads), || started.elapsed() > wait),
                8..11 => kill_when(start(threads), || place.is_at(Moment::BeforeCommit)),
                _ => kill_when(start(threads), || false),
            };
            check(&place.path("out"), ended);
            if ended {
                break;
            }
            hit.extend(moments.into_iter().filter(|&moment| place.is_at(moment)));
        }
        let before = place.everything();
        let (status, _, said) = seen(start(4).wait_with_output().unwrap());
        assert_eq!((status, said.as_str()), (0, "the run in state has already finished\n"));
        assert_eq!(place.everything(), before);
        assert!(
            files_under(&place.path("out"))
                .iter()
                .all(|(path, _)| path.extension().unwrap() != "tmp")
        );
        if hit.len() == moments.len() {
            break;
        }
    }
}

fn words(lines: u64) -> String {
    (0..lines)
        .map(|line| format!("the w{} é{}\n", line * 7919 % 10_007, "x".repeat(line as usize % 30)))
        .collect()
}

fn sorted_lines(text: &str) -> Vec<String> {
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn word_count_is_exact_after_kills_at_every_moment() {
    let text = words(30_000);
    let expected = sorted_lines(&ranking(&text));
    kill_again_and_again("wordcount", &text, |out, ended| {
        let counts = lines_in(out, "tsv");
        assert!(
            counts.is_sorted_by(|a, b| a < b)
                && counts.iter().all(|line| expected.binary_search(line).is_ok())
        );
        assert!(!ended || counts == expected);
    });
}

#[test]
fn a_streaming_file_sink_holds_every_record_once_after_kills_at_every_moment() {
    let line = |number: i64| {
        if number % 1000 == 0 { format!("x{number}\n") } else { format!("{number}\n") }
    };
    let squares = (0..30_000_i64).filter(|n| n % 1000 != 0).map(|n| format!("{n}\t{}\n", n * n));
    let squares = sorted_lines(&squares.collect::<String>());
    kill_again_and_again("squares", &(0..30_000).map(line).collect::<String>(), |out, ended| {
        let (good, bad) = (lines_in(out, "tsv"), lines_in(out, "rejected"));
        assert!(good.is_sorted_by(|a, b| a < b) && bad.is_sorted_by(|a, b| a < b));
        assert!(!ended || (good == squares && bad.len() == 30));
    });
}

/// Waits until the manifest has changed a few times, so that it holds some progress.
fn wait_for_progress(place: &Place) {
    let mut manifests = BTreeSet::new();
    wait_until(|| {
        manifests.extend(place.manifest().map(|(path, _)| path));
        manifests.len() > 3
    });
}

const SLOWLY: &str = "input --rate 2000 --checkpoint-interval 20ms";

#[test]
fn ctrl_c_stops_without_results_and_a_second_run_is_kept_out_meanwhile() {
    let text = words(200_000);
    let place = Place::with(&text);
    let first = place.command("wordcount", SLOWLY).spawn().unwrap();
    wait_for_progress(&place);
    let refused = (1, String::new(), "error: another run is using the state in state\n".to_owned());
    assert_eq!(seen(place.command("wordcount", "input").output().unwrap()), refused);
    signal(first.id(), Signal::INT);
    let (status, printed, said) = seen(first.wait_with_output().unwrap());
    assert_eq!((status, printed.as_str()), (0, ""));
    assert!(said.contains("stopped at a checkpoint; run again to resume"));
    for said in
        ["resuming from the checkpoint in state\n", "the run in state has already finished\n"]
    {
        let again = seen(place.command("wordcount", "./input").output().unwrap());
        assert_eq!(again, (0, ranking(&text), said.to_owned()));
    }
}

#[test]
fn a_store_that_takes_no_more_leaves_the_last_checkpoint_usable() {
    let text = words(100_000);
    let place = Place::with(&text);
    let wordcount = place.command("wordcount", "input");
    // A limit on the size of files fails a write halfway, as a full disk does, and needs no root.
    let script =
        r#"trap "" XFSZ; ulimit -f 40; exec "$0" "$@" --rate 5000 --checkpoint-interval 20ms"#;
    let mut limited = Command::new("sh");
    limited
        .current_dir(place.0.path())
        .args(["-c", script])
        .arg(wordcount.get_program())
        .args(wordcount.get_args());
    let (status, printed, said) = seen(limited.output().unwrap());
    assert_eq!((status, printed.as_str()), (1, ""));
    let last = said.lines().last().unwrap();
    assert!(
        last.starts_with("error: cannot write state/") && last.contains("File too large"),
        "{said}"
    );
    let resumed = (0, ranking(&text), "resuming from the checkpoint in state\n".to_owned());
    assert_eq!(seen(place.command("wordcount", "input").output().unwrap()), resumed);
}

/// Pipes `text` in, and kills the run when the log has had it all. No checkpoint has.
fn log_and_kill(place: &Place, text: &[u8]) {
    let mut child = place.command("wordcount", "--checkpoint-interval 1h").spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(text).unwrap();
    let end = &text[text.len() - 5..];
    kill_when(child, || {
        let entries = files_under(&place.path("state/logs")).into_iter().map(|(path, _)| path);
        let mut entries = entries.filter(|path| path.extension().unwrap() == "koel");
        entries.any(|path| fs::read(path).unwrap().windows(5).any(|part| part == end))
    });
}

#[test]
fn standard_input_goes_on_after_a_kill_or_is_given_again_from_its_start() {
    let text = words(10_000) + "ended here";
    // The cut is in a word and in a character.
    let (whole, cut) = (format!("{text}é more\n"), text.len() + 1);
    for again in [&whole.as_bytes()[cut..], whole.as_bytes()] {
        let place = Place::with("");
        log_and_kill(&place, &whole.as_bytes()[..cut]);
        let (status, printed, _) =
            seen(with_input(&mut place.command("wordcount", "--threads 3"), again));
        assert_eq!((status, printed), (0, ranking(&whole)));
        assert_eq!(files_under(&place.path("state/logs")), []);
    }
}

#[test]
fn bad_or_ambiguous_standard_input_is_refused_and_spoils_no_later_run() {
    let (place, text) = (Place::with(""), words(300) + "ended here\n");
    log_and_kill(&place, text.as_bytes());
    let attempts = [
        (text.replace("ended", "ENDED").into_bytes(), "does not repeat all"),
        (b"\xff\n".to_vec(), "standard input, line 302"),
    ];
    for (input, message) in attempts {
        let (status, _, said) = seen(with_input(&mut place.command("wordcount", "-"), &input));
        assert!(status == 1 && said.contains(message), "{said}");
    }
    assert_eq!(seen(with_input(&mut place.command("wordcount", "-"), b"")).1, ranking(&text));
}

#[test]
fn stopping_loses_no_byte_of_a_pipe_that_goes_on() {
    let (place, text) = (Place::with(""), words(400_000));
    let (reader, mut writer) = std::io::pipe().unwrap();
    let expected = ranking(&text);
    std::thread::spawn(move || writer.write_all(text.as_bytes()).unwrap());
    let reading = |flags| {
        place.command("wordcount", flags).stdin(reader.try_clone().unwrap()).spawn().unwrap()
    };
    let first = reading("--rate 20000 --checkpoint-interval 20ms");
    wait_for_progress(&place);
    signal(first.id(), Signal::TERM);
    assert_eq!(seen(first.wait_with_output().unwrap()).1, "");
    assert_eq!(seen(reading("-").wait_with_output().unwrap()).1, expected);
}

#[test]
fn ctrl_c_that_also_kills_the_writer_in_a_line_splits_no_word() {
    let (place, text) = (Place::with(""), words(300));
    let mut child =
        place.command("wordcount", "--rate 100 --checkpoint-interval 20ms").spawn().unwrap();
    // The pipe closes in the middle of a character, long before its lines have been emitted.
    let cut = text.match_indices('é').nth(299).unwrap().0 + 1;
    child.stdin.take().unwrap().write_all(&text.as_bytes()[..cut]).unwrap();
    wait_for_progress(&place);
    signal(child.id(), Signal::INT);
    assert_eq!(seen(child.wait_with_output().unwrap()).0, 0);
    assert_eq!(
        seen(with_input(&mut place.command("wordcount", "-"), text.as_bytes())).1,
        ranking(&text)
    );
}

#[test]
fn ctrl_c_finishes_a_run_whose_store_is_in_memory() {
    let mut child = example("wordcount").args(["--state", "memory://"]).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    // More than the pipe and the log hold, so some of it has been counted.
    input.write_all("word\n".repeat(3_000_000).as_bytes()).unwrap();
    signal(child.id(), Signal::INT);
    assert!(seen(child.wait_with_output().unwrap()).1.starts_with("word\t"));
}

#[test]
fn a_logged_line_with_no_newline_is_counted_when_the_resume_is_given_nothing() {
    let (place, text) = (Place::with(""), "one line\nand the last");
    log_and_kill(&place, text.as_bytes());
    assert_eq!(seen(with_input(&mut place.command("wordcount", "-"), b"")).1, ranking(text));
}
