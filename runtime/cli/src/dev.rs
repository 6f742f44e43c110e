//! `koel dev`: a master and some workers on loopback, as threads of one process.

use std::ffi::OsStr;
use std::path::{self, PathBuf};
use std::thread;

use anyhow::{Context, Result};
use clap::Parser;
use koel_balancer::Method;
use tokio::sync::{mpsc, watch};

use crate::{daemon, master, text, worker};

#[derive(clap::Args)]
pub struct Args {
    /// How many workers to start
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=64))]
    workers: u8,
    /// Keep the cluster's state here, for the next time [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// How executors are placed: cuckoo, paper or round-robin
    #[arg(long, value_name = "NAME", default_value_t)]
    balancer: Method,
}

/// What a daemon's thread says.
enum News {
    /// It is ready. The master gives its address.
    Ready(String),
    Ended(Result<()>),
}

/// A daemon's settings, as these flags and their defaults give them.
fn flags<A: Parser>(flags: &[(&str, &dyn AsRef<OsStr>)]) -> Result<A> {
    let words = flags.iter().flat_map(|(flag, value)| [flag.as_ref(), value.as_ref()]);
    Ok(A::try_parse_from([OsStr::new("")].into_iter().chain(words))?)
}

pub async fn run(args: Args) -> Result<()> {
    daemon::log_to_stderr();
    let temporary = args
        .data
        .is_none()
        .then(|| tempfile::Builder::new().prefix("koel-dev-").tempdir())
        .transpose()?;
    let folder = args
        .data
        .as_deref()
        .or(temporary.as_ref().map(|it| it.path()))
        .expect("there is one or the other");
    let (folder, (tell, mut news), stop) =
        (path::absolute(folder)?, mpsc::unbounded_channel(), watch::Sender::new(false));
    let stopped = || {
        let mut stop = stop.subscribe();
        async move { _ = stop.wait_for(|stop| *stop).await }
    };
    let (data, mut threads) = (folder.join("master"), Vec::new());
    let serve = async {
        let settings: master::Args = flags(&[
            ("--data", &data),
            ("--listen", &"127.0.0.1:0"),
            ("--balancer", &args.balancer.to_string()),
        ])?;
        let (its_tell, stop) = (tell.clone(), stopped());
        threads.push(thread::spawn(move || {
            let ended = koel_master::run(
                settings.into(),
                |at| _ = its_tell.send(News::Ready(at.into())),
                stop,
            );
            let _ = its_tell.send(News::Ended(ended));
        }));
        let address = next_ready(&mut news).await?;
        for name in (1..=args.workers).map(|number| format!("worker-{number}")) {
            let (own, token) = (folder.join(&name), data.join("join-token"));
            let settings: worker::Args = flags(&[
                ("--data", &own),
                ("--master", &address),
                ("--token-file", &token),
                ("--name", &name),
            ])?;
            let (tell_ready, tell_end, stop) = (tell.clone(), tell.clone(), stopped());
            threads.push(thread::spawn(move || {
                let ready = move |_: &_| _ = tell_ready.send(News::Ready(String::new()));
                let _ = tell_end.send(News::Ended(koel_worker::run(settings.into(), ready, stop)));
            }));
        }
        for _ in 0..args.workers {
            next_ready(&mut news).await?;
        }
        text::say(format_args!(
            "A cluster is up at {address} until Ctrl-C. In another terminal, run:"
        ));
        text::print(format_args!(
            "export KOEL_PROFILE={}",
            quoted(&data.join("admin.toml").display().to_string())
        ))?;
        next_ready(&mut news).await.map(drop)
    };
    let outcome = tokio::select! {
        biased;
        () = daemon::told_to_stop() => Ok(()),
        failed = serve => failed,
    };
    stop.send_replace(true);
    threads.into_iter().for_each(|thread| _ = thread.join());
    outcome
}

async fn next_ready(news: &mut mpsc::UnboundedReceiver<News>) -> Result<String> {
    match news.recv().await.context("the daemons have gone")? {
        News::Ready(address) => Ok(address),
        News::Ended(ended) => Err(ended.err().context("a daemon has stopped")?),
    }
}

/// `text` as one word for a shell.
fn quoted(text: &str) -> String {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
