//! `warren queue`: its commands, and those of them that are about the queue itself.

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::*;

use super::browse::{Browse, DeadLetters, show_message};
use super::clients::top_publishers;
use super::message_files::{Export, Load};
use super::output::{Report, joined, warn};
use super::queue_keys::Keys;
use super::queue_tools::{Chosen, Redrive};
use super::remote::{admin, all_pages};
use super::topology::Declaration;
use super::traffic::counts_and_rates;
use super::values::{Pair, table_json};
use super::{absent, arguments};

#[derive(Subcommand)]
pub enum QueueCommand {
    /// List the queues, with their depths.
    List {
        /// Add their counts and rates.
        #[arg(long)]
        rates: bool,
    },
    /// Show one queue.
    Show {
        name: String,
        /// Add its counts and rates, and the message that has come back most.
        #[arg(long)]
        rates: bool,
    },
    /// Make a queue, unless it exists.
    Declare(Declaration),
    /// Change a queue, and keep its messages and consumers.
    Update {
        name: String,
        /// Whether it survives a restart of the whole broker.
        #[arg(long, value_name = "true|false")]
        durable: Option<bool>,
        /// An argument to set. A value that is JSON keeps its type.
        #[arg(long = "argument", short, value_name = "KEY=VALUE", value_parser = arguments::setting)]
        arguments: Vec<Pair>,
        /// An argument to remove.
        #[arg(long, value_name = "KEY")]
        remove: Vec<String>,
    },
    /// Stop a queue's deliveries. Its consumers stay, and it takes messages as before.
    Pause { name: String },
    /// Let a paused queue deliver again.
    Resume { name: String },
    /// List who publishes most to a queue, the fastest first.
    Publishers { name: String },
    /// List a keyed queue's keys with the most waiting, and who blocks each.
    Keys(Keys),
    /// List or search a queue's messages without touching them.
    Browse(Browse),
    /// Show all of one message, whether it is ready, delayed or unacked.
    ShowMessage { name: String, id: u64 },
    /// Count a queue's dead letters by why and where they died.
    DeadLetters(DeadLetters),
    /// Drop chosen messages, whether they are ready, delayed or unacked.
    DeleteMessage(Chosen),
    /// Take chosen messages from the consumers that hold them, and requeue them.
    TakeBack {
        #[command(flatten)]
        chosen: Chosen,
        /// Send them to the queue's dead-letter exchange instead.
        #[arg(long)]
        dead_letter: bool,
    },
    /// Move chosen messages to another queue, whether they are ready, delayed or unacked.
    Move {
        #[command(flatten)]
        chosen: Chosen,
        /// The default is the queue that each message last died in.
        #[arg(long, value_name = "QUEUE", default_value = "", hide_default_value = true)]
        to: String,
    },
    /// Write a queue's messages to a file, one on each line, and leave them in the queue.
    Export(Export),
    /// Publish the messages of such a file straight into a queue.
    Load(Load),
    /// Move a queue's messages back to where they died, or to another queue.
    Redrive(Redrive),
    /// Drop a queue's ready and delayed messages.
    Purge {
        name: String,
        /// Only the delayed ones.
        #[arg(long)]
        delayed: bool,
        /// Only those of this key, in a keyed queue.
        #[arg(long, conflicts_with = "delayed", allow_negative_numbers = true)]
        key: Option<String>,
    },
    /// Delete a queue with its messages.
    Delete {
        name: String,
        /// Only if it has no consumers.
        #[arg(long)]
        if_unused: bool,
        /// Only if it has no ready or delayed messages.
        #[arg(long)]
        if_empty: bool,
    },
}

/// Scripts read the columns that every queue has, so the others come last, and only where a queue needs them.
fn queue_row_among(queue: Queue, has_streams: bool, has_paused: bool) -> Json {
    let Queue { name, ready, unacked, delayed, consumers, durable, auto_delete, exclusive, policy, arguments, .. } =
        queue;
    let mut row = json!({
        "name": name, "ready": ready, "unacked": unacked, "delayed": delayed, "consumers": consumers, "durable": durable,
        "auto_delete": auto_delete, "exclusive": exclusive, "policy": policy, "arguments": table_json(arguments),
    });
    if has_streams {
        row["type"] = queue.r#type.into();
        row["first_offset"] = queue.stream.map(|range| range.first_offset).into();
        row["next_offset"] = queue.stream.map(|range| range.next_offset).into();
    }
    if has_paused {
        row["paused"] = queue.paused.into();
    }
    if queue.traffic.is_some() { joined([row, counts_and_rates(queue.traffic)]) } else { row }
}

fn queue_row(queue: Queue) -> Json {
    let is_stream = queue.stream.is_some();
    let is_paused = queue.paused;
    queue_row_among(queue, is_stream, is_paused)
}

fn queue_rows(queues: Vec<Queue>) -> Report {
    let has_streams = queues.iter().any(|queue| queue.stream.is_some());
    let has_paused = queues.iter().any(|queue| queue.paused);
    Report::Rows(queues.into_iter().map(|queue| queue_row_among(queue, has_streams, has_paused)).collect())
}

/// A virtual host's queues, with its streams.
pub async fn queues_in(client: &Client, vhost: String, with_traffic: bool) -> Result<Vec<Queue>> {
    Ok(all_pages!(client, list_queues, ListQueuesRequest { vhost, with_traffic }, queues))
}

pub async fn look_up_queue(client: &Client, name: &str) -> Result<Queue> {
    let request = GetQueueRequest { vhost: client.vhost().into(), name: name.into(), with_traffic: false };
    Ok(admin!(client, get_queue, request))
}

/// Warns of each argument to remove that the queue does not have.
async fn check_removals(client: &Client, queue: &str, keys: &[String]) {
    if !keys.is_empty()
        && let Ok(Queue { arguments: present, .. }) = look_up_queue(client, queue).await
    {
        for key in keys.iter().filter(|key| !present.contains_key(*key)) {
            let suggestion = arguments::suggestion(key, present.keys());
            warn(&format!("queue '{queue}' has no argument '{key}' to remove.{suggestion}"));
        }
    }
}

impl QueueCommand {
    pub async fn run(self, client: &Client, json: bool) -> Result<Report> {
        let vhost = client.vhost().to_owned();
        Ok(Report::One(match self {
            Self::List { rates } => return Ok(queue_rows(queues_in(client, vhost, rates).await?)),
            Self::Show { name, rates: with_traffic } => {
                let queue = admin!(client, get_queue, GetQueueRequest { vhost, name, with_traffic });
                let held = queue.dead_letters_held;
                let most_returned = queue.most_returned.filter(|_| with_traffic);
                let mut row = queue_row(queue);
                // Scripts read the columns that every queue has.
                if held > 0 {
                    row["dead_letters_held"] = held.into();
                }
                if let Some(ReturnedMessage { id, returns, .. }) = most_returned {
                    row["most_returned"] = json!({ "id": id.to_string(), "returns": returns });
                }
                row
            }
            Self::Pause { name } => queue_row(admin!(client, pause_queue, PauseQueueRequest { vhost, name })),
            Self::Resume { name } => queue_row(admin!(client, resume_queue, ResumeQueueRequest { vhost, name })),
            Self::Publishers { name } => return top_publishers(client, name).await,
            Self::Declare(Declaration { name, transient, auto_delete, arguments }) => {
                arguments::check_for_queue(&arguments);
                let request = DeclareQueueRequest {
                    vhost,
                    name,
                    durable: Some(!transient),
                    auto_delete,
                    arguments: arguments.into_iter().collect(),
                };
                queue_row(admin!(client, declare_queue, request))
            }
            Self::Update { name, durable, arguments, remove } => {
                arguments::check_for_queue(&arguments);
                check_removals(client, &name, &remove).await;
                let removals = remove.into_iter().map(|key| (key, Value { kind: Some(value::Kind::NullValue(0)) }));
                let request =
                    UpdateQueueRequest { vhost, name, durable, arguments: removals.chain(arguments).collect() };
                queue_row(admin!(client, update_queue, request))
            }
            Self::Keys(keys) => return keys.run(client).await,
            Self::Browse(browse) => return browse.run(client, json).await,
            Self::ShowMessage { name, id } => return show_message(client, name, id).await,
            Self::DeadLetters(dead_letters) => return dead_letters.run(client).await,
            Self::DeleteMessage(chosen) => return chosen.delete(client, json).await,
            Self::TakeBack { chosen, dead_letter } => return chosen.take_back(client, dead_letter, json).await,
            Self::Move { chosen, to } => return chosen.move_to(client, to, json).await,
            Self::Export(export) => return export.run(client).await,
            Self::Load(load) => return load.run(client, json).await,
            Self::Redrive(redrive) => return redrive.run(client, json).await,
            Self::Purge { name, key: key @ Some(_), .. } => {
                json!({ "removed": admin!(client, purge_queue_key, PurgeQueueKeyRequest { vhost, name, key }).count })
            }
            Self::Purge { name, delayed: only_delayed, key: None } => {
                json!({ "removed": admin!(client, purge_queue, PurgeQueueRequest { vhost, name, only_delayed }).count })
            }
            Self::Delete { name, if_unused, if_empty } => {
                let delete = async |must_exist| {
                    let (vhost, name) = (vhost.clone(), name.clone());
                    Ok(admin!(
                        client,
                        delete_queue,
                        DeleteQueueRequest { vhost, name, if_unused, if_empty, must_exist }
                    ))
                };
                json!({ "removed": absent::delete(client, &format!("queue '{name}'"), delete).await?.count })
            }
        }))
    }
}
