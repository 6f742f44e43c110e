//! `koel rebalance` and `koel drain`.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use koel_protocol::{Action, Name, Rebalance, Request, TopologyView};

use super::Session;
use super::waiting::is_settled;
use crate::text;

#[derive(clap::Args)]
#[command(after_help = "The topology runs on meanwhile.")]
pub struct Args {
    name: Name,
    /// Give a bolt so many executors
    #[arg(long, value_name = "BOLT=N", value_parser = pair::<u32>)]
    parallelism: Vec<(String, u32)>,
    /// Move an executor, such as count#0, to a worker. The balancer may move it again
    #[arg(long = "move", value_name = "EXECUTOR=WORKER", value_parser = pair::<Name>, conflicts_with = "parallelism")]
    moves: Vec<(String, Name)>,
}

fn pair<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(
    text: &str,
) -> Result<(String, T)> {
    let (name, value) = text.split_once('=').context("it has no `=`")?;
    Ok((name.into(), value.parse()?))
}

impl Session {
    pub(super) async fn rebalance(&self, Args { name, parallelism, moves }: Args) -> Result<()> {
        let before = self.until(&name, |view| !view.moving).await?;
        self.act(
            &name,
            Action::Rebalance(Rebalance { scale: parallelism.into_iter().collect(), moves }),
        )
        .await?;
        let view = self.until(&name, |view| !view.moving && is_settled(view)).await?;
        if let Some(why) = &view.move_error {
            bail!("the move was given up, and `{name}` is {}: {why}", view.state);
        }
        match view.moves.last().filter(|_| view.epoch > before.epoch) {
            Some(last) => last.changes.iter().for_each(text::say),
            None => text::say("nothing needs to move"),
        }
        self.conclude(&view)
    }

    pub(super) async fn drain(&self, worker: Name, undo: bool) -> Result<()> {
        self.call::<()>(&Request::Drain(worker.clone(), !undo)).await?;
        let topologies: Vec<TopologyView> = self.call(&Request::Topologies).await?;
        for TopologyView { name, .. } in
            topologies.iter().filter(|it| !undo && it.workers.contains(&worker))
        {
            let view = self
                .until(name, |view| !view.workers.contains(&worker) && is_settled(view))
                .await?;
            let failure = view.reason.filter(|_| view.state.has_ended());
            ensure!(
                failure.is_none(),
                "topology `{name}` has failed: {}",
                failure.unwrap_or_default()
            );
        }
        text::say(format_args!(
            "`{worker}` {}",
            if undo { "may have executors again" } else { "is drained" }
        ));
        Ok(())
    }
}
