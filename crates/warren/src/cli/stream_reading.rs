//! `warren consume` on a stream.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use futures::StreamExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{MissedTickBehavior, interval, timeout};
use warren_client::{Client, Code, Error, Reader, StreamStart};

use super::durations;
use super::messages::{Consume, consumed_progress};
use super::queues::look_up_queue;

/// How often the position is stored. What was printed since then comes again after a kill.
const STORE_EVERY: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "Streams", group(ArgGroup::new("start").multiple(true)))]
pub struct StreamOptions {
    /// Read a stream from first, last, next, an offset, a time such as 2026-05-01T12:00:00Z, or an age such as 15m.
    #[arg(long, group = "start", value_name = "START", value_parser = start)]
    from: Option<StreamStart>,
    /// Go on from this named position, and store it after what is printed. A new one starts at --from, or at first.
    #[arg(long, group = "start", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    position: Option<String>,
    /// Only the messages whose header x-stream-filter-value is this. May be given many times.
    #[arg(long, requires = "start", value_name = "VALUE")]
    filter: Vec<String>,
    /// With --filter, also the messages without that header.
    #[arg(long, requires = "filter")]
    match_unfiltered: bool,
    /// Only the messages for which this holds, such as "region = 'eu' AND amount > 100".
    #[arg(long, requires = "start", value_name = "CONDITION", value_parser = NonEmptyStringValueParser::new())]
    sql: Option<String>,
}

impl StreamOptions {
    pub fn are_given(&self) -> bool {
        self.from.is_some() || self.position.is_some()
    }
}

fn start(text: &str) -> Result<StreamStart, &'static str> {
    let offset = || text.parse().ok().map(StreamStart::Offset);
    let time = || SystemTime::try_from(text.parse::<prost_types::Timestamp>().ok()?).ok().map(StreamStart::Time);
    let age = || durations::with_unit(text).map(StreamStart::Age);
    match text {
        "first" => Ok(StreamStart::First),
        "last" => Ok(StreamStart::Last),
        "next" => Ok(StreamStart::Next),
        _ => offset()
            .or_else(time)
            .or_else(age)
            .ok_or("expected first, last, next, an offset, a time such as 2026-05-01T12:00:00Z, or an age such as 15m"),
    }
}

/// If a pull has failed because the queue is a stream, says so in the command line's words.
pub async fn explain_failed_pull(client: &Client, queue: &str, error: Error) -> Error {
    if error.code() != Code::FailedPrecondition {
        return error;
    }
    if !look_up_queue(client, queue).await.is_ok_and(|found| found.stream.is_some()) {
        return error;
    }
    let advice =
        format!("'{queue}' is a stream: say where to start, with --from first, --from next or --position NAME");
    tonic::Status::failed_precondition(advice).into()
}

/// How far the output has come, and how much of that the broker knows.
struct Bookmark<'a> {
    client: &'a Client,
    stream: &'a str,
    position: Option<&'a str>,
    /// The offset after the last message that was printed, or before any the one at which the reader has started.
    reached: Option<u64>,
    stored: Option<u64>,
}

impl Bookmark<'_> {
    async fn store(&mut self) -> Result<()> {
        if let (Some(name), Some(offset)) = (self.position, self.reached)
            && self.stored != self.reached
        {
            let stored = self.client.store_position(self.stream, name, offset).await;
            stored.with_context(|| format!("cannot store the position '{name}' at {offset}"))?;
            self.stored = self.reached;
        }
        Ok(())
    }
}

impl Consume {
    /// Prints a stream's messages. However that ends, the position is then stored.
    pub(super) async fn read_stream(&self, client: &Client, json: bool) -> Result<()> {
        let options = &self.stream;
        let mut reader = client
            .read_stream(&self.queue)
            .from(options.from.unwrap_or(StreamStart::First))
            .position(options.position.as_deref().unwrap_or_default())
            .filter(&options.filter)
            .match_unfiltered(options.match_unfiltered)
            .sql(options.sql.as_deref().unwrap_or_default())
            .stop_at_end(self.wait == Some(Duration::ZERO))
            .open()
            .await?;
        let position = options.position.as_deref();
        let mut bookmark =
            Bookmark { client, stream: &self.queue, position, reached: reader.next_offset(), stored: None };
        let printed = self.print_stream(&mut reader, &mut bookmark, json).await;
        let stored = bookmark.store().await;
        printed.and(stored)
    }

    async fn print_stream(&self, reader: &mut Reader, bookmark: &mut Bookmark<'_>, json: bool) -> Result<()> {
        let printed = consumed_progress();
        // With 0, the reader itself ends.
        let patience = self.wait.filter(|wait| !wait.is_zero());
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut stores = interval(STORE_EVERY);
        stores.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A position that the broker refuses must be found out before anything is printed.
        bookmark.store().await?;
        while self.count != Some(printed.position()) {
            let mut next = std::pin::pin!(timeout(patience.unwrap_or(Duration::MAX), reader.next()));
            let next = loop {
                tokio::select! {
                    biased;
                    _ = interrupt.recv() => return Ok(()),
                    _ = terminate.recv() => return Ok(()),
                    _ = stores.tick() => {
                        bookmark.store().await?;
                        // A store that is slow must leave time for printing.
                        stores.reset();
                    }
                    next = &mut next => break next,
                }
            };
            let Some(next) = next.ok().flatten().transpose()? else { return self.check_count(printed.position()) };
            self.print(Some(next.message), false, Some(next.offset), json).context("cannot print a message")?;
            bookmark.reached = Some(next.offset + 1);
            printed.inc(1);
        }
        Ok(())
    }
}

#[test]
fn a_start_is_a_word_an_offset_a_time_or_an_age() {
    let day = Duration::from_hours(24);
    assert_eq!(start("last"), Ok(StreamStart::Last));
    assert_eq!(start("2026"), Ok(StreamStart::Offset(2026)));
    assert_eq!(start("1970-01-02"), Ok(StreamStart::Time(SystemTime::UNIX_EPOCH + day)));
    assert_eq!(start("1970-01-02T02:00:00+02:00"), Ok(StreamStart::Time(SystemTime::UNIX_EPOCH + day)));
    assert_eq!([start("1D"), start("1d"), start("23h60m")], [Ok(StreamStart::Age(day)); 3]);
    for wrong in ["", "-1", "yesterday", "1970-13-01", "5 parsecs"] {
        assert!(start(wrong).is_err(), "{wrong}");
    }
}
