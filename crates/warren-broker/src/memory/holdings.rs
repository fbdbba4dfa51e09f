//! The account of all that is held: how much, what is oldest, and who waits for there to be less.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use tokio::time::timeout;
use warren_core::MessageId;

use super::held::{Held, Holding, Location};
use super::spool_file::Extent;

/// A spooler that has written nothing for this long is not waited for, until it writes again.
const STUCK_AFTER: Duration = Duration::from_millis(250);

/// Work for the thread that reads the spool. A connection has at most a few under way, which bounds their queue.
pub(super) type ReadJob = Box<dyn FnOnce() + Send>;

pub(super) struct Holdings {
    budget_bytes: u64,
    /// No [`Held`] may be dropped under this lock, since its end takes it too.
    ledger: Mutex<Ledger>,
    /// Follows the ledger, for those who ask too often to lock it.
    over_budget: AtomicBool,
    wake_spooler: Condvar,
    reader: Option<mpsc::Sender<ReadJob>>,
}

#[derive(Default)]
struct Ledger {
    last_number: u64,
    /// What is in memory, by number and so oldest first.
    unspooled: BTreeMap<u64, Weak<Holding>>,
    bodies: BTreeMap<MessageId, Weak<Holding>>,
    /// All that has ever been held.
    entered_bytes: u64,
    /// All of that which has left memory.
    left_bytes: u64,
    spooled_bytes: u64,
    /// Those who wait for room, each until `left_bytes` reaches its mark. The marks ascend.
    waiting: VecDeque<(u64, oneshot::Sender<()>)>,
    spooler: SpoolerState,
    /// Whether the spooler's last try has failed.
    has_failed: bool,
    /// The count of the spooler's writes.
    writes: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SpoolerState {
    #[default]
    Absent,
    Working,
    /// Its disk fails or hangs.
    Stuck,
}

impl Ledger {
    fn held_bytes(&self) -> u64 {
        self.entered_bytes - self.left_bytes
    }

    fn stop_waiting_for_spooler(&mut self) {
        if self.spooler == SpoolerState::Working {
            self.spooler = SpoolerState::Stuck;
        }
        self.waiting.clear();
    }
}

impl Holdings {
    /// There is a spooler if there is a `reader`.
    pub fn new(budget_bytes: usize, reader: Option<mpsc::Sender<ReadJob>>) -> Arc<Self> {
        let spooler = if reader.is_some() { SpoolerState::Working } else { SpoolerState::Absent };
        Arc::new(Self {
            budget_bytes: budget_bytes as u64,
            ledger: Mutex::new(Ledger { spooler, ..Ledger::default() }),
            over_budget: AtomicBool::new(false),
            wake_spooler: Condvar::new(),
            reader,
        })
    }

    pub fn is_over_budget(&self) -> bool {
        self.over_budget.load(Ordering::Relaxed)
    }

    pub fn is_exhausted(&self) -> bool {
        if !self.is_over_budget() {
            return false;
        }
        let ledger = self.ledger.lock();
        ledger.has_failed && ledger.held_bytes() > 2 * self.budget_bytes
    }

    pub fn held_and_spooled_bytes(&self) -> (u64, u64) {
        let ledger = self.ledger.lock();
        (ledger.held_bytes(), ledger.spooled_bytes)
    }

    pub fn hold(self: &Arc<Self>, message: Option<MessageId>, bytes: Bytes) -> Held {
        let mut ledger = self.ledger.lock();
        if let Some(shared) = message.and_then(|message| ledger.bodies.get(&message)?.upgrade()) {
            return Held(shared);
        }
        ledger.last_number += 1;
        ledger.entered_bytes += bytes.len() as u64;
        let number = ledger.last_number;
        let len = bytes.len();
        let location = Mutex::new(Location::Memory(bytes));
        let holding = Arc::new(Holding { holdings: self.clone(), number, message, len, location });
        ledger.unspooled.insert(number, Arc::downgrade(&holding));
        if let Some(message) = message {
            ledger.bodies.insert(message, Arc::downgrade(&holding));
        }
        if ledger.held_bytes() > self.budget_bytes {
            self.over_budget.store(true, Ordering::Relaxed);
            self.wake_spooler.notify_one();
        }
        Held(holding)
    }

    /// Takes a holding that has ended off the account.
    pub fn forget(&self, holding: &Holding) {
        let mut ledger = self.ledger.lock();
        // The message may have been held anew since the last clone of this one was dropped.
        if let Some(message) = holding.message
            && ledger.bodies.get(&message).is_some_and(|body| body.strong_count() == 0)
        {
            ledger.bodies.remove(&message);
        }
        if ledger.unspooled.remove(&holding.number).is_some() {
            self.note_left_memory(&mut ledger, holding.len);
        } else {
            ledger.spooled_bytes -= holding.len as u64;
        }
    }

    fn note_left_memory(&self, ledger: &mut Ledger, bytes: usize) {
        ledger.left_bytes += bytes as u64;
        self.over_budget.store(ledger.held_bytes() > self.budget_bytes, Ordering::Relaxed);
        let left_bytes = ledger.left_bytes;
        while let Some((_, waiter)) = ledger.waiting.pop_front_if(|(mark, _)| *mark <= left_bytes) {
            waiter.send(()).ok();
        }
    }

    /// What is held later does not lengthen the wait, so a flood cannot starve a waiter.
    pub async fn room(self: Arc<Self>) {
        let Some((mut room, mut writes)) = self.join_waiting() else { return };
        while timeout(STUCK_AFTER, &mut room).await.is_err() {
            let mut ledger = self.ledger.lock();
            if ledger.writes == writes {
                ledger.stop_waiting_for_spooler();
            }
            writes = ledger.writes;
        }
    }

    /// If there is reason to wait: what to wait for, and the count of the spooler's writes.
    fn join_waiting(&self) -> Option<(oneshot::Receiver<()>, u64)> {
        if !self.is_over_budget() {
            return None;
        }
        let mut ledger = self.ledger.lock();
        if ledger.spooler != SpoolerState::Working || ledger.held_bytes() <= self.budget_bytes {
            return None;
        }
        let (waiter, room) = oneshot::channel();
        let mark = ledger.entered_bytes - self.budget_bytes;
        ledger.waiting.push_back((mark, waiter));
        Some((room, ledger.writes))
    }

    /// Runs `read` where it may block. Without a spool nothing blocks, and it runs here.
    pub async fn on_reader_thread(
        &self,
        read: impl FnOnce() -> io::Result<Bytes> + Send + 'static,
    ) -> io::Result<Bytes> {
        let Some(reader) = &self.reader else { return read() };
        let (sender, result) = oneshot::channel();
        let job = move || {
            if !sender.is_closed() {
                sender.send(read()).ok();
            }
        };
        reader.send(Box::new(job)).ok();
        result.await.map_err(|_| io::Error::other("the thread that reads the spool has ended"))?
    }

    /// Tells the spooler to end. What it has written can still be read.
    pub fn end_spooling(&self) {
        let mut ledger = self.ledger.lock();
        ledger.spooler = SpoolerState::Absent;
        ledger.waiting.clear();
        self.wake_spooler.notify_one();
    }
}

/// The spooler's side.
impl Holdings {
    /// Blocks until the budget is exceeded or `limit` has passed. Returns false once the spooler is to end.
    pub fn wait_for_excess(&self, limit: Option<Duration>) -> bool {
        let mut ledger = self.ledger.lock();
        if ledger.spooler != SpoolerState::Absent && ledger.held_bytes() <= self.budget_bytes {
            match limit {
                Some(limit) => _ = self.wake_spooler.wait_for(&mut ledger, limit),
                None => self.wake_spooler.wait(&mut ledger),
            }
        }
        ledger.spooler != SpoolerState::Absent
    }

    /// What has waited longest, until memory is an eighth under the budget. The margin saves waking for every holding.
    pub fn next_to_spool(&self) -> Option<Held> {
        let ledger = self.ledger.lock();
        if ledger.held_bytes() <= self.budget_bytes - self.budget_bytes / 8 {
            return None;
        }
        ledger.unspooled.values().find_map(Weak::upgrade).map(Held)
    }

    pub fn note_write(&self) {
        let mut ledger = self.ledger.lock();
        ledger.writes += 1;
        ledger.has_failed = false;
        if ledger.spooler == SpoolerState::Stuck {
            ledger.spooler = SpoolerState::Working;
        }
    }

    pub fn note_failure(&self) {
        let mut ledger = self.ledger.lock();
        ledger.has_failed = true;
        ledger.stop_waiting_for_spooler();
    }

    /// Frees the memory of what has been written to `extent`.
    pub fn move_to_spool(&self, held: &Held, extent: Extent) {
        *held.0.location.lock() = Location::Spool(Arc::new(extent));
        let mut ledger = self.ledger.lock();
        ledger.unspooled.remove(&held.0.number);
        ledger.spooled_bytes += held.len() as u64;
        self.note_left_memory(&mut ledger, held.len());
    }
}
