//! The worker's side of its talk with one runner.

use std::time::Duration;

use koel_link::{Error, Reader, Writer};
use koel_protocol::{FromRunner, Launch, Progress, RunnerId, RunnerState, ToRunner, VERSIONS};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{EXIT, Keeper};
use crate::process::Socket;

/// How long a program may take before it calls `Topology::run`.
const START: Duration = Duration::from_secs(120);
/// How many seconds a runner may be silent. They are counted one by one, so that a freeze of the
/// whole machine is not held against it.
const SILENCE: u32 = 10;
/// How long a runner that is too large has to say what its state is.
const LAST_REPORT: Duration = Duration::from_millis(30);

/// Why the talk is over.
pub(super) enum Parting {
    HungUp,
    Silent,
    /// It was told to exit, and has had its time.
    Dismissed,
    /// It has outgrown this limit.
    Outgrew(String),
    Hopeless(String),
}

type Line = (Reader<OwnedReadHalf>, Writer<OwnedWriteHalf>);

impl From<Error> for Parting {
    fn from(error: Error) -> Self {
        if error.is_passing() {
            Self::HungUp
        } else {
            Self::Hopeless(format!("the runner cannot be understood: {error}"))
        }
    }
}

impl Keeper {
    pub(super) async fn talk(
        &self,
        socket: Socket,
        excesses: &mut mpsc::Receiver<String>,
    ) -> Parting {
        let late = || {
            Parting::Hopeless(format!("the program did not call `Topology::run` within {START:?}"))
        };
        let greeted = tokio::select! {
            greeted = timeout(START, self.greet(socket)) => greeted.unwrap_or_else(|_| Err(late())),
            Some(limit) = excesses.recv() => Err(Parting::Outgrew(limit)),
            () = self.told_to_exit() => Err(Parting::Dismissed),
        };
        let (mut reader, mut writer) = match greeted {
            Ok(line) => line,
            Err(parting) => return parting,
        };
        let overstayed = async {
            self.told_to_exit().await;
            sleep(EXIT).await;
        };
        // One loop for each direction, so that a runner which does not read is still found silent.
        let ended = tokio::select! {
            ended = self.listen(&mut reader) => ended,
            ended = self.direct(&mut writer, excesses) => ended,
            () = overstayed => Ok(Parting::Dismissed),
        };
        ended.unwrap_or_else(Parting::from)
    }

    async fn greet(&self, socket: Socket) -> Result<Line, Parting> {
        let (reader, writer) = socket.accept().await.map_err(|_| Parting::HungUp)?.into_split();
        let (mut reader, mut writer) = (Reader::new(reader), Writer(writer));
        let versions = VERSIONS.agree(reader.receive().await?);
        versions.map_err(|why| {
            Parting::Hopeless(format!("the binary and the worker do not match: {why}"))
        })?;
        writer.send(&VERSIONS).await?;
        let (site, runner) = (&self.site, RunnerId(rand::random()));
        let launch = Launch {
            topology: self.assignment.topology,
            runner,
            master: site.settings.master.clone(),
            credentials: site.credentials.borrow().clone(),
            bind: site.bind,
            ports: site.settings.ports.clone(),
            threads: site.capacity.cpu.ceil() as u32,
            parallelism: self.assignment.parallelism,
            broker: site.broker.address.clone(),
        };
        writer.send(&ToRunner::Launch(launch.into())).await?;
        let FromRunner::Ready(port) = reader.receive().await? else {
            return Err(Parting::Hopeless("the runner spoke out of turn".into()));
        };
        let (address, progress) = (format!("{}:{port}", site.host), Progress::default());
        self.set_state(RunnerState::Ready { runner, address, shape: None, progress });
        Ok((reader, writer))
    }

    async fn listen(&self, reader: &mut Reader<OwnedReadHalf>) -> Result<Parting, Error> {
        let mut silent = 0;
        while silent < SILENCE {
            if timeout(Duration::from_secs(1), reader.stirs()).await.is_err() {
                silent += 1;
                continue;
            }
            silent = 0;
            let message = reader.receive().await?;
            self.site.board.edit(self.seat, |report| match (message, &mut report.state) {
                (FromRunner::Status(latest, figures), RunnerState::Ready { progress, .. }) => {
                    (report.figures, *progress) =
                        (self.redaction.figures(figures), self.redaction.progress(latest));
                }
                (FromRunner::Shaped(scale, its), RunnerState::Ready { shape, .. }) => {
                    *shape = Some((scale, its))
                }
                (FromRunner::Used(usage), _) => report.usage = usage,
                _ => {}
            });
        }
        Ok(Parting::Silent)
    }

    async fn direct(
        &self,
        writer: &mut Writer<OwnedWriteHalf>,
        excesses: &mut mpsc::Receiver<String>,
    ) -> Result<Parting, Error> {
        let (mut orders, mut credentials) =
            (self.orders.clone(), self.site.credentials.subscribe());
        orders.mark_changed();
        credentials.mark_changed();
        loop {
            let message = tokio::select! {
                biased;
                Some(limit) = excesses.recv() => {
                    writer.send(&ToRunner::Report).await?;
                    sleep(LAST_REPORT).await;
                    return Ok(Parting::Outgrew(limit));
                }
                Ok(()) = credentials.changed() => ToRunner::Renewed(credentials.borrow_and_update().clone()),
                Ok(()) = orders.changed() => ToRunner::Direct(orders.borrow_and_update().direction.clone().into()),
            };
            writer.send(&message).await?;
        }
    }
}
