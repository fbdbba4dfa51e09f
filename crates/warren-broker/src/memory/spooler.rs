//! The threads that move held bytes to the disk, and read them back.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytes::Bytes;

use super::holdings::{Holdings, ReadJob};
use super::spool_file::{Extent, SpoolFile, SpoolPlace};

/// A large body is written in pieces, each of which shows that the disk is alive.
const WRITE_BYTES: usize = 256 << 10;
/// Freed space goes back to the file system this often. Until then it is cheap to use again.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Starts both threads. The writer ends when it is told to, and the reader with the holdings.
pub(super) fn start(budget_bytes: usize, place: SpoolPlace) -> io::Result<Arc<Holdings>> {
    let holdings = Holdings::new(budget_bytes, Some(start_reader()?));
    let spooler = Spooler::new(holdings.clone(), place);
    thread::Builder::new().name("spool-writer".into()).spawn(move || spooler.run())?;
    Ok(holdings)
}

pub(super) fn start_reader() -> io::Result<mpsc::Sender<ReadJob>> {
    let (sender, jobs) = mpsc::channel::<ReadJob>();
    thread::Builder::new().name("spool-reader".into()).spawn(move || {
        for job in jobs {
            job();
        }
    })?;
    Ok(sender)
}

/// Writes the oldest holdings to the spool whenever there are too many in memory.
pub(super) struct Spooler {
    holdings: Arc<Holdings>,
    place: SpoolPlace,
    /// Made when it is first needed.
    file: Option<Arc<SpoolFile>>,
}

impl Spooler {
    pub fn new(holdings: Arc<Holdings>, place: SpoolPlace) -> Self {
        Self { holdings, place, file: None }
    }

    fn run(mut self) {
        let mut next_trim = Instant::now();
        let mut next_warning = Instant::now();
        while self.holdings.wait_for_excess(self.takes_space().then_some(TRIM_INTERVAL)) {
            let spooled = self.spool_excess();
            if let Some(file) = self.file.as_ref().filter(|_| Instant::now() >= next_trim) {
                file.trim();
                next_trim = Instant::now() + TRIM_INTERVAL;
            }
            let Err(error) = spooled else { continue };
            if Instant::now() >= next_warning {
                let dir = self.place.dir.display();
                tracing::warn!(%error, %dir, "cannot spool: what waits for slow clients stays in memory");
                next_warning = Instant::now() + WARNING_INTERVAL;
            }
            thread::sleep(RETRY_INTERVAL);
        }
    }

    fn takes_space(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.takes_space())
    }

    /// After a failure the bytes are still in memory, and nobody waits for the spooler until it has written again.
    pub fn spool_excess(&mut self) -> io::Result<()> {
        if !self.holdings.is_over_budget() {
            return Ok(());
        }
        while let Some(held) = self.holdings.next_to_spool() {
            let Some(bytes) = held.in_memory() else { break };
            let extent = self.write(bytes).inspect_err(|_| self.holdings.note_failure())?;
            self.holdings.move_to_spool(&held, extent);
        }
        Ok(())
    }

    fn write(&mut self, bytes: Bytes) -> io::Result<Extent> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(SpoolFile::create(&self.place)?).clone(),
        };
        let extent = file.allocate(bytes.len())?;
        for (index, piece) in bytes.chunks(WRITE_BYTES).enumerate() {
            extent.write(index * WRITE_BYTES, piece)?;
            self.holdings.note_write();
        }
        Ok(extent)
    }
}
