//! Publishing a stream of requests, with many under way at once.
//!
//! A request may have 65,536 messages. They are decoded one at a time, with turns for other tasks between, and reach
//! the session in slices. All are checked before the first is submitted.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use bytes::Bytes;
use prost::Message as _;
use prost::encoding::{WireType, decode_key, decode_varint};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::Status;
use warren_broker::memory::Reservation;
use warren_broker::{Broker, Login, PreparedMessage, Publisher};
use warren_core::VhostName;
use warren_core::command::ClientInfo;
use warren_core::effect::Outcome;
use warren_proto::{Message, PublishRequest, PublishResponse, PublishResult, Value, publish_result, value};

use crate::Service;
use crate::caller::{status, vhost};
use crate::chunks::{Chunks, unreadable};
use crate::convert::{delay_ms, incoming, invalid};
use crate::requests::{Encoded, Requests, decode_with, parse};
use crate::responses::{Responses, write_framed};

/// How much of a request is submitted between flushes.
const SLICE_BYTES: usize = 512 << 10;
/// What a message counts for in a slice, beside its bytes.
const MESSAGE_OVERHEAD_BYTES: usize = 256;
/// How many of a request's messages are kept from their check. The rest are decoded again, because a prepared message
/// can be a hundred times the size of an encoded one.
const KEPT_MESSAGES: usize = 2048;
/// A request within both of these is outlined in well under a [`TURN`], and so needs no other thread.
const QUICK_OUTLINE_BYTES: usize = 1 << 20;
const QUICK_OUTLINE_FIELDS: usize = 4096;
/// How long a request is worked on before other tasks get a turn.
const TURN: Duration = Duration::from_millis(2);
/// How long a request keeps its room while its session is held back. Other clients may be waiting for that room.
const KEEP_ROOM: Duration = Duration::from_millis(100);
/// The responses that are ready go out together, up to about this size.
const RESPONSES_BYTES: usize = 16 << 10;

/// The headers of W3C trace context that a call has as metadata. `None` if it has none, as most do.
pub(crate) type TraceContext = Option<Arc<[(String, Value)]>>;

pub(crate) fn trace_context(metadata: &HeaderMap) -> TraceContext {
    let header = |name: &str| {
        let text = metadata.get(name)?.to_str().ok()?;
        Some((name.to_owned(), Value { kind: Some(value::Kind::StringValue(text.into())) }))
    };
    let headers: Vec<_> = ["traceparent", "tracestate"].into_iter().map_while(header).collect();
    (!headers.is_empty()).then(|| headers.into())
}

/// A `PublishRequest` whose messages are still encoded.
#[derive(Clone, PartialEq, prost::Message)]
struct Outline {
    #[prost(string, tag = "1")]
    vhost: String,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    messages: Vec<Bytes>,
}

impl Outline {
    /// Whether a request has few enough fields to be read at once. Its messages are skipped, whatever is in them.
    fn is_quick_to_read(mut encoded: &[u8]) -> bool {
        if encoded.len() > QUICK_OUTLINE_BYTES {
            return false;
        }
        for _ in 0..QUICK_OUTLINE_FIELDS {
            let Ok((_, WireType::LengthDelimited)) = decode_key(&mut encoded) else { return false };
            match decode_varint(&mut encoded).ok().and_then(|len| encoded.get(usize::try_from(len).ok()?..)) {
                Some([]) => return true,
                Some(rest) => encoded = rest,
                None => return false,
            }
        }
        false
    }

    fn read(encoded: Bytes) -> Result<Self, Status> {
        warren_proto::check_field_count::<PublishRequest>(&encoded)?;
        let outline: Self = parse(encoded)?;
        if outline.messages.len() > Publisher::MESSAGES_PER_BATCH {
            return Err(invalid("messages", format!("may be at most {}", Publisher::MESSAGES_PER_BATCH)));
        }
        Ok(outline)
    }
}

/// A request in memory, with the room that it takes there.
struct Batch {
    outline: Outline,
    reservation: Option<Reservation>,
}

impl Batch {
    async fn load(request: Encoded, reservation: Option<Reservation>) -> Result<Self, Status> {
        let bytes = request.chunks.join().await.map_err(unreadable)?;
        let outline = if Outline::is_quick_to_read(&bytes) {
            Outline::read(bytes)
        } else {
            decode_with(bytes, Outline::read).await
        };
        Ok(Self { outline: outline?, reservation })
    }

    /// Waits for room at a time when no alarm blocks the request. An alarm may last, so no room is kept through one.
    /// The virtual host of a call's first request is known only once that is loaded.
    async fn load_when_unblocked(
        broker: Arc<Broker>,
        login: Login,
        mut known: Option<VhostName>,
        mut request: Encoded,
    ) -> Result<Self, Status> {
        loop {
            let reservation = request.reserve().await;
            if !broker.is_blocked(known.as_deref()) {
                let batch = Self::load(request, reservation).await?;
                let vhost = known.map_or_else(|| vhost(&batch.outline.vhost), Ok)?;
                broker.learn_quota(&login, &vhost).await.map_err(status)?;
                if !broker.is_blocked(Some(&vhost)) {
                    return Ok(batch);
                }
                request = Encoded::hold(broker.memory(), vhost.clone(), batch.outline.encode_to_vec().into());
                known = Some(vhost);
            } else {
                drop(reservation);
            }
            broker.wait_until_unblocked(known.as_deref()).await;
        }
    }
}

/// The messages of a request that are submitted between two flushes.
enum Slice {
    Loaded(Vec<Bytes>),
    /// An [`Outline`] of so many of them, for which there is no reservation.
    Parked(Encoded, usize),
}

impl Slice {
    fn len(&self) -> usize {
        match self {
            Self::Loaded(messages) => messages.len(),
            Self::Parked(_, len) => *len,
        }
    }
}

fn slice_up(messages: Vec<Bytes>, longest: usize) -> VecDeque<Slice> {
    let mut slices = VecDeque::new();
    let mut slice = Vec::new();
    let mut slice_bytes = 0;
    for message in messages {
        if slice_bytes >= SLICE_BYTES || slice.len() >= longest {
            slices.push_back(Slice::Loaded(std::mem::take(&mut slice)));
            slice_bytes = 0;
        }
        slice_bytes += message.len() + MESSAGE_OVERHEAD_BYTES;
        slice.push(message);
    }
    slices.push_back(Slice::Loaded(slice));
    slices
}

/// Publishes a call's only request, and returns the response. Under an alarm it fails, and does not wait.
pub(crate) async fn publish_once(
    service: Service,
    login: Login,
    trace_context: TraceContext,
    requests: Requests,
) -> Result<Chunks, Status> {
    let request = requests.only().await?;
    service.broker.check_publishing(None).map_err(status)?;
    let reservation = request.reserve().await;
    // An alarm may have begun during the wait.
    service.broker.check_publishing(None).map_err(status)?;
    let batch = Batch::load(request, reservation).await?;
    let (responses, mut response) = mpsc::channel(1);
    let mut publishing = Publishing::new(service.broker, &login, &batch, trace_context, responses).await?;
    publishing.broker.check_publishing(Some(publishing.publisher.vhost())).map_err(status)?;
    let submitted = publishing.submit(batch).await;
    publishing.finish(submitted).await?;
    response.recv().await.unwrap_or_else(|| Err(Status::internal("a publish had no result")))
}

/// Publishes each request, and answers them in order.
pub(crate) async fn publish_stream(
    service: Service,
    login: Login,
    client: Option<ClientInfo>,
    trace_context: TraceContext,
    mut requests: Requests,
    responses: Responses,
) -> Result<(), Status> {
    service.broker.wait_until_unblocked(None).await;
    let Some(first) = requests.next().await? else { return Ok(()) };
    let first = Batch::load_when_unblocked(service.broker.clone(), login.clone(), None, first).await?;
    let mut publishing = Publishing::new(service.broker, &login, &first, trace_context, responses).await?;
    if let Some(client) = client {
        publishing.publisher.set_client_info(client);
    }
    let submitted = publishing.submit_all(&login, first, requests).await;
    publishing.finish(submitted).await
}

/// One call's publisher. Whatever it waits for, it goes on flushing and answering, because that is what frees the room
/// of its earlier requests.
struct Publishing {
    broker: Arc<Broker>,
    publisher: Publisher,
    trace_context: TraceContext,
    responses: Responses,
    /// Whether the session has failed, so that no more outcomes will come.
    has_failed: bool,
    turn_began_at: Instant,
}

impl Publishing {
    async fn new(
        broker: Arc<Broker>,
        login: &Login,
        first: &Batch,
        trace_context: TraceContext,
        responses: Responses,
    ) -> Result<Self, Status> {
        let publisher = broker.publisher(login, vhost(&first.outline.vhost)?).await.map_err(status)?;
        Ok(Self { broker, publisher, trace_context, responses, has_failed: false, turn_began_at: Instant::now() })
    }

    async fn submit_all(&mut self, login: &Login, first: Batch, mut requests: Requests) -> Result<(), Status> {
        self.submit(first).await?;
        loop {
            self.publisher.flush();
            let reading = self.publisher.has_room();
            let request = tokio::select! {
                biased;
                progress = self.progress() => {
                    progress?;
                    continue;
                }
                request = requests.next(), if reading => request?,
            };
            let Some(request) = request else { return Ok(()) };
            let vhost = self.publisher.vhost().clone();
            let load = Batch::load_when_unblocked(self.broker.clone(), login.clone(), Some(vhost), request);
            let batch = self.progress_during(load).await??;
            self.submit(batch).await?;
        }
    }

    /// Submits a request. One with an invalid or forbidden message publishes none.
    async fn submit(&mut self, batch: Batch) -> Result<(), Status> {
        let Batch { outline, mut reservation } = batch;
        if vhost(&outline.vhost)? != *self.publisher.vhost() {
            return Err(invalid("vhost", "must be the same in every request of a stream"));
        }
        self.turn_began_at = Instant::now();
        let size = outline.messages.len();
        let mut kept = self.check_all(&outline.messages).await?;
        let mut slices = slice_up(outline.messages, self.publisher.messages_per_turn());
        let mut index = 0;
        while let Some(next) = slices.front() {
            if let Some(turn) = self.publisher.take_turn(next.len()) {
                if reservation.is_some() {
                    kept.clear();
                    self.park(&mut slices).await?;
                    reservation = None;
                }
                self.progress_during(turn).await?;
            }
            let Some(slice) = slices.pop_front() else { break };
            let messages = match slice {
                Slice::Loaded(messages) => messages,
                Slice::Parked(parked, _) => {
                    let reserved = self.progress_during(parked.reserve()).await?;
                    let batch = Batch::load(parked, reserved).await?;
                    reservation = batch.reservation;
                    batch.outline.messages
                }
            };
            let end = index + messages.len();
            let is_last_in_memory = !matches!(slices.front(), Some(Slice::Loaded(_)));
            for encoded in messages {
                let message = match kept.pop_front() {
                    Some(message) => message,
                    None => self.prepare(index, encoded).await?,
                };
                index += 1;
                if let Some(reservation) = reservation.take_if(|_| is_last_in_memory && index == end) {
                    self.publisher.keep_until_applied(reservation);
                }
                self.publisher.submit(message).map_err(status)?;
            }
            if slices.is_empty() {
                break;
            }
            if let Ok(flushed) = timeout(KEEP_ROOM, self.flush_slice()).await {
                flushed?;
            } else {
                kept.clear();
                self.park(&mut slices).await?;
                reservation = None;
                self.flush_slice().await?;
            }
        }
        self.publisher.end_batch(size);
        Ok(())
    }

    /// Copies the slices out of their request, so that its memory can be given back.
    async fn park(&mut self, slices: &mut VecDeque<Slice>) -> Result<(), Status> {
        for slice in slices {
            let Slice::Loaded(messages) = slice else { break };
            let len = messages.len();
            let encoded = Outline { vhost: String::new(), messages: std::mem::take(messages) }.encode_to_vec();
            *slice =
                Slice::Parked(Encoded::hold(self.broker.memory(), self.publisher.vhost().clone(), encoded.into()), len);
            self.progress_during(self.broker.memory().room()).await?;
            self.yield_turn().await?;
        }
        Ok(())
    }

    /// Checks every message, and returns the first [`KEPT_MESSAGES`].
    async fn check_all(&mut self, messages: &[Bytes]) -> Result<VecDeque<PreparedMessage>, Status> {
        let mut kept = VecDeque::with_capacity(messages.len().min(KEPT_MESSAGES));
        for (index, encoded) in messages.iter().enumerate() {
            let message = self.prepare(index, encoded.clone()).await?;
            self.publisher.check(&message).map_err(status)?;
            if index < KEPT_MESSAGES {
                kept.push_back(message);
            }
        }
        Ok(kept)
    }

    async fn prepare(&mut self, index: usize, encoded: Bytes) -> Result<PreparedMessage, Status> {
        if self.turn_began_at.elapsed() >= TURN {
            self.yield_turn().await?;
        }
        let prepared = prepare(&mut self.publisher, encoded, self.trace_context.clone()).await;
        prepared.map_err(|error| Status::new(error.code(), format!("messages[{index}]: {}", error.message())))
    }

    async fn yield_turn(&mut self) -> Result<(), Status> {
        self.progress_during(tokio::task::yield_now()).await?;
        self.turn_began_at = Instant::now();
        Ok(())
    }

    /// Flushes, and waits for room for the next slice. An alarm does not stop a request that has begun. It is
    /// cancel-safe.
    async fn flush_slice(&mut self) -> Result<(), Status> {
        self.publisher.flush();
        while self.publisher.is_backpressured() {
            self.progress().await?;
            self.publisher.flush();
        }
        if self.turn_began_at.elapsed() >= TURN { self.yield_turn().await } else { Ok(()) }
    }

    async fn progress_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Status> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                progress = self.flush_and_progress() => progress?,
            }
        }
    }

    async fn flush_and_progress(&mut self) -> Result<(), Status> {
        self.publisher.flush();
        self.progress().await
    }

    /// Answers the requests that are done, or waits until there may be outcomes or room. It is cancel-safe.
    async fn progress(&mut self) -> Result<(), Status> {
        let answerable = self.publisher.has_outcomes();
        tokio::select! {
            biased;
            Ok(slot) = self.responses.reserve(), if answerable => {
                slot.send(Ok(take_responses(&self.broker, &mut self.publisher)));
            }
            progress = self.publisher.progress() => if let Err(error) = progress {
                self.has_failed = true;
                return Err(status(error));
            },
        }
        Ok(())
    }

    /// Answers the requests from before the `ending`, or those that were done before the session failed.
    async fn finish(mut self, mut ending: Result<(), Status>) -> Result<(), Status> {
        while !self.has_failed && !self.publisher.is_idle() {
            ending = self.flush_and_progress().await.and(ending);
        }
        let Self { broker, mut publisher, responses, .. } = self;
        let mut finished = Vec::new();
        while publisher.has_outcomes() {
            finished.push(take_responses(&broker, &mut publisher));
        }
        // The session may have reservations, which must not wait for the client.
        drop(publisher);
        for response in finished {
            responses.send(Ok(response)).await.ok();
        }
        ending
    }
}

/// Decodes and checks one message. Unlike in AMQP, one with no delivery mode is persistent.
async fn prepare(
    publisher: &mut Publisher,
    encoded: Bytes,
    trace_context: TraceContext,
) -> Result<PreparedMessage, Status> {
    let decoded = decode_with(encoded, move |encoded| {
        let message: Message = parse(encoded)?;
        let delay = message.delay;
        Ok((incoming(message, trace_context.as_deref().unwrap_or_default())?, delay))
    });
    let (message, delay) = decoded.await?;
    let has_delivery_mode = message.properties.delivery_mode.is_some();
    let mut prepared = publisher.prepare(message).map_err(status)?;
    if !has_delivery_mode {
        prepared.make_persistent();
    }
    if let Some(delay) = delay {
        prepared.set_delay_ms(delay_ms(delay)?);
    }
    Ok(prepared)
}

fn take_responses(broker: &Broker, publisher: &mut Publisher) -> Chunks {
    let mut responses = Chunks::new(broker.memory());
    while publisher.has_outcomes() && responses.len() < RESPONSES_BYTES {
        let response = PublishResponse { results: publisher.take_outcomes().map(result_to).collect() };
        write_framed(&mut responses, &response);
    }
    responses
}

fn result_to(outcome: Outcome) -> PublishResult {
    let duplicate = outcome == Outcome::Duplicate;
    let outcome = match outcome {
        Outcome::Routed | Outcome::Duplicate => publish_result::Outcome::Routed,
        Outcome::Unroutable => publish_result::Outcome::Unroutable,
        Outcome::Refused => publish_result::Outcome::Refused,
    };
    PublishResult { outcome: outcome.into(), duplicate }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_request_of_few_messages_is_outlined_at_once() {
        let request =
            |count, size| Outline { vhost: "/".into(), messages: vec![vec![0; size].into(); count] }.encode_to_vec();
        assert!(Outline::is_quick_to_read(&request(500, 1024)));
        assert!(!Outline::is_quick_to_read(&request(500, 1024)[..200_000]));
        assert!(!Outline::is_quick_to_read(&request(QUICK_OUTLINE_FIELDS, 0)));
        assert!(!Outline::is_quick_to_read(&request(1, QUICK_OUTLINE_BYTES)));
    }
}
