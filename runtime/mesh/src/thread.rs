//! The thread that a broker or a client has for its links.

use std::sync::mpsc;
use std::thread::{Builder, JoinHandle};

use actix::System;
use koel_link::Endpoint;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::Error;

/// Dropping it ends its tasks, and waits until its peers have been told.
pub struct Thread {
    pub handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Thread {
    /// Runs `start` in an actix system. The endpoint that it returns is closed at the end.
    pub fn start<T: Send + 'static>(
        start: impl FnOnce() -> Result<(T, Option<Endpoint>), Error> + Send + 'static,
    ) -> Result<(Self, T), Error> {
        let ((tell, told), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let work = move || {
            System::new().block_on(async {
                let started = start();
                let endpoint = started.as_ref().ok().and_then(|(_, endpoint)| endpoint.clone());
                let _ = tell.send(started.map(|(made, _)| (Handle::current(), made)));
                let _ = stopped.await;
                if let Some(endpoint) = endpoint {
                    endpoint.close().await;
                }
            });
        };
        let thread = Builder::new().name("koel-mesh".into()).spawn(work);
        let thread =
            thread.map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        let (handle, made) =
            told.recv().map_err(|_| Error::Failed("the mesh's thread has failed".into()))??;
        Ok((Self { handle, running: Some((stop, thread)) }, made))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            if thread.thread().id() != std::thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}
