//! The one file that all spooled bytes share, and the space in it.
//!
//! The file has no name, so it ends with the process however that ends. It is never synced.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

/// Space is given out in whole blocks, since only those can go back to the file system.
const BLOCK_BYTES: u64 = 4096;
/// The spool ends this far before the disk alarm, beside a quarter of that alarm's limit.
const ALARM_MARGIN_BYTES: u64 = 64 << 20;

/// Where the spool may grow.
#[derive(Clone)]
pub struct SpoolPlace {
    pub dir: PathBuf,
    /// The free space at which the disk alarm begins. The spool keeps clear of it, since it blocks every publisher.
    pub alarm_bytes: u64,
}

/// Only one thread may allocate and trim. Any may read, and drop an extent.
pub(super) struct SpoolFile {
    file: File,
    leave_free_bytes: u64,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    /// Nothing from here on is in use.
    end: u64,
    /// The start and the end of each unused range before that. No two of them touch.
    gaps: BTreeMap<u64, u64>,
    freed_since_trim: bool,
}

/// The ranges of the file that hold one run of bytes, until this is dropped.
pub(super) struct Extent {
    spool: Arc<SpoolFile>,
    ranges: Vec<Range<u64>>,
}

impl Space {
    /// Fills the first gaps, so the file is never longer than the most that was in use at once.
    fn take(&mut self, mut bytes: u64) -> Vec<Range<u64>> {
        let mut ranges = Vec::with_capacity(1);
        while bytes > 0 {
            let Some((start, gap_end)) = self.gaps.pop_first() else {
                ranges.push(self.end..self.end + bytes);
                self.end += bytes;
                break;
            };
            let end = gap_end.min(start + bytes);
            if end < gap_end {
                self.gaps.insert(end, gap_end);
            }
            ranges.push(start..end);
            bytes -= end - start;
        }
        ranges
    }

    fn free(&mut self, range: Range<u64>) {
        let gap_before = self.gaps.range(..range.start).next_back().filter(|(_, end)| **end == range.start);
        let start = gap_before.map_or(range.start, |(start, _)| *start);
        let end = self.gaps.remove(&range.end).unwrap_or(range.end);
        if end == self.end {
            self.gaps.remove(&start);
            self.end = start;
        } else {
            self.gaps.insert(start, end);
        }
        self.freed_since_trim = true;
    }
}

impl SpoolFile {
    pub fn create(SpoolPlace { dir, alarm_bytes }: &SpoolPlace) -> io::Result<Arc<Self>> {
        std::fs::create_dir_all(dir)?;
        let leave_free_bytes = alarm_bytes.saturating_add(alarm_bytes / 4 + ALARM_MARGIN_BYTES);
        Ok(Arc::new(Self { file: tempfile::tempfile_in(dir)?, leave_free_bytes, space: Mutex::default() }))
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> io::Result<Extent> {
        let bytes = (bytes as u64).next_multiple_of(BLOCK_BYTES);
        let disk = rustix::fs::fstatvfs(&self.file)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < self.leave_free_bytes.saturating_add(bytes) {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full"));
        }
        Ok(Extent { spool: self.clone(), ranges: self.space.lock().take(bytes) })
    }

    /// Whether any of the disk is in use, or has yet to be given back.
    pub fn takes_space(&self) -> bool {
        let space = self.space.lock();
        space.end > 0 || space.freed_since_trim
    }

    /// Gives unused space back to the file system. What that refuses is still used again.
    pub fn trim(&self) {
        let mut space = self.space.lock();
        if !std::mem::take(&mut space.freed_since_trim) {
            return;
        }
        let end = space.end;
        let gaps = space.gaps.clone();
        drop(space);
        self.file.set_len(end).ok();
        for (start, end) in gaps {
            punch_hole(&self.file, start..end);
        }
    }
}

#[cfg(target_os = "linux")]
fn punch_hole(file: &File, range: Range<u64>) {
    use rustix::fs::{FallocateFlags, fallocate};
    fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range.start, range.end - range.start).ok();
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_file: &File, _range: Range<u64>) {}

impl Extent {
    pub fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.locate(offset, bytes.len()).try_for_each(|(at, part)| self.spool.file.write_all_at(&bytes[part], at))
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.locate(offset, bytes.len()).try_for_each(|(at, part)| self.spool.file.read_exact_at(&mut bytes[part], at))
    }

    /// Splits the `len` bytes at `offset` into parts, each with its position in the file and its range among them.
    fn locate(&self, offset: usize, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let mut passed = 0_usize;
        self.ranges.iter().filter_map(move |range| {
            let first = passed;
            passed += (range.end - range.start) as usize;
            let start = offset.max(first);
            let end = passed.min(offset + len);
            (start < end).then(|| (range.start + (start - first) as u64, start - offset..end - offset))
        })
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let mut space = self.spool.space.lock();
        for range in self.ranges.drain(..) {
            space.free(range);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: usize = BLOCK_BYTES as usize;

    fn store(spool: &Arc<SpoolFile>, bytes: &[u8]) -> Extent {
        let extent = spool.allocate(bytes.len()).unwrap();
        extent.write(0, bytes).unwrap();
        extent
    }

    fn load(extent: &Extent, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        extent.read(range.start, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn the_spool_ends_before_the_disk_alarm_would_begin() {
        let dir = tempfile::tempdir().unwrap();
        let free_bytes = crate::resources::disk_space(dir.path()).unwrap().free_bytes;
        let spool =
            SpoolFile::create(&SpoolPlace { dir: dir.path().into(), alarm_bytes: free_bytes / 10 * 9 }).unwrap();
        assert_eq!(spool.allocate(BLOCK).err().map(|error| error.kind()), Some(io::ErrorKind::StorageFull));
    }

    #[test]
    fn gaps_are_used_again_and_all_space_comes_back() {
        let dir = tempfile::tempdir().unwrap();
        let spool = SpoolFile::create(&SpoolPlace { dir: dir.path().into(), alarm_bytes: 0 }).unwrap();
        let [first, second, third, fourth] = [1_u8, 2, 3, 4].map(|byte| store(&spool, &[byte; BLOCK]));
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);

        drop((first, third));
        spool.trim();
        let bytes: Vec<u8> = (0..3 * BLOCK).map(|index| (index % 251) as u8).collect();
        let scattered = store(&spool, &bytes);
        assert_eq!(spool.file.metadata().unwrap().len(), 5 * BLOCK_BYTES);
        assert_eq!(load(&scattered, 7..2 * BLOCK + 9), bytes[7..2 * BLOCK + 9]);
        assert_eq!(load(&second, 0..BLOCK), [2; BLOCK]);
        assert_eq!(load(&fourth, 0..BLOCK), [4; BLOCK]);

        drop((second, scattered, fourth));
        spool.trim();
        assert_eq!(spool.file.metadata().unwrap().len(), 0);
        assert!(!spool.takes_space());
    }
}
