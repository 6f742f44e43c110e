//! The caller's end of a subscription, whose work a task does.

use std::task::{Context, Poll};

use tokio::sync::mpsc;

use super::{Client, Task, block_on};
use crate::Error;

/// What a subscription's task hands its items to.
pub(super) type Sender<T> = mpsc::Sender<Result<T, Error>>;

/// A subscription. It ends only with an error, or when it is dropped.
pub struct Receiver<T> {
    items: mpsc::Receiver<Result<T, Error>>,
    _task: Task,
    _client: Client,
}

impl<T: Send + 'static> Receiver<T> {
    /// Runs `work`, and hands on the error that it ends with.
    pub(super) fn spawn<F: Future<Output = Error> + Send + 'static>(
        client: &Client,
        work: impl FnOnce(Sender<T>) -> F,
    ) -> Self {
        let (sender, items) = mpsc::channel(16);
        let work = work(sender.clone());
        let task = client.0.handle.spawn(async move {
            let error = work.await;
            let _ = sender.send(Err(error)).await;
        });
        Self { items, _task: Task(task), _client: client.clone() }
    }

    /// Waits for the next item.
    pub fn receive(&mut self) -> Result<T, Error> {
        block_on(self.receive_async())
    }

    /// The same for any async runtime. It may be cancelled.
    pub async fn receive_async(&mut self) -> Result<T, Error> {
        std::future::poll_fn(|context| self.poll(context)).await
    }

    /// The next item, if it has come.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<T, Error>> {
        let ended = || Err(Error::Failed("the subscription has ended".into()));
        self.items.poll_recv(context).map(|next| next.unwrap_or_else(ended))
    }
}
