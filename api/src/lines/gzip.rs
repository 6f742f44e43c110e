//! Unpacks gzip.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use xxhash_rust::xxh3::Xxh3;

/// What gzip starts with, and no text does.
pub(super) const MAGIC: [u8; 2] = [0x1f, 0x8b];

fn start_of(input: &mut File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(MAGIC.len() as u64).read_to_end(&mut start).map(|_| start)
}

pub(super) fn is_gzip(path: &Path) -> io::Result<bool> {
    Ok(start_of(&mut File::open(path)?)? == MAGIC)
}

/// What a pipe gives, unpacked if it is gzip.
pub(super) fn unpacked(mut pipe: File) -> io::Result<Box<dyn Read>> {
    let start = start_of(&mut pipe)?;
    let (packed, input) = (start == MAGIC, Cursor::new(start).chain(pipe));
    Ok(if packed { Box::new(Gzip::new(input)) } else { Box::new(input) })
}

/// The contents of all members of a gzip input, one after another.
pub(super) struct Gzip<R>(Box<MultiGzDecoder<Hashed<R>>>);

struct Hashed<R> {
    input: R,
    length: u64,
    hasher: Xxh3,
}

impl<R: Read> Gzip<R> {
    pub fn new(input: R) -> Self {
        Self(MultiGzDecoder::new(Hashed { input, length: 0, hasher: Xxh3::new() }).into())
    }

    /// How many packed bytes have been read.
    pub fn length(&self) -> u64 {
        self.0.get_ref().length
    }

    /// Their hash.
    pub fn digest(&self) -> u64 {
        self.0.get_ref().hasher.digest()
    }
}

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(|error| match error.kind() {
            _ if error.raw_os_error().is_some() => error,
            ErrorKind::UnexpectedEof => io::Error::other("the gzip data is cut short"),
            _ => io::Error::other(format!("the gzip data is damaged ({error})")),
        })
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(into)?;
        self.length += read as u64;
        self.hasher.update(&into[..read]);
        Ok(read)
    }
}
