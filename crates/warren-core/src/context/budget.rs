//! Budgets of work. An entry does a bounded amount, so that millions of messages in one queue do not stall the others.

/// Steps of work. It counts what every replica knows, never time or what is cached. A step is about as much as putting
/// one message in one queue.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    left: u64,
    /// All that has been spent, also past the end and before each renewal.
    spent: u64,
}

impl Budget {
    /// For all commands of one entry, in version 1. Past it, the rest of the batch waits for another entry.
    pub const FIRST_VERSIONS_BATCH: Self = Self::of(1 << 17);
    /// For one command. What it cannot do within this, it leaves to sweeps.
    pub const COMMAND: Self = Self::of(16_384);
    /// For each kind of work that can be left half done.
    pub const SWEEP: Self = Self::of(4096);
    /// For each such kind that a client is waiting for.
    pub const LONG_SWEEP: Self = Self::of(16_384);
    /// For one queue, before the next has its turn.
    pub const TURN: Self = Self::of(64);
    /// For one batch of a redrive: 4 MiB of copies.
    pub const REDRIVE: Self = Self::of(16_384);

    const fn of(steps: u64) -> Self {
        Self { left: steps, spent: 0 }
    }

    pub fn spend(&mut self, steps: u64) {
        self.left = self.left.saturating_sub(steps);
        self.spent += steps;
    }

    pub fn spent(self) -> u64 {
        self.spent
    }

    /// Sets what is left, for the next piece of work.
    pub fn renew(&mut self, to: Self) {
        self.left = to.left;
    }

    /// For work that may read a message of this size.
    pub fn spend_on_read(&mut self, bytes: u64) {
        self.spend(1 + bytes / 4096);
    }

    /// For work that copies a message of this size. The copy stays in memory until the entry has ended.
    pub fn spend_on_copy(&mut self, bytes: u64) {
        self.spend(bytes / 256);
    }

    pub fn is_spent(self) -> bool {
        self.left == 0
    }

    /// Takes away all that is over `most`, and returns that.
    pub(super) fn cap(&mut self, most: Self) -> Self {
        let excess = self.left.saturating_sub(most.left);
        self.left -= excess;
        Self::of(excess)
    }

    pub(super) fn give_back(&mut self, excess: Self) {
        self.left += excess.left;
    }
}
