//! What waits to be written to a client, and what to tell the broker once it has been.

use std::collections::VecDeque;

use warren_core::Serial;
use warren_core::command::Request;
use warren_core::effect::Delivery;

use crate::backend::Backend;
use crate::codec::{FrameKind, Method, write_content, write_frame, write_method};

/// A connection's outgoing bytes, with the place where each delivery among them ends.
pub(crate) struct Output {
    buffer: Vec<u8>,
    /// How much of the buffer has been written.
    start: usize,
    /// How much had been written before the buffer's first byte.
    offset: u64,
    frame_max: u32,
    deliveries: VecDeque<UnwrittenDelivery>,
}

/// A delivery, until the socket has taken all of it.
struct UnwrittenDelivery {
    end: u64,
    cost: u64,
    /// The channel and the tag, if the message is gone once written.
    auto_ack: Option<(Serial, u64)>,
}

impl Output {
    pub fn new(frame_max: u32) -> Self {
        Self { buffer: Vec::new(), start: 0, offset: 0, frame_max, deliveries: VecDeque::new() }
    }

    pub fn method(&mut self, channel: u16, method: &Method) {
        write_method(&mut self.buffer, channel, method);
    }

    pub fn content(&mut self, channel: u16, properties: &[u8], body: &[u8]) {
        write_content(&mut self.buffer, channel, properties, body, self.frame_max);
    }

    /// Adds a delivery's content, after the method that announces it.
    pub fn delivery(&mut self, channel: u16, serial: Serial, delivery: &Delivery) {
        self.content(channel, &delivery.encoded_amqp091_properties(), &delivery.content.body);
        let auto_ack = delivery.auto_ack.then_some((serial, delivery.tag));
        let end = self.offset + self.buffer.len() as u64;
        self.deliveries.push_back(UnwrittenDelivery { end, cost: delivery.cost, auto_ack });
    }

    pub fn heartbeat(&mut self) {
        write_frame(&mut self.buffer, FrameKind::Heartbeat, 0, |_| ());
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn mark_written(&mut self, bytes: usize, session: &mut impl Backend) {
        self.start += bytes;
        let written = self.offset + self.start as u64;
        while let Some(delivery) = self.deliveries.pop_front_if(|delivery| delivery.end <= written) {
            session.refill(delivery.cost);
            if let Some((channel, tag)) = delivery.auto_ack {
                session.request(channel, Request::Written(tag)).ok();
            }
        }
        // Moving the rest only once it is the smaller part keeps the copying linear.
        if 2 * self.start >= self.buffer.len() {
            self.buffer.drain(..self.start);
            self.offset = written;
            self.start = 0;
        }
    }

    pub fn spare_capacity(&self) -> usize {
        self.buffer.capacity() - self.buffer.len()
    }

    pub fn shrink(&mut self) {
        self.buffer.shrink_to_fit();
        self.deliveries.shrink_to_fit();
    }
}
