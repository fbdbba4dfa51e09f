//! `warren stream`.

use anyhow::Result;
use bytesize::ByteSize;
use clap::Subcommand;
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::value::Kind;
use warren_client::proto::*;

use super::output::Report;
use super::queues::queues_in;
use super::remote::admin;
use super::values::{Pair, table_json};
use super::{absent, arguments, durations};

#[derive(Subcommand)]
pub enum StreamCommand {
    /// List the streams, with their ranges of offsets.
    List,
    /// Make a stream, unless it exists. `warren queue` changes, browses and deletes it.
    Declare {
        name: String,
        /// Drop the messages that are older than this: a duration such as 12h or 7D.
        #[arg(long, value_name = "AGE")]
        max_age: Option<String>,
        /// Drop the oldest messages once it holds more than this, such as 10GiB.
        #[arg(long, value_name = "SIZE", value_parser = size)]
        max_length_bytes: Option<i64>,
        /// Another argument. A value that is JSON keeps its type.
        #[arg(long = "argument", short, value_name = "KEY=VALUE", value_parser = arguments::setting)]
        arguments: Vec<Pair>,
    },
    /// List who reads a stream now, those with the greatest lag first.
    Readers {
        stream: String,
        /// Stop after this many readers, at most 1000.
        #[arg(long, short = 'n', default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
        count: u32,
    },
    /// List a stream's named positions, with their lag.
    Positions { stream: String },
    /// Make or move a named position.
    StorePosition {
        stream: String,
        name: String,
        /// The offset of the next message to read.
        offset: u64,
    },
    /// Delete a named position.
    DeletePosition { stream: String, name: String },
}

fn size(text: &str) -> Result<i64, &'static str> {
    let bytes = text.parse::<ByteSize>().ok().and_then(|size| size.0.try_into().ok());
    bytes.ok_or("expected a number of bytes, or a size such as 10GiB")
}

/// `None` for a queue that is no stream.
fn stream_row(queue: Queue) -> Option<Json> {
    let range = queue.stream?;
    Some(json!({
        "name": queue.name,
        "first_offset": range.first_offset,
        "next_offset": range.next_offset,
        "bytes": range.bytes,
        "oldest": range.oldest_time.map(|time| time.to_string()),
        "readers": queue.consumers,
        "positions": range.positions,
        "policy": queue.policy,
        "arguments": table_json(queue.arguments),
    }))
}

fn position_row(Position { name, offset, lag, store_time }: Position) -> Json {
    json!({ "name": name, "offset": offset, "lag": lag, "stored": store_time.map(|time| time.to_string()) })
}

fn reader_row(StreamReader { node, user, consumer_tag, position, offset, lag }: StreamReader) -> Json {
    let position = (!position.is_empty()).then_some(position);
    json!({ "consumer_tag": consumer_tag, "user": user, "node": node, "position": position, "offset": offset, "lag": lag })
}

impl StreamCommand {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let vhost = client.vhost().to_owned();
        Ok(match self {
            Self::List => {
                Report::Rows(queues_in(client, vhost, false).await?.into_iter().filter_map(stream_row).collect())
            }
            Self::Declare { name, max_age, max_length_bytes, arguments } => {
                arguments::check_for_queue(&arguments);
                let own = [
                    ("x-queue-type", Some(Kind::StringValue("stream".into()))),
                    ("x-max-age", max_age.map(durations::retention_age).map(Kind::StringValue)),
                    ("x-max-length-bytes", max_length_bytes.map(Kind::IntValue)),
                ];
                let own = own.into_iter().filter_map(|(key, kind)| Some((key.into(), Value { kind: Some(kind?) })));
                let arguments = arguments.into_iter().chain(own).collect();
                let request = DeclareQueueRequest { vhost, name, arguments, ..DeclareQueueRequest::default() };
                stream_row(admin!(client, declare_queue, request)).map_or(Report::Nothing, Report::One)
            }
            Self::Readers { stream, count } => {
                let found = admin!(client, list_stream_readers, ListStreamReadersRequest { vhost, stream, count });
                let rows: Vec<_> = found.readers.into_iter().map(reader_row).collect();
                let is_cut = (rows.len() as u64) < found.total;
                let more = format!("it has {} of {} readers, and --count takes up to 1000", rows.len(), found.total);
                let report = Report::Headed {
                    headline: format!("Readers: {}", found.total),
                    whole: json!({ "total": found.total, "readers": rows }),
                    rows,
                };
                report.cut_short_if(is_cut, &more)
            }
            Self::Positions { stream } => {
                let found = admin!(client, list_positions, ListPositionsRequest { vhost, stream });
                Report::Rows(found.positions.into_iter().map(position_row).collect())
            }
            Self::StorePosition { stream, name, offset } => {
                client.store_position(stream, name, offset).await?;
                Report::Nothing
            }
            Self::DeletePosition { stream, name } => {
                let is_absent = absent::lacks_position(client, &stream, &name).await;
                let what = format!("position '{name}' in stream '{stream}'");
                admin!(client, delete_position, DeletePositionRequest { vhost, stream, name });
                if is_absent {
                    absent::warn_of(client, &what);
                }
                Report::Nothing
            }
        })
    }
}
