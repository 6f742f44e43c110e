//! The encoding of stored values: a serde format that describes itself and names each field once.
//!
//! State must survive an added field, so it needs field names, and a checkpoint writes millions of
//! values, so it cannot repeat them. A name is left out whenever it is the one that followed the
//! name before it last time. Unlike MessagePack and CBOR, it tells `Some(None)` and `Some(())` from
//! `None`. `docs/checkpoints.md` has the format.

mod decoder;
mod encoder;

use std::fmt::Display;

use anyhow::Context;
pub(crate) use decoder::Decoder;
pub(crate) use encoder::Encoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How deep values may nest. Both directions recurse.
const MAX_DEPTH: u32 = 128;

/// The first byte of each value. The four lowest have a number behind them, of as many
/// little-endian bytes as their low four bits say.
mod tag {
    pub const UNSIGNED: u8 = 0x00;
    /// The number is the value with its bits inverted.
    pub const NEGATIVE: u8 = 0x10;
    /// The number is the length of what follows.
    pub const TEXT: u8 = 0x20;
    pub const BYTES: u8 = 0x30;
    pub const FALSE: u8 = 0x40;
    pub const TRUE: u8 = 0x41;
    pub const UNIT: u8 = 0x42;
    pub const NONE: u8 = 0x43;
    /// Written only in front of `NONE` or another `SOME`.
    pub const SOME: u8 = 0x44;
    pub const F32: u8 = 0x45;
    pub const F64: u8 = 0x46;
    pub const U128: u8 = 0x47;
    pub const I128: u8 = 0x48;
    pub const SEQUENCE: u8 = 0x49;
    pub const MAP: u8 = 0x4a;
    pub const STRUCT: u8 = 0x4b;
    /// Closes the three above.
    pub const END: u8 = 0x4c;
    /// A field's name, where it is not the expected one.
    pub const FIELD: u8 = 0x4d;
    /// A name alone, and a name with a value.
    pub const UNIT_VARIANT: u8 = 0x4e;
    pub const VARIANT: u8 = 0x4f;
}

/// Why a value could not be encoded or decoded. It is small, so that results stay in registers.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
#[expect(clippy::box_collection)]
pub(crate) struct Error(Box<String>);

impl Error {
    #[cold]
    fn new(message: impl Display) -> Self {
        Self(Box::new(message.to_string()))
    }

    fn too_deep() -> Self {
        Self::new(format_args!("a value is nested more than {MAX_DEPTH} deep"))
    }
}

impl serde::ser::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

type Result<T> = std::result::Result<T, Error>;

/// One value, by itself.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> anyhow::Result<Vec<u8>> {
    let mut encoder = Encoder::default();
    encoder.value(value)?;
    Ok(encoder.bytes)
}

/// Reads what [`encode`] wrote.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    Ok(Decoder::new(bytes).value()?)
}

/// Finds out now, and not at a resume, that a type cannot read what it writes.
pub(crate) fn prove<T: Serialize + DeserializeOwned>(value: &T) -> anyhow::Result<()> {
    let read = decode::<T>(&encode(value)?).map(drop);
    read.context("the state does not deserialise from its own serialised form")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Debug;
    use std::net::IpAddr;
    use std::time::Duration;

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde::Deserialize;

    use super::*;

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Tree {
        Leaf,
        Numbers(u64, i64, i8, u128, i128),
        Maybe(Option<Option<Option<()>>>),
        Text(String, char, bool),
        List(Vec<Tree>),
        Map(BTreeMap<(i16, String), Tree>),
        Node {
            left: Box<Tree>,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            right: Option<Box<Tree>>,
            span: Duration,
        },
    }

    fn trees() -> impl Strategy<Value = Tree> {
        let leaves = prop_oneof![
            Just(Tree::Leaf),
            (any::<(u64, i64, i8, u128, i128)>(), 0..64)
                .prop_map(|((a, b, c, d, e), s)| Tree::Numbers(a >> s, b >> s, c, d, e)),
            any::<Option<Option<Option<()>>>>().prop_map(Tree::Maybe),
            any::<(String, char, bool)>().prop_map(|(a, b, c)| Tree::Text(a, b, c)),
        ];
        leaves.prop_recursive(4, 30, 4, |tree| {
            prop_oneof![
                vec(tree.clone(), 0..4).prop_map(Tree::List),
                btree_map(any::<(i16, String)>(), tree.clone(), 0..3).prop_map(Tree::Map),
                (tree.clone(), prop::option::of(tree), any::<Duration>()).prop_map(
                    |(left, right, span)| Tree::Node {
                        left: left.into(),
                        right: right.map(Box::new),
                        span
                    }
                ),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_run_of_values_reads_back(trees in vec(trees(), 1..5)) {
            let mut encoder = Encoder::default();
            trees.iter().for_each(|tree| encoder.value(tree).unwrap());
            let mut decoder = Decoder::new(&encoder.bytes);
            for tree in &trees {
                prop_assert_eq!(&decoder.value::<Tree>().unwrap(), tree);
            }
            prop_assert!(decoder.is_empty());
        }

        #[test]
        fn damage_gives_an_error_or_a_value_but_no_panic(tree in trees(), at: prop::sample::Index, byte: u8) {
            let mut bytes = encode(&tree).unwrap();
            let at = at.index(bytes.len());
            prop_assert!(decode::<Tree>(&bytes[..at]).is_err());
            bytes[at] = byte;
            let _ = decode::<Tree>(&bytes);
        }
    }

    fn round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
        assert_eq!(decode::<T>(&encode(&value).unwrap()).unwrap(), value);
    }

    #[test]
    fn shapes_that_need_a_self_describing_format_read_back() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        #[serde(untagged)]
        enum Untagged {
            Number(f32),
            Tree(Tree),
        }

        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "kind")]
        enum Tagged {
            Plain,
            Flat {
                address: Option<u8>,
                #[serde(flatten)]
                rest: BTreeMap<String, Untagged>,
            },
        }

        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "kind", content = "value")]
        enum Adjacent {
            Address(IpAddr, f64),
        }

        let rest = [
            ("a".into(), Untagged::Number(0.5)),
            ("b".into(), Untagged::Tree(Tree::List(vec![Tree::Leaf]))),
        ];
        round_trip([Tagged::Plain, Tagged::Flat { address: Some(1), rest: rest.into() }]);
        round_trip(Adjacent::Address([127, 0, 0, 1].into(), f64::MIN_POSITIVE));
    }

    #[derive(Serialize)]
    struct Old {
        count: u8,
        gone: Tree,
        name: String,
    }

    #[test]
    fn fields_may_be_added_removed_reordered_widened_and_made_optional() {
        #[derive(Debug, PartialEq, Deserialize)]
        struct New {
            name: Option<String>,
            #[serde(default)]
            added: u32,
            count: i64,
        }

        let old = |count| Old { count, gone: Tree::List(vec![Tree::Leaf]), name: "x".into() };
        let new = |count| New { name: Some("x".into()), added: 0, count };
        assert_eq!(
            decode::<Vec<New>>(&encode(&[old(1), old(2)]).unwrap()).unwrap(),
            [new(1), new(2)]
        );
    }

    #[test]
    fn another_shape_is_an_error() {
        let old = encode(&Old { count: 1, gone: Tree::Leaf, name: "x".into() }).unwrap();
        assert!(decode::<(u8, Tree, String)>(&old).is_err());
        assert!(decode::<Duration>(&encode(&(1, 2, 3)).unwrap()).is_err());
        assert!(decode::<(u8, u8)>(&encode(&(1, 2, 3)).unwrap()).is_err());
        assert!(decode::<u8>(&encode(&256).unwrap()).is_err());
    }

    #[test]
    fn a_repeated_struct_costs_no_names() {
        let length = |count| encode(&vec![Duration::new(1, 2); count]).unwrap().len();
        assert_eq!(length(11) - length(10), 6);
    }

    #[test]
    fn whatever_depth_is_written_can_be_read() {
        let mut tree = Tree::Leaf;
        while let Ok(bytes) = encode(&tree) {
            assert_eq!(decode::<Tree>(&bytes).unwrap(), tree);
            tree = Tree::List(vec![tree]);
        }
        assert!(encode(&tree).unwrap_err().to_string().contains("nested more than 128 deep"));
    }
}
