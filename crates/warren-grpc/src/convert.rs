//! Between the public types and the machine's. Whatever is accepted here can be delivered over AMQP.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use tonic::Status;
use warren_broker::Incoming;
use warren_core::limits::{DURATION_MS, PROPERTIES_BYTES};
use warren_core::message::wire::SHORT_MAX;
use warren_core::message::{Content, Properties, Table, Value};
use warren_proto as proto;
use warren_proto::value::Kind;

/// Protobuf parsers stop at 100 messages within one another, and a table takes three.
const DEPTH: usize = 30;

/// The encoded properties of a message that has none. Many have none, and they skip the conversion.
static NO_PROPERTIES: LazyLock<Bytes> = LazyLock::new(|| Properties::default().encode());

pub(crate) fn invalid(field: &str, complaint: impl Display) -> Status {
    Status::invalid_argument(format!("{field}: {complaint}"))
}

fn short(field: &str, text: &str) -> Result<Bytes, Status> {
    match text.len() {
        ..=SHORT_MAX => Ok(Bytes::copy_from_slice(text.as_bytes())),
        length => Err(invalid(field, format!("has {length} bytes, and may have at most {SHORT_MAX}"))),
    }
}

/// A name of any kind, which must fit an AMQP short string.
pub(crate) fn name<N: for<'a> From<&'a str>>(field: &str, text: &str) -> Result<N, Status> {
    if text.len() > SHORT_MAX {
        short(field, text)?;
    }
    Ok(N::from(text))
}

fn narrow<T: TryFrom<N>, N: Display + Copy>(field: &str, number: N) -> Result<T, Status> {
    T::try_from(number).map_err(|_| invalid(field, format!("{number} is out of range")))
}

/// A delay in milliseconds. It is rounded up, so that nothing comes early.
pub(crate) fn delay_ms(given: prost_types::Duration) -> Result<u64, Status> {
    let ms = Duration::try_from(given).ok().map(|delay| delay.as_nanos().div_ceil(1_000_000));
    let within_limit = ms.filter(|ms| *ms <= DURATION_MS.into()).map(|ms| ms as u64);
    within_limit.ok_or_else(|| invalid("delay", format!("must be from 0 to {DURATION_MS} milliseconds")))
}

pub(crate) fn table_from(field: &str, fields: BTreeMap<String, proto::Value>) -> Result<Table, Status> {
    let table = nested_table_from(field, fields, 1)?;
    match Bytes::from(table.clone()).len() {
        ..=PROPERTIES_BYTES => Ok(table),
        size => Err(invalid(field, format!("take {size} bytes, and may take at most {PROPERTIES_BYTES}"))),
    }
}

fn nested_table_from(field: &str, fields: BTreeMap<String, proto::Value>, depth: usize) -> Result<Table, Status> {
    let entries = fields
        .into_iter()
        .map(|(key, value)| Ok((short(field, &key)?, value_from(&format!("{field}[{key:?}]"), value, depth)?)));
    entries.collect::<Result<_, _>>().map(Table)
}

fn value_from(field: &str, value: proto::Value, depth: usize) -> Result<Value, Status> {
    Ok(match value.kind.ok_or_else(|| invalid(field, "has no kind"))? {
        Kind::ListValue(_) | Kind::TableValue(_) if depth >= DEPTH => {
            return Err(invalid(field, format!("is nested more than {DEPTH} deep")));
        }
        Kind::ListValue(list) => Value::Array(
            list.values.into_iter().map(|value| value_from(field, value, depth + 1)).collect::<Result<_, _>>()?,
        ),
        Kind::TableValue(table) => Value::Table(nested_table_from(field, table.fields, depth + 1)?),
        Kind::StringValue(text) => Value::String(text.into()),
        Kind::RawStringValue(bytes) => Value::String(bytes),
        Kind::BytesValue(bytes) => Value::Binary(bytes),
        Kind::BoolValue(flag) => Value::Bool(flag),
        Kind::NullValue(_) => Value::Void,
        Kind::TimestampValue(seconds) => Value::Timestamp(seconds),
        Kind::Int8Value(n) => Value::I8(narrow(field, n)?),
        Kind::Uint8Value(n) => Value::U8(narrow(field, n)?),
        Kind::Int16Value(n) => Value::I16(narrow(field, n)?),
        Kind::Uint16Value(n) => Value::U16(narrow(field, n)?),
        Kind::Int32Value(n) => Value::I32(n),
        Kind::Uint32Value(n) => Value::U32(n),
        Kind::IntValue(n) => Value::I64(n),
        Kind::Uint64Value(n) => Value::U64(n),
        Kind::FloatValue(n) => Value::F32(n),
        Kind::DoubleValue(n) => Value::F64(n),
        Kind::DecimalValue(decimal) => Value::Decimal { scale: narrow(field, decimal.scale)?, digits: decimal.digits },
    })
}

fn properties_from(given: proto::Properties) -> Result<Properties, Status> {
    let text = |field, value: Option<String>| value.map(|text| short(field, &text)).transpose();
    let headers = (!given.headers.is_empty()).then(|| nested_table_from("properties.headers", given.headers, 1));
    Ok(Properties {
        content_type: text("properties.content_type", given.content_type)?,
        content_encoding: text("properties.content_encoding", given.content_encoding)?,
        headers: headers.transpose()?,
        delivery_mode: match given.delivery_mode {
            0 => None,
            mode @ (1 | 2) => Some(mode as u8),
            mode => return Err(invalid("properties.delivery_mode", format!("{mode} is no delivery mode"))),
        },
        priority: given.priority.map(|priority| narrow("properties.priority", priority)).transpose()?,
        correlation_id: text("properties.correlation_id", given.correlation_id)?,
        reply_to: text("properties.reply_to", given.reply_to)?,
        expiration: text("properties.expiration", given.expiration)?,
        message_id: text("properties.message_id", given.message_id)?,
        timestamp: given.timestamp,
        kind: text("properties.type", given.r#type)?,
        user_id: text("properties.user_id", given.user_id)?,
        app_id: text("properties.app_id", given.app_id)?,
        cluster_id: text("properties.cluster_id", given.cluster_id)?,
    })
}

/// A published message's properties, and their encoding.
fn incoming_properties(
    mut given: proto::Properties,
    trace_context: &[(String, proto::Value)],
) -> Result<(Properties, Bytes), Status> {
    if !given.headers.contains_key("traceparent") {
        given.headers.extend(trace_context.iter().cloned());
    }
    let (properties, encoded_properties) = if given.amqp_encoded.is_empty() {
        let properties = properties_from(given)?;
        let encoded = properties.encode();
        (properties, encoded)
    } else {
        let decoded = Properties::decode(given.amqp_encoded.slice(..given.amqp_encoded.len().min(PROPERTIES_BYTES)));
        (decoded.map_err(|error| invalid("properties.amqp_encoded", error))?, given.amqp_encoded)
    };
    if encoded_properties.len() > PROPERTIES_BYTES {
        return Err(invalid(
            "properties",
            format!("take {} bytes, and may take at most {PROPERTIES_BYTES}", encoded_properties.len()),
        ));
    }
    Ok((properties, encoded_properties))
}

/// Converts a published message. One that has no trace context of its own gets the call's.
pub(crate) fn incoming(message: proto::Message, trace_context: &[(String, proto::Value)]) -> Result<Incoming, Status> {
    let (properties, encoded_properties) = match message.properties {
        None if trace_context.is_empty() => (Properties::default(), NO_PROPERTIES.clone()),
        given => incoming_properties(given.map(|given| *given).unwrap_or_default(), trace_context)?,
    };
    let exchange = name("exchange", &message.exchange)?;
    let routing_key = short("routing_key", &message.routing_key)?;
    Ok(Incoming { exchange, routing_key, properties, encoded_properties, body: message.body, mandatory: false })
}

/// Turns the machine's values into public ones, and notices what those cannot show.
#[derive(Default)]
struct Exporter {
    lossy: bool,
}

impl Exporter {
    fn text(&mut self, bytes: &[u8]) -> String {
        let text = String::from_utf8_lossy(bytes);
        self.lossy |= text.as_bytes() != bytes;
        text.into_owned()
    }

    fn table(&mut self, table: &Table, depth: usize) -> BTreeMap<String, proto::Value> {
        let fields: BTreeMap<_, _> =
            table.0.iter().rev().map(|(key, value)| (self.text(key), self.value(value, depth))).collect();
        self.lossy |= fields.len() != table.0.len();
        fields
    }

    fn value(&mut self, value: &Value, depth: usize) -> proto::Value {
        let kind = match value {
            Value::Array(_) | Value::Table(_) if depth >= DEPTH => {
                self.lossy = true;
                Kind::NullValue(0)
            }
            Value::Array(values) => Kind::ListValue(proto::List {
                values: values.iter().map(|value| self.value(value, depth + 1)).collect(),
            }),
            Value::Table(table) => Kind::TableValue(proto::Table { fields: self.table(table, depth + 1) }),
            Value::String(bytes) => value
                .as_str()
                .map_or_else(|| Kind::RawStringValue(bytes.clone()), |text| Kind::StringValue(text.into())),
            Value::Binary(bytes) => Kind::BytesValue(bytes.clone()),
            Value::Void => Kind::NullValue(0),
            &Value::Bool(flag) => Kind::BoolValue(flag),
            &Value::Timestamp(seconds) => Kind::TimestampValue(seconds),
            &Value::I8(n) => Kind::Int8Value(n.into()),
            &Value::U8(n) => Kind::Uint8Value(n.into()),
            &Value::I16(n) => Kind::Int16Value(n.into()),
            &Value::U16(n) => Kind::Uint16Value(n.into()),
            &Value::I32(n) => Kind::Int32Value(n),
            &Value::U32(n) => Kind::Uint32Value(n),
            &Value::I64(n) => Kind::IntValue(n),
            &Value::U64(n) => Kind::Uint64Value(n),
            &Value::F32(n) => Kind::FloatValue(n),
            &Value::F64(n) => Kind::DoubleValue(n),
            &Value::Decimal { scale, digits } => Kind::DecimalValue(proto::Decimal { scale: scale.into(), digits }),
        };
        proto::Value { kind: Some(kind) }
    }

    fn properties(mut self, encoded: Bytes) -> proto::Properties {
        let own = Properties::decode(encoded.clone()).unwrap_or_default();
        let headers = own.headers.as_ref().map(|headers| self.table(headers, 1));
        self.lossy |=
            headers.as_ref().is_some_and(BTreeMap::is_empty) || !matches!(own.delivery_mode, None | Some(1 | 2));
        let mut text = |bytes: Option<Bytes>| bytes.map(|bytes| self.text(&bytes));
        let shown = proto::Properties {
            content_type: text(own.content_type),
            content_encoding: text(own.content_encoding),
            headers: headers.unwrap_or_default(),
            delivery_mode: own.delivery_mode.filter(|mode| *mode <= 2).unwrap_or(0).into(),
            priority: own.priority.map(u32::from),
            correlation_id: text(own.correlation_id),
            reply_to: text(own.reply_to),
            expiration: text(own.expiration),
            message_id: text(own.message_id),
            timestamp: own.timestamp,
            r#type: text(own.kind),
            user_id: text(own.user_id),
            app_id: text(own.app_id),
            cluster_id: text(own.cluster_id),
            amqp_encoded: Bytes::new(),
        };
        if self.lossy { proto::Properties { amqp_encoded: encoded, ..shown } } else { shown }
    }
}

/// A [`name`] that must not be empty.
pub(crate) fn required_name<N: for<'a> From<&'a str>>(field: &str, text: &str) -> Result<N, Status> {
    if text.is_empty() { Err(invalid(field, "is required")) } else { name(field, text) }
}

/// A [`name`] that is left out if it is empty.
pub(crate) fn optional_name<N: for<'a> From<&'a str>>(field: &str, text: &str) -> Result<Option<N>, Status> {
    (!text.is_empty()).then(|| name(field, text)).transpose()
}

pub(crate) fn table_to(table: &Table) -> BTreeMap<String, proto::Value> {
    Exporter::default().table(table, 1)
}

pub(crate) fn properties_to(encoded: Bytes) -> proto::Properties {
    if encoded == *NO_PROPERTIES { proto::Properties::default() } else { Exporter::default().properties(encoded) }
}

pub(crate) fn message_to(content: &Content, properties: Bytes) -> Option<proto::Message> {
    Some(proto::Message {
        exchange: content.exchange.to_string(),
        routing_key: String::from_utf8_lossy(&content.routing_key).into_owned(),
        body: content.body.clone(),
        properties: Some(properties_to(properties).into()),
        delay: None,
    })
}

pub(crate) fn time_to(unix_ms: u64) -> prost_types::Timestamp {
    (UNIX_EPOCH + Duration::from_millis(unix_ms)).into()
}

pub(crate) fn address_to(address: SocketAddr) -> String {
    SocketAddr::new(address.ip().to_canonical(), address.port()).to_string()
}
