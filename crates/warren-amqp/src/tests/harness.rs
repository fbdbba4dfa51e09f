//! A connection with no socket and no broker: the test plays both.

use std::cell::Cell;

use bytes::BytesMut;
use warren_broker::{Flush, Incoming};
use warren_core::command::{Publish, Request};
use warren_core::effect::{ChannelEvent, Event, Reply};
use warren_core::message::{Content, Properties};
use warren_core::spec::ReplyAddress;
use warren_core::{Epoch, Error, Serial, Version, VhostName};

use crate::backend::Backend;
use crate::codec::{Frame, FrameKind, Method, ShortBytes, write_content, write_method};
use crate::connection::Connection;
use crate::handshake::Negotiated;
use crate::limits;

/// The number of the one channel that the tests use.
const CHANNEL: u16 = 1;
pub const FRAME_MAX: u32 = limits::FRAME_BYTES_MIN;

/// A backend that allows everything, and records what it is asked.
#[derive(Default)]
pub struct Recorder {
    vhost: VhostName,
    last_serial: Cell<u64>,
    pub channels: Vec<Serial>,
    requests: Vec<Request>,
}

impl Backend for Recorder {
    fn vhost(&self) -> &VhostName {
        &self.vhost
    }

    fn epoch(&self) -> Epoch {
        Epoch(1)
    }

    fn cluster_version(&self) -> Version {
        Version::V2
    }

    fn is_backpressured(&self) -> bool {
        false
    }

    fn next_serial(&self) -> Serial {
        self.last_serial.set(self.last_serial.get() + 1);
        Serial(self.last_serial.get())
    }

    fn check_size(&self, _bytes: u64) -> Result<(), Error> {
        Ok(())
    }

    fn prepare(&mut self, message: Incoming, _replies: Option<ReplyAddress>) -> Result<Publish, Error> {
        let Incoming { exchange, routing_key, encoded_properties, body, mandatory, .. } = message;
        let content = Content { exchange, routing_key, properties: encoded_properties, body, ..Content::default() };
        Ok(Publish { content, mandatory, ..Publish::default() })
    }

    fn open_channel(&mut self, _number: u16) -> Serial {
        let channel = self.next_serial();
        self.channels.push(channel);
        channel
    }

    fn request_with(&mut self, _flush: Flush, channel: Serial, request: Request) -> Result<(), Error> {
        assert_eq!(self.channels.last(), Some(&channel));
        self.requests.push(request);
        Ok(())
    }

    fn refill(&mut self, _cost: u64) {}

    fn close(&mut self) {}
}

/// A connection with one open channel.
pub struct Harness {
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
        let mut harness = Self { connection: Connection::new(negotiated, Recorder::default()) };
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
        self.send(&Method::BasicPublish {
            reserved: 0,
            exchange: exchange.into(),
            routing_key: ShortBytes("key".into()),
            mandatory: false,
            immediate: false,
        });
        let mut frames = Vec::new();
        write_content(&mut frames, CHANNEL, &Properties::default().encode(), body, FRAME_MAX);
        self.send_bytes(&frames);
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
        std::mem::take(&mut self.connection.session().requests)
    }

    /// Takes the methods that the client has been sent since the last call.
    pub fn take_methods(&mut self) -> Vec<Method> {
        let mut written = BytesMut::from(self.connection.output().unwritten());
        self.connection.mark_written(written.len());
        let mut methods = Vec::new();
        while let Some(frame) = Frame::take(&mut written, FRAME_MAX).unwrap() {
            if frame.kind == FrameKind::Method {
                methods.push(Method::decode(frame.payload).unwrap());
            }
        }
        methods
    }
}
