//! The actor between one runner's executors and the coordinator, which may be in another runner.

use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use tokio::sync::oneshot;

use super::Event;
use crate::component::Ending;
use crate::executor::{Command, ExecutorActor};

/// How long a severed attempt waits for executors that are in user code.
const GRACE: Duration = Duration::from_secs(5);

/// An executor has opened, and takes commands at this address.
pub(crate) struct Join(pub Addr<ExecutorActor>);

impl Message for Join {
    type Result = ();
}

pub(crate) struct Foreman {
    executors: Vec<Addr<ExecutorActor>>,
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
        (Self { executors: Vec::new(), open: executors, failed: false, report, done }, news)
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

    fn handle(&mut self, Join(executor): Join, context: &mut Context<Self>) {
        if self.failed {
            return executor.do_send(Command::Close(Ending::Failed));
        }
        self.executors.push(executor);
        self.handle(Event::Opened, context);
    }
}

impl Handler<Command> for Foreman {
    type Result = ();

    fn handle(&mut self, command: Command, _: &mut Context<Self>) {
        self.executors.iter().for_each(|executor| executor.do_send(command));
        if let Command::Close(ending) = command {
            self.failed |= ending == Ending::Failed;
            self.executors.clear();
        }
    }
}

impl Handler<Event> for Foreman {
    type Result = ();

    fn handle(&mut self, event: Event, context: &mut Context<Self>) {
        let severed = matches!(event, Event::Severed);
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
