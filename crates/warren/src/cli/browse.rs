//! `warren queue browse`, `show-message` and `dead-letters`, which look at messages and change nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use clap::Args;
use prost_types::Timestamp;
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::{
    BrowseQueueKeyRequest, BrowseQueueRequest, BrowseQueueResponse, BrowsedMessage, CountDeadLettersRequest,
    DeadLetterGroup, GetMessageRequest, Message,
};

use super::durations;
use super::messages::{decoded_body, message_json};
use super::output::{Report, joined, printable, progress, time, unless_empty};
use super::queue_keys::{holder_json, holder_text};
use super::remote::admin;
use super::selection::{Search, Selection};

/// How much of a body a table shows.
const SHOWN_BYTES: usize = 60;

#[derive(Args)]
pub struct Browse {
    name: String,
    #[command(flatten)]
    selection: Selection,
    /// Start at this offset, in a stream.
    #[arg(long, value_name = "OFFSET", conflicts_with_all = ["delayed", "unacked", "key"])]
    from: Option<u64>,
    /// Stop after this many messages.
    #[arg(long, short = 'n', default_value_t = 100)]
    count: u32,
}

/// The columns that name a message and its times.
fn place(browsed: &BrowsedMessage) -> Json {
    let enqueued = time(browsed.enqueue_time);
    match browsed.offset {
        Some(offset) => json!({ "offset": offset, "enqueued": enqueued }),
        // As text, because many readers of JSON round large numbers.
        None => json!({ "id": browsed.id.to_string(), "enqueued": enqueued, "due": time(browsed.due_time) }),
    }
}

/// For how long its holder has had a message, by this machine's clock.
fn held_for(browsed: &BrowsedMessage) -> Option<std::time::Duration> {
    let delivered = SystemTime::try_from(browsed.holder.as_ref()?.delivery_time?).ok()?;
    Some(delivered.elapsed().unwrap_or_default())
}

fn delivery_json(browsed: &BrowsedMessage) -> Json {
    let holder = browsed.holder.as_ref().map(|holder| {
        let client = json!({
            "connection": unless_empty(&holder.connection), "client_name": unless_empty(&holder.client_name),
            "age_ms": held_for(browsed).map(|age| age.as_millis() as u64),
        });
        joined([holder_json(holder), client])
    });
    json!({ "deliveries": browsed.deliveries, "holder": holder })
}

fn readable_body(message: &Message) -> bytes::Bytes {
    match decoded_body(message) {
        Some((_, Json::String(text))) => text.into(),
        Some((_, other)) => other.to_string().into(),
        None => message.body.clone(),
    }
}

fn whole_row(browsed: BrowsedMessage) -> Json {
    // Scripts read the fields that every message has, so only one that is held has these.
    let delivery = if browsed.holder.is_some() { delivery_json(&browsed) } else { Json::Null };
    joined([place(&browsed), delivery, message_json(browsed.message, browsed.redelivered)])
}

fn short_row(browsed: BrowsedMessage) -> Json {
    let first = match &browsed.holder {
        None => place(&browsed),
        Some(holder) => json!({
            "id": browsed.id.to_string(), "client": holder.client_name, "held_by": holder_text(holder),
            "age": held_for(&browsed).map(durations::short), "deliveries": browsed.deliveries,
        }),
    };
    let message = browsed.message.unwrap_or_default();
    let readable = readable_body(&message);
    let start = String::from_utf8_lossy(&readable[..readable.len().min(SHOWN_BYTES)]);
    let rest = json!({
        "key": message.routing_key, "redelivered": browsed.redelivered, "bytes": message.body.len(), "body": start,
    });
    joined([first, rest])
}

impl Browse {
    async fn page(&self, client: &Client, page_size: u32, page_token: String) -> Result<BrowseQueueResponse> {
        let vhost = client.vhost().to_owned();
        let name = self.name.clone();
        let Selection { delayed, unacked, ref key, ref search } = self.selection;
        let filter = search.filter();
        let is_search = unacked || filter.is_some();
        let page = if key.is_some() {
            let key = key.clone();
            let request = BrowseQueueKeyRequest { vhost, name, key, delayed, unacked, filter, page_size, page_token };
            admin!(client, browse_queue_key, request)
        } else {
            let from_offset = self.from;
            let request =
                BrowseQueueRequest { vhost, name, delayed, unacked, filter, page_size, page_token, from_offset };
            admin!(client, browse_queue, request)
        };
        // An older node would answer with ready messages that do not match.
        ensure!(page.examined.is_some() || !is_search, "the node cannot search, or list unacked messages: upgrade it");
        Ok(page)
    }

    pub async fn run(self, client: &Client, json: bool) -> Result<Report> {
        let examined = progress("{human_pos} examined");
        let mut rows = Vec::new();
        let mut page_token = String::new();
        while rows.len() < self.count as usize {
            let page = self.page(client, self.count - rows.len() as u32, page_token).await?;
            examined.inc(page.examined.unwrap_or(0));
            rows.extend(page.messages.into_iter().map(if json { whole_row } else { short_row }));
            page_token = page.next_page_token;
            if page_token.is_empty() {
                break;
            }
        }
        Ok(Report::Rows(rows).cut_short_if(!page_token.is_empty(), "a higher --count looks further"))
    }
}

/// Shows all of one message. For people, a body that is JSON is laid out.
pub async fn show_message(client: &Client, name: String, id: u64) -> Result<Report> {
    let browsed = admin!(client, get_message, GetMessageRequest { vhost: client.vhost().into(), name, id });
    let body = browsed.message.as_ref().map(readable_body).unwrap_or_default();
    let whole = joined([place(&browsed), delivery_json(&browsed), message_json(browsed.message, browsed.redelivered)]);
    let mut head = whole.clone();
    if let Some(fields) = head.as_object_mut() {
        fields.retain(|key, value| !value.is_null() && !["body", "amqp10"].contains(&key.as_str()));
    }
    let mut text = format!("{head:#}\n");
    if let Ok(body) = str::from_utf8(&body) {
        text += &lay_out(body).unwrap_or_else(|| body.into());
    }
    Ok(Report::Text { lines: text.lines().map(printable).collect(), whole })
}

/// Deeper JSON would be mostly indentation.
const LAID_OUT_DEPTH: usize = 32;

fn depth(value: &Json) -> usize {
    let items = value.as_array().into_iter().flatten();
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    items.chain(fields).map(|inner| 1 + depth(inner)).max().unwrap_or(0)
}

/// A JSON text with a line for each field. `None` if that would change more than its white space.
fn lay_out(body: &str) -> Option<String> {
    let parsed: Json = serde_json::from_str(body).ok().filter(|parsed| depth(parsed) <= LAID_OUT_DEPTH)?;
    let laid_out = format!("{parsed:#}");
    let solid = |text: &str| text.split_whitespace().collect::<String>();
    (solid(&laid_out) == solid(body)).then_some(laid_out)
}

#[derive(Args)]
pub struct DeadLetters {
    name: String,
    #[command(flatten)]
    search: Search,
}

fn add_group(sum: &mut DeadLetterGroup, more: &DeadLetterGroup) {
    let order = |time: &Timestamp| (time.seconds, time.nanos);
    sum.messages += more.messages;
    sum.oldest_time = sum.oldest_time.into_iter().chain(more.oldest_time).min_by_key(order);
    sum.newest_time = sum.newest_time.into_iter().chain(more.newest_time).max_by_key(order);
}

fn group_row(DeadLetterGroup { queue, reason, messages, oldest_time, newest_time }: DeadLetterGroup) -> Json {
    json!({
        "messages": messages, "reason": reason, "origin": queue, "oldest": time(oldest_time), "newest": time(newest_time),
    })
}

impl DeadLetters {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let mut request = CountDeadLettersRequest {
            vhost: client.vhost().into(),
            name: self.name,
            filter: self.search.filter(),
            page_token: String::new(),
        };
        let examined = progress("{human_pos} examined");
        let mut sums = BTreeMap::new();
        let mut ungrouped = 0;
        loop {
            let page = admin!(client, count_dead_letters, request.clone());
            examined.inc(page.examined);
            ungrouped += page.ungrouped;
            for group in page.groups {
                let key = (group.queue.clone(), group.reason.clone());
                sums.entry(key).and_modify(|sum| add_group(sum, &group)).or_insert(group);
            }
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        let mut groups: Vec<DeadLetterGroup> = sums.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.messages));
        let more = format!("{ungrouped} dead letters are in none of its groups: narrow it with --reason or --origin");
        Ok(Report::Rows(groups.into_iter().map(group_row).collect()).cut_short_if(ungrouped > 0, &more))
    }
}

#[test]
fn a_body_is_laid_out_only_if_none_of_its_values_would_change() {
    assert_eq!(lay_out(r#"{"b":1,"a":"x y"}"#).unwrap(), "{\n  \"b\": 1,\n  \"a\": \"x y\"\n}");
    for body in ["plain", r#"{"n":123456789012345678901234567890}"#, r#"{"a":1,"a":2}"#] {
        assert_eq!(lay_out(body), None, "{body}");
    }
}
