//! At-least-once dead letters that have no queue to go to. They stay with the queue in which they died, and are tried
//! again whenever the topology of its virtual host has changed.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use warren_format::{convert, state};

use super::dead_letter::Reason;
use super::{Queue, Slot};
use crate::ids::{QueueId, VhostId};
use crate::storage::{Disk, Encoder, Shelf, Space};
use crate::upgrade::Behaviour;
use crate::{Machine, MessageId};

/// The dead letters that are read at once, and so one queue's turn.
const BATCH: usize = 64;
/// The pause after a pass is a millisecond for each dead letter that is left, within these bounds. So clients that
/// declare queues all the time do not keep the machine going through a million that have nowhere to go.
const PAUSE_MS: RangeInclusive<u64> = 100..=60_000;

/// Never empty while it is in a queue.
struct LetterRow {
    reason: Reason,
    /// Apart, so that a restart drops the transient messages without reading the others.
    persistent: bool,
    slots: Shelf<Slot>,
    bytes: u64,
}

/// A queue's held dead letters. A queue that has none has no such record.
#[derive(Default)]
pub(crate) struct HeldLetters {
    rows: Vec<LetterRow>,
    /// Since the last pass began, so another is due.
    topology_changed: bool,
    /// Where the pass goes on, while there is one.
    resume_from: Option<MessageId>,
    not_before_ms: u64,
}

convert! {
    struct LetterRow as state::LetterRow { reason, persistent, slots, bytes }
    struct HeldLetters as state::HeldLetters { rows, topology_changed, resume_from, not_before_ms }
}

impl HeldLetters {
    pub fn len(&self) -> u64 {
        self.rows.iter().map(|row| row.slots.len()).sum()
    }

    /// Of the bodies alone.
    pub fn bytes(&self) -> u64 {
        self.rows.iter().map(|row| row.bytes).sum()
    }

    pub fn has(&self, persistent: bool) -> bool {
        self.rows.iter().any(|row| row.persistent == persistent)
    }

    fn row_of(&self, reason: Reason, slot: Slot) -> Option<usize> {
        self.rows.iter().position(|row| (row.reason, row.persistent) == (reason, slot.persistent))
    }

    /// The next ones of the pass, in the order in which they were in the queue.
    fn next_batch(&self, disk: &Disk) -> Vec<(MessageId, Slot, Reason)> {
        let from = self.resume_from.unwrap_or_default();
        let mut batch = Vec::new();
        for row in &self.rows {
            batch.extend(
                row.slots.range(from.0, BATCH, disk).into_iter().map(|(id, slot)| (MessageId(id), slot, row.reason)),
            );
        }
        batch.sort_unstable_by_key(|(message, ..)| *message);
        batch.truncate(BATCH);
        batch
    }

    fn remove(&mut self, message: MessageId, slot: Slot, reason: Reason, disk: &mut Disk) {
        let Some(index) = self.row_of(reason, slot) else { return };
        self.rows[index].slots.discard(message.0, disk);
        self.rows[index].bytes -= u64::from(slot.body_size);
        self.rows.retain(|row| !row.slots.is_empty());
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.rows.iter_mut().for_each(|row| row.slots.store(encoder));
    }

    #[cfg(test)]
    pub fn shelves(&self) -> impl Iterator<Item = &Shelf<Slot>> {
        self.rows.iter().map(|row| &row.slots)
    }
}

/// The queues that hold dead letters, by what they wait for. It is derived from their records.
#[derive(Default)]
pub(crate) struct HoldingQueues {
    for_topology: BTreeSet<(VhostId, QueueId)>,
    for_time: BTreeSet<(u64, QueueId)>,
}

impl HoldingQueues {
    pub fn insert(&mut self, id: QueueId, queue: &Queue) {
        let Some(held) = &queue.held_letters else { return };
        if !held.topology_changed {
            self.for_topology.insert((queue.vhost, id));
        }
        if held.topology_changed || held.resume_from.is_some() {
            self.for_time.insert((held.not_before_ms, id));
        }
    }

    fn remove(&mut self, id: QueueId, queue: &Queue) {
        let Some(held) = &queue.held_letters else { return };
        self.for_topology.remove(&(queue.vhost, id));
        self.for_time.remove(&(held.not_before_ms, id));
    }

    pub fn next_retry_ms(&self) -> Option<u64> {
        self.for_time.first().map(|(at_ms, _)| *at_ms)
    }
}

impl Machine {
    /// Every change to a queue's held dead letters goes through this, which keeps the index in step.
    fn change_held<T>(&mut self, id: QueueId, change: impl FnOnce(&mut HeldLetters, &mut Disk) -> T) -> T {
        let queue = &mut self.queues[id];
        self.holding_queues.remove(id, queue);
        let result = change(queue.held_letters.get_or_insert_default(), &mut self.disk);
        queue.held_letters.take_if(|held| held.rows.is_empty());
        self.holding_queues.insert(id, queue);
        result
    }

    pub(crate) fn holds_dead_letters(&self, id: QueueId) -> bool {
        let settings = &self.queues[id].settings;
        settings.dead_letter_at_least_once
            && settings.dead_letter_exchange.is_some()
            && Behaviour::of(self.root.version).waits_for_missing_queues()
    }

    pub(crate) fn hold_dead_letter(&mut self, id: QueueId, message: MessageId, slot: Slot, reason: Reason) {
        let known_row = self.queues[id].held_letters.as_ref().and_then(|held| held.row_of(reason, slot));
        let new_space = known_row.is_none().then(|| Space::numbered(self.root.ids.next()));
        self.change_held(id, |held, disk| {
            if let Some(space) = new_space {
                held.rows.push(LetterRow { reason, persistent: slot.persistent, slots: Shelf::new(space), bytes: 0 });
            }
            let index = known_row.unwrap_or(held.rows.len() - 1);
            held.rows[index].slots.insert(message.0, slot, disk);
            held.rows[index].bytes += u64::from(slot.body_size);
        });
    }

    /// Drops the queue's held dead letters, persistent or transient or both.
    pub(crate) fn drop_held_letters(&mut self, id: QueueId, wanted: impl Fn(bool) -> bool) {
        if self.queues[id].held_letters.is_none() {
            return;
        }
        let rows: Vec<_> =
            self.change_held(id, |held, _| held.rows.extract_if(.., |row| wanted(row.persistent)).collect());
        self.throw_away(rows.into_iter().map(|row| row.slots).collect(), Vec::new());
    }

    /// To be called when a message might now be routed otherwise in the virtual host.
    pub(crate) fn note_topology_change(&mut self, vhost: VhostId) {
        let waiting = self.holding_queues.for_topology.range((vhost, QueueId(0))..=(vhost, QueueId(u64::MAX)));
        for (_, id) in waiting.copied().collect::<Vec<_>>() {
            self.budget.spend(1);
            self.change_held(id, |held, _| held.topology_changed = true);
        }
    }

    pub(crate) fn retry_held_letters(&mut self) {
        while !self.budget.is_spent()
            && let Some(&(at_ms, id)) = self.holding_queues.for_time.first()
            && at_ms <= self.root.now_ms
        {
            self.retry_batch(id);
        }
    }

    fn retry_batch(&mut self, id: QueueId) {
        let batch = self.change_held(id, |held, disk| {
            if held.resume_from.is_none() {
                held.topology_changed = false;
            }
            held.next_batch(disk)
        });
        self.budget.spend(1 + batch.len() as u64);
        let mut resume_from = None;
        for (index, (message, slot, reason)) in batch.into_iter().enumerate() {
            // The last of a full batch only shows where the next begins.
            if index == BATCH - 1 || index > 0 && self.budget.is_spent() {
                resume_from = Some(message);
                break;
            }
            // A queue that is no longer at-least-once gives each this last try.
            if self.send_dead_letter(id, message, slot, reason) || !self.holds_dead_letters(id) {
                self.change_held(id, |held, disk| held.remove(message, slot, reason, disk));
                self.root.contents.release(message, slot, &mut self.disk);
            }
        }
        let now_ms = self.root.now_ms;
        self.change_held(id, |held, _| {
            let pause_ms = if resume_from.is_some() { 0 } else { held.len().clamp(*PAUSE_MS.start(), *PAUSE_MS.end()) };
            held.resume_from = resume_from;
            held.not_before_ms = now_ms + pause_ms;
        });
    }
}
