//! The replicated state machine: topology, routing, queues, consumers, timers and users.
//!
//! [`Machine::apply`] maps a log entry to effects, and gives the same result on every replica. So this crate
//! knows nothing of sockets, clocks, randomness, local settings, tokio, RocksDB or Raft.

pub mod access;
pub mod command;
pub mod definitions;
mod digest;
pub mod effect;
mod error;
pub mod exchange;
mod ids;
mod lease;
pub mod limits;
mod machine;
pub mod message;
mod parameters;
pub mod policy;
pub mod queue;
mod session;
pub mod storage;
pub mod traffic;
mod upgrade;
pub mod view;

#[cfg(test)]
mod tests;

pub use error::{Error, ErrorKind, Resource, ResourceKind};
pub use ids::{ConnectionId, Epoch, MessageId, Name, NodeId, Serial};
pub use lease::Lease;
pub use machine::{Machine, SkippedBatch, Unusable};
pub use session::reply_to::{REPLY_TO, ReplyAddress};
pub use warren_format::Version;
