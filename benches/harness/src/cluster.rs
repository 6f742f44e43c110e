//! Runs that take several processes.

use std::{
    cmp::Reverse,
    collections::HashMap,
    ffi::OsString,
    fs,
    io::{BufRead, BufReader},
    net::TcpListener,
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use koel_rig::{Cluster, Daemon, Host, output_of};
use koel_workloads::Work;

use crate::{
    Outcome,
    expected::Expected,
    statistics::{Measure, Sample},
};

/// How long the input of a failover lasts.
const FAILOVER_SECONDS: usize = 8;

fn start(programs: &Path, hosts: &[Host]) -> Cluster {
    let mut cluster = Cluster::start(programs, hosts[0].clone(), &[]);
    hosts.iter().for_each(|host| cluster.join(host, &["--cores=1"]));
    cluster
}

/// Submits a topology to a new cluster with a worker on each host. Returns its output and its seconds.
pub fn submit(programs: &Path, command: &[OsString], hosts: &[Host]) -> (String, f64) {
    let cluster = start(programs, hosts);
    let mut submit = cluster.koel(&["submit", "--name=row", "--wait"]);
    submit.arg(&command[0]).arg("--").args(&command[1..]);
    let begun = Instant::now();
    (output_of(&mut submit), begun.elapsed().as_secs_f64())
}

/// A TCP address at which a process on `host` can listen.
pub fn free_address(host: &Host) -> Outcome<String> {
    Ok(format!("{}:{}", host.ip, TcpListener::bind("127.0.0.1:0")?.local_addr()?.port()))
}

/// Runs a process on each host. Returns their digests, and the seconds that the slowest reports.
pub fn run_timely(command: &[OsString], hosts: &[Host]) -> Outcome<(String, f64)> {
    let addresses = hosts.iter().map(free_address).collect::<Outcome<Vec<_>>>()?;
    let stdout: String = thread::scope(|scope| {
        let processes = Vec::from_iter(hosts.iter().enumerate().map(|(number, host)| {
            let mut process = host.command(&command[0]);
            process.args(&command[1..]).env("TIMELY_HOSTS", addresses.join(","));
            scope.spawn(move || output_of(process.env("TIMELY_PROCESS", number.to_string())))
        }));
        processes.into_iter().map(|process| process.join().expect("Timely has failed")).collect()
    });
    // Timely also prints each wait for a connection.
    let digests = stdout.split_inclusive('\n').filter(|line| line.starts_with("digest "));
    let seconds = stdout.lines().filter_map(|line| line.strip_prefix("seconds ")?.parse().ok());
    Ok((digests.collect(), seconds.reduce(f64::max).ok_or("Timely did not report its time")?))
}

/// Kills a worker under a running word count, and checks the counts that it ends with.
pub fn fail_over(programs: &Path, work: &Work, expected: &Expected) -> Outcome<Sample> {
    let Work::WordCount(file) = work else { return Err("only word count fails over".into()) };
    let text = fs::read_to_string(file)?;
    let rate = text.lines().count() / FAILOVER_SECONDS;
    let mut cluster = start(programs, &[Host::loopback(), Host::loopback(), Host::loopback()]);
    // A followed line counts only once it has ended.
    let file = cluster.path("text");
    fs::write(&file, text + "\n")?;
    let mut client = cluster.koel(&["submit", "--name=row", "--wait"]);
    client.arg(programs.join("examples/wordcount")).arg("--").arg(file);
    client.args(["--follow", &format!("--rate={rate}")]);
    client.stdout(Stdio::piped());
    let mut client = Daemon::start(client, cluster.path("client.log"));
    let lines = BufReader::new(client.stdout()).lines();
    let tuples = expected.tuples;
    let reader = thread::spawn(move || {
        let (mut counts, mut total, mut arrivals) = (HashMap::<String, u64>::new(), 0, Vec::new());
        for line in lines.map_while(Result::ok) {
            arrivals.push(Instant::now());
            let (word, count) = line.split_once('\t')?;
            let count: u64 = count.parse().ok()?;
            // A count that falls or repeats would have been committed twice.
            let earlier = counts.insert(word.into(), count).unwrap_or(0);
            total += count.checked_sub(earlier).filter(|more| *more > 0)?;
            if total >= tuples {
                break;
            }
        }
        Some((counts, arrivals))
    });

    // Anywhere between two checkpoints.
    thread::sleep(Duration::from_millis(3000 + u64::from(client.pid()) * 389 % 1000));
    let coordinator = cluster.status("row").runners[0].worker.to_string();
    let killed = Instant::now();
    cluster.workers[coordinator[1..].parse::<usize>()?].kill();
    koel_rig::wait_until(|| cluster.master.log().contains("lost worker"));
    let noticed = Instant::now();
    koel_rig::wait_until(|| reader.is_finished());

    let (counts, arrivals) = reader.join().ok().flatten().ok_or("a line is wrong or repeated")?;
    let mut counts = Vec::from_iter(counts);
    counts.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    expected.check(&String::from_iter(counts.iter().map(|(word, n)| format!("{word}\t{n}\n"))))?;
    let resumed = arrivals.into_iter().find(|time| *time > noticed).ok_or("no output followed")?;
    Ok(Sample::with(&[(Measure::Recovery, (resumed - killed).as_secs_f64())]))
}
