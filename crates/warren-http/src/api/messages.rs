//! Publishing, getting and redriving messages.

use axum::body::Body;
use axum::routing::post;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use warren_broker::Incoming;
use warren_broker::admin::RedriveSelection;
use warren_broker::rabbitmq::error_text;
use warren_core::command::Settlement;
use warren_core::effect::Outcome;
use warren_core::limits::PROPERTIES_BYTES;
use warren_core::message::{Content, Properties};
use warren_core::{Error, ExchangeName};

use super::amqp10_message::amqp10_json;
use super::answer::{Answer, Failure, off_thread, plainly, shown};
use super::call::Call;
use super::chosen::{destination_queue, message_ids};
use super::held_buffer::HeldBuffer;
use super::input::{BODY_BYTES, Loose, Short, from_base64, receive, shaped};
use super::message_text::{Encoding, Payloads};
use super::tables::{Arguments, fields_of, table_json, text_json};
use super::{Routes, json, raw_json};

const GOT_MESSAGES: u64 = 10_000;
/// A get takes no further message once it has this much.
const GOT_BYTES: u64 = 64 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .route("/exchanges/{vhost}/{name}/publish", post(publish))
        .route("/queues/{vhost}/{name}/get", post(take))
        .route("/queues/{vhost}/{name}/redrive", post(redrive))
}

fn properties_from(given: Value) -> Result<Properties, Error> {
    #[derive(Deserialize)]
    struct Typed {
        headers: Option<Arguments>,
        delivery_mode: Option<Loose<u8>>,
        priority: Option<Loose<u8>>,
        timestamp: Option<Loose<u64>>,
    }
    let fields = fields_of(given)?;
    let text = |name: &str| {
        let given = fields.get(name).filter(|value| !value.is_null());
        // rabbitmqadmin sends an expiration as a number.
        let text = given.map(|value| value.as_str().map_or_else(|| value.to_string(), String::from));
        text.map(|text| super::input::short(name, &text).map(|_| Bytes::from(text))).transpose()
    };
    let Typed { headers, delivery_mode, priority, timestamp } = shaped(fields.clone().into())?;
    Ok(Properties {
        content_type: text("content_type")?,
        content_encoding: text("content_encoding")?,
        headers: headers.map(|headers| headers.0),
        delivery_mode: delivery_mode.map(|mode| mode.0),
        priority: priority.map(|priority| priority.0),
        correlation_id: text("correlation_id")?,
        reply_to: text("reply_to")?,
        expiration: text("expiration")?,
        message_id: text("message_id")?,
        timestamp: timestamp.map(|seconds| seconds.0),
        kind: text("type")?,
        user_id: text("user_id")?,
        app_id: text("app_id")?,
        cluster_id: text("cluster_id")?,
    })
}

fn properties_json(own: Properties) -> Value {
    let text = |bytes: Option<Bytes>| bytes.as_deref().map(text_json);
    let fields = [
        ("content_type", text(own.content_type)),
        ("content_encoding", text(own.content_encoding)),
        ("headers", own.headers.as_ref().map(table_json)),
        ("delivery_mode", own.delivery_mode.map(Value::from)),
        ("priority", own.priority.map(Value::from)),
        ("correlation_id", text(own.correlation_id)),
        ("reply_to", text(own.reply_to)),
        ("expiration", text(own.expiration)),
        ("message_id", text(own.message_id)),
        ("timestamp", own.timestamp.map(Value::from)),
        ("type", text(own.kind)),
        ("user_id", text(own.user_id)),
        ("app_id", text(own.app_id)),
        ("cluster_id", text(own.cluster_id)),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The fields of a message that come before those of its body.
pub fn head_json(content: &Content, properties: Bytes, returns: u32, payloads: Payloads) -> Value {
    let properties = Properties::decode(properties).unwrap_or_default();
    let amqp10 = amqp10_json(content, properties.kind.as_deref(), payloads.truncate_bytes);
    let mut head = json!({
        "exchange": content.exchange,
        "routing_key": text_json(&content.routing_key),
        "redelivered": returns > 0,
        "properties": properties_json(properties),
    });
    if let Some(amqp10) = amqp10 {
        head["amqp10"] = amqp10;
    }
    head
}

/// Reads the body of a request to publish.
fn message_from(text: Bytes, exchange: ExchangeName) -> Result<Incoming, Failure> {
    #[derive(Deserialize)]
    struct Message {
        routing_key: Short,
        #[serde(default)]
        properties: Value,
        payload: String,
        #[serde(default)]
        payload_encoding: Encoding,
    }
    let mut fields = serde_json::Map::new();
    if !text.is_empty() {
        for (name, part) in raw_json::fields(&text, &["routing_key", "properties", "payload", "payload_encoding"])? {
            fields.insert(name, raw_json::tree(part)?);
        }
    }
    drop(text);
    let given: Message = shaped(fields.into())?;
    let body = match given.payload_encoding {
        Encoding::Auto => given.payload.into(),
        Encoding::Base64 => from_base64("payload", given.payload)?.into(),
    };
    let properties = properties_from(given.properties)?;
    let encoded_properties = properties.encode();
    if encoded_properties.len() > PROPERTIES_BYTES {
        return Err(Failure::bad_request(format!("properties may take at most {PROPERTIES_BYTES} bytes")));
    }
    let routing_key = given.routing_key.0.to_string().into();
    Ok(Incoming { exchange, routing_key, properties, encoded_properties, body, mandatory: false })
}

async fn publish(call: Call, body: Body) -> Answer {
    let broker = call.broker();
    let vhost = call.vhost_name();
    let exchange = call.exchange("name");
    let mut publisher = broker.publisher(call.admin.login(), vhost.clone()).await.map_err(plainly)?;
    broker.check_publishing(Some(&vhost))?;
    let limit = 4 * broker.max_message_bytes().div_ceil(3) as usize + BODY_BYTES;
    let received = receive(broker.memory(), body, limit).await?;
    if let Some(turn) = publisher.take_turn(1) {
        turn.await;
    }
    let is_large = received.is_large();
    if is_large {
        let reservation = broker.memory().reserve(&vhost, received.size_bytes()).await;
        publisher.keep_until_applied(reservation);
    }
    let text = received.into_bytes().await?;
    let read = move || message_from(text, exchange);
    let message = if is_large { off_thread(read).await? } else { read()? };
    match publisher.publish_one(message).await? {
        Outcome::Refused => Err(Failure::bad_request("a full queue refused the message")),
        outcome => shown(json!({ "routed": outcome != Outcome::Unroutable })),
    }
}

async fn take(call: Call, body: Body) -> Answer {
    #[derive(Deserialize)]
    struct Get {
        count: Loose<u64>,
        ackmode: String,
        #[serde(default)]
        encoding: Encoding,
        truncate: Option<Loose<usize>>,
    }
    let mut getter =
        call.broker().getter(call.admin.login(), call.vhost_name(), call.queue()).await.map_err(plainly)?;
    let Get { count: Loose(count), ackmode, encoding, truncate } = call.parse(body).await?;
    let settlement = match ackmode.as_str() {
        "ack_requeue_false" => Settlement::Ack,
        "ack_requeue_true" => Settlement::Nack { requeue: true },
        "reject_requeue_true" => Settlement::Reject { requeue: true },
        "reject_requeue_false" => Settlement::Reject { requeue: false },
        _ => return Err(Failure::bad_request(format!("'{ackmode}' is no ackmode"))),
    };
    if count > GOT_MESSAGES {
        return Err(Failure::bad_request(format!("count may be at most {GOT_MESSAGES}")));
    }
    let payloads = Payloads { encoding, truncate_bytes: truncate.map(|bytes| bytes.0) };
    let mut out = HeldBuffer::new(call.broker().memory());
    let mut messages = 0;
    let mut bytes = 0;
    out.write(b"[").await;
    while messages < count && bytes < GOT_BYTES {
        let Some(got) = getter.next().await? else { break };
        if messages > 0 {
            out.write(b",").await;
        }
        let delivery = &got.delivery;
        let head = head_json(&delivery.content, delivery.encoded_amqp091_properties(), delivery.returns, payloads);
        payloads.write(&mut out, head, &delivery.content.body, Some(got.remaining)).await;
        messages += 1;
        bytes += delivery.cost;
    }
    out.write(b"]").await;
    getter.settle(settlement).await?;
    json::answer(out.into_text()).await
}

async fn redrive(call: Call, body: Body) -> Answer {
    /// A misspelt `ids` must not move everything.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Redrive {
        destination: Option<Short>,
        ids: Option<Vec<Loose<u64>>>,
        resume_token: Option<String>,
    }
    let vhost = call.vhost()?;
    let Redrive { destination, ids, resume_token } = call.parse(body).await?;
    let selection = ids.map(message_ids).map_or(RedriveSelection::All, RedriveSelection::Only);
    let destination = destination_queue(destination);
    let resume_token = resume_token.unwrap_or_default();
    let progress = call.admin.redrive(&vhost, call.queue(), destination, selection, &resume_token).await?;
    shown(json!({
        "moved": progress.moved,
        "left": progress.left,
        "reason": progress.reason.as_ref().map(error_text),
        "resume_token": progress.resume_token,
    }))
}
