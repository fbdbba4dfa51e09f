//! Bytes and header values as JSON that people can read, and that keeps their exact types.

use std::collections::BTreeSet;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};
use warren_core::Name;
use warren_core::limits::NAME_BYTES;
use warren_core::message::{Table, Value};

/// JavaScript and `jq` round larger integers, so those are written as text.
const EXACT_INTEGER: u64 = (1 << 53) - 1;
/// A table takes two levels of JSON, of which parsers take about 128.
const READABLE_DEPTH: usize = 32;

/// The bytes as text, if JSON takes at most twice their size for that.
pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    let needs_long_escape = |byte: &u8| *byte < b' ' && !b"\n\r\t".contains(byte);
    str::from_utf8(bytes).ok().filter(|_| !bytes.iter().any(needs_long_escape))
}

/// Any bytes, in base64.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Base64(pub Bytes);

impl From<Base64> for String {
    fn from(Base64(bytes): Base64) -> Self {
        BASE64_STANDARD.encode(bytes)
    }
}

impl TryFrom<String> for Base64 {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        from_base64(&text).map(Self)
    }
}

fn from_base64(text: &str) -> Result<Bytes, String> {
    BASE64_STANDARD.decode(text).map(Bytes::from).map_err(|_| "it is not base64".into())
}

/// What fits in an AMQP short string. It is written as text, or else as `{"base64": …}`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Json", into = "Json")]
pub(super) struct Short(pub Bytes);

impl From<Short> for Json {
    fn from(Short(bytes): Short) -> Self {
        value_json(&Value::String(bytes))
    }
}

impl TryFrom<Json> for Short {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        match value_from(json)? {
            Value::String(bytes) => check_short(&bytes).map(|()| Self(bytes)),
            other => Err(format!("expected text, got {}", other.kind())),
        }
    }
}

/// The name of a queue or an exchange.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct ShortName(pub Name);

impl From<ShortName> for String {
    fn from(ShortName(name): ShortName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for ShortName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        check_short(name.as_bytes()).map(|()| Self(name.into()))
    }
}

fn check_short(bytes: &[u8]) -> Result<(), String> {
    if bytes.len() > NAME_BYTES {
        return Err(format!("a name or a short text has {} bytes, and may have at most {NAME_BYTES}", bytes.len()));
    }
    Ok(())
}

/// A message's headers, as an object.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Map<String, Json>", into = "Map<String, Json>")]
pub(super) struct Headers(pub Table);

impl From<Headers> for Map<String, Json> {
    fn from(Headers(table): Headers) -> Self {
        table_json(&table)
    }
}

impl TryFrom<Map<String, Json>> for Headers {
    type Error = String;

    fn try_from(fields: Map<String, Json>) -> Result<Self, String> {
        table_from(fields).map(Self)
    }
}

/// Whether JSON holds the table exactly. It cannot hold a name that is repeated or not UTF-8, or the bits of a NaN.
pub(super) fn is_readable(table: &Table) -> bool {
    is_readable_table(table, READABLE_DEPTH)
}

fn is_readable_table(table: &Table, depth_left: usize) -> bool {
    let names = BTreeSet::from_iter(table.0.iter().filter_map(|(name, _)| str::from_utf8(name).ok()));
    names.len() == table.0.len() && table.0.iter().all(|(_, value)| is_readable_value(value, depth_left))
}

fn is_readable_value(value: &Value, depth_left: usize) -> bool {
    match value {
        Value::Array(_) | Value::Table(_) if depth_left == 0 => false,
        Value::Array(items) => items.iter().all(|item| is_readable_value(item, depth_left - 1)),
        Value::Table(table) => is_readable_table(table, depth_left - 1),
        other => !other.as_float().is_some_and(f64::is_nan),
    }
}

fn table_json(table: &Table) -> Map<String, Json> {
    table.0.iter().map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), value_json(value))).collect()
}

/// The types that JSON has are written plainly. Any other is an object with one key, which names the type.
fn value_json(value: &Value) -> Json {
    let wide = |number: u64| if number <= EXACT_INTEGER { Json::from(number) } else { number.to_string().into() };
    match value {
        Value::Void => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::I64(number) if number.unsigned_abs() <= EXACT_INTEGER => (*number).into(),
        Value::I64(number) => json!({ "i64": number.to_string() }),
        Value::I8(number) => json!({ "i8": number }),
        Value::U8(number) => json!({ "u8": number }),
        Value::I16(number) => json!({ "i16": number }),
        Value::U16(number) => json!({ "u16": number }),
        Value::I32(number) => json!({ "i32": number }),
        Value::U32(number) => json!({ "u32": number }),
        Value::U64(number) => json!({ "u64": wide(*number) }),
        Value::Timestamp(seconds) => json!({ "timestamp": wide(*seconds) }),
        // As text, because JSON has no infinity, and its parsers may be off in the last digit.
        Value::F32(number) => json!({ "f32": format!("{number:?}") }),
        Value::F64(number) => json!({ "f64": format!("{number:?}") }),
        Value::Decimal { scale, digits } => json!({ "decimal": [digits, scale] }),
        Value::String(bytes) => {
            as_text(bytes).map_or_else(|| json!({ "base64": BASE64_STANDARD.encode(bytes) }), Json::from)
        }
        Value::Binary(bytes) => json!({ "binary": BASE64_STANDARD.encode(bytes) }),
        Value::Array(items) => items.iter().map(value_json).collect(),
        Value::Table(table) => Json::Object(Map::from_iter([("table".to_owned(), Json::Object(table_json(table)))])),
    }
}

fn table_from(fields: Map<String, Json>) -> Result<Table, String> {
    let entry = |(name, value): (String, Json)| {
        check_short(name.as_bytes())?;
        let value = value_from(value).map_err(|problem| format!("{name}: {problem}"))?;
        Ok((name.into(), value))
    };
    fields.into_iter().map(entry).collect::<Result<_, _>>().map(Table)
}

fn value_from(json: Json) -> Result<Value, String> {
    Ok(match json {
        Json::Null => Value::Void,
        Json::Bool(flag) => Value::Bool(flag),
        Json::Number(number) if number.is_f64() => Value::F64(number_from("f64", &number.into())?),
        Json::Number(number) => Value::I64(number_from("i64", &number.into())?),
        Json::String(text) => Value::String(text.into()),
        Json::Array(items) => Value::Array(items.into_iter().map(value_from).collect::<Result<_, _>>()?),
        Json::Object(fields) => {
            let mut fields = fields.into_iter();
            match (fields.next(), fields.next()) {
                (Some((kind, value)), None) => typed_value_from(&kind, value)?,
                _ => return Err("an object must have one key, which names a type, as in {\"table\": {…}}".into()),
            }
        }
    })
}

fn typed_value_from(kind: &str, json: Json) -> Result<Value, String> {
    Ok(match (kind, json) {
        ("i8", json) => Value::I8(number_from(kind, &json)?),
        ("u8", json) => Value::U8(number_from(kind, &json)?),
        ("i16", json) => Value::I16(number_from(kind, &json)?),
        ("u16", json) => Value::U16(number_from(kind, &json)?),
        ("i32", json) => Value::I32(number_from(kind, &json)?),
        ("u32", json) => Value::U32(number_from(kind, &json)?),
        ("i64", json) => Value::I64(number_from(kind, &json)?),
        ("u64", json) => Value::U64(number_from(kind, &json)?),
        ("f32", json) => Value::F32(number_from(kind, &json)?),
        ("f64", json) => Value::F64(number_from(kind, &json)?),
        ("timestamp", json) => Value::Timestamp(number_from(kind, &json)?),
        ("decimal", json) => {
            let (digits, scale) = serde_json::from_value(json).map_err(|_| "a decimal is [digits, scale]")?;
            Value::Decimal { scale, digits }
        }
        ("base64", Json::String(text)) => Value::String(from_base64(&text)?),
        ("binary", Json::String(text)) => Value::Binary(from_base64(&text)?),
        ("table", Json::Object(fields)) => Value::Table(table_from(fields)?),
        ("base64" | "binary", _) => return Err(format!("the value of '{kind}' must be text")),
        ("table", _) => return Err("the value of 'table' must be an object".into()),
        _ => return Err(format!("'{kind}' is no type: a table is written as {{\"table\": {{…}}}}")),
    })
}

/// Reads a number, or its digits as text.
fn number_from<T: FromStr>(kind: &str, json: &Json) -> Result<T, String> {
    let text = json.as_str().map_or_else(|| json.to_string(), str::to_owned);
    text.parse().map_err(|_| format!("the type {kind} cannot hold {json}"))
}
