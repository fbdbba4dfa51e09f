//! The options that choose some of a queue's messages, for a browse or an export.

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use warren_client::proto::MessageFilter;
use warren_client::proto::message_filter::Header;

#[derive(Args)]
pub struct Selection {
    /// The delayed messages, by their due times, in place of the ready ones.
    #[arg(long)]
    pub delayed: bool,
    /// The messages that consumers hold, in place of the ready ones.
    #[arg(long, conflicts_with = "delayed")]
    pub unacked: bool,
    /// Only the messages of this key, in a keyed queue.
    #[arg(long, allow_negative_numbers = true)]
    pub key: Option<String>,
    #[command(flatten)]
    pub search: Search,
}

#[derive(Args)]
pub struct Search {
    /// Only those whose bodies have this text. Letter case counts.
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    contains: Option<String>,
    /// Only those with this header, whose value is compared as text. May be given many times.
    #[arg(long = "header", short = 'H', value_name = "KEY=VALUE", value_parser = header)]
    headers: Vec<Header>,
    /// Only the dead letters that last died for this reason.
    #[arg(long, value_parser = ["rejected", "expired", "maxlen", "delivery_limit"])]
    reason: Option<String>,
    /// Only the dead letters that last died in this queue.
    #[arg(long, value_name = "QUEUE", value_parser = NonEmptyStringValueParser::new())]
    origin: Option<String>,
    /// Only this message. May be given many times.
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<u64>,
}

fn header(text: &str) -> Result<Header> {
    let (name, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok(Header { name: name.into(), value: value.to_owned().into() })
}

impl Search {
    /// `None` if it has no condition.
    pub fn filter(&self) -> Option<MessageFilter> {
        let filter = MessageFilter {
            contains: self.contains.clone().unwrap_or_default().into(),
            headers: self.headers.clone(),
            death_reason: self.reason.clone().unwrap_or_default(),
            death_queue: self.origin.clone().unwrap_or_default(),
            ids: self.ids.clone(),
        };
        (filter != MessageFilter::default()).then_some(filter)
    }
}
