//! Replication: openraft over the store and the peer transport, membership, and the proposer.
//!
//! This crate must not know what an entry means. It orders bytes, stamps them with the time, and hands them to an
//! [`Application`] on every node.

mod clock;
mod contact;
mod elections;
mod forms;
mod housekeeping;
mod leadership;
mod membership;
mod peer;
mod proposer;
mod replica;
pub mod rescue;
mod runtime;
mod scrubber;
mod storage;
mod survey;
mod timeouts;
mod types;
mod upgrade;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use warren_core::storage::{Changes, Storage};
use warren_format::Version;

pub use clock::{WallClock, system_clock};
pub use peer::grpc::{GrpcTransport, serve_peers};
pub use peer::{CallError, Frames, Lane, Peers, Replies, Transport};
pub use proposer::{Haste, Proposer};
pub use replica::{Config, Replica, Stop};
pub use runtime::{random, seed_thread};
pub use scrubber::{ScrubPace, ScrubReport};
pub use survey::{MemberView, Role, Sighting, Status};
pub use timeouts::Timeouts;
pub use upgrade::Holdouts;

/// What the log drives. An error stops the node.
pub trait Application: Send + Sync + 'static {
    /// Starts over from a stored state: at start-up, and after a snapshot has replaced it.
    fn load(&self, storage: Arc<dyn Storage>) -> Result<(), String>;

    /// Returns a hash of all results so far, which replicas compare.
    fn apply(&self, at_ms: u64, entry: &[u8]) -> Result<u64, String>;

    /// The version that the applied entries have switched to. Its changes may be of that version.
    fn version(&self) -> Version;

    /// Whether so many changes have gathered that they should be taken now.
    fn wants_storing(&self) -> bool;

    fn take_changes(&self) -> Changes;

    /// Roughly the disk that the state needs.
    fn live_bytes(&self) -> u64;

    /// The latest stamp of any applied entry.
    fn now_ms(&self) -> u64;

    /// What this node tells its peers beside its own status.
    fn note(&self) -> Bytes;
}
