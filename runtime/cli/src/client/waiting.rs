//! Waits on a topology. A master that goes away meanwhile is waited for too.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use koel_link::Error;
use koel_protocol::{Name, OutputFrame, Request, State, TopologyId, TopologyView};
use tokio::time::sleep;

use super::Session;
use crate::text;

/// How long it waits before it says what for.
const QUIET: Duration = Duration::from_secs(2);

/// Says each new reason for a wait.
#[derive(Default)]
pub struct Reasons(Option<String>);

impl Reasons {
    pub fn give(&mut self, reason: impl ToString) {
        let reason = reason.to_string();
        if self.0.replace(reason.clone()).as_ref() != Some(&reason) {
            text::say(format_args!("waiting: {}", reason.replacen("waiting for ", "for ", 1)));
        }
    }
}

/// Whether all its executors have opened, or it has ended.
pub fn is_settled(view: &TopologyView) -> bool {
    view.state.has_ended() || matches!(view.state, State::Running | State::Paused)
}

impl Session {
    pub(super) async fn until(
        &self,
        name: &Name,
        done: impl Fn(&TopologyView) -> bool,
    ) -> Result<TopologyView> {
        let (begun, request, mut reasons) =
            (Instant::now(), Request::Status(name.clone()), Reasons::default());
        loop {
            let (view, _) = self.master.persist(&request, &[], |error| reasons.give(error)).await?;
            if done(&view) {
                return Ok(view);
            }
            view.reason.filter(|_| begun.elapsed() > QUIET).inspect(|reason| reasons.give(reason));
            sleep(
                (begun.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
            )
            .await;
        }
    }

    /// Waits until it has settled. It is an error if it has failed.
    pub(super) async fn until_started(&self, name: &Name) -> Result<TopologyView> {
        match self.until(name, is_settled).await? {
            TopologyView { state: State::Failed, reason, .. } => {
                bail!("topology `{name}` has failed: {}", reason.unwrap_or_default())
            }
            view => Ok(view),
        }
    }

    /// Copies its standard output to ours, from piece `next` or else the oldest that is kept.
    pub(super) async fn relay(
        &self,
        id: TopologyId,
        mut next: Option<u64>,
        follow: bool,
    ) -> Result<()> {
        let mut reasons = Reasons::default();
        loop {
            match self.relay_once(id, &mut next, follow).await {
                Err(error) if error.downcast_ref().is_some_and(Error::is_passing) => {
                    reasons.give(error)
                }
                ended => return ended,
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn relay_once(&self, id: TopologyId, next: &mut Option<u64>, follow: bool) -> Result<()> {
        let mut channel =
            self.master.connection().await?.open(&Request::Output(id, *next, follow), &[]).await?;
        while let (OutputFrame::Piece(last), text) = channel.answer().await? {
            // On another thread, so that the connection lives while a slow reader holds up the write.
            tokio::task::spawn_blocking(move || {
                io::stdout().write_all(&text).and_then(|()| io::stdout().flush())
            })
            .await??;
            *next = Some(last + 1);
            channel.writer.send(&()).await?;
        }
        Ok(())
    }
}
