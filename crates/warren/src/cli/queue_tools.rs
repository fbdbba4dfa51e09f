//! `warren queue redrive`, `move`, `take-back` and `delete-message`, which change where messages are.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use warren_client::Client;
use warren_client::proto::{
    ChosenMessages, DeleteMessagesRequest, MoveMessagesRequest, RedriveQueueRequest, TakeBackMessagesRequest,
};

use super::output::{Report, progress};
use super::remote::admin;
use super::{Unmet, not_found};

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

/// Some messages of a queue, whatever their states.
#[derive(Args)]
pub struct Chosen {
    name: String,
    /// As `queue browse` gives them. At most 10,000.
    #[arg(required = true, value_name = "ID")]
    ids: Vec<u64>,
}

/// Prints what has become of the messages, and fails unless it is done for all.
fn report(queue: &str, ChosenMessages { done, missing, left, reason }: ChosenMessages, json: bool) -> Result<Report> {
    let shown = |ids: &[u64]| if json { ids.iter().map(u64::to_string).collect() } else { json!(ids.len()) };
    Report::One(json!({ "done": shown(&done), "missing": shown(&missing), "left": shown(&left) })).print(json)?;
    if !left.is_empty() {
        return Err(Unmet(format!("{} stayed where they were: {reason}", left.len())).into());
    }
    match missing[..] {
        [] => Ok(Report::Nothing),
        [id] => Err(not_found(format!("queue '{queue}' has no message {id}"))),
        [id, ..] => Err(not_found(format!("queue '{queue}' lacks {} of the messages, such as {id}", missing.len()))),
    }
}

impl Chosen {
    pub async fn delete(self, client: &Client, json: bool) -> Result<Report> {
        let request = DeleteMessagesRequest { vhost: client.vhost().into(), name: self.name.clone(), ids: self.ids };
        report(&self.name, admin!(client, delete_messages, request), json)
    }

    pub async fn take_back(self, client: &Client, dead_letter: bool, json: bool) -> Result<Report> {
        let Self { name, ids } = self;
        let request = TakeBackMessagesRequest { vhost: client.vhost().into(), name: name.clone(), ids, dead_letter };
        report(&name, admin!(client, take_back_messages, request), json)
    }

    /// With an empty `destination`, each goes back to the queue that it last died in.
    pub async fn move_to(self, client: &Client, destination: String, json: bool) -> Result<Report> {
        let Self { name, ids } = self;
        let request = MoveMessagesRequest { vhost: client.vhost().into(), name: name.clone(), ids, destination };
        report(&name, admin!(client, move_messages, request), json)
    }
}
