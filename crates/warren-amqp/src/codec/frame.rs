//! Frames: a kind, a channel, a sized payload and an end mark.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use warren_core::message::wire::Write;

use super::{BASIC_CLASS, Method};

const HEADER_BYTES: usize = 7;
const OVERHEAD_BYTES: usize = HEADER_BYTES + 1;
const END: u8 = 0xCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("unknown frame type {0}")]
    UnknownKind(u8),
    #[error("frame_too_large: {size} bytes, but frame_max is {max}")]
    TooLarge { size: u32, max: u32 },
    #[error("invalid_frame_end_marker: {0:#04x}")]
    BadEnd(u8),
}

impl Frame {
    /// Whether `input` starts with a `basic.publish`.
    pub fn starts_publish(input: &[u8]) -> bool {
        matches!(input, [1, _, _, _, _, _, _, 0, 60, 0, 40, ..])
    }

    /// How much has yet to come of the frame that `input` starts with, as far as that is known and allowed.
    pub fn missing_bytes(input: &[u8], frame_max: u32) -> usize {
        let Some(mut size) = input.get(3..HEADER_BYTES) else { return 0 };
        (size.get_u32().min(frame_max) as usize + OVERHEAD_BYTES).saturating_sub(input.len())
    }

    /// Takes one frame if `input` holds all of it. Its size is checked as soon as that is known.
    pub fn take(input: &mut BytesMut, frame_max: u32) -> Result<Option<Self>, FrameError> {
        let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(None) };
        let kind = match header.get_u8() {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(FrameError::UnknownKind(other)),
        };
        let (channel, size) = (header.get_u16(), header.get_u32());
        // Some clients leave the overhead out of their count, and RabbitMQ lets them.
        if size > frame_max {
            return Err(FrameError::TooLarge { size, max: frame_max });
        }
        match input.get(HEADER_BYTES + size as usize) {
            None => Ok(None),
            Some(&END) => {
                input.advance(HEADER_BYTES);
                let payload = input.split_to(size as usize).freeze();
                input.advance(1);
                Ok(Some(Self { kind, channel, payload }))
            }
            Some(other) => Err(FrameError::BadEnd(*other)),
        }
    }
}

pub fn write_frame(out: &mut Vec<u8>, kind: FrameKind, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    out.put_u8(kind as u8);
    out.put_u16(channel);
    out.put_sized(payload);
    out.put_u8(END);
}

pub fn write_method(out: &mut Vec<u8>, channel: u16, method: &Method) {
    write_frame(out, FrameKind::Method, channel, |out| method.encode(out));
}

/// A header cannot be split, so one that is larger than `frame_max` goes out as it is, as from RabbitMQ.
pub fn write_header(out: &mut Vec<u8>, channel: u16, properties: &[u8], body_bytes: usize) {
    write_frame(out, FrameKind::Header, channel, |out| {
        out.put_u16(BASIC_CLASS);
        out.put_u16(0);
        out.put_u64(body_bytes as u64);
        out.extend_from_slice(properties);
    });
}

pub fn write_content(out: &mut Vec<u8>, channel: u16, properties: &[u8], body: &[u8], frame_max: u32) {
    write_header(out, channel, properties, body.len());
    BodyFrames::new(channel, body.len(), frame_max).write(out, body);
}

/// Writes one body's frames from pieces of any size, so that the body need not be at hand all at once.
#[derive(Clone, Copy, Debug)]
pub struct BodyFrames {
    channel: u16,
    payload_max: usize,
    /// What has yet to be written of the body, and of the frame that is open.
    left_in_body: usize,
    left_in_frame: usize,
}

impl BodyFrames {
    pub fn new(channel: u16, body_bytes: usize, frame_max: u32) -> Self {
        Self { channel, payload_max: frame_max as usize - OVERHEAD_BYTES, left_in_body: body_bytes, left_in_frame: 0 }
    }

    /// The size of all the frames of a body that has not been begun.
    pub fn framed_bytes(&self) -> usize {
        self.left_in_body + self.left_in_body.div_ceil(self.payload_max) * OVERHEAD_BYTES
    }

    /// Writes the body's next bytes.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, mut piece: &[u8]) {
        assert!(piece.len() <= self.left_in_body, "the pieces are longer than their body");
        while !piece.is_empty() {
            if self.left_in_frame == 0 {
                self.left_in_frame = self.left_in_body.min(self.payload_max);
                out.put_u8(FrameKind::Body as u8);
                out.put_u16(self.channel);
                out.put_u32(self.left_in_frame as u32);
            }
            let (part, rest) = piece.split_at(piece.len().min(self.left_in_frame));
            out.extend_from_slice(part);
            self.left_in_frame -= part.len();
            self.left_in_body -= part.len();
            if self.left_in_frame == 0 {
                out.put_u8(END);
            }
            piece = rest;
        }
    }
}
