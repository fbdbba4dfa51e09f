//! Hashes of arguments and headers, by which bindings are looked up. Values that are equivalent hash alike.

use warren_message::{Table, Value};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) fn chain(earlier: u64, next: u64) -> u64 {
    xxh3_64_with_seed(&next.to_le_bytes(), earlier)
}

fn of_value(value: &Value) -> u64 {
    match value {
        Value::Void => 0,
        Value::Bool(flag) => chain(1, u64::from(*flag)),
        Value::String(bytes) | Value::Binary(bytes) => xxh3_64_with_seed(bytes, 2),
        Value::Timestamp(time) => chain(3, *time),
        Value::Decimal { digits, .. } => chain(4, u64::from(*digits)),
        Value::Array(items) => items.iter().map(of_value).fold(5, chain),
        Value::Table(table) => chain(6, of_table(table)),
        Value::F32(_) | Value::F64(_) => chain(7, value.as_float().map_or(0, f64::to_bits)),
        _ => chain(8, value.as_integer().map_or(0, i64::cast_unsigned)),
    }
}

pub(super) fn of_entry(name: &[u8], value: &Value) -> u64 {
    xxh3_64_with_seed(name, of_value(value))
}

/// The order of the entries does not matter.
pub(super) fn of_table(table: &Table) -> u64 {
    table.0.iter().map(|(name, value)| of_entry(name, value)).fold(0, u64::wrapping_add)
}
