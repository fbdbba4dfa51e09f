//! Stopping the process when the disk fails. After a failed fsync the page cache cannot be trusted, so the only
//! safe retry is a restart.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Ends the process without C++'s static destructors, under which RocksDB's running threads would crash.
pub use signal_hook::low_level::exit;

/// `EX_IOERR` of sysexits.
const EXIT_CODE: i32 = 74;

/// Stops the process after a disk failure or damage. It holds the path of the data directory.
#[derive(Clone)]
pub(crate) struct Halt(Arc<Path>);

impl Halt {
    pub fn new(data_dir: &Path) -> Self {
        Self(data_dir.into())
    }

    /// The path of the file that holds the cause of any damage, so that the next start does not use the data either.
    pub fn damage_file(data_dir: &Path) -> PathBuf {
        data_dir.join("DAMAGED")
    }

    pub fn failed(&self, what: &str, cause: impl Display) -> ! {
        tracing::error!("stopping: cannot {what} in {}: {cause}", self.0.display());
        exit(EXIT_CODE)
    }

    pub fn damaged(&self, cause: &str) -> ! {
        // If this fails too, the next start runs into the damage itself.
        std::fs::write(Self::damage_file(&self.0), cause).ok();
        tracing::error!("stopping: the data in {} is damaged: {cause}", self.0.display());
        exit(EXIT_CODE)
    }

    /// Returns the value of `result`, or stops the process if it is an error.
    pub fn unless_ok<T>(&self, what: &str, result: Result<T, rocksdb::Error>) -> T {
        result.unwrap_or_else(|error| match shows_damage(&error) {
            true => self.damaged(&format!("cannot {what}: {error}")),
            false => self.failed(what, error),
        })
    }
}

/// Whether the error means damaged data, as opposed to a full or failing disk, or a lack of permission, where the data
/// may be whole.
pub(crate) fn shows_damage(error: &rocksdb::Error) -> bool {
    use rocksdb::ErrorKind::{Corruption, InvalidArgument, NotFound};
    matches!(error.kind(), Corruption | NotFound)
        || error.kind() == InvalidArgument && error.as_ref().contains("does not exist")
        || error.as_ref().contains("No such file")
}
