//! `warren queue keys`.

use anyhow::Result;
use clap::Args;
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::queue_key::State;
use warren_client::proto::{KeyHolder, ListQueueKeysRequest, QueueKey};

use super::output::{Report, unless_empty};
use super::remote::admin;

#[derive(Args)]
pub struct Keys {
    name: String,
    /// Only the keys that are at their concurrency.
    #[arg(long)]
    blocked: bool,
    /// Only this key.
    #[arg(long, conflicts_with = "blocked", allow_negative_numbers = true)]
    key: Option<String>,
    /// Stop after this many keys, at most 1000.
    #[arg(long, short = 'n', default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    count: u32,
}

fn state_name(state: State) -> &'static str {
    match state {
        State::Free => "free",
        State::Blocked => "blocked",
        State::Limited => "limited",
        State::Unspecified => "unknown",
    }
}

pub fn holder_json(holder: &KeyHolder) -> Json {
    json!({
        "id": holder.id.to_string(),
        "delivered": holder.delivery_time.map(|time| time.to_string()),
        "retry": holder.retry_time.map(|time| time.to_string()),
        "leased": holder.leased,
        "user": unless_empty(&holder.user),
        "address": unless_empty(&holder.address),
        "node": holder.node,
        "channel": holder.channel,
        "consumer_tag": unless_empty(&holder.consumer_tag),
    })
}

fn key_json(key: &QueueKey) -> Json {
    json!({
        "key": key.key,
        "ready": key.ready,
        "unsettled": key.unsettled,
        "state": state_name(key.state()),
        "limited_until": key.limit_end_time.map(|time| time.to_string()),
        "waiting_since": key.next_enqueue_time.map(|time| time.to_string()),
        "holders": key.holders.iter().map(holder_json).collect::<Json>(),
    })
}

pub fn holder_text(holder: &KeyHolder) -> String {
    if let Some(time) = holder.retry_time {
        return format!("a retry at {time}");
    }
    if holder.leased {
        return "a pull's lease".into();
    }
    match (unless_empty(&holder.address), unless_empty(&holder.consumer_tag)) {
        (Some(address), Some(tag)) => format!("{} at {address} ({tag})", holder.user),
        (Some(address), None) => format!("{} at {address}", holder.user),
        (None, _) => "a client".into(),
    }
}

fn key_row(key: &QueueKey) -> Json {
    let mut holders: Vec<_> = key.holders.iter().map(holder_text).collect();
    holders.sort();
    holders.dedup();
    // A table would show both of these as a dash.
    let name = match key.key.as_deref() {
        None => "(no key)",
        Some("") => "(empty)",
        Some(name) => name,
    };
    json!({
        "key": name,
        "ready": key.ready,
        "unsettled": key.unsettled,
        "state": state_name(key.state()),
        "waiting_since": key.next_enqueue_time.map(|time| time.to_string()),
        "held_by": holders.join(", "),
    })
}

impl Keys {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let Self { name, blocked: only_blocked, key, count } = self;
        let is_one_key = key.is_some();
        let request = ListQueueKeysRequest { vhost: client.vhost().into(), name, count, only_blocked, key };
        let found = admin!(client, list_queue_keys, request);
        let note = if found.indexing { ", and older messages are still being indexed" } else { "" };
        let total = if only_blocked { found.blocked } else { found.waiting };
        let is_cut = !is_one_key && (found.keys.len() as u64) < total;
        let more = format!("it has {} of {total} keys, and --count takes up to 1000", found.keys.len());
        let report = Report::Headed {
            headline: format!("Keys by '{}': {} waiting, {} blocked{note}", found.header, found.waiting, found.blocked),
            whole: json!({
                "header": found.header,
                "waiting": found.waiting,
                "blocked": found.blocked,
                "indexing": found.indexing,
                "keys": found.keys.iter().map(key_json).collect::<Json>(),
            }),
            rows: found.keys.iter().map(key_row).collect(),
        };
        Ok(report.cut_short_if(is_cut, &more))
    }
}
