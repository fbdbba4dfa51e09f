//! A queue's ready messages.
//!
//! They are kept in lanes, each in the order of its message ids. The head of the queue is the lowest id among the
//! lanes of the highest priority, so a message that comes back takes its old place.

use warren_format::{convert, state};

use crate::ids::Counter;
use crate::message::Content;
use crate::storage::{Disk, Encoder, Shelf, Space, Weighed};
use crate::{MessageId, limits};

/// What a queue knows of a message without reading its content.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slot {
    pub body_size: u32,
    pub envelope_size: u32,
    pub enqueued_at_ms: u64,
    pub ttl_ms: Option<u64>,
    pub priority: u8,
    pub persistent: bool,
    /// Whether the content went to more than one queue.
    pub shared: bool,
    pub returns: u32,
    /// The id under which its content is kept, if the message has had a new one since.
    pub stored_as: Option<MessageId>,
}

impl Weighed for Slot {}

impl Slot {
    pub fn new(content: &Content, persistent: bool, priority: u8, ttl_ms: Option<u64>, now_ms: u64) -> Self {
        let (body_size, envelope_size) = (content.body.len() as u32, content.envelope_size() as u32);
        Self {
            body_size,
            envelope_size,
            enqueued_at_ms: now_ms,
            ttl_ms,
            priority,
            persistent,
            shared: false,
            returns: 0,
            stored_as: None,
        }
    }

    /// What a delivery takes from its connection's window.
    pub fn cost(self) -> u64 {
        u64::from(self.body_size) + u64::from(self.envelope_size) + limits::DELIVERY_OVERHEAD_BYTES
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LaneKind {
    priority: u8,
    /// Apart, so that a restart drops the transient messages without reading the others.
    persistent: bool,
    /// Apart, so that a seek to an old message does not cross the tombstones of all that came after it.
    returned: bool,
}

/// Never empty while it is in a backlog.
pub(crate) struct Lane {
    kind: LaneKind,
    slots: Shelf<Slot>,
    bytes: u64,
    /// How many of its messages have a TTL of their own.
    expiring: u64,
}

#[derive(Default)]
pub(crate) struct Backlog {
    /// By rising priority.
    lanes: Vec<Lane>,
}

convert! {
    struct Slot as state::Slot {
        body_size, envelope_size, enqueued_at_ms, ttl_ms, priority, persistent, shared, returns, stored_as,
    }
    struct LaneKind as state::LaneKind { priority, persistent, returned }
    struct Lane as state::Lane { kind, slots, bytes, expiring }
    struct Backlog as state::Backlog { lanes }
}

/// A message in a list of a queue's messages.
#[derive(Clone, Copy)]
pub(crate) struct Listed {
    /// Rises along the list.
    pub place: u128,
    pub message: MessageId,
    pub slot: Slot,
}

impl Listed {
    pub fn first(mut listed: Vec<Self>, limit: usize) -> Vec<Self> {
        listed.sort_unstable_by_key(|one| one.place);
        listed.truncate(limit);
        listed
    }
}

/// Names a lane until the backlog next changes.
#[derive(Clone, Copy)]
pub(crate) struct LaneIndex(usize);

impl Backlog {
    pub fn len(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.slots.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Of the bodies alone.
    pub fn bytes(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.bytes).sum()
    }

    pub fn persistent_len(&self) -> u64 {
        self.lanes.iter().filter(|lane| lane.kind.persistent).map(|lane| lane.slots.len()).sum()
    }

    pub fn has_transient(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.kind.persistent)
    }

    pub fn push(&mut self, message: MessageId, slot: Slot, max_priority: u8, ids: &mut Counter, disk: &mut Disk) {
        let priority = slot.priority.min(max_priority);
        let kind = LaneKind { priority, persistent: slot.persistent, returned: slot.returns > 0 };
        let index = self.lanes.binary_search_by_key(&kind, |lane| lane.kind).unwrap_or_else(|index| {
            self.lanes
                .insert(index, Lane { kind, slots: Shelf::new(Space::numbered(ids.next())), bytes: 0, expiring: 0 });
            index
        });
        let lane = &mut self.lanes[index];
        lane.slots.insert(message.0, slot, disk);
        lane.bytes += u64::from(slot.body_size);
        lane.expiring += u64::from(slot.ttl_ms.is_some());
    }

    /// The lane that holds the head of the queue.
    pub fn head(&mut self, disk: &mut Disk) -> Option<LaneIndex> {
        let top = self.lanes.last()?.kind.priority;
        let lanes = self.lanes.iter_mut().enumerate().rev().take_while(|(_, lane)| lane.kind.priority == top);
        let heads = lanes.filter_map(|(index, lane)| Some((lane.slots.first(disk)?.0, index)));
        heads.min().map(|(_, index)| LaneIndex(index))
    }

    /// When the first of the lanes' heads expires. As in RabbitMQ, a message further back waits until it is a head.
    pub fn next_expiry(&mut self, queue_ttl_ms: Option<u64>, disk: &mut Disk) -> Option<(u64, LaneIndex)> {
        let lanes = self.lanes.iter_mut().enumerate().filter(|(_, lane)| queue_ttl_ms.is_some() || lane.expiring > 0);
        let expiries = lanes.filter_map(|(index, lane)| {
            let (id, slot) = lane.slots.first(disk)?;
            let ttl_ms = slot.ttl_ms.into_iter().chain(queue_ttl_ms).min()?;
            Some((slot.enqueued_at_ms.saturating_add(ttl_ms), id, index))
        });
        expiries.min().map(|(at_ms, _, index)| (at_ms, LaneIndex(index)))
    }

    /// Since when the longest waiting of the lanes' heads has waited.
    pub fn waiting_since_ms(&mut self, disk: &mut Disk) -> Option<u64> {
        self.lanes.iter_mut().filter_map(|lane| Some(lane.slots.first(disk)?.1.enqueued_at_ms)).min()
    }

    pub fn pop(&mut self, LaneIndex(index): LaneIndex, disk: &mut Disk) -> (MessageId, Slot) {
        let (id, slot) = self.lanes[index].slots.pop_first(disk).expect("a backlog keeps no empty lane");
        self.count_removal(index, slot);
        (MessageId(id), slot)
    }

    pub fn get(&self, message: MessageId, disk: &Disk) -> Option<Slot> {
        self.lanes.iter().find_map(|lane| lane.slots.get(message.0, disk))
    }

    pub fn remove(&mut self, message: MessageId, disk: &mut Disk) {
        let mut lanes = self.lanes.iter_mut().enumerate();
        if let Some((index, slot)) = lanes.find_map(|(index, lane)| Some((index, lane.slots.remove(message.0, disk)?)))
        {
            self.count_removal(index, slot);
        }
    }

    fn count_removal(&mut self, index: usize, slot: Slot) {
        let lane = &mut self.lanes[index];
        lane.bytes -= u64::from(slot.body_size);
        lane.expiring -= u64::from(slot.ttl_ms.is_some());
        if lane.slots.is_empty() {
            self.lanes.remove(index);
        }
    }

    /// The messages up to `last`, in the order of delivery, from a place on.
    pub fn list(&self, from: u128, last: MessageId, limit: usize, disk: &Disk) -> Vec<Listed> {
        let mut listed = Vec::new();
        for lanes in self.lanes.chunk_by(|a, b| a.kind.priority == b.kind.priority).rev() {
            let first_place = u128::from(u8::MAX - lanes[0].kind.priority) << 64;
            if let Ok(from) = u64::try_from(from.saturating_sub(first_place))
                && listed.len() < limit
            {
                let found =
                    lanes.iter().flat_map(|lane| lane.slots.range(from, limit, disk)).filter(|(id, _)| *id <= last.0);
                listed.extend(found.map(|(id, slot)| Listed {
                    place: first_place + u128::from(id),
                    message: MessageId(id),
                    slot,
                }));
            }
        }
        Listed::first(listed, limit)
    }

    pub fn take_all(&mut self) -> Vec<Shelf<Slot>> {
        std::mem::take(&mut self.lanes).into_iter().map(|lane| lane.slots).collect()
    }

    pub fn take_transient(&mut self) -> Vec<Shelf<Slot>> {
        self.lanes.extract_if(.., |lane| !lane.kind.persistent).map(|lane| lane.slots).collect()
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.lanes.iter_mut().for_each(|lane| lane.slots.store(encoder));
    }

    #[cfg(test)]
    pub fn shelves(&self) -> impl Iterator<Item = &Shelf<Slot>> {
        self.lanes.iter().map(|lane| &lane.slots)
    }
}
