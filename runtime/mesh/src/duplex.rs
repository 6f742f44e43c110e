//! A channel of frames, over QUIC or inside a process.

use bytes::Bytes;
use koel_link::{Channel, Connection, Error, Reader, Writer};
use koel_protocol::{Refusal, Request};
use quinn::SendStream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, DuplexStream, WriteHalf};

use crate::event::MAX_BATCH;
use crate::wire::{FromClient, Load, Message, ToClient};
use crate::{Call, Parcel};

pub struct Duplex {
    pub reader: Inbound,
    pub writer: Outbound,
}

pub struct Inbound(pub Reader<Box<dyn AsyncRead + Send + Unpin>>);

pub enum Outbound {
    Quic(Writer<SendStream>),
    Local(Writer<WriteHalf<DuplexStream>>),
}

/// A message that may have a parcel. Its events go as the frame's body, which saves three copies.
pub trait Carrier: Serialize + DeserializeOwned {
    fn parcel(&mut self) -> Option<&mut Parcel>;
}

impl Carrier for Message {
    fn parcel(&mut self) -> Option<&mut Parcel> {
        if let Self::Wave { load: Load::Events(parcel), .. } = self { Some(parcel) } else { None }
    }
}

impl Carrier for FromClient {
    fn parcel(&mut self) -> Option<&mut Parcel> {
        if let Self::Events(parcel) = self { Some(parcel) } else { None }
    }
}

impl Carrier for ToClient {
    fn parcel(&mut self) -> Option<&mut Parcel> {
        if let Self::Events(parcel) = self { Some(parcel) } else { None }
    }
}

impl Inbound {
    pub async fn receive<M: Carrier>(&mut self) -> Result<M, Error> {
        let (mut message, body) = self.0.receive_with::<M>(MAX_BATCH).await?;
        message.parcel().into_iter().for_each(|parcel| parcel.batch.bytes = body.clone());
        Ok(message)
    }
}

impl Outbound {
    pub async fn send(&mut self, mut message: impl Carrier) -> Result<(), Error> {
        let body =
            message.parcel().map(|it| std::mem::take(&mut it.batch.bytes)).unwrap_or_default();
        self.frame(&message, body).await
    }

    /// Sends a message of another kind.
    pub async fn say(&mut self, message: &impl Serialize) -> Result<(), Error> {
        self.frame(message, Bytes::new()).await
    }

    async fn frame(&mut self, message: &impl Serialize, body: Bytes) -> Result<(), Error> {
        match self {
            Self::Quic(writer) => writer.send_all([(message, body)].into_iter()).await,
            Self::Local(writer) => writer.send_with(message, &body).await,
        }
    }
}

impl From<Channel> for Duplex {
    /// Nothing may have been read from the channel yet.
    fn from(Channel { reader, writer }: Channel) -> Self {
        Self {
            reader: Inbound(Reader::new(Box::new(reader.into_inner()))),
            writer: Outbound::Quic(writer),
        }
    }
}

impl Duplex {
    /// Both ends of one inside this process.
    pub fn pair() -> [Self; 2] {
        <[_; 2]>::from(tokio::io::duplex(256 << 10)).map(|end| {
            let (reader, writer) = tokio::io::split(end);
            Self {
                reader: Inbound(Reader::new(Box::new(reader))),
                writer: Outbound::Local(Writer(writer)),
            }
        })
    }

    /// Sends a message, and reads whether it is granted.
    pub async fn ask<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> Result<T, Error> {
        self.writer.say(message).await?;
        Ok(self.reader.0.receive::<Result<T, Refusal>>().await??)
    }

    /// Makes a call to the master, and returns the answer with the channel for what follows.
    pub async fn call<T: DeserializeOwned>(
        master: &Connection,
        call: &Call,
    ) -> Result<(T, Self), Error> {
        let mut channel = Self::from(master.open(&Request::Mesh, &[]).await?);
        Ok((channel.ask(call).await?, channel))
    }
}
