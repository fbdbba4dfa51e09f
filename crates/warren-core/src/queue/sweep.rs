//! Work that no command waits for: timers, the agenda of queues, and the trash. An entry does a bounded amount
//! of it, so that millions of messages in one queue do not stall the others.

use warren_format::{convert, state};

use super::Slot;
use crate::ids::{QueueId, TrashId};
use crate::storage::{Disk, Due, Encoder, Record, Shelf, Space};
use crate::{Machine, MessageId};

/// Steps of work. It counts what every replica knows, never time or what is cached.
#[derive(Clone, Copy)]
pub(crate) struct Budget(u64);

impl Budget {
    /// For the commands of one entry. Past it, the rest of the batch waits for another entry.
    pub const COMMANDS: Self = Self(1 << 17);
    /// For each kind of work that can be left half done.
    pub const SWEEP: Self = Self(4096);
    pub const TURN: Self = Self(64);
    /// For one batch of a redrive: 4 MiB of copies.
    pub const REDRIVE: Self = Self(16_384);

    pub fn spend(&mut self, steps: u64) {
        self.0 = self.0.saturating_sub(steps);
    }

    /// For work that may read the message's content.
    pub fn spend_on(&mut self, slot: Slot) {
        self.spend(1 + slot.cost() / 4096);
    }

    /// For work that makes a new content, which stays in memory until the entry has ended.
    pub fn spend_on_copy(&mut self, slot: Slot) {
        self.spend(slot.cost() / 256);
    }

    pub fn is_spent(self) -> bool {
        self.0 == 0
    }
}

/// Messages that are gone for users, and whose contents have yet to be released.
pub(crate) enum Trash {
    Ready(Shelf<Slot>),
    Delayed(Shelf<Slot, Due>),
}

convert! {
    enum Trash as state::Trash { Ready(slots), Delayed(slots) }
}

impl Trash {
    fn pop(&mut self, disk: &mut Disk) -> Option<(MessageId, Slot)> {
        match self {
            Self::Ready(slots) => slots.pop_first(disk).map(|(id, slot)| (MessageId(id), slot)),
            Self::Delayed(slots) => slots.pop_first(disk).map(|(due, slot)| (MessageId(due.number), slot)),
        }
    }
}

impl Record for Trash {
    const SPACE: Space = Space::TRASH;

    fn store_shelves(&mut self, encoder: &mut Encoder) {
        match self {
            Self::Ready(slots) => slots.store(encoder),
            Self::Delayed(slots) => slots.store(encoder),
        }
    }
}

impl Machine {
    /// Has the queue served at the end of this entry, or of a later one.
    pub(crate) fn schedule(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(id).filter(|queue| !queue.on_agenda) {
            queue.on_agenda = true;
            self.root.agenda.push_back(id);
        }
    }

    /// Runs `work` on no more than a sweep's part of the entry's budget.
    pub(crate) fn within_sweep_budget<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let held_back = self.budget.0.saturating_sub(Budget::SWEEP.0);
        self.budget.0 -= held_back;
        let result = work(self);
        self.budget.0 += held_back;
        result
    }

    pub(crate) fn sweep_agenda(&mut self) {
        while !self.budget.is_spent()
            && let Some(id) = self.root.agenda.pop_front()
        {
            if let Some(queue) = self.queues.get_mut(id) {
                queue.on_agenda = false;
                self.serve(id);
            }
            self.budget.spend(1);
        }
    }

    pub(crate) fn set_timer(&mut self, id: QueueId, at_ms: u64) {
        let queue = &mut self.queues[id];
        if queue.wake_at_ms.is_none_or(|set| at_ms < set) {
            if let Some(set) = queue.wake_at_ms.replace(at_ms) {
                self.timers.remove(&(set, id));
            }
            self.timers.insert((at_ms, id));
        }
    }

    pub(crate) fn fire_timers(&mut self) {
        self.within_sweep_budget(Self::expire_leases);
        self.within_sweep_budget(Self::requeue_overdue);
        let (now_ms, mut allowance) = (self.root.now_ms, Budget::SWEEP);
        while let Some(&(at_ms, id)) =
            self.timers.first().filter(|(at_ms, _)| *at_ms <= now_ms && !allowance.is_spent())
        {
            allowance.spend(1);
            self.timers.remove(&(at_ms, id));
            let queue = &mut self.queues[id];
            queue.wake_at_ms = None;
            if queue.unused_at_ms().is_some_and(|at_ms| at_ms <= now_ms) {
                self.delete_queue(id);
            } else {
                self.schedule(id);
            }
        }
    }

    pub(crate) fn throw_away(&mut self, ready: Vec<Shelf<Slot>>, delayed: Vec<Shelf<Slot, Due>>) {
        for trash in ready.into_iter().map(Trash::Ready).chain(delayed.into_iter().map(Trash::Delayed)) {
            self.trash.insert(TrashId(self.root.ids.next()), trash);
        }
    }

    pub(crate) fn sweep_trash(&mut self) {
        while !self.budget.is_spent() {
            let Some((id, _)) = self.trash.iter().next() else { return };
            self.budget.spend(1);
            match self.trash[id].pop(&mut self.disk) {
                Some((message, slot)) => self.root.contents.release(message, slot, &mut self.disk),
                None => drop(self.trash.remove(id, &mut self.disk)),
            }
        }
    }
}
