//! Reading a database only to see that it is whole. RocksDB checks the checksum of every block that it reads.

use std::fs::{self, File};
use std::path::Path;

use rocksdb::{DB, ReadOptions};
use rustix::fs::{Advice, fadvise};

use crate::Scrubbed;
use crate::halt::shows_damage;

const PART_BYTES: u64 = 256 << 10;

/// Reads from a key on, or begins a pass. The error is the damage that it has found.
pub(crate) fn read_part(db: &DB, from: Option<Vec<u8>>) -> Result<Scrubbed, String> {
    if from.is_none() {
        check_tables(db)?;
        evict_from_page_cache(db.path());
    }
    let mut options = ReadOptions::default();
    options.fill_cache(false);
    // A new cursor for each part, since one that lasted would keep compacted files on the disk.
    let (mut cursor, mut bytes) = (db.raw_iterator_opt(options), 0);
    cursor.seek(from.unwrap_or_default());
    while let Some((key, value)) = cursor.item().filter(|_| bytes < PART_BYTES) {
        bytes += (key.len() + value.len()) as u64;
        cursor.next();
    }
    match cursor.status() {
        Ok(()) => Ok(Scrubbed { bytes, next: cursor.key().map(<[u8]>::to_vec) }),
        Err(error) if shows_damage(&error) || error.as_ref().contains("Input/output error") => Err(error.into_string()),
        Err(error) => {
            tracing::warn!(%error, "the scrubber cannot finish its pass");
            Ok(Scrubbed { bytes, next: None })
        }
    }
}

/// Checks that the database's table files still exist. A table that is open can still be read after it has been
/// deleted, and its loss would show only at the next start.
fn check_tables(db: &DB) -> Result<(), String> {
    let live = || db.live_files().unwrap_or_default();
    for table in live() {
        let path = db.path().join(table.name.trim_start_matches('/'));
        let is_lost = match fs::metadata(&path) {
            Ok(file) => file.len() < table.size as u64,
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        };
        // A compaction may have replaced it just now.
        if is_lost && live().iter().any(|still| still.name == table.name) {
            return Err(format!("{} is missing or cut short", path.display()));
        }
    }
    Ok(())
}

/// Drops the database's files from the page cache. Otherwise a pass would read the kernel's good copy of a block that
/// has gone bad on the disk.
fn evict_from_page_cache(dir: &Path) {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|kind| kind == "sst" || kind == "blob")) {
        if let Ok(file) = File::open(path) {
            fadvise(file, 0, None, Advice::DontNeed).ok();
        }
    }
}
