//! The header in front of everything stored: a magic word, the format version and a checksum.

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Error, Result};

/// The version of the checkpoint format that is written, contents included.
pub const FORMAT: u32 = 1;

const MAGIC: [u8; 4] = *b"KOEL";
const LENGTH: usize = 24;

/// The header for `body`. The name seeds the checksum, so one file cannot pass for another.
pub(crate) fn header(name: &str, body: &[u8]) -> Bytes {
    let checksum = xxh3_64_with_seed(body, xxh3_64(name.as_bytes()));
    let length = body.len() as u64;
    [&MAGIC[..], &FORMAT.to_le_bytes(), &length.to_le_bytes(), &checksum.to_le_bytes()]
        .concat()
        .into()
}

/// The body of `file`, which is stored as `name` and which people know as `shown`.
pub(crate) fn open(name: &str, shown: String, mut file: Bytes) -> Result<Bytes> {
    if file.len() < LENGTH {
        return Err(Error::Damaged(shown, "it is cut short"));
    }
    let (found, body) = (file.split_to(LENGTH), file);
    let version = u32::from_le_bytes(std::array::from_fn(|at| found[4 + at]));
    let length = u64::from_le_bytes(std::array::from_fn(|at| found[8 + at]));
    if found[..4] != MAGIC {
        Err(Error::Damaged(shown, "it does not start with KOEL"))
    } else if version > FORMAT {
        Err(Error::Newer(shown, version))
    } else if length > body.len() as u64 {
        Err(Error::Damaged(shown, "it is cut short"))
    } else if found != header(name, &body) {
        Err(Error::Damaged(shown, "its checksum does not match"))
    } else {
        Ok(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(name: &str, file: &[u8]) -> Result<Bytes> {
        open(name, name.into(), Bytes::copy_from_slice(file))
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_noticed() {
        let file = [&header("a", b"some state")[..], b"some state"].concat();
        assert_eq!(opened("a", &file).unwrap(), "some state");
        assert!(opened("b", &file).is_err());
        assert!(opened("a", &[&file[..], b"\0"].concat()).is_err());
        for length in 0..file.len() {
            assert!(opened("a", &file[..length]).unwrap_err().to_string().ends_with("cut short"));
        }
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(opened("a", &damaged).is_err());
        }
    }

    #[test]
    fn a_later_format_is_told_from_damage() {
        let mut file = header("a", b"").to_vec();
        file[4] += 1;
        assert!(matches!(opened("a", &file), Err(Error::Newer(_, 2))));
    }
}
