//! A channel of frames, over QUIC or inside a process.

use koel_link::{Channel, Connection, Reader, Writer};
use koel_protocol::{Refusal, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Call;

pub struct Duplex {
    pub reader: Reader<Box<dyn AsyncRead + Send + Unpin>>,
    pub writer: Writer<Box<dyn AsyncWrite + Send + Unpin>>,
}

impl From<Channel> for Duplex {
    /// Nothing may have been read from the channel yet.
    fn from(Channel { reader, writer }: Channel) -> Self {
        Self {
            reader: Reader::new(Box::new(reader.into_inner())),
            writer: Writer(Box::new(writer.0)),
        }
    }
}

impl Duplex {
    /// Both ends of one inside this process.
    pub fn pair() -> [Self; 2] {
        <[_; 2]>::from(tokio::io::duplex(256 << 10)).map(|end| {
            let (reader, writer) = tokio::io::split(end);
            Self {
                reader: Reader::new(Box::new(reader) as _),
                writer: Writer(Box::new(writer) as _),
            }
        })
    }

    /// Sends a message, and reads whether it is granted.
    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        message: &impl Serialize,
    ) -> Result<T, koel_link::Error> {
        self.writer.send(message).await?;
        Ok(self.reader.receive::<Result<T, Refusal>>().await??)
    }

    /// Makes a call to the master, and returns the answer with the channel for what follows.
    pub async fn call<T: DeserializeOwned>(
        master: &Connection,
        call: &Call,
    ) -> Result<(T, Self), koel_link::Error> {
        let mut channel = Self::from(master.open(&Request::Mesh, &[]).await?);
        Ok((channel.ask(call).await?, channel))
    }
}
