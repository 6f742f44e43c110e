//! The `readings` example as a real process.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;

use koel::Timestamp;
use koel_rig::{Signal, signal};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

use super::examples::{example, seen, with_input};
use super::records::gzip;
use super::wait_until;

const HEADER: &str = "window_start,sensor,count,min,max,mean\n";
const START: i64 = 1_798_884_000;

fn readings(folder: &Path, arguments: &str) -> Command {
    let mut command = example("readings");
    command.current_dir(folder).args(["--window", "60s", "--lateness", "10s"]);
    command.args(arguments.split(' '));
    command
}

/// An input whose disorder is within the lateness but for some rows that are far behind, what
/// should be printed, and those late rows.
fn sample(rows: i64) -> (String, String, Vec<String>) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut input, mut late) = ("time,sensor,value\n".to_owned(), Vec::new());
    let mut windows = BTreeMap::<_, Vec<f64>>::new();
    for row in 0..rows {
        let is_late = row % 20 == 19;
        let time = START + row - if is_late { 200 } else { random.random_range(0..=10) };
        // Sums of these values are exact in any order.
        let (sensor, value) =
            (random.random_range(0..7), f64::from(random.random_range(-3200..3200)) / 64.0);
        let line = format!("{},s{sensor},{value:?}", Timestamp::from_secs(time));
        input += &format!("{line}\n");
        match is_late {
            true => late.push(line),
            false => windows.entry((time - time % 60, sensor)).or_default().push(value),
        }
    }
    let rows = windows.into_iter().map(|((start, sensor), values)| {
        let of = |fold: fn(f64, f64) -> f64| values.iter().copied().reduce(fold).unwrap();
        let (count, min, max) = (values.len(), of(f64::min), of(f64::max));
        let (start, mean) = (Timestamp::from_secs(start), of(|a, b| a + b) / count as f64);
        format!("{start},s{sensor},{count},{min:?},{max:?},{mean:?}\n")
    });
    late.sort();
    (input, HEADER.to_owned() + &String::from_iter(rows), late)
}

/// The sorted rows below the header.
fn late_rows(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let rows = text.strip_prefix("time,sensor,value\n").unwrap().lines();
    let mut rows = Vec::from_iter(rows.map(String::from));
    rows.sort();
    rows
}

#[test]
fn the_output_is_the_same_at_any_thread_count_from_a_file_or_a_pipe() {
    let (folder, (input, output, late)) = (tempdir().unwrap(), sample(4000));
    fs::write(folder.path().join("in"), &input).unwrap();
    let runs = [
        ("in --threads 1", vec![]),
        ("in --threads 5 --rate 40000", vec![]),
        ("- --threads 3", gzip(&input)),
        ("- --threads 2 --state state", input.trim_end().into()),
    ];
    for (number, (arguments, piped)) in runs.into_iter().enumerate() {
        let mut command = readings(folder.path(), &format!("{arguments} --late {number}"));
        let (status, printed, errors) = seen(with_input(&mut command, &piped));
        assert!(status == 0 && printed == output, "{arguments}: {errors}");
        assert_eq!(late_rows(&folder.path().join(number.to_string())), late);
    }
}

#[test]
fn kills_and_a_stop_leave_each_late_row_once_and_lose_no_window() {
    let (folder, (input, output, late)) = (tempdir().unwrap(), sample(8000));
    fs::write(folder.path().join("in"), gzip(input)).unwrap();
    let file = folder.path().join("late");
    let length = || fs::metadata(&file).map_or(0, |metadata| metadata.len());
    let mut printed = String::new();
    for (round, threads) in [2, 5, 1, 3, 4].into_iter().enumerate() {
        let flags = "in --late late --state state --checkpoint-interval 10ms --rate 8000";
        let before = length();
        let mut child =
            readings(folder.path(), &format!("{flags} --threads {threads}")).spawn().unwrap();
        if round < 4 {
            wait_until(|| length() > before + 500 || child.try_wait().unwrap().is_some());
        }
        if round < 4 && child.try_wait().unwrap().is_none() {
            signal(child.id(), if round == 0 { Signal::INT } else { Signal::KILL });
        }
        let ended = child.wait_with_output().unwrap();
        assert!(ended.status.code().is_none_or(|code| code == 0), "{ended:?}");
        printed += str::from_utf8(&ended.stdout).unwrap();
    }
    assert_eq!(late_rows(&file), late);
    // A kill just after printing has the resume print that checkpoint's rows again.
    let mut known = std::collections::HashSet::new();
    assert_eq!(printed.matches(HEADER).count(), 1);
    assert!(printed.lines().filter(|line| known.insert(*line)).eq(output.lines()));
}

#[test]
fn each_file_of_a_folder_has_its_own_clock() {
    let folder = tempdir().unwrap();
    for (name, hour) in [("a", 12), ("b", 10), ("c", 11)] {
        let row = |minute| {
            format!(r#"{{"time":"2027-01-02T{hour}:0{minute}:00Z","sensor":"{name}","value":1}}"#)
        };
        fs::write(folder.path().join(name), [row(0), row(5)].join("\n")).unwrap();
    }
    for threads in [1, 2] {
        let mut command = readings(folder.path(), &format!(". --threads {threads}"));
        let (status, printed, errors) = seen(command.output().unwrap());
        let sensors = String::from_iter(printed.lines().skip(1).map(|line| &line[21..22]));
        assert_eq!((status, &*sensors), (0, "bbccaa"), "{errors}");
    }
}

#[test]
fn a_window_is_printed_while_the_pipe_is_open() {
    let mut child = readings(Path::new("."), "- --threads 3").spawn().unwrap();
    let rows = "time;sensor;value\n2027-01-02T10:00:00Z;=a;-3,5\n2027-01-02T10:01:11Z;b;1\n";
    child.stdin.as_mut().unwrap().write_all(rows.as_bytes()).unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.nth(1).unwrap().unwrap(), "2027-01-02T10:00:00Z,'=a,1,-3.5,-3.5,-3.5");
    drop(child.stdin.take());
    assert_eq!(lines.count(), 1);
    assert!(child.wait().unwrap().success());
}

#[test]
fn no_rows_give_the_header_and_a_bad_or_late_row_stops_the_run() {
    let run = |rows: &str| {
        let input = format!("time,sensor,value\n{rows}");
        seen(with_input(&mut readings(Path::new("."), "- --threads 3"), input.as_bytes()))
    };
    assert_eq!(run(""), (0, HEADER.into(), String::new()));
    let cases = [
        (
            "2027-01-02T10:00:00Z,a,NaN\n",
            "standard input, line 2: field `value`: NaN is not a finite",
        ),
        ("2027-01-02T10:00:00Z,a,1e999\n", "field `value`: inf is not a finite"),
        ("2027-01-02 10:00:00,a,1\n", "field `time`: \"2027-01-02 10:00:00\" has no time zone"),
        ("2027-01-02T10:05:00Z,a,1\n2027-01-02T10:00:00Z,a,1\n", "late"),
    ];
    for (rows, expected) in cases {
        let (status, _, errors) = run(rows);
        assert!(status == 1 && errors.contains(expected), "{errors}");
    }
}
