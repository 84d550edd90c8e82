//! A first pass over a manifest's or an index's JSON that keeps nothing but the format's number.
//!
//! It refuses what serde would let through or spend memory on: a repeated key, which two readers
//! could resolve differently, and lists or nesting past the limits.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::limits;

/// The positive number under the top object's `key`.
pub(crate) fn number_of(bytes: &[u8], key: &'static str) -> serde_json::Result<u64> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let number = Walk { key, depth: 0 }.deserialize(&mut reader)?;
    reader.end()?;
    let missing = || Error::custom(format_args!("it has no {key} number"));
    number.filter(|number| *number > 0).ok_or_else(missing)
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Yields a number's value, and the top object's `key`.
#[derive(Clone, Copy)]
struct Walk {
    key: &'static str,
    depth: usize,
}

impl Walk {
    fn inner<E: Error>(self, items: usize) -> Result<Self, E> {
        if self.depth >= limits::NESTING {
            Err(E::custom(format_args!("it nests deeper than the limit of {}", limits::NESTING)))
        } else if items > limits::ITEMS {
            Err(E::custom(format_args!(
                "a list is longer than the limit of {} items",
                limits::ITEMS
            )))
        } else {
            Ok(Self { depth: self.depth + 1, ..self })
        }
    }
}

impl<'de> DeserializeSeed<'de> for Walk {
    type Value = Option<u64>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk {
    type Value = Option<u64>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(Some(value))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = 0;
        while list.next_element_seed(self.inner(items)?)?.is_some() {
            items += 1;
        }
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut keys, mut number) = (BTreeSet::new(), None);
        while let Some(key) = map.next_key::<Key<'de>>()? {
            if keys.contains(&key) {
                return Err(Error::custom(format_args!("the key {:?} appears twice", key.0)));
            }
            let value = map.next_value_seed(self.inner(keys.len() + 1)?)?;
            if self.depth == 0 && key.0 == self.key {
                number = value;
            }
            keys.insert(key);
        }
        Ok(number)
    }
}
