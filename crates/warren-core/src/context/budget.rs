//! Budgets of work. An entry does a bounded amount, so that millions of messages in one queue do not stall the others.

/// Steps of work. It counts what every replica knows, never time or what is cached.
#[derive(Clone, Copy)]
pub(crate) struct Budget(u64);

impl Budget {
    /// For the commands of one entry. Past it, the rest of the batch waits for another entry.
    pub const COMMANDS: Self = Self(1 << 17);
    /// For each kind of work that can be left half done.
    pub const SWEEP: Self = Self(4096);
    /// For one queue, before the next has its turn.
    pub const TURN: Self = Self(64);
    /// For one batch of a redrive: 4 MiB of copies.
    pub const REDRIVE: Self = Self(16_384);

    pub fn spend(&mut self, steps: u64) {
        self.0 = self.0.saturating_sub(steps);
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
        self.0 == 0
    }

    /// Takes away all that is over `most`, and returns that.
    pub(super) fn cap(&mut self, most: Self) -> Self {
        let excess = self.0.saturating_sub(most.0);
        self.0 -= excess;
        Self(excess)
    }

    pub(super) fn give_back(&mut self, excess: Self) {
        self.0 += excess.0;
    }
}
