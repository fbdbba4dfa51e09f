//! The replicated state machine: topology, routing, queues, consumers, timers and users.
//!
//! [`Machine::apply`] maps a log entry to effects, and gives the same result on every replica. So this crate
//! knows nothing of sockets, clocks, randomness, local settings, tokio, RocksDB or Raft.
//!
//! The modules are in layers: each imports only from those before it in this file, which a test checks.

// Plain data, and the rules that need no state.
pub mod limits;

mod ids;

pub mod error;

pub mod spec;

mod behaviour;

mod arguments;

pub mod command;

pub mod notice;

pub mod effect;

pub mod operation;

pub mod traffic;

pub mod view;

pub mod browse;

// What every owner is built from.
mod storage;

mod timers;

mod context;

// The owners. Each keeps its state behind private fields.
mod epochs;

mod contents;

pub mod stream;

mod catalog;

mod queues;

mod topology;

mod quotas;

mod sessions;

mod imports;

mod mirror;

mod turns;

// The thin layer that calls across them.
mod apply;

mod machine;

#[cfg(test)]
mod tests;

pub use arguments::{delay_ms, names as argument_names};
pub use catalog::{Access, StoredLink, TopicRules};
pub use epochs::NodeEpoch;
pub use error::{Error, ErrorKind, Resource, ResourceKind};
pub use ids::StreamId;
pub use imports::{ImportTrial, TrialResult};
pub use machine::{FeedAck, Machine, SkippedBatch, Unusable};
pub use mirror::Mirrored;
pub use sessions::Opening;
pub use warren_format::Version;
pub use warren_ids::{
    ConnectionId, Epoch, ExchangeName, GroupId, MessageId, Name, NodeId, QueueName, Serial, UserName, VhostName,
};
pub use warren_message as message;
