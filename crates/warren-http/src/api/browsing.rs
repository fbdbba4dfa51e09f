//! Looking at a queue's messages, which leaves them as they are: pages, searches, one by its id, and dead letters.

use std::num::NonZeroUsize;

use axum::routing::get;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use warren_broker::admin::{BrowseOptions, page_token_at};
use warren_core::MessageId;
use warren_core::browse::{Browsed, DeadLetterGroup, MessageFilter, Section};
use warren_core::message::DeathReason;
use warren_core::view::{ConnectionView, HolderView};

use super::answer::{Answer, Failure, merged, shown};
use super::call::Call;
use super::held_buffer::HeldBuffer;
use super::input::{Loose, Short};
use super::message_text::{Encoding, Payloads};
use super::messages::head_json;
use super::{Routes, json, keys};

const BROWSED_BY_DEFAULT: usize = 20;

pub fn routes() -> Routes {
    Routes::new()
        .route("/queues/{vhost}/{name}/messages", get(browse))
        .route("/queues/{vhost}/{name}/messages/{id}", get(show))
        .route("/queues/{vhost}/{name}/dead-letters", get(group_dead_letters))
}

pub fn message_id(text: &str) -> Result<MessageId, Failure> {
    let refusal = |_| Failure::bad_request("id: must be the number that browsing shows as a message's id");
    text.trim().parse::<u64>().map(MessageId).map_err(refusal)
}

fn death_reason(name: &str) -> Result<DeathReason, Failure> {
    let refusal = || Failure::bad_request("reason: must be rejected, expired, maxlen or delivery_limit");
    DeathReason::named(&name.to_lowercase()).ok_or_else(refusal)
}

fn header_condition(text: &str) -> Result<(Bytes, Bytes), Failure> {
    let (name, value) = text.split_once('=').ok_or_else(|| Failure::bad_request("header: must be NAME=VALUE"))?;
    Ok((name.to_owned().into(), value.to_owned().into()))
}

fn filter_in_query(call: &Call) -> Result<MessageFilter, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Single {
        contains: String,
        reason: Option<String>,
        origin: Option<Short>,
    }
    let Single { contains, reason, origin } = call.query()?;
    let mut filter = MessageFilter {
        contains: contains.into(),
        death_reason: reason.as_deref().map(death_reason).transpose()?,
        death_queue: origin.map(|origin| origin.0.into()),
        ..MessageFilter::default()
    };
    // These two may be repeated.
    for (parameter, text) in call.query::<Vec<(String, String)>>()? {
        match parameter.as_str() {
            "id" => filter.ids.extend(text.split(',').map(message_id).collect::<Result<Vec<_>, _>>()?),
            "header" => filter.headers.push(header_condition(&text)?),
            _ => {}
        }
    }
    Ok(filter)
}

/// The messages that the query is about. `count` is for a query that has none.
pub async fn options_in_query(call: &Call, count: usize) -> Result<BrowseOptions, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Asked {
        state: Section,
        key: Option<Short>,
        count: Option<NonZeroUsize>,
        offset: Option<u64>,
        page_token: String,
    }
    let mut asked: Asked = call.query()?;
    if let Some(offset) = asked.offset {
        let queue = call.admin.queue(&call.vhost_name(), &call.queue()).await?;
        if !queue.spec.is_stream() || asked.state != Section::Ready {
            return Err(Failure::bad_request(
                "offset: only a stream's messages have offsets, and not its delayed ones",
            ));
        }
        // A later page goes on from its token.
        if asked.page_token.is_empty() {
            asked.page_token = page_token_at(offset);
        }
    }
    Ok(BrowseOptions {
        section: asked.state,
        key: asked.key.map(|key| key.0),
        filter: filter_in_query(call)?,
        count: asked.count.map_or(count, usize::from),
        page_token: asked.page_token,
    })
}

fn payloads_in_query(call: &Call) -> Result<Payloads, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Asked {
        encoding: Encoding,
        truncate: Option<Loose<usize>>,
    }
    let Asked { encoding, truncate } = call.query()?;
    Ok(Payloads { encoding, truncate_bytes: truncate.map(|bytes| bytes.0) })
}

fn holder_json(holder: &HolderView, now_ms: u64) -> Value {
    let more = json!({
        "age_ms": (holder.since_ms > 0).then(|| now_ms.saturating_sub(holder.since_ms)),
        "client_name": holder.connection.as_ref().and_then(ConnectionView::client_name),
    });
    merged(keys::holder_json(holder), more)
}

/// The fields of a browsed message that come before those of its body.
fn browsed_json(message: &Browsed, payloads: Payloads, now_ms: u64) -> Value {
    let mut place =
        json!({ "id": message.id.to_string(), "enqueued_at": message.enqueued_at_ms, "due_at": message.due_at_ms() });
    if message.section() != Section::Ready {
        place["state"] = json!(message.section());
    }
    if message.deliveries() > 0 {
        place["delivery_count"] = message.deliveries().into();
    }
    if let Some(holder) = &message.holder {
        place["holder"] = holder_json(holder, now_ms);
    }
    let properties = match message.offset {
        Some(offset) => {
            place["offset"] = offset.into();
            message.content.encoded_amqp091_properties_at(offset)
        }
        None => message.content.encoded_amqp091_properties(None),
    };
    merged(place, head_json(&message.content, properties, message.returns, payloads))
}

async fn browse(call: Call) -> Answer {
    let vhost = call.vhost_name();
    let payloads = payloads_in_query(&call)?;
    let options = options_in_query(&call, BROWSED_BY_DEFAULT).await?;
    let is_search = options.filter != MessageFilter::default();
    let turn = call.api.browse_turns.take(&vhost).await;
    let page = call.admin.browse(&vhost, call.queue(), options).await?;
    let now_ms = call.broker().now_ms();
    let mut out = HeldBuffer::new(call.broker().memory());
    out.write(b"[").await;
    for (index, message) in page.messages.into_iter().enumerate() {
        if index > 0 {
            out.write(b",").await;
        }
        payloads.write(&mut out, browsed_json(&message, payloads, now_ms), &message.content.body, None).await;
    }
    out.write(b"]").await;
    drop(turn);
    let token = json::whole(&json!(page.next_page_token));
    let mut fields = vec![("items".into(), out.into_text()), ("next_page_token".into(), token)];
    if is_search {
        fields.push(("examined".into(), json::whole(&json!(page.examined))));
    }
    json::answer(json::object(fields)).await
}

async fn show(call: Call) -> Answer {
    let vhost = call.vhost_name();
    let payloads = payloads_in_query(&call)?;
    let id = message_id(&call.part("id"))?;
    let mut out = HeldBuffer::new(call.broker().memory());
    {
        let _turn = call.api.browse_turns.take(&vhost).await;
        let message = call.admin.message(&vhost, call.queue(), id).await?;
        let mut head = browsed_json(&message, payloads, call.broker().now_ms());
        head["state"] = json!(message.section());
        payloads.write(&mut out, head, &message.content.body, None).await;
    }
    json::answer(out.into_text()).await
}

fn group_json(group: &DeadLetterGroup) -> Value {
    json!({
        "reason": group.reason.name(),
        "origin": group.queue,
        "messages": group.messages,
        "oldest_at": group.oldest_ms,
        "newest_at": group.newest_ms,
    })
}

async fn group_dead_letters(call: Call) -> Answer {
    let options = options_in_query(&call, usize::MAX).await?;
    let counted = call.admin.dead_letter_groups(&call.vhost_name(), call.queue(), options).await?;
    shown(json!({
        "groups": counted.groups.iter().map(group_json).collect::<Value>(),
        "ungrouped": counted.ungrouped,
        "examined": counted.examined,
        "next_page_token": counted.next_page_token,
    }))
}
