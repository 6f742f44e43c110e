//! Turns an error or a panic in user code into a value that names the component and the tuple.

use std::any::Any;
use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::{Cell, RefCell};
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Error, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec;

/// How many characters of a tuple a message shows.
const SHOWN: usize = 300;

/// A failure in one executor of a spout or bolt.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub struct Fault {
    /// The component's name.
    pub component: String,
    /// Which of its executors failed, from zero.
    pub executor: usize,
    /// The error that it returned, or a [`Panic`].
    #[serde(with = "as_text")]
    pub cause: Error,
    /// The start of the tuple that it failed on, if the failure belongs to one.
    pub tuple: Option<String>,
    /// How many times it was tried.
    pub attempts: u32,
    pub(crate) outlook: Outlook,
}

/// An error reaches another runner as its message.
mod as_text {
    use anyhow::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(error: &Error, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&format!("{error:#}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Error, D::Error> {
        String::deserialize(from).map(Error::msg)
    }
}

/// What could be done about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Outlook {
    Restart,
    /// The stored state does not suit the component.
    DropState,
    Stop,
}

impl Fault {
    pub(crate) fn new(component: &str, executor: usize, error: Error) -> Self {
        let Failure { cause, tuple, permanent } = error.into();
        let (component, outlook) =
            (component.to_owned(), if permanent { Outlook::Stop } else { Outlook::Restart });
        let mut fault = Self { component, executor, cause, tuple: None, attempts: 1, outlook };
        fault.name_tuple(tuple.map(|(text, _)| text));
        fault
    }

    /// Names the tuple, unless one has been named.
    pub(crate) fn name_tuple(&mut self, text: Option<String>) {
        let shortened = text.map(|text| match text.char_indices().nth(SHOWN) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text,
        });
        self.tuple = self.tuple.take().or(shortened);
    }

    /// The fault as the last of so many.
    pub(crate) fn after(self, attempts: u32) -> Self {
        Self { attempts, outlook: Outlook::Stop, ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { component, cause, .. } = self;
        if self.outlook == Outlook::DropState {
            return write!(
                text,
                "`{component}` cannot resume from its stored state: {cause:#} (`--drop-state {component}` discards it, and `{component}` starts as if it were new)"
            );
        }
        write!(text, "`{component}` failed")?;
        if self.attempts > 1 {
            write!(text, " {} times", self.attempts)?;
        }
        if let Some(tuple) = &self.tuple {
            write!(text, " on {tuple}")?;
        }
        write!(text, ": {cause:#}")
    }
}

/// An error with what the engine knows about it. It displays as the error alone.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
pub(crate) struct Failure {
    pub cause: Error,
    /// The tuple as text and, if it can be, encoded.
    pub tuple: Option<(String, Option<Bytes>)>,
    pub permanent: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // `downcast` also looks through context, and would throw it away.
        if error.chain().next().is_some_and(|outermost| outermost.is::<Self>()) {
            return error.downcast().expect("the type was just checked");
        }
        let inner = error.downcast_ref::<Self>();
        let (tuple, permanent) =
            (inner.and_then(|inner| inner.tuple.clone()), is_permanent(&error));
        Self { cause: error, tuple, permanent }
    }
}

/// Marks an error that no retry can mend and no tuple is to blame for, such as a bad setting.
/// Returned from a hook, it ends the run at once, whatever the error policy.
pub fn permanent(error: impl Into<Error>) -> Error {
    Failure { permanent: true, ..error.into().into() }.into()
}

pub(crate) fn is_permanent(error: &Error) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.permanent)
}

/// A tuple as people read it.
pub(crate) fn show<T: Serialize + ?Sized>(tuple: &T) -> String {
    caught(|| Ok(ron::to_string(tuple)?))
        .unwrap_or_else(|error| format!("a tuple that does not serialise ({error})"))
}

/// Notes the tuple that `error` came of, unless it has one.
#[cold]
#[inline(never)]
pub fn blame<T: Serialize + ?Sized>(tuple: &T, error: Error) -> Error {
    let mut failure = Failure::from(error);
    if !failure.permanent && failure.tuple.is_none() {
        failure.tuple = Some((show(tuple), caught(|| codec::encode(tuple)).ok().map(Bytes::from)));
    }
    failure.into()
}

/// Runs user code, and turns its panic into an error.
#[inline(always)]
pub fn caught<R>(code: impl FnOnce() -> Result<R>) -> Result<R> {
    // As after an error, the component's own fields stay as the code left them.
    panic::catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| Err(Panic::caught(panic)))
}

/// A caught panic.
#[derive(Debug, thiserror::Error)]
#[error("{message} (a panic at {location})")]
pub struct Panic {
    /// The panic's message.
    pub message: String,
    /// The file, line and column.
    pub location: String,
    /// The stack, if `RUST_BACKTRACE` asked for it.
    pub backtrace: Option<String>,
}

thread_local! {
    static CAPTURING: Cell<bool> = const { Cell::new(false) };
    static LAST_SITE: RefCell<Option<(String, Backtrace)>> = const { RefCell::new(None) };
}

/// Runs an executor's `work`, and keeps its panics for [`Panic::caught`] instead of printing them.
/// Other panics, those of tasks that user code has spawned included, go to the hook they had.
pub(crate) fn capturing_panics<R>(work: impl FnOnce() -> R) -> R {
    install_hook();
    // With `panic = "abort"` nothing is caught, and the usual hook has the only chance to speak.
    CAPTURING.set(cfg!(panic = "unwind"));
    let result = work();
    CAPTURING.set(false);
    result
}

fn install_hook() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(location) if CAPTURING.get() => {
                LAST_SITE.set(Some((location.to_string(), Backtrace::capture())))
            }
            _ => previous(info),
        }));
    });
}

impl Panic {
    #[cold]
    fn caught(payload: Box<dyn Any + Send>) -> Error {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message =
            text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message").to_owned();
        let (location, stack) =
            LAST_SITE.take().unwrap_or(("an unknown place".into(), Backtrace::disabled()));
        let backtrace = (stack.status() == BacktraceStatus::Captured).then(|| stack.to_string());
        Self { message, location, backtrace }.into()
    }
}
