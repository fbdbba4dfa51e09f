//! A node's one budget for the bytes that are on their way to and from its clients.
//!
//! What waits for a client is [`Held`], and moves to the disk once there is too much of it, so no client ever waits for
//! another. What waits for the log has a [`Reservation`]. A connection's large buffers are a [`Loan`].

mod held;
mod holdings;
mod loan;
mod plan;
mod reservation;
mod spool_file;
mod spooler;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use warren_core::{MessageId, VhostName};

pub use held::Held;
use holdings::Holdings;
pub use loan::Loan;
pub use plan::MemoryPlan;
use reservation::Pool;
pub use reservation::Reservation;
pub use spool_file::SpoolPlace;

/// The budget, and what is taken from it.
pub struct Memory {
    plan: MemoryPlan,
    holdings: Arc<Holdings>,
    incoming: Arc<Pool>,
    /// The sum of all loans.
    lent_bytes: Mutex<usize>,
}

/// How much of the budget is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUsage {
    /// What waits for clients in memory.
    pub held_bytes: u64,
    /// What waits for clients on the disk.
    pub spooled_bytes: u64,
    /// Large bodies on their way to the log.
    pub reserved_bytes: u64,
}

impl Memory {
    /// Without a `spool` all stays in memory, no thread starts, and [`Self::room`] never waits.
    pub fn new(plan: MemoryPlan, spool: Option<SpoolPlace>) -> Arc<Self> {
        let spooling = spool.and_then(|place| {
            spooler::start(plan.held_bytes, place)
                .inspect_err(|error| tracing::warn!(%error, "cannot start the spooler: nothing will be spooled"))
                .ok()
        });
        let holdings = spooling.unwrap_or_else(|| Holdings::new(plan.held_bytes, None));
        Arc::new(Self { plan, holdings, incoming: Pool::new(plan.incoming_bytes), lent_bytes: Mutex::new(0) })
    }

    pub fn plan(&self) -> MemoryPlan {
        self.plan
    }

    /// Keeps bytes that wait for a client. They count by their length, so they should not be a small slice of more.
    pub fn hold(self: &Arc<Self>, bytes: Bytes) -> Held {
        self.holdings.hold(None, bytes)
    }

    /// Keeps a message's body, once for all of its deliveries. A message with id 0 shares with no other.
    pub fn hold_body(self: &Arc<Self>, message: MessageId, body: Bytes) -> Held {
        self.holdings.hold((message != MessageId::default()).then_some(message), body)
    }

    /// Waits until as much has left memory as is over the budget now. It waits for the spooler and never for a client,
    /// and gives up if the disk fails or hangs.
    pub fn room(&self) -> impl Future<Output = ()> + Send + use<> {
        self.holdings.clone().room()
    }

    /// Whether more is held than the budget allows, so that buffers should be kept small.
    pub fn is_tight(&self) -> bool {
        self.holdings.is_over_budget()
    }

    /// Whether the spool takes no more, and memory has taken the same again as its budget in its place.
    pub fn is_exhausted(&self) -> bool {
        self.holdings.is_exhausted()
    }

    /// Waits for room for a complete large body on its way to the log. Virtual hosts take turns, small bodies go first,
    /// and one that is larger than the whole share goes alone. Dropping the future gives up its place.
    ///
    /// Others wait for a reservation to end, so it must never be kept while waiting for a client.
    pub fn reserve(
        self: &Arc<Self>,
        vhost: &VhostName,
        bytes: usize,
    ) -> impl Future<Output = Reservation> + Send + use<> {
        self.incoming.clone().reserve(vhost.clone(), bytes)
    }

    /// An empty loan, for a buffer that may want to grow.
    pub fn loan(self: &Arc<Self>) -> Loan {
        Loan::new(self.clone())
    }

    pub fn usage(&self) -> MemoryUsage {
        let (held_bytes, spooled_bytes) = self.holdings.held_and_spooled_bytes();
        MemoryUsage { held_bytes, spooled_bytes, reserved_bytes: self.incoming.reserved_bytes() as u64 }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.holdings.end_spooling();
    }
}
