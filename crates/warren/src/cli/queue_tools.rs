//! `warren queue browse` and `warren queue redrive`.

use anyhow::Result;
use clap::Args;
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::{BrowseQueueRequest, BrowsedMessage, RedriveQueueRequest};

use super::Unmet;
use super::messages::message_json;
use super::output::{Report, progress};
use super::remote::admin;

/// How much of a body a table shows.
const SHOWN_BYTES: usize = 60;

#[derive(Args)]
pub struct Browse {
    name: String,
    /// List the delayed messages, by their due times.
    #[arg(long)]
    delayed: bool,
    /// Stop after this many messages.
    #[arg(long, short = 'n', default_value_t = 100)]
    count: u32,
}

fn browsed_row(browsed: BrowsedMessage, whole: bool) -> Json {
    let [enqueued, due] = [browsed.enqueue_time, browsed.due_time].map(|time| time.map(|time| time.to_string()));
    // As text, because many readers of JSON round large numbers.
    let mut row = json!({ "id": browsed.id.to_string(), "enqueued": enqueued, "due": due });
    let rest = if whole {
        message_json(browsed.message, browsed.redelivered)
    } else {
        let message = browsed.message.unwrap_or_default();
        let start = String::from_utf8_lossy(&message.body[..message.body.len().min(SHOWN_BYTES)]);
        json!({ "key": message.routing_key, "redelivered": browsed.redelivered, "bytes": message.body.len(), "body": start })
    };
    if let (Json::Object(row), Json::Object(rest)) = (&mut row, rest) {
        row.extend(rest);
    }
    row
}

impl Browse {
    pub async fn run(self, client: &Client, json: bool) -> Result<Report> {
        let Self { name, delayed, count } = self;
        let mut request =
            BrowseQueueRequest { vhost: client.vhost().into(), name, delayed, page_size: count, ..Default::default() };
        let mut rows = Vec::new();
        while request.page_size > 0 {
            let page = admin!(client, browse_queue, request.clone());
            rows.extend(page.messages.into_iter().map(|browsed| browsed_row(browsed, json)));
            request.page_size = if page.next_page_token.is_empty() { 0 } else { count - rows.len() as u32 };
            request.page_token = page.next_page_token;
        }
        Ok(Report::Rows(rows))
    }
}

#[derive(Args)]
pub struct Redrive {
    name: String,
    /// The default is the queue that each message last died in.
    #[arg(long, value_name = "QUEUE", default_value = "", hide_default_value = true)]
    to: String,
    /// Move only this message, as browsing names it. May be given many times.
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<u64>,
}

impl Redrive {
    pub async fn run(self, client: &Client, json: bool) -> Result<Report> {
        let Self { name, to: destination, ids } = self;
        let mut request =
            RedriveQueueRequest { vhost: client.vhost().into(), name, destination, ids, ..Default::default() };
        let (moved, mut left, mut reason) = (progress("{human_pos} moved"), 0, None);
        loop {
            let done = admin!(client, redrive_queue, request.clone());
            moved.inc(done.moved);
            left += done.left;
            reason = reason.or((done.left > 0).then_some(done.reason));
            request.resume_token = done.resume_token;
            if request.resume_token.is_empty() {
                break;
            }
        }
        moved.finish_and_clear();
        Report::One(json!({ "moved": moved.position(), "left": left })).print(json)?;
        reason
            .map_or(Ok(Report::Nothing), |reason| Err(Unmet(format!("{left} stayed where they were: {reason}")).into()))
    }
}
