//! Room for large bodies between a client and the log.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use warren_core::VhostName;

use crate::fair_queue::{FairQueue, Place};

/// Room for one body, until this is dropped.
pub struct Reservation {
    pool: Arc<Pool>,
    bytes: usize,
}

/// The room that reservations share, and the bodies that wait for some.
pub(super) struct Pool {
    capacity_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    reserved_bytes: usize,
    waiting: FairQueue<oneshot::Sender<Reservation>>,
}

impl Pool {
    pub fn new(capacity_bytes: usize) -> Arc<Self> {
        Arc::new(Self { capacity_bytes, state: Mutex::default() })
    }

    pub fn reserved_bytes(&self) -> usize {
        self.state.lock().reserved_bytes
    }

    pub async fn reserve(self: Arc<Self>, vhost: VhostName, bytes: usize) -> Reservation {
        let (sender, granted) = oneshot::channel();
        self.state.lock().waiting.push(&vhost, Place::default(), bytes, sender);
        self.grant();
        granted.await.expect("the pool answers all who still wait")
    }

    /// Serves those whose turn it is, while there is room.
    fn grant(self: &Arc<Self>) {
        // Sent without the lock, because a reservation that nobody takes is dropped here.
        while let Some((waiter, bytes)) = self.admit_next() {
            waiter.send(Reservation { pool: self.clone(), bytes }).ok();
        }
    }

    fn admit_next(&self) -> Option<(oneshot::Sender<Reservation>, usize)> {
        let mut state = self.state.lock();
        loop {
            let bytes = state.waiting.next_bytes()?;
            if state.reserved_bytes > 0 && state.reserved_bytes.saturating_add(bytes) > self.capacity_bytes {
                return None;
            }
            let waiter = state.waiting.pop()?;
            if !waiter.is_closed() {
                state.reserved_bytes += bytes;
                return Some((waiter, bytes));
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.state.lock().reserved_bytes -= self.bytes;
        self.pool.grant();
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reservation({} bytes)", self.bytes)
    }
}
