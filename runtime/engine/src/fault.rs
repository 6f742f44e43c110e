//! Turns an error or a panic in user code into a value that names the component.

use std::any::Any;
use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::{Cell, RefCell};
use std::panic;
use std::sync::Once;

/// A failure in one executor of a spout or bolt.
#[derive(Debug, thiserror::Error)]
#[error("`{component}` failed: {cause:#}")]
pub struct Fault {
    /// The component's name.
    pub component: String,
    /// Which of its executors failed, from zero.
    pub executor: usize,
    /// The error that it returned, or a [`Panic`].
    pub cause: anyhow::Error,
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
    pub(crate) fn caught(payload: Box<dyn Any + Send>) -> anyhow::Error {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message =
            text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message").to_owned();
        let (location, stack) =
            LAST_SITE.take().unwrap_or(("an unknown place".into(), Backtrace::disabled()));
        let backtrace = (stack.status() == BacktraceStatus::Captured).then(|| stack.to_string());
        Self { message, location, backtrace }.into()
    }
}
