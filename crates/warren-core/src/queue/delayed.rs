//! A queue's messages that are not yet due: those published with a delay, and those that wait to be retried.

use warren_format::{convert, state};

use super::Slot;
use super::backlog::Listed;
use crate::ids::{Counter, QueueId};
use crate::message::Value;
use crate::storage::{Disk, Due, Encoder, Shelf, ShelfKey, Space};
use crate::{Error, ErrorKind, Machine, MessageId, limits};

/// Reads a header that holds a delay. Some clients can send only text.
pub fn delay_ms(header: &str, value: &Value) -> Result<u64, Error> {
    let ms = value.as_integer().or_else(|| value.as_str()?.parse().ok()).and_then(|ms| u64::try_from(ms).ok());
    ms.filter(|ms| *ms <= limits::DURATION_MS).ok_or_else(|| {
        let limit = limits::DURATION_MS;
        ErrorKind::Invalid
            .because(format!("invalid {header} '{value}': a delay must be 0 to {limit} whole milliseconds"))
    })
}

/// Never empty while it is in a queue.
struct Row {
    /// Apart, so that a restart drops the transient messages without reading the others.
    persistent: bool,
    /// A key's number is the message's id.
    slots: Shelf<Slot, Due>,
    bytes: u64,
}

#[derive(Default)]
pub(crate) struct Delayed {
    rows: Vec<Row>,
}

convert! {
    struct Row as state::Row { persistent, slots, bytes }
    struct Delayed as state::Delayed { rows }
}

impl Delayed {
    pub fn len(&self) -> u64 {
        self.rows.iter().map(|row| row.slots.len()).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.rows.iter().map(|row| row.bytes).sum()
    }

    pub fn has(&self, persistent: bool) -> bool {
        self.rows.iter().any(|row| row.persistent == persistent)
    }

    pub fn push(&mut self, due_ms: u64, message: MessageId, slot: Slot, ids: &mut Counter, disk: &mut Disk) {
        let index = self.rows.iter().position(|row| row.persistent == slot.persistent).unwrap_or_else(|| {
            self.rows.push(Row {
                persistent: slot.persistent,
                slots: Shelf::new(Space::numbered(ids.next())),
                bytes: 0,
            });
            self.rows.len() - 1
        });
        self.rows[index].slots.insert(Due { ms: due_ms, number: message.0 }, slot, disk);
        self.rows[index].bytes += u64::from(slot.body_size);
    }

    fn first(&mut self, disk: &mut Disk) -> Option<(Due, usize)> {
        self.rows.iter_mut().enumerate().filter_map(|(index, row)| Some((row.slots.first(disk)?.0, index))).min()
    }

    pub fn next_due_ms(&mut self, disk: &mut Disk) -> Option<u64> {
        self.first(disk).map(|(due, _)| due.ms)
    }

    fn pop(&mut self, disk: &mut Disk) -> Option<(MessageId, Slot)> {
        let (_, index) = self.first(disk)?;
        let (due, slot) = self.rows[index].slots.pop_first(disk)?;
        self.rows[index].bytes -= u64::from(slot.body_size);
        self.rows.retain(|row| !row.slots.is_empty());
        Some((MessageId(due.number), slot))
    }

    /// The first to come due, from a place on.
    pub fn list(&self, from: u128, limit: usize, disk: &Disk) -> Vec<Listed> {
        let all = self.rows.iter().flat_map(|row| row.slots.range(Due::from_item(from), limit, disk));
        let listed = all.map(|(due, slot)| Listed { place: due.to_item(), message: MessageId(due.number), slot });
        Listed::first(listed.collect(), limit)
    }

    pub fn take(&mut self, wanted: impl Fn(bool) -> bool) -> Vec<Shelf<Slot, Due>> {
        self.rows.extract_if(.., |row| wanted(row.persistent)).map(|row| row.slots).collect()
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.rows.iter_mut().for_each(|row| row.slots.store(encoder));
    }

    #[cfg(test)]
    pub fn shelves(&self) -> impl Iterator<Item = &Shelf<Slot, Due>> {
        self.rows.iter().map(|row| &row.slots)
    }
}

impl Machine {
    /// `None` for no delay. A stamp is rounded down, so one millisecond more keeps a message from coming early.
    pub(crate) fn due_after(&self, delay_ms: u64) -> Option<u64> {
        (delay_ms > 0).then(|| self.root.now_ms.saturating_add(delay_ms).saturating_add(1))
    }

    /// Makes the first delayed message ready. A retry takes its old place, and any other joins the back of the queue.
    pub(crate) fn release_delayed(&mut self, id: QueueId) -> Option<Slot> {
        let queue = &mut self.queues[id];
        let (mut message, mut slot) = queue.delayed.pop(&mut self.disk)?;
        if slot.returns == 0 {
            (slot.stored_as, slot.enqueued_at_ms) = (Some(message), self.root.now_ms);
            message = self.root.contents.next_id();
        }
        queue.push(message, slot, None, &mut self.root.ids, &mut self.disk);
        Some(slot)
    }
}
