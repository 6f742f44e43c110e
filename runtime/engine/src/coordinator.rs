//! Takes all executors through a run together: open, start, drain, close.

use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, System};
use crossbeam_channel::Sender;

use crate::component::Ending;
use crate::executor::{Command, ExecutorActor};
use crate::fault::Fault;
use crate::run::RunError;

/// How long a failed run waits for executors that are stuck in user code.
const GRACE: Duration = Duration::from_secs(2);

/// What the coordinator hears. `A` is the address of an executor.
pub(crate) enum Event<A = Addr<ExecutorActor>> {
    Opened(A),
    Drained(Ending),
    Closed,
    Failed(Fault),
    /// An executor's actor died without closing.
    Lost,
    /// The user wants this ending.
    Asked(Ending),
}

impl Message for Event {
    type Result = ();
}

/// The state of a run. It decides, and does no I/O.
struct Lifecycle<A> {
    total: usize,
    opened: Vec<A>,
    drained: usize,
    closed: usize,
    asked: Option<Ending>,
    ending: Ending,
    error: Option<RunError>,
}

impl<A> Lifecycle<A> {
    fn new(total: usize) -> Self {
        Self {
            total,
            opened: Vec::new(),
            drained: 0,
            closed: 0,
            asked: None,
            ending: Ending::Finished,
            error: None,
        }
    }

    /// Takes in an event, and passes the commands that follow from it to `send`.
    fn handle(&mut self, event: Event<A>, mut send: impl FnMut(&A, Command)) {
        let failing = self.error.is_some();
        let commands = match event {
            Event::Opened(executor) if failing => {
                return send(&executor, Command::Close(Ending::Failed));
            }
            Event::Opened(executor) => {
                if let Some(ending) = self.asked {
                    send(&executor, Command::End(ending));
                }
                self.opened.push(executor);
                (self.opened.len() == self.total).then_some(Command::Start)
            }
            Event::Drained(ending) => {
                self.drained += 1;
                self.ending = self.ending.max(ending);
                (self.drained == self.total && !failing).then_some(Command::Close(self.ending))
            }
            Event::Closed => {
                self.closed += 1;
                None
            }
            Event::Lost => {
                self.closed += 1;
                self.fail(RunError::Lost)
            }
            Event::Failed(fault) => self.fail(RunError::Failed(fault)),
            Event::Asked(Ending::Failed) => self.fail(RunError::Aborted),
            Event::Asked(ending) => Some(Command::End(*self.asked.get_or_insert(ending))),
        };
        if let Some(command) = commands {
            self.opened.iter().for_each(|executor| send(executor, command));
        }
    }

    /// The first failure is the one reported. Later ones tend to follow from it.
    fn fail(&mut self, error: RunError) -> Option<Command> {
        let first = self.error.is_none();
        self.error.get_or_insert(error);
        first.then_some(Command::Close(Ending::Failed))
    }
}

pub(crate) struct Coordinator {
    lifecycle: Lifecycle<Addr<ExecutorActor>>,
    conclusion: Sender<Result<Ending, RunError>>,
}

impl Coordinator {
    pub fn new(executors: usize, conclusion: Sender<Result<Ending, RunError>>) -> Self {
        Self { lifecycle: Lifecycle::new(executors), conclusion }
    }

    fn conclude(&mut self) {
        // The channel holds one, so only the first conclusion counts.
        let _ = self
            .conclusion
            .try_send(self.lifecycle.error.take().map_or(Ok(self.lifecycle.ending), Err));
        System::current().stop();
    }
}

impl Actor for Coordinator {
    type Context = Context<Self>;
}

impl Handler<Event> for Coordinator {
    type Result = ();

    fn handle(&mut self, event: Event, context: &mut Context<Self>) {
        if !self.conclusion.is_empty() {
            return;
        }
        let was_failing = self.lifecycle.error.is_some();
        self.lifecycle.handle(event, |executor, command| executor.do_send(command));
        if self.lifecycle.closed == self.lifecycle.total {
            self.conclude();
        } else if self.lifecycle.error.is_some() && !was_failing {
            context.run_later(GRACE, |coordinator, _| coordinator.conclude());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transcript(events: Vec<Event<char>>) -> Vec<String> {
        let mut lifecycle = Lifecycle::new(2);
        let mut sent = Vec::new();
        for event in events {
            lifecycle
                .handle(event, |executor, command| sent.push(format!("{executor} {command:?}")));
        }
        sent
    }

    #[test]
    fn nothing_closes_until_everything_has_drained() {
        let events =
            || vec![Event::Opened('a'), Event::Opened('b'), Event::Drained(Ending::Stopped)];
        assert_eq!(transcript(events()), ["a Start", "b Start"]);
        let mut events = events();
        events.push(Event::Drained(Ending::Finished));
        assert_eq!(transcript(events)[2..], ["a Close(Stopped)", "b Close(Stopped)"]);
    }

    #[test]
    fn a_late_executor_hears_the_first_request_to_end() {
        let sent = transcript(vec![
            Event::Asked(Ending::Stopped),
            Event::Asked(Ending::Finished),
            Event::Opened('a'),
        ]);
        assert_eq!(sent, ["a End(Stopped)"]);
    }

    #[test]
    fn a_failure_while_opening_starts_nothing() {
        let sent = transcript(vec![Event::Opened('a'), Event::Lost, Event::Opened('b')]);
        assert_eq!(sent, ["a Close(Failed)", "b Close(Failed)"]);
    }
}
