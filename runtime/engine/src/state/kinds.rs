//! The kinds of state that a key can have.

use std::borrow::Borrow;
use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize, Serializer};

use super::Timers;
use crate::tuple::Data;

/// What a bolt keeps for each key: a [`Value`], a [`List`], a [`Map`], [`Timers`], or a tuple of them.
///
/// A key starts with empty state, and takes no memory whenever its state is empty.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kind of keyed state",
    note = "use `Value<T>`, `List<T>`, `Map<K, V>`, `Timers` or a tuple of them"
)]
pub trait State: Data + Default + Sealed {
    /// How many of its parts are `Timers`.
    #[doc(hidden)]
    const TIMERS: usize = 0;

    /// Whether nothing is kept.
    fn is_empty(&self) -> bool;

    #[doc(hidden)]
    #[inline(always)]
    fn timers(&mut self) -> Option<&mut Timers> {
        None
    }

    /// The timers, to look at.
    #[doc(hidden)]
    fn timers_set(&self) -> Option<&Timers> {
        None
    }
}

/// Only this module's types are state, so that every change to state goes through its methods.
pub trait Sealed {}

/// One value for each key, or none.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Value<T>(Option<T>);

/// By hand, so that it is inlined into the loop that writes a checkpoint.
impl<T: Serialize> Serialize for Value<T> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<T> Value<T> {
    /// The value, if one is set.
    pub fn get(&self) -> Option<&T> {
        self.0.as_ref()
    }

    /// The value, to change in place, if one is set.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.0.as_mut()
    }

    /// Sets the value and returns the old one.
    pub fn set(&mut self, value: T) -> Option<T> {
        self.0.replace(value)
    }

    /// Removes the value and returns it.
    pub fn take(&mut self) -> Option<T> {
        self.0.take()
    }

    /// The value, to change in place. If there is none, it is first set to `initial()`.
    #[inline]
    pub fn or_insert_with(&mut self, initial: impl FnOnce() -> T) -> &mut T {
        self.0.get_or_insert_with(initial)
    }

    /// The value, to change in place. If there is none, it is first set to the default.
    #[inline]
    pub fn or_default(&mut self) -> &mut T
    where
        T: Default,
    {
        self.or_insert_with(T::default)
    }
}

/// A list for each key, which grows at the back and shrinks at the front.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct List<T>(VecDeque<T>);

impl<T> List<T> {
    /// Appends an item.
    pub fn push(&mut self, item: T) {
        self.0.push_back(item);
    }

    /// Removes and returns the oldest item.
    pub fn pop_front(&mut self) -> Option<T> {
        self.0.pop_front()
    }

    /// The items, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        self.0.iter()
    }

    /// Removes the items for which `keep` is false.
    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.0.retain(keep);
    }

    /// Removes all items and returns them, oldest first.
    pub fn take(&mut self) -> Vec<T> {
        std::mem::take(&mut self.0).into()
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no item.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A sorted map for each key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Map<K: Ord, V>(BTreeMap<K, V>);

impl<K: Ord, V> Map<K, V> {
    /// The value under `key`.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)
    }

    /// Sets the value under `key` and returns the old one.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.0.insert(key, value)
    }

    /// The value under `key`, to change in place. If there is none, it is first set to the default.
    pub fn or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.0.entry(key).or_default()
    }

    /// Removes and returns the value under `key`.
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.0.remove(key)
    }

    /// The entries, in key order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> + ExactSizeIterator {
        self.0.iter()
    }

    /// Removes the entries for which `keep` is false.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) {
        self.0.retain(|key, value| keep(key, value));
    }

    /// Removes all entries and returns them.
    pub fn take(&mut self) -> BTreeMap<K, V> {
        std::mem::take(&mut self.0)
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

macro_rules! kind {
    ($kind:ident<$($item:ident $(: $bound:ident)?),*>, $is_empty:ident) => {
        impl<$($item $(: $bound)?),*> Default for $kind<$($item),*> {
            fn default() -> Self {
                Self(Default::default())
            }
        }

        impl<$($item $(: $bound)?),*> Sealed for $kind<$($item),*> {}

        impl<$($item: Data $(+ $bound)?),*> State for $kind<$($item),*> {
            #[inline(always)]
            fn is_empty(&self) -> bool {
                self.0.$is_empty()
            }
        }
    };
}

kind!(Value<T>, is_none);
kind!(List<T>, is_empty);
kind!(Map<K: Ord, V>, is_empty);

macro_rules! several {
    ($($part:ident $index:tt),*) => {
        impl<$($part),*> Sealed for ($($part,)*) {}

        impl<$($part: State),*> State for ($($part,)*) {
            const TIMERS: usize = 0 $(+ $part::TIMERS)*;

            #[inline(always)]
            fn is_empty(&self) -> bool {
                $(self.$index.is_empty())&&*
            }

            #[inline(always)]
            fn timers(&mut self) -> Option<&mut Timers> {
                const { assert!(Self::TIMERS <= 1, "a key's state can have only one `Timers`") };
                None$(.or(self.$index.timers()))*
            }

            fn timers_set(&self) -> Option<&Timers> {
                None$(.or(self.$index.timers_set()))*
            }
        }
    };
}

several!(A 0, B 1);
several!(A 0, B 1, C 2);
several!(A 0, B 1, C 2, D 3);
