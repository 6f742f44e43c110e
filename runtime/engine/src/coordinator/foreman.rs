//! The actor between one runner's executors and the coordinator, which may be in another runner.

use std::collections::HashMap;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use tokio::sync::oneshot;

use super::Event;
use crate::arrangement::ExecutorId;
use crate::component::Ending;
use crate::executor::{Adopt, Command, ExecutorActor, Fate, Status};

/// How long a severed attempt waits for executors that are in user code.
const GRACE: Duration = Duration::from_secs(5);

/// An executor has opened, and takes commands at this address. One that is leaving has no id any more.
pub(crate) struct Join(pub Option<ExecutorId>, pub Addr<ExecutorActor>);

impl Message for Join {
    type Result = ();
}

/// Hands the executors to the foreman of a move. The answer is no if any has failed or closed.
pub(crate) struct Release(pub HashMap<ExecutorId, Fate>, pub Addr<Foreman>);

impl Message for Release {
    type Result = bool;
}

/// The attempt before a move has been severed, with the links that its executors may still need.
struct Bereave;

impl Message for Bereave {
    type Result = ();
}

pub(crate) struct Foreman {
    executors: Vec<(Option<ExecutorId>, Addr<ExecutorActor>)>,
    /// Those that have had its last message. An actor with nothing to do stops once its last address is
    /// gone, and may then leave that message unread.
    dismissed: Vec<Addr<ExecutorActor>>,
    /// In a move, how many executors have yet to do their part.
    switching: usize,
    /// Whether any executor has failed, though the coordinator may not have heard.
    troubled: bool,
    successor: Option<Addr<Foreman>>,
    /// How many executors have not closed, whether they have joined or not.
    open: usize,
    failed: bool,
    /// The way to the coordinator, until the attempt is severed.
    report: Option<Box<dyn Fn(Event)>>,
    done: Option<oneshot::Sender<bool>>,
}

impl Foreman {
    /// Also returns the news, once the attempt is severed, of whether all `executors` have closed.
    pub fn new(executors: usize, report: Box<dyn Fn(Event)>) -> (Self, oneshot::Receiver<bool>) {
        let (done, news) = oneshot::channel();
        let (report, done) = (Some(report), Some(done));
        let (open, switching, (executors, dismissed, troubled, successor, failed)) =
            (executors, executors, Default::default());
        (
            Self {
                executors,
                dismissed,
                switching,
                troubled,
                successor,
                open,
                failed,
                report,
                done,
            },
            news,
        )
    }

    fn conclude(&mut self) {
        self.done.take().map(|done| done.send(self.open == 0));
    }
}

impl Actor for Foreman {
    type Context = Context<Self>;
}

impl Handler<Join> for Foreman {
    type Result = ();

    fn handle(&mut self, Join(id, executor): Join, context: &mut Context<Self>) {
        if self.failed {
            executor.do_send(Command::Close(Ending::Failed));
            return self.dismissed.push(executor);
        }
        self.executors.push((id, executor));
        self.handle(Event::Opened, context);
    }
}

impl Handler<Command> for Foreman {
    type Result = ();

    fn handle(&mut self, command: Command, _: &mut Context<Self>) {
        self.executors.iter().for_each(|(_, executor)| executor.do_send(command));
        if let Command::Close(ending) = command {
            self.failed |= ending == Ending::Failed;
            self.dismissed.extend(self.executors.drain(..).map(|(_, executor)| executor));
        }
    }
}

impl Handler<Event> for Foreman {
    type Result = ();

    fn handle(&mut self, event: Event, context: &mut Context<Self>) {
        let severed = matches!(event, Event::Severed);
        let is_trouble =
            matches!(event, Event::Closed | Event::Lost | Event::Status(Status::Failed(_)));
        match &self.successor {
            Some(successor) if severed => return successor.do_send(Bereave),
            // It was on its way when its executor was adopted.
            Some(successor) if is_trouble => return successor.do_send(event),
            Some(_) => return,
            None => {}
        }
        if let Event::Status(Status::Switched) = event {
            self.switching -= 1;
        }
        // One that leaves in a move closes too.
        self.troubled |= is_trouble && !matches!(event, Event::Closed);
        self.open -= usize::from(matches!(event, Event::Closed | Event::Lost));
        self.report.as_ref().inspect(|report| report(event));
        if severed && self.report.take().is_some() {
            self.handle(Command::Close(Ending::Failed), context);
            context.run_later(GRACE, |foreman, _| foreman.conclude());
        }
        if self.report.is_none() && self.open == 0 {
            self.conclude();
        }
    }
}

impl Handler<Release> for Foreman {
    type Result = bool;

    fn handle(&mut self, Release(mut fates, successor): Release, _: &mut Context<Self>) -> bool {
        if self.failed || self.troubled {
            return false;
        }
        for (id, executor) in self.executors.drain(..) {
            if let Some((id, fate)) = id.and_then(|id| fates.remove_entry(&id)) {
                executor.do_send(Adopt(id, fate, successor.clone()));
                self.dismissed.push(executor);
            }
        }
        (self.successor, self.report) = (Some(successor), None);
        true
    }
}

impl Handler<Bereave> for Foreman {
    type Result = ();

    fn handle(&mut self, _: Bereave, context: &mut Context<Self>) {
        if self.switching > 0 {
            self.handle(Event::Severed, context);
        }
    }
}
