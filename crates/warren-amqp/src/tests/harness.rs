//! A connection with no socket and no broker: the test plays both.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::executor::block_on;
use warren_broker::memory::{Held, Memory, MemoryPlan};
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, Delivery, Event, Reply};
use warren_core::message::{Content, Properties};
use warren_core::{MessageId, Version, VhostName};
use warren_socket::{Recorder, StateMachine};

use crate::codec::{Frame, FrameKind, Method, ShortBytes, write_content, write_method};
use crate::connection::Connection;
use crate::handshake::Negotiated;
use crate::limits;

/// The number of the one channel that the tests use.
pub const CHANNEL: u16 = 1;
pub const FRAME_MAX: u32 = limits::FRAME_BYTES_MIN;

pub fn pattern(len: usize) -> Bytes {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// A delivery whose message has the tag's number, and that costs the size of its body.
pub fn delivery(tag: u64, body: &Bytes, auto_ack: bool) -> Delivery {
    let content = Content { properties: Properties::default().encode(), body: body.clone(), ..Content::default() };
    Delivery {
        tag,
        message: MessageId(tag),
        offset: None,
        attempt: None,
        content: Arc::new(content),
        returns: 0,
        show_returns: false,
        auto_ack,
        spare_credit: false,
        cost: body.len() as u64,
        waited_ms: 0,
        failures: 0,
    }
}

/// A connection with one open channel.
pub struct Harness {
    pub memory: Arc<Memory>,
    pub connection: Connection<Recorder>,
}

impl Harness {
    pub fn new() -> Self {
        let negotiated = Negotiated {
            channel_max: limits::CHANNELS,
            frame_max: FRAME_MAX,
            heartbeat_s: 0,
            cancel_notify: true,
            blocked_notify: true,
            live_prefetch: false,
        };
        let memory = Memory::new(MemoryPlan::within(358 << 20), None);
        let recorder = Recorder::in_version(Version::V2);
        let mut harness = Self { connection: Connection::new(negotiated, recorder, memory.clone()), memory };
        harness.open_channel();
        harness
    }

    pub fn open_channel(&mut self) {
        self.send(&Method::ChannelOpen { reserved: Default::default() });
        assert_eq!(self.take_methods(), [Method::ChannelOpenOk { reserved: Default::default() }]);
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let mut input = BytesMut::from(bytes);
        assert!(self.connection.handle_input(&mut input).is_ok(), "the connection has ended");
        assert!(input.is_empty(), "the connection has left input unread");
    }

    pub fn send(&mut self, method: &Method) {
        let mut frame = Vec::new();
        write_method(&mut frame, CHANNEL, method);
        self.send_bytes(&frame);
    }

    pub fn publish(&mut self, exchange: &str, body: &[u8]) {
        self.send_bytes(&Self::publish_frames(exchange, body));
        self.load_body();
    }

    /// Loads a body that has become whole, as the socket's loop would.
    pub fn load_body(&mut self) {
        let Some(chunks) = self.connection.take_body_to_load() else { return };
        let reservation = block_on(self.memory.reserve(&VhostName::default(), chunks.iter().map(Held::len).sum()));
        let body = block_on(Held::join(chunks)).unwrap();
        assert!(self.connection.publish_loaded(body, reservation).is_ok(), "the connection has ended");
    }

    pub fn publish_frames(exchange: &str, body: &[u8]) -> Vec<u8> {
        let publish = Method::BasicPublish {
            reserved: 0,
            exchange: exchange.into(),
            routing_key: ShortBytes("key".into()),
            mandatory: false,
            immediate: false,
        };
        let mut frames = Vec::new();
        write_method(&mut frames, CHANNEL, &publish);
        write_content(&mut frames, CHANNEL, &Properties::default().encode(), body, FRAME_MAX);
        frames
    }

    /// Gives the channel an event, as the broker would.
    pub fn emit(&mut self, event: ChannelEvent) {
        let channel = *self.connection.session().channels.last().expect("a channel has been opened");
        assert!(self.connection.handle_event(Event::On(channel, event)).is_ok(), "the connection has ended");
    }

    pub fn reply(&mut self, reply: Reply) {
        self.emit(ChannelEvent::Replied(reply));
    }

    /// Takes the requests that have been made since the last call.
    pub fn take_requests(&mut self) -> Vec<Request> {
        self.connection.session().take_requests()
    }

    /// Takes the methods that the client has been sent since the last call.
    pub fn take_methods(&mut self) -> Vec<Method> {
        let mut written = BytesMut::new();
        while self.connection.output().unwritten_bytes() > 0 {
            self.connection.output().stage();
            let bytes = self.connection.output().writable().to_vec();
            self.connection.mark_written(bytes.len());
            written.extend_from_slice(&bytes);
        }
        let mut methods = Vec::new();
        while let Some(frame) = Frame::take(&mut written, FRAME_MAX).unwrap() {
            if frame.kind == FrameKind::Method {
                methods.push(Method::decode(frame.payload).unwrap());
            }
        }
        methods
    }
}
