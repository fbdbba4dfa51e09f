//! Drives one connection: the only place where an open one meets its socket and the clock.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep_until, timeout};
use warren_broker::{Broker, Events, Session};
use warren_core::command::Ends;

use crate::codec::{Frame, FrameKind, Method};
use crate::connection::{Connection, Ending};
use crate::handshake::{Failure, Handshake};
use crate::limits;
use crate::output::Output;

/// Reads start small, and grow while the client fills them, so that idle connections cost little.
const READ_BYTES: std::ops::RangeInclusive<usize> = 2048..=256 << 10;
/// Reading goes on up to here while frames cannot be handled, which is how a closed socket is noticed.
const UNHANDLED_BYTES: usize = 2 * limits::FRAME_BYTES as usize;
const SHRINK_AFTER: Duration = Duration::from_secs(2);
const EVENTS_PER_TURN: usize = 2048;
/// tokio counts reads and not their sizes, so it would let one client keep the thread for 32 MiB.
const BYTES_PER_TURN: usize = 1 << 20;

/// Serves a client until its connection ends. `handshaking` is dropped once it is open or refused.
pub async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    mut socket: S,
    ends: Ends,
    broker: Arc<Broker>,
    handshaking: impl Sized,
) {
    let mut input = BytesMut::with_capacity(*READ_BYTES.start());
    let handshake = Handshake { socket: &mut socket, input: &mut input, broker: &broker, ends };
    let opened = timeout(limits::HANDSHAKE_TIME, Box::pin(handshake.run())).await;
    drop(handshaking);
    let (reader, writer) = tokio::io::split(socket);
    let mut wire = Wire { reader, writer, input };
    match opened.unwrap_or(Err(Failure::TimedOut)) {
        Ok((negotiated, session, events)) => {
            let heartbeats = Heartbeats::new(negotiated.heartbeat_s);
            let reason = wire.run(Connection::new(negotiated, session), events, heartbeats).await;
            tracing::info!(reason, "connection ended");
        }
        Err(Failure::Refused(fault)) => {
            tracing::info!(reason = fault.to_string(), "connection refused");
            let mut output = Output::new(limits::FRAME_BYTES_MIN);
            output.method(0, &fault.connection_close());
            timeout(limits::CLOSING_TIME, wire.say_goodbye(output, true)).await.ok();
        }
        // Load balancers' health checks end like this, all day long.
        Err(failure @ (Failure::SocketClosed | Failure::ConnectionClosed)) => {
            tracing::debug!(reason = failure.to_string(), "handshake ended")
        }
        Err(failure) => tracing::info!(reason = failure.to_string(), "handshake failed"),
    }
}

/// A client's socket, with what has been read from it and not yet handled.
struct Wire<S> {
    reader: ReadHalf<S>,
    writer: WriteHalf<S>,
    input: BytesMut,
}

/// The heartbeats in both directions, which are checked twice an interval.
struct Heartbeats {
    half_interval: Option<Duration>,
    next: Instant,
    sent: bool,
    silent_halves: u32,
}

impl Heartbeats {
    fn new(interval_s: u16) -> Self {
        let half_interval = (interval_s > 0).then(|| Duration::from_secs(interval_s.into()) / 2);
        Self { half_interval, next: Instant::now() + half_interval.unwrap_or_default(), sent: false, silent_halves: 0 }
    }

    /// A client may miss two heartbeats. Silence does not count while it is not being read.
    fn check(&mut self, listening: bool, output: &mut Output) -> io::Result<()> {
        self.next = Instant::now() + self.half_interval.unwrap_or_default();
        let sent_lately = std::mem::take(&mut self.sent);
        if !sent_lately && output.unwritten().is_empty() {
            output.heartbeat();
        }
        self.silent_halves += u32::from(listening);
        if self.silent_halves > 4 { Err(io::Error::other("missed heartbeats from the client")) } else { Ok(()) }
    }
}

/// TLS keeps what the socket does not take at once, until it is flushed.
async fn write_or_flush(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() { writer.flush().await.map(|()| 0) } else { writer.write(bytes).await }
}

async fn when<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

impl<S: AsyncRead + AsyncWrite> Wire<S> {
    /// Returns why the connection ended.
    async fn run(&mut self, mut connection: Connection<Session>, mut events: Events, heartbeats: Heartbeats) -> String {
        let ending = match self.pump(&mut connection, &mut events, heartbeats).await {
            Ok(ending) => ending,
            Err(error) => return error.to_string(),
        };
        let output = connection.into_output(&ending);
        // A node that is shutting down waits for this, so the close should be on its way first.
        let goodbye = self.say_goodbye(output, matches!(ending, Ending::Fault(_)));
        let release = async {
            tokio::task::yield_now().await;
            drop(events);
        };
        timeout(limits::CLOSING_TIME, async { tokio::join!(goodbye, release) }).await.ok();
        match ending {
            Ending::Agreed => "the client closed the connection".into(),
            Ending::Fault(fault) => fault.to_string(),
        }
    }

    async fn pump(
        &mut self,
        connection: &mut Connection<Session>,
        events: &mut Events,
        mut heartbeats: Heartbeats,
    ) -> io::Result<Ending> {
        let mut alarms = connection.session().broker().alarms();
        connection.set_alarm(alarms.borrow_and_update().reason());
        let mut alarm_change = std::pin::pin!(next_change(alarms));
        let mut heartbeat = std::pin::pin!(sleep_until(heartbeats.next));
        let mut shrink = std::pin::pin!(sleep_until(Instant::now()));
        let mut read_bytes = *READ_BYTES.start();
        let mut read_in_turn = 0;
        let mut lost = None;
        let mut unflushed = false;
        loop {
            if read_in_turn >= BYTES_PER_TURN {
                read_in_turn = 0;
                tokio::task::yield_now().await;
            }
            if connection.session().is_backpressured() {
                connection.session().flush();
            }
            if let Err(ending) = connection.handle_input(&mut self.input) {
                return Ok(ending);
            }
            // What a client sent before it went away still counts, unless an alarm holds it back.
            if let Some(error) = lost.take_if(|_| !connection.is_busy() || connection.is_blocked()) {
                return Err(error);
            }
            let held_back = connection.session().is_backpressured();
            connection.session().flush();
            let mut backpressure = connection.session().backpressure();
            if held_back && backpressure.is_none() {
                continue;
            }
            let listening = lost.is_none() && self.input.len() < UNHANDLED_BYTES;
            if listening && self.input.capacity() - self.input.len() < read_bytes / 2 {
                self.input.reserve(read_bytes);
            }
            let output = connection.output();
            let oversized = read_bytes > *READ_BYTES.start() || output.spare_capacity() > 2 * READ_BYTES.start();
            let writing = unflushed || !output.unwritten().is_empty();
            tokio::select! {
                written = write_or_flush(&mut self.writer, output.unwritten()), if writing => match written {
                    Ok(bytes) => {
                        unflushed = bytes > 0;
                        heartbeats.sent = true;
                        connection.mark_written(bytes);
                    }
                    Err(error) => return self.take_last_frames(connection).await.and(Err(error)),
                },
                read = self.reader.read_buf(&mut self.input), if listening => match read {
                    Ok(0) => lost = Some(io::Error::other("the client closed the socket")),
                    Ok(bytes) => {
                        heartbeats.silent_halves = 0;
                        read_in_turn += bytes;
                        read_bytes = read_bytes.max(2 * bytes).min(*READ_BYTES.end());
                    }
                    Err(error) => lost = Some(error),
                },
                event = events.next() => {
                    let ready = std::iter::from_fn(|| events.ready());
                    for event in std::iter::once(event).chain(ready).take(EVENTS_PER_TURN) {
                        if let Err(ending) = connection.handle_event(event) {
                            return Ok(ending);
                        }
                    }
                }
                () = when(backpressure.take()) => {}
                alarms = &mut alarm_change => {
                    connection.set_alarm(alarms.borrow().reason());
                    alarm_change.set(next_change(alarms));
                }
                () = &mut heartbeat, if heartbeats.half_interval.is_some() => {
                    heartbeats.check(listening, connection.output())?;
                    heartbeat.as_mut().reset(heartbeats.next);
                }
                () = &mut shrink, if oversized => {
                    self.input = BytesMut::from(&self.input[..]);
                    read_bytes = *READ_BYTES.start();
                    connection.output().shrink();
                    shrink.as_mut().reset(Instant::now() + SHRINK_AFTER);
                }
            }
        }
    }

    /// The socket has failed a write. Acks and publishes that had already arrived still count.
    async fn take_last_frames(&mut self, connection: &mut Connection<Session>) -> io::Result<()> {
        while connection.handle_input(&mut self.input).is_ok() && !connection.is_busy() {
            connection.session().flush();
            if timeout(Duration::ZERO, self.reader.read_buf(&mut self.input)).await?? == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Writes what is left. Closing a socket with unread input would reset it, and might lose those last frames.
    async fn say_goodbye(&mut self, output: Output, await_close_ok: bool) -> io::Result<()> {
        let Self { reader, writer, input } = self;
        let read = async { Ok(await_close_ok && closes_cross(reader, input).await?) };
        let write = async { writer.write_all(output.unwritten()).await.and(writer.flush().await) };
        let ((), closes_crossed) = tokio::try_join!(write, read)?;
        if closes_crossed {
            let mut output = Output::new(limits::FRAME_BYTES_MIN);
            output.method(0, &Method::ConnectionCloseOk);
            writer.write_all(output.unwritten()).await?;
        }
        writer.shutdown().await
    }
}

/// Drops all input up to the client's `close-ok`, or up to a `close` of its own, which must be answered.
async fn closes_cross(reader: &mut (impl AsyncRead + Unpin), input: &mut BytesMut) -> io::Result<bool> {
    loop {
        match Frame::take(input, limits::FRAME_BYTES) {
            Ok(Some(Frame { kind: FrameKind::Method, channel: 0, payload })) => match Method::decode(payload) {
                Ok(Method::ConnectionCloseOk) => return Ok(false),
                Ok(Method::ConnectionClose { .. }) => return Ok(true),
                _ => continue,
            },
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) => input.clear(),
        }
        input.reserve(*READ_BYTES.start());
        if reader.read_buf(input).await? == 0 {
            return Ok(false);
        }
    }
}

/// Owns the receiver, so that the future can stay registered from one turn of the loop to the next.
async fn next_change<T>(mut receiver: tokio::sync::watch::Receiver<T>) -> tokio::sync::watch::Receiver<T> {
    if receiver.changed().await.is_err() {
        pending::<()>().await;
    }
    receiver
}
