//! Reading a large JSON text a part at a time. As one tree it would take many times its own size.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use warren_core::Error;

use super::input::invalid;

/// The most values in one tree. Nothing that the broker would accept has as many.
const TREE_VALUES: usize = 300_000;

fn not_json(error: serde_json::Error) -> Error {
    invalid(format!("not JSON in UTF-8: {error}"))
}

/// Any JSON that would make a tree. Skipping a value checks less: not its depth, its numbers or its escapes.
struct Checked;

impl<'de> Deserialize<'de> for Checked {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for Checked {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        while fields.next_entry::<CheckedKey, Self>()?.is_some() {}
        Ok(self)
    }
}

/// Any key but the one under which `serde_json` parses a string as more JSON, with no limit on the depth of all that.
struct CheckedKey;

impl<'de> Deserialize<'de> for CheckedKey {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let key = String::deserialize(input)?;
        if key.starts_with("$serde_json::private::") {
            return Err(D::Error::custom(format!("the key {key:?} is reserved")));
        }
        Ok(Self)
    }
}

/// Some fields of an object, each still as text.
pub type RawFields<'a> = BTreeMap<String, &'a RawValue>;

struct NamedFields<'a>(&'a [&'a str]);

impl<'de> Visitor<'de> for NamedFields<'_> {
    type Value = RawFields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<RawFields<'de>, A::Error> {
        let mut found = RawFields::new();
        while let Some((name, value)) = fields.next_entry::<String, &'de RawValue>()? {
            if self.0.contains(&name.as_str()) {
                found.insert(name, value);
            }
        }
        Ok(found)
    }
}

/// Returns the text without its byte order mark, if it is a JSON object.
pub fn checked_object(text: &[u8]) -> Result<&[u8], Error> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice::<Checked>(text).map_err(not_json)?;
    if text.trim_ascii_start().starts_with(b"{") { Ok(text) } else { Err(invalid("expected a JSON object")) }
}

/// Reads a whole object as a tree. The text must be short.
pub fn object(text: &[u8]) -> Result<Value, Error> {
    serde_json::from_slice(checked_object(text)?).map_err(not_json)
}

/// Finds the fields with those names in an object.
pub fn fields<'a>(text: &'a [u8], names: &[&str]) -> Result<RawFields<'a>, Error> {
    let mut input = serde_json::Deserializer::from_slice(checked_object(text)?);
    Deserializer::deserialize_map(&mut input, NamedFields(names)).map_err(not_json)
}

/// Reads one part as a tree.
pub fn tree(part: &RawValue) -> Result<Value, Error> {
    let text = part.get();
    // Each value but the first follows one of these bytes.
    let most_values = || text.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    if text.len() > TREE_VALUES && !text.starts_with('"') && most_values() > TREE_VALUES {
        return Err(invalid(format!("an item may have at most {TREE_VALUES} values")));
    }
    serde_json::from_str(text).map_err(not_json)
}

pub fn is_array(part: &RawValue) -> bool {
    part.get().starts_with('[')
}

pub fn has_items(part: &RawValue) -> bool {
    part.get().strip_prefix('[').is_some_and(|rest| !rest.trim_start().starts_with(']'))
}

struct EachItem<'a> {
    take: &'a mut dyn FnMut(&RawValue) -> Result<(), Error>,
    refusal: &'a mut Option<Error>,
}

impl<'de> Visitor<'de> for EachItem<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&'de RawValue>()? {
            if let Err(error) = (self.take)(item) {
                *self.refusal = Some(error);
                return Err(A::Error::custom("an item was refused"));
            }
        }
        Ok(())
    }
}

/// Passes each item of an array to `take`, until that refuses one.
pub fn each_item(array: &RawValue, mut take: impl FnMut(&RawValue) -> Result<(), Error>) -> Result<(), Error> {
    let mut refusal = None;
    let mut input = serde_json::Deserializer::from_str(array.get());
    let read = Deserializer::deserialize_seq(&mut input, EachItem { take: &mut take, refusal: &mut refusal });
    read.map_err(|error| refusal.unwrap_or_else(|| not_json(error)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_never_parsed_as_more_json() {
        let error = object(br#"{"a": {"$serde_json::private::RawValue": "[1]"}}"#).unwrap_err();
        assert!(error.to_string().contains("is reserved"), "{error}");
        assert!(object(br#"{"a": "$serde_json::private::RawValue"}"#).is_ok());
    }
}
