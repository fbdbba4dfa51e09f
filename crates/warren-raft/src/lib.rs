//! Replication: openraft over the store and the peer transport, membership, and the proposer.
//!
//! This crate must not know what an entry means. It orders bytes, stamps them with the time, and hands them to an
//! [`Application`] on every replica.

mod application;
pub mod backup;
mod clock;
mod contact;
mod elections;
mod forms;
mod group;
mod housekeeping;
mod leadership;
mod membership;
mod monitor;
mod moves;
mod node;
mod peer;
mod proposer;
mod read_barrier;
mod replica;
pub mod rescue;
mod rest;
mod routes;
mod runtime;
mod scrubber;
mod status;
mod storage;
mod succession;
mod timeouts;
mod types;
mod upgrade;
mod window;

#[cfg(test)]
mod tests;

pub use application::{Application, ApplicationError, AppliedEntry, AppliedRun, TURN};
pub use clock::{WallClock, system_clock};
pub use group::Group;
pub use moves::Target;
pub use node::{ChangeError, Config, Node, Stop};
pub use peer::grpc::{GrpcTransport, serve_peers};
pub use peer::{CallError, Frames, Peers, Replies, TrafficClass, Transport};
pub use proposer::{Flush, Proposer};
pub use replica::Replica;
pub use routes::{GroupRef, Service, Sighting};
pub use runtime::{random, seed_thread};
pub use scrubber::{ScrubPace, ScrubReport};
pub use status::{MemberView, PeerStatus, Role, Status};
pub use storage::SyncWaits;
pub use timeouts::Timeouts;
pub use types::Stamped;
pub use upgrade::Holdouts;
