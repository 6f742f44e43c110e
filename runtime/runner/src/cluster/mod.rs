//! A runner in a cluster: it takes its orders from the worker that started it, keeps its
//! checkpoints with the master, and sends tuples straight to the topology's other runners.

mod gathering;
mod master;
mod reports;
mod session;
mod sightings;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::{env, hint, process};

use anyhow::{Context, Result, bail};
use koel_engine::{MAX_PARALLELISM, Plan, Run, RunError, Settings};
use koel_link::{Endpoint, Reader, Writer, holder_in};
use koel_protocol::{Launch, ToRunner, VERSIONS, Wish};
use rustix::process::{Signal, kill_current_process_group, set_parent_process_death_signal};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::runtime::{Builder, Handle};

use self::gathering::{Membership, Node};
use self::master::Master;
use self::reports::Reports;
use crate::{Options, mesh, store};

/// By this `koel submit` knows a topology without running it. See `RUNNER_MARK_REVERSED`.
static MARK: &str = "\0Koel runner, protocol 1\0";

/// A process is a runner of one topology for all its life, and has one standard output.
pub(crate) static MASTER: OnceLock<Arc<Master>> = OnceLock::new();

/// The name of the worker's socket, if a worker has started this process and not just an ancestor.
pub(crate) fn summons() -> Option<String> {
    hint::black_box(MARK);
    let summons = env::var(Launch::VARIABLE).ok()?;
    let (worker, socket) = summons.split_once(':')?;
    (worker.parse() == Ok(std::os::unix::process::parent_id())).then(|| socket.to_owned())
}

/// Runs `work` on the thread of the links, and blocks until it is done. The caller may be inside tokio.
fn wait<T: Send + 'static>(links: &Handle, work: impl Future<Output = T> + Send + 'static) -> T {
    let (done, result) = std::sync::mpsc::sync_channel(1);
    links.spawn(async move { done.send(work.await) });
    result.recv().expect("the links' thread lasts as long as the process")
}

pub(crate) fn run(
    socket: &str,
    plan: Plan,
    settings: Settings,
    options: Options,
) -> Result<ExitCode> {
    let socket =
        SocketAddr::from_abstract_name(socket).and_then(|it| UnixStream::connect_addr(&it));
    let socket = socket.context("cannot reach the worker")?;
    // User code never runs here, so it cannot hold up a packet or a report.
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let links = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("koel-links".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    let (launch, endpoint, reader, writer) = wait(&links, greet(socket))?;

    for (flag, is_given) in
        [("state", options.state.is_some()), ("topics", options.topics.is_some())]
    {
        if is_given {
            tracing::warn!(
                "`--{flag}` has no effect on a cluster, where the master keeps the {flag}"
            );
        }
    }
    let worker = holder_in(&launch.credentials).context("the certificate names no worker")?;
    mesh::OF_CLUSTER.get_or_init(|| {
        let broker = (worker.id, launch.broker.clone());
        koel_mesh::Client::of_runner(endpoint.clone(), launch.master.clone(), broker, links.clone())
    });
    let master =
        MASTER.get_or_init(|| Arc::new(Master::new(&launch, endpoint.clone(), links.clone())));
    let store =
        Some(store::bridge(koel_store::Store::on("the master's store".into(), master.clone())));
    let parallelism = Some(options.threads.unwrap_or(launch.parallelism as usize));
    let mut settings =
        options.apply_on(launch.threads as usize, Settings { store, parallelism, ..settings });
    settings.threads = settings.threads.min(launch.threads as usize).clamp(1, MAX_PARALLELISM);
    let port = endpoint.address().context("the socket has no address")?.port();

    let (node, plan) =
        (Node::start(launch.runner, endpoint, master.clone(), links.clone()), Arc::new(plan));
    let run = Run::join(plan.clone(), settings.clone(), Arc::new(Membership(node.clone())))?;
    let reports = Arc::new(Reports { writer: writer.into(), node: node.clone(), plan, settings });
    let (control, its_reports) = (run.control(), reports.clone());
    links.spawn(async move {
        let _gone = its_reports.attend(port, reader, control).await;
        // No runner, and nothing that it has started, outlives its worker.
        let _ = kill_current_process_group(Signal::KILL);
        process::exit(1);
    });
    // Until now the worker's death would have killed just this process. Now it need only wake it.
    set_parent_process_death_signal(Some(Signal::CONT))?;
    let outcome = run.wait();
    wait(&links, async move { reports.send().await })?;
    match (outcome, node.direction.borrow().wish) {
        (_, Wish::Exit { failed }) => {
            Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
        }
        (outcome, _) => Err(outcome.err().unwrap_or(RunError::Lost).into()),
    }
}

async fn greet(
    socket: UnixStream,
) -> Result<(Box<Launch>, Endpoint, Reader<OwnedReadHalf>, Writer<OwnedWriteHalf>)> {
    socket.set_nonblocking(true)?;
    let (reader, writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
    let (mut reader, mut writer) = (Reader::new(reader), Writer(writer));
    writer.send(&VERSIONS).await?;
    VERSIONS.agree(reader.receive().await?).map_err(anyhow::Error::msg)?;
    let ToRunner::Launch(launch) = reader.receive().await? else {
        bail!("the worker spoke out of turn")
    };
    let endpoint =
        Endpoint::listen((launch.bind, 0).into(), &launch.credentials, launch.ports.clone())?;
    Ok((launch, endpoint, reader, writer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_has_the_newest_version() {
        let start: String = koel_protocol::RUNNER_MARK_REVERSED.chars().rev().collect();
        assert_eq!(MARK, format!("{start}{}\0", VERSIONS.newest));
    }
}
