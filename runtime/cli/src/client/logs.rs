//! `koel logs`: gathers a topology's log from the workers, in order of time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use koel_protocol::{LogChunk, LogRequest, Name, Request, TopologyId, TopologyView, WorkerView};
use serde::Serialize;

use super::Session;
use super::waiting::Reasons;
use crate::text;

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    name: Name,
    /// Keep printing until the topology ends
    #[arg(long, short)]
    follow: bool,
    /// Print what the master has kept of its standard output instead
    #[arg(long)]
    stdout: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Line {
    time: String,
    worker: Name,
    text: String,
}

/// How far one worker's log has been read.
#[derive(Default)]
struct Source {
    next: u64,
    unprinted: VecDeque<Line>,
    /// Whether it has no more for now.
    dry: bool,
    has_failed: bool,
}

impl Session {
    pub(super) async fn logs(&self, Args { name, follow, stdout }: Args) -> Result<()> {
        let status = Request::Status(name);
        let mut view: TopologyView = self.call(&status).await?;
        if stdout {
            return self.relay(view.id, None, follow).await;
        }
        let (mut sources, mut reasons) = (BTreeMap::<Name, Source>::new(), Reasons::default());
        loop {
            let (workers, _): (Vec<WorkerView>, _) =
                self.master.persist(&Request::Workers, &[], |it| reasons.give(it)).await?;
            for WorkerView { name, state, .. } in workers {
                let source = sources.entry(name.clone()).or_default();
                source.dry = state != "up";
                if source.dry {
                    source.fail(&name, "it is down");
                }
            }
            self.print_new(view.id, &mut sources).await?;
            if !follow || view.state.has_ended() {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
            view = self.master.persist(&status, &[], |error| reasons.give(error)).await?.0;
        }
    }

    /// Merges the logs until all are dry, with one chunk of each in memory.
    async fn print_new(
        &self,
        topology: TopologyId,
        sources: &mut BTreeMap<Name, Source>,
    ) -> Result<()> {
        loop {
            let empty =
                sources.iter_mut().filter(|(_, source)| source.unprinted.is_empty() && !source.dry);
            join_all(empty.map(|(worker, source)| self.refill(topology, worker, source))).await;
            let waiting = sources.values_mut().filter(|source| !source.unprinted.is_empty());
            let earliest = waiting.min_by(|one, other| one.unprinted[0].cmp(&other.unprinted[0]));
            let Some(line) = earliest.and_then(|source| source.unprinted.pop_front()) else {
                return Ok(());
            };
            match self.json {
                true => text::print_json_line(&line)?,
                false => text::print(format_args!("{} {} {}", line.time, line.worker, line.text))?,
            }
        }
    }

    async fn refill(&self, topology: TopologyId, worker: &Name, source: &mut Source) {
        match self
            .master
            .call(&Request::Logs(worker.clone(), LogRequest { topology, from: source.next }))
            .await
        {
            Ok(LogChunk { text, next }) => {
                let lines = text.lines().filter_map(|line| line.split_once(' '));
                let line = |(time, text): (&str, &str)| Line {
                    time: time.into(),
                    worker: worker.clone(),
                    text: text.into(),
                };
                source.unprinted.extend(lines.map(line));
                (source.next, source.has_failed) = (next, false);
            }
            Err(error) => source.fail(worker, error),
        }
        source.dry = source.unprinted.is_empty();
    }
}

impl Source {
    fn fail(&mut self, worker: &Name, why: impl std::fmt::Display) {
        if !std::mem::replace(&mut self.has_failed, true) {
            text::say(format_args!("warning: any log on worker `{worker}` is left out: {why}"));
        }
    }
}
