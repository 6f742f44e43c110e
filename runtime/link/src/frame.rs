//! Frames: two lengths of four bytes, a message in bincode, and a body of raw bytes.
//!
//! This is the only module that knows of bincode.

use bincode::config::{self, Config};
use bytes::{BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::{Error, Result};

/// The largest message, apart from its body.
const MAX_MESSAGE: usize = 16 << 20;
/// A claimed length is believed this far. Memory for the rest is taken as the bytes come.
const BELIEVED: usize = 1 << 20;

/// Bincode allocates what a length claims before it reads it, so it needs a limit of its own.
fn format() -> impl Config {
    config::standard().with_limit::<{ 4 * MAX_MESSAGE }>()
}

fn check(what: &str, length: usize, limit: usize) -> Result<u32> {
    let too_large = || format!("a {what} of {length} bytes is past the limit of {limit}");
    u32::try_from(length)
        .ok()
        .filter(|_| length <= limit)
        .ok_or_else(|| Error::Malformed(too_large()))
}

/// All of a frame but its body.
pub(crate) fn head(message: &impl Serialize, body: usize) -> Result<Bytes> {
    let mut head = vec![0; 8];
    let length = bincode::serde::encode_into_std_write(message, &mut head, format());
    let length = length.map_err(|error| Error::Malformed(error.to_string()))?;
    head[..4].copy_from_slice(&check("message", length, MAX_MESSAGE)?.to_le_bytes());
    head[4..8].copy_from_slice(&check("body", body, u32::MAX as usize)?.to_le_bytes());
    Ok(head.into())
}

/// Writes frames to a stream. A call that is cancelled leaves the stream unusable.
pub struct Writer<W>(pub W);

impl<W: AsyncWrite + Unpin> Writer<W> {
    /// Sends a message with no body.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.send_with(message, &[]).await
    }

    /// Sends a message and a body.
    pub async fn send_with(&mut self, message: &impl Serialize, body: &[u8]) -> Result<()> {
        self.0.write_all(&head(message, body.len())?).await.map_err(describe)?;
        self.0.write_all(body).await.map_err(describe)
    }
}

impl Writer<quinn::SendStream> {
    /// Sends many frames at once, and copies no body.
    pub async fn send_all<M: Serialize>(
        &mut self,
        frames: impl Iterator<Item = (M, Bytes)>,
    ) -> Result<()> {
        let mut chunks = Vec::new();
        for (message, body) in frames {
            chunks.extend([head(&message, body.len())?, body]);
        }
        chunks.retain(|chunk| !chunk.is_empty());
        self.0.write_all_chunks(&mut chunks).await.map_err(|error| describe(error.into()))
    }
}

/// Reads frames from a stream. A call that is cancelled leaves the stream unusable.
pub struct Reader<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Reader<R> {
    /// A reader of `stream`.
    pub fn new(stream: R) -> Self {
        Self(BufReader::with_capacity(2 << 10, stream))
    }

    /// The stream. What has been read ahead is lost.
    pub fn into_inner(self) -> R {
        self.0.into_inner()
    }

    /// The next message, which must have no body. The end of the stream is an error, because a
    /// peer that gives up looks like one that is done.
    pub async fn receive<M: DeserializeOwned>(&mut self) -> Result<M> {
        Ok(self.receive_with(0).await?.0)
    }

    /// The next message, with a body of up to `limit` bytes.
    pub async fn receive_with<M: DeserializeOwned>(&mut self, limit: usize) -> Result<(M, Bytes)> {
        let lengths = self.0.read_u64_le().await.map_err(describe)?;
        let (length, body) = (lengths as u32 as usize, (lengths >> 32) as usize);
        check("message", length, MAX_MESSAGE).and(check("body", body, limit))?;
        let message = match bincode::serde::decode_from_slice(&self.take(length).await?, format()) {
            Ok((message, read)) if read == length => message,
            Ok(_) => return Err(Error::Malformed("a message has bytes left over".into())),
            Err(error) => return Err(Error::Malformed(format!("a message is malformed: {error}"))),
        };
        Ok((message, self.take(body).await?.into()))
    }

    /// Waits until the stream has something to read, or has ended. It may be cancelled.
    pub async fn stirs(&mut self) {
        let _ = self.0.fill_buf().await;
    }

    async fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length.min(BELIEVED));
        while let missing @ 1.. = length - bytes.len() {
            bytes.reserve_exact(if bytes.len() < bytes.capacity() {
                0
            } else {
                missing.min(4 * bytes.len())
            });
            if self.0.read_buf(&mut (&mut bytes).limit(missing)).await.map_err(describe)? == 0 {
                return Err(Error::lost("the stream ended in the middle of a frame"));
            }
        }
        Ok(bytes)
    }
}

fn describe(error: std::io::Error) -> Error {
    let mut causes =
        std::iter::successors(error.get_ref().map(|it| it as &dyn std::error::Error), |it| {
            it.source()
        });
    match causes.find_map(|cause| cause.downcast_ref::<quinn::ConnectionError>()) {
        Some(cause) => cause.clone().into(),
        None if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            Error::lost("the stream ended")
        }
        None => Error::lost(error),
    }
}
