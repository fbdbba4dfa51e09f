//! Drives one connection: the only place where an open one meets its socket and the clock.

use std::future::{pending, ready};
use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep_until, timeout};
use warren_broker::memory::{Held, Reservation};
use warren_broker::{Events, Login, Session};
use warren_core::Error;

use crate::heartbeats::Pulse;
use crate::input::{Demand, READ_BYTES};
use crate::{FRAMES_PER_CALL, Heartbeats, Input, Output, StateMachine, limits};

const SHRINK_AFTER: Duration = Duration::from_secs(2);
const EVENTS_PER_TURN: usize = 2048;
/// What a connection does before others get the thread, counted in bytes read and written. tokio counts only the reads
/// and writes themselves, so it would let one client keep the thread for 32 MiB.
const WORK_PER_TURN: usize = 3 << 20;
/// What a frame or an event counts as, however small it is.
const WORK_PER_ITEM: usize = 512;

/// A whole body on its way from its chunks into one allocation.
type Loading = BoxFuture<'static, io::Result<(Bytes, Reservation)>>;

/// The check of a token that is to replace the connection's own.
type Renewing = BoxFuture<'static, Result<Login, Error>>;

/// A client's socket, with what has been read from it and not yet handled.
pub struct Wire<S> {
    reader: ReadHalf<S>,
    writer: WriteHalf<S>,
    input: Input,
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
    pub fn new(socket: S, input: Input) -> Self {
        let (reader, writer) = tokio::io::split(socket);
        Self { reader, writer, input }
    }

    /// Serves the connection until it ends, and returns why it did.
    pub async fn run<C>(&mut self, mut connection: C, mut events: Events, heartbeats: Heartbeats) -> String
    where
        C: StateMachine<Backend = Session>,
    {
        let ending = match self.pump(&mut connection, &mut events, heartbeats).await {
            Ok(ending) => ending,
            Err(error) => return error.to_string(),
        };
        let output = connection.into_output(&ending);
        // A node that is shutting down waits for this, so the close should be on its way first.
        let goodbye = self.say_goodbye(output, |input| C::take_last_frame(&ending, input));
        let release = async {
            tokio::task::yield_now().await;
            drop(events);
        };
        tokio::join!(goodbye, release);
        ending.to_string()
    }

    async fn pump<C: StateMachine<Backend = Session>>(
        &mut self,
        connection: &mut C,
        events: &mut Events,
        mut heartbeats: Heartbeats,
    ) -> io::Result<C::Ending> {
        let memory = connection.session().broker().memory().clone();
        let session = connection.session();
        let mut alarms = session.broker().alarms_in(session.vhost());
        let mut fullness = session.fullness();
        connection.set_alarm(alarms.borrow_and_update().reason());
        connection.set_fullness(*fullness.borrow_and_update());
        let mut fullness_change = std::pin::pin!(next_change(fullness));
        let mut renewing: Option<Renewing> = None;
        let mut alarm_change = std::pin::pin!(next_change(alarms));
        let mut heartbeat = std::pin::pin!(sleep_until(heartbeats.next));
        let mut shrink = std::pin::pin!(sleep_until(Instant::now()));
        let mut loading: Option<Loading> = None;
        let mut unspooling: Option<BoxFuture<'static, io::Result<Bytes>>> = None;
        let mut room: Option<BoxFuture<'static, ()>> = None;
        let mut work_in_turn = 0;
        let mut lost = None;
        let mut unflushed = false;
        loop {
            if work_in_turn >= WORK_PER_TURN {
                work_in_turn = 0;
                tokio::task::yield_now().await;
            }
            if connection.session().is_backpressured() {
                connection.session().flush();
            }
            let frames = match connection.handle_input(&mut self.input.bytes) {
                Ok(frames) => frames,
                Err(ending) => return Ok(ending),
            };
            work_in_turn += frames * WORK_PER_ITEM;
            let more_frames = frames == FRAMES_PER_CALL;
            loading = loading.or_else(|| load_body(connection));
            renewing = renewing.or_else(|| check_new_token(connection));
            // What a client sent before it went away still counts, unless an alarm holds it back.
            if let Some(error) = lost.take_if(|_| !(more_frames || connection.is_busy()) || connection.is_blocked()) {
                return Err(error);
            }
            let held_back = connection.session().is_backpressured();
            connection.session().flush();
            let mut backpressure = connection.session().backpressure();
            if held_back && backpressure.is_none() {
                continue;
            }
            let demand = if lost.is_some() || more_frames || loading.is_some() || room.is_some() {
                Demand::Nothing
            } else if backpressure.is_some() {
                Demand::Little
            } else if connection.is_busy() {
                Demand::ReadAhead
            } else {
                Demand::Frames
            };
            let missing_bytes = C::missing_bytes(&self.input.bytes);
            let listening = self.input.prepare(demand, missing_bytes, memory.is_tight());
            let output = connection.output();
            output.stage();
            unspooling = unspooling.or_else(|| output.read_spooled());
            let oversized = self.input.is_oversized(missing_bytes) || output.is_oversized();
            let writing = unflushed || !output.writable().is_empty();
            tokio::select! {
                written = write_or_flush(&mut self.writer, output.writable()), if writing => match written {
                    Ok(bytes) => {
                        unflushed = bytes > 0;
                        heartbeats.note_written();
                        work_in_turn += bytes;
                        if bytes > 0 {
                            connection.session().count_sent(bytes);
                        }
                        connection.mark_written(bytes);
                    }
                    Err(error) => return self.take_last_frames(connection, events, loading).await.and(Err(error)),
                },
                piece = when(unspooling.as_mut()) => {
                    unspooling = None;
                    connection.output().stage_piece(&piece?);
                }
                read = self.reader.read_buf(&mut self.input.bytes), if listening => match read {
                    Ok(0) => lost = Some(io::Error::other("the client closed the socket")),
                    Ok(bytes) => {
                        heartbeats.note_read();
                        connection.session().count_received(bytes);
                        work_in_turn += bytes;
                        self.input.note_read(bytes, demand);
                        // Bodies must not come in faster than the spooler takes them.
                        if connection.has_unfinished() && memory.is_tight() {
                            room = Some(Box::pin(memory.room()));
                        }
                    }
                    Err(error) => lost = Some(error),
                },
                () = ready(()), if more_frames => {}
                () = when(room.as_mut()) => room = None,
                loaded = when(loading.as_mut()) => {
                    loading = None;
                    let (body, reservation) = loaded?;
                    work_in_turn += body.len();
                    if let Err(ending) = connection.publish_loaded(body, reservation) {
                        return Ok(ending);
                    }
                }
                event = events.next() => {
                    let queued = std::iter::from_fn(|| events.ready());
                    for event in std::iter::once(event).chain(queued).take(EVENTS_PER_TURN) {
                        work_in_turn += WORK_PER_ITEM;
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
                fullness = &mut fullness_change => {
                    connection.set_fullness(*fullness.borrow());
                    fullness_change.set(next_change(fullness));
                }
                renewed = when(renewing.as_mut()) => {
                    renewing = None;
                    let result = renewed.and_then(|login| connection.session().renew(&login));
                    if let Err(ending) = connection.end_renewal(result) {
                        return Ok(ending);
                    }
                }
                () = &mut heartbeat, if heartbeats.period.is_some() => {
                    match heartbeats.check(listening) {
                        Pulse::ClientSilent => {
                            return C::ending_for_silence().ok_or(io::Error::other("missed heartbeats from the client"));
                        }
                        Pulse::MustSend if connection.output().unwritten_bytes() == 0 => connection.send_heartbeat(),
                        Pulse::MustSend | Pulse::Fine => {}
                    }
                    heartbeat.as_mut().reset(heartbeats.next);
                }
                () = &mut shrink, if oversized => {
                    self.input.shrink();
                    connection.output().shrink();
                    shrink.as_mut().reset(Instant::now() + SHRINK_AFTER);
                }
            }
        }
    }

    /// The socket has failed a write. Acks and publishes that had already arrived still count.
    async fn take_last_frames<C: StateMachine<Backend = Session>>(
        &mut self,
        connection: &mut C,
        events: &mut Events,
        mut loading: Option<Loading>,
    ) -> io::Result<()> {
        while let Ok(frames) = connection.handle_input(&mut self.input.bytes) {
            loading = loading.or_else(|| load_body(connection));
            if loading.is_some() {
                // An earlier body's reservation must be on its way, since this one may wait for its room.
                connection.session().flush();
                let handled = tokio::select! {
                    loaded = when(loading.as_mut()) => {
                        loading = None;
                        let (body, reservation) = loaded?;
                        connection.publish_loaded(body, reservation)
                    }
                    event = events.next() => connection.handle_event(event),
                };
                if handled.is_err() {
                    break;
                }
                continue;
            }
            if connection.is_busy() {
                break;
            }
            connection.session().flush();
            tokio::task::yield_now().await;
            if frames < FRAMES_PER_CALL {
                self.input.prepare(Demand::Frames, C::missing_bytes(&self.input.bytes), false);
                if timeout(Duration::ZERO, self.reader.read_buf(&mut self.input.bytes)).await?? == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Writes what is left, and reads until `take_last_frame` has an answer, as in [`StateMachine::take_last_frame`].
    /// Closing a socket with unread input would reset it, and might lose the broker's last frames.
    pub async fn say_goodbye(
        &mut self,
        mut output: Output,
        take_last_frame: impl Fn(&mut BytesMut) -> Option<Vec<u8>>,
    ) {
        let Self { reader, writer, input } = self;
        let goodbye = async {
            let read = read_last_frame(reader, &mut input.bytes, take_last_frame);
            let ((), answer) = tokio::try_join!(write_all(writer, &mut output), read)?;
            writer.write_all(&answer).await?;
            writer.flush().await?;
            writer.shutdown().await
        };
        timeout(limits::CLOSING_TIME, goodbye).await.ok();
    }
}

/// If a body of several frames has just become whole: the wait for its turn and for room, and then its loading.
fn load_body(connection: &mut impl StateMachine<Backend = Session>) -> Option<Loading> {
    let chunks = connection.take_body_to_load()?;
    let session = connection.session();
    let reserving = session.broker().memory().reserve(session.vhost(), chunks.iter().map(Held::len).sum());
    let turn = session.take_turn(1);
    Some(Box::pin(async move {
        if let Some(turn) = turn {
            turn.await;
        }
        let reservation = reserving.await;
        Held::join(chunks).await.map(|body| (body, reservation))
    }))
}

fn check_new_token(connection: &mut impl StateMachine<Backend = Session>) -> Option<Renewing> {
    let token = connection.take_new_token()?;
    let session = connection.session();
    let (broker, login) = (session.broker().clone(), session.login().clone());
    Some(Box::pin(async move { broker.renew(&login, &token).await }))
}

/// Writes all that is left once the session has ended.
async fn write_all(writer: &mut (impl AsyncWrite + Unpin), output: &mut Output) -> io::Result<()> {
    while output.unwritten_bytes() > 0 {
        output.stage();
        if let Some(piece) = output.read_spooled() {
            let piece = piece.await?;
            output.stage_piece(&piece);
        }
        writer.write_all(output.writable()).await?;
        output.advance(output.writable().len());
    }
    writer.flush().await
}

async fn read_last_frame(
    reader: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    take_last_frame: impl Fn(&mut BytesMut) -> Option<Vec<u8>>,
) -> io::Result<Vec<u8>> {
    loop {
        if let Some(answer) = take_last_frame(input) {
            return Ok(answer);
        }
        input.reserve(*READ_BYTES.start());
        if reader.read_buf(input).await? == 0 {
            return Ok(Vec::new());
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
