//! Matching for the headers exchange.

use std::collections::BTreeMap;

use bytes::Bytes;
use warren_message::{Table, Value};

use crate::error::{Cause, Error};

pub(super) fn check_binding(arguments: &Table) -> Result<(), Error> {
    match arguments.get("x-match") {
        None => Ok(()),
        Some(mode @ Value::String(_)) if matches!(mode.as_str(), Some("all" | "any" | "all-with-x" | "any-with-x")) => {
            Ok(())
        }
        Some(other) => Err(Cause::InvalidMatchMode(other.clone()).into()),
    }
}

/// A message's headers, indexed once for all the bindings.
pub(super) struct Headers<'a>(BTreeMap<&'a Bytes, &'a Value>);

impl<'a> Headers<'a> {
    /// Of two headers with one name, the first counts.
    pub fn of(headers: &'a Table) -> Self {
        Self(headers.0.iter().rev().map(|(key, value)| (key, value)).collect())
    }

    pub fn satisfy(&self, binding: &Table) -> bool {
        let mode = binding.get("x-match").and_then(Value::as_str).unwrap_or("all");
        let counts = |key: &Bytes| if mode.ends_with("-with-x") { key != "x-match" } else { !key.starts_with(b"x-") };
        let mut conditions = binding.0.iter().filter(|(key, _)| counts(key));
        // A void value asks only that the header be there.
        let holds = |(key, wanted): &(Bytes, Value)| {
            self.0.get(key).is_some_and(|found| *wanted == Value::Void || wanted.equivalent(found))
        };
        if mode.starts_with("any") { conditions.any(holds) } else { conditions.all(holds) }
    }
}
