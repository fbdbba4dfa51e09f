//! The readers of streams. They start and end through the log, and do all else on their own node.
//!
//! Each reader is a task that takes committed messages from a replica, filters them, and hands its session ordinary
//! deliveries. Its credit and its tags stay here, so a front cannot tell it from a queue's consumer, and neither its
//! acks nor its replays cost the log anything.

mod credit;
mod fetch;
mod growth;
mod reader;
mod readers;
mod status;
#[cfg(test)]
mod tests;

pub(crate) use fetch::SharedReads;
pub(crate) use growth::Growth;
pub(crate) use readers::Readers;
pub(crate) use status::ReaderBoard;
pub use status::ReaderView;
