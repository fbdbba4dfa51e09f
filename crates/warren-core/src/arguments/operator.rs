//! Operator policies: what they may set, and how that combines with a tenant's policy.

use warren_message::{Table, Value};

use super::stream::age_ms;
use crate::error::{Cause, Error};

/// The last five are accepted, and change nothing here.
pub(super) const KEYS: [&str; 12] = [
    "expires",
    "message-ttl",
    "max-length",
    "max-length-bytes",
    "max-age",
    "delivery-limit",
    "overflow",
    "max-in-memory-length",
    "max-in-memory-bytes",
    "queue-version",
    "target-group-size",
    "queue-master-locator",
];

/// Checks that a definition has only keys that an operator policy takes.
pub(crate) fn check_operator_keys(definition: &Table) -> Result<(), Error> {
    let mut keys = definition.0.iter().map(|(key, _)| String::from_utf8_lossy(key));
    keys.find(|key| !KEYS.contains(&&**key)).map_or(Ok(()), |key| Err(Cause::NotOperatorPolicyKey(key.into()).into()))
}

/// What a tenant's policy and an operator's come to. Of two limits the lower holds, and otherwise the operator's value.
pub(crate) fn effective_definition(tenants: &Table, operators: &Table) -> Table {
    // A negative delivery limit is none, and so higher than any.
    let limit = |value: &Value| value.as_integer().map(i64::cast_unsigned).or_else(|| age_ms(value));
    let mut merged = tenants.clone();
    for (key, value) in &operators.0 {
        match merged.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, own)) if limit(own).is_some() && limit(own) < limit(value) => {}
            Some((_, own)) => *own = value.clone(),
            None => merged.0.push((key.clone(), value.clone())),
        }
    }
    merged
}
