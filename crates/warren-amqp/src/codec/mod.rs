//! Frames and methods, to and from bytes. A message's properties pass through as the bytes that came in.

mod field;
mod frame;
mod method;
#[cfg(test)]
mod tests;

pub use field::{LongBytes, ShortBytes};
pub use frame::{BodyFrames, Frame, FrameError, FrameKind, write_content, write_frame, write_header, write_method};
pub use method::{Method, MethodError, MethodId};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
pub const BASIC_CLASS: u16 = 60;
