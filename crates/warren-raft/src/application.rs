//! The state machine that a group's log drives.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use warren_format::Version;
use warren_kv::{Changes, Storage};

use crate::Stamped;

/// The longest that entries are applied without yielding. After this much work, heartbeats and sockets get the thread.
/// One entry can take a thousand times as long as another, so tokio's count of steps is no measure.
pub const TURN: Duration = Duration::from_millis(5);

/// Why an application cannot go on. It stops the node.
pub type ApplicationError = Box<dyn std::error::Error + Send + Sync>;

/// The result of applying a run of consecutive entries.
pub struct AppliedRun {
    /// One for each entry that was applied, and so at least one.
    pub entries: Vec<AppliedEntry>,
    /// The time that they took, which a restart would take again.
    pub work: Duration,
}

/// The application's state just after it has applied one entry.
pub struct AppliedEntry {
    /// A hash of all results so far, which replicas compare.
    pub digest: u64,
    pub version: Version,
}

/// The state machine that the Raft log drives. The methods that return no future never wait for an entry to be applied.
pub trait Application: Send + Sync + 'static {
    /// Starts over from a stored state: at start-up, and after a snapshot has replaced it.
    fn load(&self, storage: Arc<dyn Storage>) -> BoxFuture<'_, Result<(), ApplicationError>>;

    /// Applies entries from the first on. It stops early once it [wants storing](Self::wants_storing), and may after
    /// a [`TURN`].
    fn apply(&self, entries: Vec<Stamped>) -> BoxFuture<'_, Result<AppliedRun, ApplicationError>>;

    /// Everything that has changed since the last call.
    fn take_changes(&self) -> BoxFuture<'_, Changes>;

    /// Whether its changes must be taken before the next entry.
    fn wants_storing(&self) -> bool;

    /// The version that the applied entries have switched to. Its changes may be of that version.
    fn version(&self) -> Version;

    /// Roughly the disk that the state needs.
    fn live_bytes(&self) -> u64;

    /// The latest stamp of any applied entry.
    fn now_ms(&self) -> u64;

    /// Returns the encoded `NodeInfo` that this node sends to its peers along with its status.
    fn note(&self) -> Bytes;
}
