//! Events, which are MessagePack with named fields, and the batches that they travel in.

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Error, Topic};

/// The most bytes of one event.
pub const MAX_EVENT: usize = 1 << 20;
/// A batch is full at this many bytes.
pub(crate) const FULL: usize = 64 << 10;
pub(crate) const MAX_BATCH: usize = FULL + 4 + MAX_EVENT;
/// How deep an event may nest. Reading one recurses.
const MAX_DEPTH: usize = 128;
/// What a batch counts for in a window, beside its events.
const OVERHEAD: usize = 512;

/// Events, each with its length in front in four bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub(crate) count: u32,
    pub(crate) bytes: Bytes,
}

fn next_event<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (event, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *bytes = rest;
    Some(event)
}

impl Batch {
    /// The events, as MessagePack.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut bytes = &self.bytes[..];
        std::iter::from_fn(move || next_event(&mut bytes))
    }

    /// Takes the first event off.
    pub fn pop(&mut self) -> Option<Bytes> {
        let length = self.iter().next()?.len();
        self.count = self.count.saturating_sub(1);
        let mut event = self.bytes.split_to(4 + length);
        bytes::Buf::advance(&mut event, 4);
        Some(event)
    }

    /// Whether it has no event.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// What it takes of a window.
    pub(crate) fn cost(&self) -> usize {
        self.bytes.len() + OVERHEAD
    }

    /// Whether it is as a [`Packer`] would have made it.
    pub(crate) fn is_sound(&self) -> bool {
        let sizes = self.iter().map(<[u8]>::len).take_while(|size| *size <= MAX_EVENT);
        let (count, size) = sizes.fold((0, 0), |(count, sum), size| (count + 1, sum + 4 + size));
        (count, size) == (self.count, self.bytes.len()) && size <= MAX_BATCH
    }
}

/// Gathers events into a batch. An event that is refused adds nothing.
#[derive(Default)]
pub(crate) struct Packer {
    count: u32,
    bytes: Vec<u8>,
}

impl Packer {
    #[inline]
    pub fn encode<T: Serialize + ?Sized>(&mut self, event: &T) -> Result<(), Error> {
        let start = self.bytes.len();
        self.bytes.extend([0; 4]);
        let encoder = rmp_serde::Serializer::new(&mut self.bytes);
        let written = event.serialize(&mut encoder.with_struct_map().with_human_readable());
        let length = self.bytes.len() - start - 4;
        if written.is_err() || length > MAX_EVENT {
            self.bytes.truncate(start);
            let unencodable = |error| Error::Encoding(format!("cannot encode an event: {error}"));
            return Err(written.map_or_else(unencodable, |()| Error::TooLarge(length)));
        }
        self.bytes[start..start + 4].copy_from_slice(&(length as u32).to_le_bytes());
        self.count += 1;
        Ok(())
    }

    pub fn copy(&mut self, event: &[u8]) {
        self.bytes.extend((event.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(event);
        self.count += 1;
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// A batch that was full is taken to be followed by another.
    pub fn take(&mut self) -> Batch {
        let room = if self.size() >= FULL { FULL + FULL / 16 } else { 0 };
        let bytes = std::mem::replace(&mut self.bytes, Vec::with_capacity(room)).into();
        Batch { count: std::mem::take(&mut self.count), bytes }
    }
}

/// Reads an event as a `T`.
pub fn decode<'a, T: Deserialize<'a>>(event: &'a [u8]) -> Result<T, Error> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(event).with_human_readable();
    decoder.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut decoder).map_err(|error| Error::Encoding(error.to_string()))
}

/// Appends an event to `text` as one line of JSON, with no line break. If it has no such form, as
/// with a map whose keys are lists, nothing is appended.
pub fn write_json(event: &[u8], text: &mut Vec<u8>) -> Result<(), Error> {
    let (mut decoder, start) = (rmp_serde::Deserializer::from_read_ref(event), text.len());
    decoder.set_max_depth(MAX_DEPTH);
    let written =
        serde_transcode::transcode(&mut decoder, &mut serde_json::Serializer::new(&mut *text));
    written.map_err(|error| {
        text.truncate(start);
        Error::Encoding(error.to_string())
    })
}

/// JSON text, which is published as the value that it spells.
pub struct Json<'a>(pub &'a [u8]);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, encoder: S) -> Result<S::Ok, S::Error> {
        let mut text = serde_json::Deserializer::from_slice(self.0);
        let written = serde_transcode::transcode(&mut text, encoder)?;
        text.end().map(|()| written).map_err(serde::ser::Error::custom)
    }
}

/// Some events of one publisher, on their way through the mesh.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parcel {
    /// Their topic.
    pub topic: Topic,
    /// The publisher's own random number.
    pub publisher: u64,
    /// The publisher counts its events. Those from `since` up to `to` that a subscriber wants are
    /// in this parcel or in an earlier one. So what a filter has taken out is not taken for lost.
    pub since: u64,
    /// See `since`.
    pub to: u64,
    /// Whether it goes to all who want the topic, even if their filters leave no event in it.
    pub announces: bool,
    /// Where the events are in the topic's log, if they are durable.
    pub kept: Option<Kept>,
    /// The events.
    pub batch: Batch,
}

/// The start of a segment of a topic's log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// In its publisher's count.
    pub first: u64,
    /// In the log's.
    pub offset: u64,
}

impl Parcel {
    /// Where a new publisher stands.
    pub(crate) fn start(topic: Topic, publisher: u64) -> Self {
        Self {
            topic,
            publisher,
            since: 0,
            to: 0,
            announces: false,
            kept: None,
            batch: Batch::default(),
        }
    }

    /// The offset of its first event, while no filter has been applied.
    pub(crate) fn from(&self) -> u64 {
        self.to.saturating_sub(self.batch.count.into())
    }

    /// Says that the publisher's events up to `to` have not reached everyone.
    pub(crate) fn loss(&self) -> Self {
        Self { since: self.to, announces: true, kept: None, ..self.with(Batch::default()) }
    }

    pub(crate) fn is_loss(&self) -> bool {
        self.batch.is_empty() && self.since == self.to
    }

    pub(crate) fn with(&self, batch: Batch) -> Self {
        Self { topic: self.topic.clone(), batch, ..*self }
    }
}
