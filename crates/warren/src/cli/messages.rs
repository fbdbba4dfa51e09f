//! `warren publish` and `warren consume`.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use clap::Args;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressDrawTarget};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;
use warren_client::proto::{AckRequest, Delivery, DeliveryMode, NackRequest, PullRequest};
use warren_client::{Client, Message, Outcome, Properties};

use super::output::{Report, notice, progress};
use super::stream_reading::{StreamOptions, explain_failed_pull};
use super::values::{Pair, pair, table_json};
use super::{Unmet, durations};

/// The most that is read as a body. It is just above the largest message that a broker can be set to take, so that it
/// is the broker that refuses.
const BODY_BYTES: u64 = (64 << 20) + 1;
const UNCONFIRMED: usize = 4096;
const PULLED: u64 = 500;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Time for whatever reads the output to take one pull's messages.
const LEASE: Duration = Duration::from_mins(5);

#[derive(Args)]
pub struct Publish {
    /// The queue, or with --exchange the routing key.
    key: String,
    /// The default is standard input.
    body: Option<String>,
    /// Route through this exchange.
    #[arg(long, short, default_value = "", hide_default_value = true)]
    exchange: String,
    /// Publish each line of standard input as a message.
    #[arg(long, conflicts_with = "body")]
    lines: bool,
    /// A header. A value that is JSON keeps its type.
    #[arg(long = "header", short = 'H', value_name = "KEY=VALUE", value_parser = pair)]
    headers: Vec<Pair>,
    /// The MIME type of the body.
    #[arg(long)]
    content_type: Option<String>,
    /// The application's identifier of the message.
    #[arg(long)]
    message_id: Option<String>,
    /// Higher goes first, in a queue with x-max-priority.
    #[arg(long)]
    priority: Option<u8>,
    /// How long the message may wait in a queue, such as 5m. A bare number is milliseconds.
    #[arg(long, value_name = "DURATION", value_parser = durations::milliseconds::<u64>)]
    ttl: Option<u64>,
    /// Have the queue hold the message back for this long, such as 30s. A bare number is milliseconds.
    #[arg(long, value_name = "DURATION", value_parser = durations::milliseconds::<u64>)]
    delay: Option<u64>,
    /// Let a restart of the whole broker drop the message.
    #[arg(long)]
    transient: bool,
}

/// Streams the lines of standard input, without their ends (LF or CRLF), and without a byte-order mark before the
/// first.
fn input_lines() -> BoxStream<'static, std::io::Result<Bytes>> {
    let lines = stream::try_unfold((BufReader::new(tokio::io::stdin()), "\u{feff}"), async |(mut input, mark)| {
        let mut line = Vec::new();
        if (&mut input).take(BODY_BYTES).read_until(b'\n', &mut line).await? == 0 {
            return Ok(None);
        }
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(&line);
        Ok(Some((Bytes::copy_from_slice(text.strip_prefix(mark.as_bytes()).unwrap_or(text)), (input, ""))))
    });
    lines.boxed()
}

async fn whole_input() -> std::io::Result<Bytes> {
    let mut body = Vec::new();
    tokio::io::stdin().take(BODY_BYTES).read_to_end(&mut body).await.map(|_| body.into())
}

impl Publish {
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        let properties = Properties {
            headers: self.headers.into_iter().collect(),
            content_type: self.content_type,
            message_id: self.message_id,
            priority: self.priority.map(u32::from),
            expiration: self.ttl.map(|ms| ms.to_string()),
            delivery_mode: if self.transient { DeliveryMode::Transient } else { DeliveryMode::Persistent }.into(),
            ..Properties::default()
        };
        let template = Message {
            exchange: self.exchange,
            routing_key: self.key,
            body: Bytes::new(),
            properties: Some(properties.into()),
            delay: self.delay.map(|ms| Duration::from_millis(ms).try_into()).transpose()?,
        };
        let bodies = match self.body {
            Some(body) => stream::iter([Ok(body.into())]).boxed(),
            None if self.lines => input_lines(),
            None => stream::once(whole_input()).boxed(),
        };
        let sent = bodies
            .err_into::<anyhow::Error>()
            .and_then(async |body| Ok(client.send(Message { body, ..template.clone() }).await));
        let mut outcomes =
            std::pin::pin!(sent.map_ok(async |confirm| Ok(confirm.detailed().await?)).try_buffered(UNCONFIRMED));
        let (routed, mut unroutable, mut refused) = (progress("{human_pos} published"), 0, 0);
        let mut duplicates = 0;
        while let Some(result) = outcomes.next().await {
            let result = result.with_context(|| format!("message {}", routed.position() + unroutable + refused + 1))?;
            duplicates += u64::from(result.duplicate);
            match result.outcome() {
                Outcome::Routed => routed.inc(1),
                Outcome::Unroutable => unroutable += 1,
                Outcome::Refused | Outcome::Unspecified => refused += 1,
            }
        }
        routed.finish_and_clear();
        if json {
            let mut counts = json!({ "routed": routed.position(), "unroutable": unroutable, "refused": refused });
            // Scripts compare the counts that every publish has.
            if duplicates > 0 {
                counts["duplicates"] = duplicates.into();
            }
            Report::One(counts).print(json)?;
        }
        match duplicates {
            0 => {}
            1 => notice("1 message was a duplicate, and was dropped"),
            _ => notice(&format!("{duplicates} messages were duplicates, and were dropped")),
        }
        match (unroutable, refused) {
            (0, 0) => Ok(()),
            _ => Err(Unmet(format!("{unroutable} reached no queue, and {refused} were refused by a full one")).into()),
        }
    }
}

#[derive(Args)]
pub struct Consume {
    /// The queue or the stream.
    pub(super) queue: String,
    /// Stop after this many messages.
    #[arg(long, short = 'n')]
    pub(super) count: Option<u64>,
    /// Stop once no message has come for this long, such as 5s. A bare number is seconds. With 0, take only what is there.
    #[arg(long, value_name = "DURATION", value_parser = durations::seconds)]
    pub(super) wait: Option<Duration>,
    /// Put no line end after a body.
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    pub(super) stream: StreamOptions,
}

/// Counts what is printed, and shows that unless the messages themselves go to the terminal.
pub fn consumed_progress() -> ProgressBar {
    let printed = progress("{human_pos} consumed");
    if std::io::stdout().is_terminal() {
        printed.set_draw_target(ProgressDrawTarget::hidden());
    }
    printed
}

/// A body that is a value or sequences of AMQP 1.0, after the word for which it is.
pub fn decoded_body(message: &Message) -> Option<(&'static str, serde_json::Value)> {
    let kind = message.properties.as_ref()?.r#type.as_deref();
    warren_http::decoded_amqp10_body(kind.map(str::as_bytes), &message.body)
}

pub fn message_json(message: Option<Message>, redelivered: bool) -> serde_json::Value {
    let decoded = message.as_ref().and_then(decoded_body);
    let Message { exchange, routing_key, body, properties, .. } = message.unwrap_or_default();
    let p = properties.unwrap_or_default();
    let mut properties = json!({
        "content_type": p.content_type, "content_encoding": p.content_encoding, "headers": table_json(p.headers),
        "delivery_mode": Some(p.delivery_mode).filter(|mode| *mode != 0), "priority": p.priority,
        "correlation_id": p.correlation_id, "reply_to": p.reply_to, "expiration": p.expiration, "message_id": p.message_id,
        "timestamp": p.timestamp, "type": p.r#type, "user_id": p.user_id, "app_id": p.app_id, "cluster_id": p.cluster_id,
    });
    properties.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let (body_key, body) = str::from_utf8(&body)
        .map_or_else(|_| ("body_base64", BASE64_STANDARD.encode(&body)), |text| ("body", text.into()));
    let mut shown = json!({
        "exchange": exchange, "routing_key": routing_key, "redelivered": redelivered, "properties": properties, body_key: body,
    });
    if let Some((kind, decoded)) = decoded {
        shown["amqp10"] = json!({ kind: decoded });
    }
    shown
}

impl Consume {
    /// Prints the queue's messages. It pulls, and so never takes more than it will print.
    pub async fn run(self, client: &Client, json: bool) -> Result<()> {
        if self.stream.are_given() {
            return self.read_stream(client, json).await;
        }
        let vhost = client.vhost().to_owned();
        let printed = consumed_progress();
        let patience = self.wait.unwrap_or(Duration::MAX);
        let mut last_message = Instant::now();
        let mut interrupt = signal(SignalKind::interrupt())?;
        while self.count != Some(printed.position()) {
            let max_messages = self.count.map_or(PULLED, |count| PULLED.min(count - printed.position())) as u32;
            let wait = patience.saturating_sub(last_message.elapsed()).min(LONGEST_WAIT);
            let pull = PullRequest {
                vhost: vhost.clone(),
                queue: self.queue.clone(),
                max_messages,
                wait: wait.try_into().ok(),
                lease: LEASE.try_into().ok(),
            };
            let deliveries = tokio::select! {
                pulled = client.call(pull, async |node, request| node.messaging().pull(request).await) => match pulled {
                    Ok(pulled) => pulled.deliveries,
                    Err(error) => return Err(explain_failed_pull(client, &self.queue, error).await.into()),
                },
                _ = interrupt.recv() => return Ok(()),
            };
            if !deliveries.is_empty() {
                printed.inc(self.print_and_ack(client, deliveries, json).await?);
                last_message = Instant::now();
            } else if last_message.elapsed() >= patience {
                return self.check_count(printed.position());
            }
        }
        Ok(())
    }

    /// Ends a wait that has run out, which is a failure if more messages were asked for.
    pub(super) fn check_count(&self, printed: u64) -> Result<()> {
        self.count.map_or(Ok(()), |count| Err(Unmet(format!("only {printed} of {count} messages came")).into()))
    }

    /// Prints deliveries and acks them. What cannot be printed goes back to the queue.
    async fn print_and_ack(&self, client: &Client, deliveries: Vec<Delivery>, json: bool) -> Result<u64> {
        let (vhost, mut ack_ids) =
            (client.vhost().to_owned(), deliveries.iter().map(|delivery| delivery.ack_id.clone()).collect::<Vec<_>>());
        let mut printed = 0;
        let written = deliveries.into_iter().try_for_each(|delivery| {
            self.print(delivery.message, delivery.redelivered, None, json).map(|()| printed += 1)
        });
        let unprinted = ack_ids.split_off(printed);
        client
            .call(AckRequest { vhost: vhost.clone(), ack_ids }, async |node, request| {
                node.messaging().ack(request).await
            })
            .await?;
        if written.is_err() {
            client
                .call(NackRequest { vhost, ack_ids: unprinted, discard: false, delay: None }, async |node, request| {
                    node.messaging().nack(request).await
                })
                .await?;
        }
        written.map(|()| printed as u64).context("cannot print a message")
    }

    /// Only a message of a stream has an `offset`.
    pub(super) fn print(
        &self,
        message: Option<Message>,
        redelivered: bool,
        offset: Option<u64>,
        json: bool,
    ) -> std::io::Result<()> {
        let mut out = std::io::stdout().lock();
        if json {
            let mut shown = message_json(message, redelivered);
            if let Some(offset) = offset {
                shown["offset"] = offset.into();
            }
            writeln!(out, "{shown}")?;
        } else {
            out.write_all(&message.unwrap_or_default().body)?;
            out.write_all(if self.raw { b"" } else { b"\n" })?;
        }
        out.flush()
    }
}
