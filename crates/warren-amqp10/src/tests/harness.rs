//! A connection with no socket and no broker: the test plays both.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::executor::block_on;
use warren_broker::memory::{Held, Memory, MemoryPlan};
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, Delivery, Event, Reply};
use warren_core::message::amqp10::Value;
use warren_core::message::{Content, Properties};
use warren_core::{MessageId, Serial, Version, VhostName};
use warren_socket::{Recorder, StateMachine};

use crate::codec::*;
use crate::connection::Connection;
use crate::handshake::Negotiated;

pub const FRAME_BYTES: u32 = 512;

/// A message with one data section.
pub fn message(body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Value::described(0x75, Value::Binary(Bytes::copy_from_slice(body))).write(&mut out);
    out
}

/// A delivery that costs the size of its body.
pub fn delivered(tag: u64, body_bytes: usize) -> ChannelEvent {
    let content =
        Content { properties: Properties::default().encode(), body: vec![7; body_bytes].into(), ..Content::default() };
    let delivery = Delivery {
        tag,
        message: MessageId(tag),
        content: Arc::new(content),
        returns: 0,
        failures: 0,
        show_returns: false,
        auto_ack: false,
        spare_credit: true,
        cost: body_bytes as u64,
        waited_ms: 0,
        offset: None,
        attempt: None,
    };
    ChannelEvent::Delivered { consumer: Serial(0), delivery }
}

pub fn attach(handle: u32, role: Role, address: &str) -> Attach {
    let address = Some(address.to_owned());
    Attach {
        name: format!("link-{handle}"),
        handle,
        role,
        source: Some(Source { address: address.clone(), ..Source::default() }),
        target: Some(AnyTarget::Target(Target { address, ..Target::default() })),
        ..Attach::default()
    }
}

/// A connection that has a session on channel 0.
pub struct Harness {
    pub memory: Arc<Memory>,
    pub connection: Connection<Recorder>,
    /// What the client has sent and the connection has yet to take.
    pub input: BytesMut,
}

impl Harness {
    /// `window` is the number of frames that the client's session takes.
    pub fn new(window: u32) -> Self {
        let negotiated = Negotiated { frame_bytes: FRAME_BYTES, channel_max: 3, idle_timeout: None };
        let memory = Memory::new(MemoryPlan::within(358 << 20), None);
        let connection = Connection::new(negotiated, Recorder::in_version(Version::V2), memory.clone());
        let mut harness = Self { memory, connection, input: BytesMut::new() };
        harness.send(Begin { incoming_window: window, ..Begin::default() });
        assert!(matches!(harness.take_frames()[..], [Performative::Begin(_)]));
        harness
    }

    /// Attaches a link that the machine agrees to, and returns its channel.
    pub fn attach(&mut self, handle: u32, role: Role) -> Serial {
        self.send(attach(handle, role, "/queues/jobs"));
        let channel = *self.connection.session().channels.last().unwrap();
        self.answer_calls(channel);
        assert!(matches!(self.take_frames()[0], Performative::Attach(_)));
        channel
    }

    /// Answers "done" until the connection waits for no more, and returns what it had asked.
    pub fn answer_calls(&mut self, channel: Serial) -> Vec<Request> {
        let requests = self.take_requests();
        for _ in requests.iter().filter(|request| has_reply(request)) {
            self.emit(channel, ChannelEvent::Replied(Reply::Done));
        }
        requests
    }

    pub fn send(&mut self, performative: impl Field) {
        self.send_on(0, &performative, &[]);
        self.run().unwrap();
    }

    pub fn transfer(&mut self, transfer: Transfer, payload: &[u8]) {
        self.send_on(0, &transfer, payload);
        self.run().unwrap();
    }

    pub fn send_on(&mut self, channel: u16, performative: &impl Field, payload: &[u8]) {
        let mut frame = Vec::new();
        write_frame(&mut frame, FrameKind::Amqp, channel, |out| {
            performative.write(out);
            out.extend_from_slice(payload);
        });
        self.input.extend_from_slice(&frame);
    }

    /// Has the connection take its input, as the socket's loop would. The error is why the connection has ended.
    pub fn run(&mut self) -> Result<(), String> {
        self.connection.handle_input(&mut self.input).map_err(|ending| ending.to_string())?;
        let Some(chunks) = self.connection.take_body_to_load() else { return Ok(()) };
        let reservation = block_on(self.memory.reserve(&VhostName::default(), chunks.iter().map(Held::len).sum()));
        let body = block_on(Held::join(chunks)).unwrap();
        self.connection.publish_loaded(body, reservation).map_err(|ending| ending.to_string())?;
        self.run()
    }

    /// Gives a channel an event, as the broker would.
    pub fn emit(&mut self, channel: Serial, event: ChannelEvent) {
        self.connection.handle_event(Event::On(channel, event)).unwrap();
        self.run().unwrap();
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        self.connection.session().take_requests()
    }

    /// Takes the frames that the client has been sent since the last call, each with its payload.
    pub fn take_output(&mut self) -> Vec<(Performative, Bytes)> {
        let mut written = BytesMut::new();
        while self.connection.output().unwritten_bytes() > 0 {
            self.connection.output().stage();
            let bytes = self.connection.output().writable().to_vec();
            self.connection.mark_written(bytes.len());
            written.extend_from_slice(&bytes);
            self.connection.handle_input(&mut BytesMut::new()).unwrap();
        }
        let frames = std::iter::from_fn(|| Frame::take(&mut written, FRAME_BYTES).unwrap());
        frames.map(|mut frame| (Performative::read(&mut frame.body).unwrap(), frame.body)).collect()
    }

    pub fn take_frames(&mut self) -> Vec<Performative> {
        self.take_output().into_iter().map(|(performative, _)| performative).collect()
    }
}

/// Whether the machine answers a request with a reply.
pub fn has_reply(request: &Request) -> bool {
    !matches!(
        request,
        Request::CheckExchange(_)
            | Request::Publish(_)
            | Request::Flow(_)
            | Request::Pause(_)
            | Request::Annotate { .. }
            | Request::Settle(_)
            | Request::Written(_)
    )
}
