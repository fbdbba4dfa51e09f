//! The keys of a keyed queue. A key is given in the query, because it may be empty or hold slashes.

use std::num::NonZeroUsize;

use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::view::{HolderView, KeyChoice, KeyCounts, KeyState, KeyView};

use super::Routes;
use super::answer::{Answer, Failure, shown};
use super::call::Call;
use super::clients::channel_details;
use super::input::{Loose, Short};

const LISTED_BY_DEFAULT: usize = 100;

pub fn routes() -> Routes {
    Routes::new().route("/queues/{vhost}/{name}/keys", get(list).delete(purge))
}

pub fn counts_json(counts: &KeyCounts) -> Value {
    json!({
        "header": counts.header,
        "waiting": counts.waiting,
        "blocked": counts.blocked,
        "indexing": counts.is_indexing,
    })
}

pub fn holder_json(holder: &HolderView) -> Value {
    let channel = holder.connection.as_ref().zip(holder.channel_number);
    json!({
        "id": holder.message.to_string(),
        "delivered_at": holder.since_ms,
        "retry_at": holder.retry_at_ms,
        "leased": holder.is_leased,
        "consumer_tag": holder.consumer_tag,
        "channel_details": channel.map(|(connection, number)| channel_details(connection, number)),
    })
}

fn key_json(key: &KeyView, now_ms: u64) -> Value {
    let limited_until_ms = match key.state {
        KeyState::Limited { until_ms } => Some(until_ms),
        KeyState::Free | KeyState::Blocked => None,
    };
    json!({
        "key": key.key,
        "messages_ready": key.ready,
        "messages_unsettled": key.unsettled,
        "state": key.state.as_str(),
        "limited_until": limited_until_ms,
        "oldest_message_age_ms": key.waiting_since_ms.map(|since_ms| now_ms.saturating_sub(since_ms)),
        "holders": key.holders.iter().map(holder_json).collect::<Value>(),
    })
}

async fn list(call: Call) -> Answer {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Options {
        count: Option<NonZeroUsize>,
        blocked: Loose<bool>,
        key: Option<Short>,
    }
    let Options { count, blocked: Loose(only_blocked), key } = call.query()?;
    let choice = match (key, only_blocked) {
        (None, false) => KeyChoice::Largest,
        (None, true) => KeyChoice::Blocked,
        (Some(key), false) => KeyChoice::Only(key.0),
        (Some(_), true) => return Err(Failure::bad_request("key: cannot be combined with blocked")),
    };
    let count = count.map_or(LISTED_BY_DEFAULT, usize::from);
    let keys = call.admin.keys(call.vhost_name(), call.queue(), choice, count).await?;
    let now_ms = call.broker().now_ms();
    shown(keys.iter().map(|key| key_json(key, now_ms)).collect())
}

async fn purge(call: Call) -> Answer {
    /// Whatever else is given was meant to narrow the purge, so it must not be ignored.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Only {
        key: Short,
    }
    let Only { key } = call.query()?;
    let removed = call.admin.purge_key(&call.vhost()?, call.queue(), key.0).await?;
    shown(json!({ "removed": removed }))
}
