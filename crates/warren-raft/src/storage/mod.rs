//! openraft's storage traits, over the store's.

mod committed;
mod log;
mod state;
mod sync_times;
#[cfg(test)]
mod tests;

use std::io;

pub(crate) use log::{Log, size_of_entry};
pub(crate) use state::{Applied, Shared, SnapshotData, StateMachine, check_version, stage, too_new};
pub use sync_times::SyncWaits;

use crate::forms::RaftValue;

fn decode<T: RaftValue>(bytes: &[u8]) -> io::Result<T> {
    T::from_bytes(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
