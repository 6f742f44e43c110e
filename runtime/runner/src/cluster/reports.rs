//! The runner's side of its talk with the worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use koel_engine::{Control, Ending, Gauge, Plan, Report, Settings};
use koel_link::{Reader, Writer};
use koel_protocol::{
    Chain, ExecutorUsage, Figures, FromRunner, Scale, Shape, ToRunner, Usage, Wish,
};
use nix::time::{ClockId, clock_gettime};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Mutex;
use tokio::time::{MissedTickBehavior, interval};

use super::gathering::Node;
use crate::setbacks;

/// How often the worker hears from the runner, and how often of what it uses.
const REPORT: Duration = Duration::from_millis(250);
const USAGE: Duration = Duration::from_millis(500);

/// The gauges of the current attempt.
pub(super) struct Gauges {
    pub epoch: u64,
    pub attempt: u64,
    pub since: Instant,
    pub all: Vec<Arc<Gauge>>,
}

pub(super) struct Reports {
    pub writer: Mutex<Writer<OwnedWriteHalf>>,
    pub node: Arc<Node>,
    pub plan: Arc<Plan>,
    pub settings: Settings,
}

pub(super) fn for_engine(scale: &Scale) -> koel_engine::Scale {
    scale.iter().map(|(name, &parallelism)| (name.clone(), parallelism as usize)).collect()
}

impl Reports {
    /// Returns only when the worker is gone. It must run on the links' thread.
    pub async fn attend(
        &self,
        port: u16,
        mut reader: Reader<OwnedReadHalf>,
        control: Control,
    ) -> Result<()> {
        self.say(&FromRunner::Ready(port)).await?;
        let (mut progress, mut answered) = (self.node.progress.subscribe(), None);
        let [mut reports, mut usages] = [REPORT, USAGE].map(interval);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        usages.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = reader.stirs() => {
                    let asked = self.follow(reader.receive().await?, &control)?;
                    if let Some(scale) = asked.filter(|it| answered.replace(it.clone()).as_ref() != Some(it)) {
                        let shape = self.shape(&scale);
                        self.say(&FromRunner::Shaped(scale, shape)).await?;
                    }
                }
                _ = progress.changed() => {}
                _ = reports.tick() => {}
                _ = usages.tick() => {
                    self.say(&FromRunner::Used(self.usage())).await?;
                    continue;
                }
            }
            self.send().await?;
        }
    }

    /// Returns the scale that it is asked about.
    fn follow(&self, order: ToRunner, control: &Control) -> Result<Option<Scale>> {
        match order {
            ToRunner::Renewed(credentials) => self.node.endpoint.renew(&credentials)?,
            ToRunner::Direct(direction) => {
                let (wish, scale) = (direction.wish, direction.scale.clone());
                match wish {
                    Wish::Run | Wish::Pause => control.set_paused(wish == Wish::Pause),
                    Wish::Stop => control.stop(),
                    Wish::Exit { .. } => {}
                }
                self.node.direction.send_replace(*direction);
                if let Wish::Exit { .. } = wish {
                    control.abort();
                }
                return Ok(Some(scale));
            }
            ToRunner::Launch(_) | ToRunner::Report => {}
        }
        Ok(None)
    }

    fn shape(&self, scale: &Scale) -> Result<Shape, String> {
        let shape =
            self.plan.shape(&self.settings, &for_engine(scale)).map_err(|it| it.to_string())?;
        let chains = shape.chains.into_iter().map(|chain| Chain {
            components: chain.components,
            parallelism: chain.parallelism as u32,
            labels: chain.labels,
            is_spout: chain.is_spout,
            is_shuffled: chain.is_shuffled,
        });
        Ok(Shape { chains: chains.collect(), fingerprint: shape.fingerprint })
    }

    fn usage(&self) -> Usage {
        let Some(Gauges { epoch, attempt, since, all }) = &*self.node.gauges.lock() else {
            return Usage::default();
        };
        // Nothing is known of one that has had no turn.
        let executors =
            all.iter().map(|gauge| gauge.read()).filter(|it| !it.cpu.is_zero()).map(|it| {
                ExecutorUsage {
                    executor: it.executor as u32,
                    cpu: it.cpu,
                    held: it.held,
                    idle: it.idle,
                    disk: it.disk,
                    state: it.state,
                    pinned: it.pinned,
                    heat: it
                        .heat
                        .into_iter()
                        .map(|(group, tuples)| (group as u8, tuples))
                        .collect(),
                    sent: it.sent.into_iter().map(|(to, bytes)| (to as u32, bytes)).collect(),
                }
            });
        Usage {
            epoch: *epoch,
            attempt: *attempt,
            time: since.elapsed(),
            link_cpu: clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
                .map(Duration::from)
                .unwrap_or_default(),
            spouted: self.plan.metrics().spouted(),
            executors: executors.collect(),
        }
    }

    async fn say(&self, message: &FromRunner) -> Result<()> {
        Ok(self.writer.lock().await.send(message).await?)
    }

    /// Sends the status.
    pub async fn send(&self) -> Result<()> {
        let (mut progress, metrics) = (self.node.progress.borrow().clone(), self.plan.metrics());
        progress.trouble = progress.trouble.or_else(|| self.node.master.trouble());
        let report = Report::of(metrics, Ending::Stopped, Duration::ZERO);
        let figures = Figures {
            setbacks: setbacks(&report).map(|(name, count)| (name.into(), count)).collect(),
            state: metrics.state_sizes(),
            emitted: report.emitted,
            counters: report.counters,
            checkpoints: report.checkpoints,
        };
        self.say(&FromRunner::Status(progress, figures)).await
    }
}
