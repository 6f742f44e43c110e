//! What can travel on a stream.

use std::any::Any;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::{Batch, Bytes, Texts, Values};

/// An owned serde value. Every type with the right derives has this trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an owned serde value",
    note = "add `#[derive(Clone, Serialize, Deserialize)]`; to send borrowed text, use `out.emit(text)` in a bolt"
)]
pub trait Data: Serialize + DeserializeOwned + Clone + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + 'static> Data for T {}

/// The type of a stream: any [`Data`] type, `str` or `[u8]`.
///
/// Bolts receive tuples by reference. A `str` or `[u8]` tuple costs no allocation: a fused bolt
/// sees the sender's own bytes, and an edge packs them into a reused buffer.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a tuple",
    note = "a tuple is `str`, `[u8]`, or a type with `#[derive(Clone, Serialize, Deserialize)]`"
)]
pub trait Tuple: Serialize + ToOwned<Owned: Data> + 'static {
    /// How an edge stores these tuples.
    #[doc(hidden)]
    type Batch: Batch<Self>;

    /// The tuple as text, if it is a `str` or a `String`. Such a key needs no encoding.
    #[doc(hidden)]
    fn as_text(&self) -> Option<&str> {
        None
    }
}

impl<T: Data> Tuple for T {
    type Batch = Values<T>;

    #[inline(always)]
    fn as_text(&self) -> Option<&str> {
        (self as &dyn Any).downcast_ref().map(String::as_str)
    }
}

impl Tuple for str {
    type Batch = Texts;

    #[inline(always)]
    fn as_text(&self) -> Option<&str> {
        Some(self)
    }
}

impl Tuple for [u8] {
    type Batch = Bytes;
}
