//! The share of the budget from which connections borrow large buffers.

use std::sync::Arc;

use super::Memory;

/// A buffer's part of what all large buffers may take. It is never waited for: a buffer that is refused stays small.
pub struct Loan {
    memory: Arc<Memory>,
    bytes: usize,
}

impl Loan {
    pub(super) fn new(memory: Arc<Memory>) -> Self {
        Self { memory, bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Grows to at least `bytes` if it can, and says whether it is that large.
    #[inline]
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        if bytes <= self.bytes {
            return true;
        }
        let mut lent_bytes = self.memory.lent_bytes.lock();
        let total = lent_bytes.saturating_add(bytes - self.bytes);
        if self.memory.is_tight() || total > self.memory.plan.buffer_bytes() {
            return false;
        }
        *lent_bytes = total;
        self.bytes = bytes;
        true
    }

    /// Gives back all that is over `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        *self.memory.lent_bytes.lock() -= surplus;
        self.bytes -= surplus;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
