//! How far the log is known to be synced, kept outside of it.
//!
//! RocksDB cannot tell a write-ahead file that a power cut tore from one that has lost synced records. The first
//! is harmless; a node that voted after the second could elect a leader that lacks confirmed messages. The mark is
//! written after each sync and not synced itself, so it may be behind the log but is never ahead of it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

/// The file that records the last RocksDB sequence number that the log is known to have synced.
pub(crate) struct SyncMark(File);

impl SyncMark {
    pub const FILE: &str = "SYNCED";

    pub fn create(dir: &Path) -> io::Result<Self> {
        let mark = Self(File::create(dir.join(Self::FILE))?);
        mark.set(0)?;
        mark.0.sync_all()?;
        File::open(dir)?.sync_all()?;
        Ok(mark)
    }

    /// Opens the mark, and returns it with the RocksDB sequence number that it holds.
    pub fn open(dir: &Path) -> io::Result<(Self, u64)> {
        let file = File::options().read(true).write(true).open(dir.join(Self::FILE))?;
        let mut words = [[0; 8]; 2];
        file.read_exact_at(words.as_flattened_mut(), 0)?;
        let [sequence, checksum] = words;
        if xxh3_64(&sequence).to_le_bytes() != checksum {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "checksum mismatch"));
        }
        Ok((Self(file), u64::from_le_bytes(sequence)))
    }

    pub fn set(&self, sequence: u64) -> io::Result<()> {
        let sequence = sequence.to_le_bytes();
        self.0.write_all_at([sequence, xxh3_64(&sequence).to_le_bytes()].as_flattened(), 0)
    }
}
