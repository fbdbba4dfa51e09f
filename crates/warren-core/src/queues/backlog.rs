//! A queue's ready messages.
//!
//! They are kept in lanes, each in the order of its message ids. The head of the queue is the lowest id among the
//! lanes of the highest priority, so a message that comes back takes its old place.

use warren_format::{convert, state};
use warren_ids::MessageId;

use super::Selection;
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::storage::{Disk, Encoder, PagedMap};

/// What the messages of one lane have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LaneKind {
    priority: u8,
    /// Kept apart, so that a restart drops the transient messages without reading the others.
    persistent: bool,
    /// Kept apart, so that a seek to an old message does not cross the tombstones of all that came after it.
    returned: bool,
}

/// Ready messages of one kind. It is never empty while it is in a backlog.
pub(super) struct Lane {
    kind: LaneKind,
    messages: PagedMap<MessageMeta>,
    bytes: u64,
    /// How many of its messages have a TTL of their own.
    expiring: u64,
}

/// A queue's ready messages.
#[derive(Default)]
pub(super) struct Backlog {
    /// By rising priority.
    lanes: Vec<Lane>,
}

convert! {
    struct LaneKind as state::LaneKind { priority, persistent, returned }
    struct Lane as state::Lane { kind, messages, bytes, expiring }
    struct Backlog as state::Backlog { lanes }
}

/// A message in a list of a queue's messages.
#[derive(Clone, Copy)]
pub(crate) struct Listed {
    /// Rises along the list.
    pub place: u128,
    pub message: MessageId,
    pub meta: MessageMeta,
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
pub(super) struct LaneIndex(usize);

/// Where the messages of a priority begin in a list.
fn first_place(priority: u8) -> u128 {
    u128::from(u8::MAX - priority) << 64
}

impl Backlog {
    pub fn len(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.messages.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// The maps in which a message is looked for by its id.
    pub fn lane_count(&self) -> u64 {
        self.lanes.len() as u64
    }

    /// The size of the bodies.
    pub fn bytes(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.bytes).sum()
    }

    pub fn persistent_len(&self) -> u64 {
        self.lanes.iter().filter(|lane| lane.kind.persistent).map(|lane| lane.messages.len()).sum()
    }

    pub fn has_transient(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.kind.persistent)
    }

    pub fn push(&mut self, message: MessageId, meta: MessageMeta, max_priority: u8, cx: &mut Context) {
        let priority = meta.priority.min(max_priority);
        let kind = LaneKind { priority, persistent: meta.persistent, returned: meta.returns > 0 };
        let index = self.lanes.binary_search_by_key(&kind, |lane| lane.kind).unwrap_or_else(|index| {
            // Most queues never have a second lane.
            self.lanes.reserve_exact(1);
            self.lanes.insert(index, Lane { kind, messages: PagedMap::new(cx.new_keyspace()), bytes: 0, expiring: 0 });
            index
        });
        let lane = &mut self.lanes[index];
        lane.messages.insert(message.0, meta, &mut cx.disk);
        lane.bytes += u64::from(meta.body_size);
        lane.expiring += u64::from(meta.ttl_ms.is_some());
    }

    /// The lane that holds the head of the queue.
    pub fn head(&mut self, disk: &mut Disk) -> Option<LaneIndex> {
        let top = self.lanes.last()?.kind.priority;
        let lanes = self.lanes.iter_mut().enumerate().rev().take_while(|(_, lane)| lane.kind.priority == top);
        let heads = lanes.filter_map(|(index, lane)| Some((lane.messages.first(disk)?.0, index)));
        heads.min().map(|(_, index)| LaneIndex(index))
    }

    /// When the first of the lanes' heads expires. As in RabbitMQ, a message further back waits until it is a head.
    pub fn next_expiry(&mut self, queue_ttl_ms: Option<u64>, disk: &mut Disk) -> Option<(u64, LaneIndex)> {
        let lanes = self.lanes.iter_mut().enumerate().filter(|(_, lane)| queue_ttl_ms.is_some() || lane.expiring > 0);
        let expiries = lanes.filter_map(|(index, lane)| {
            let (id, meta) = lane.messages.first(disk)?;
            let ttl_ms = meta.ttl_ms.into_iter().chain(queue_ttl_ms).min()?;
            Some((meta.enqueued_at_ms.saturating_add(ttl_ms), id, index))
        });
        expiries.min().map(|(at_ms, _, index)| (at_ms, LaneIndex(index)))
    }

    /// Since when the longest waiting of the lanes' heads has waited.
    pub fn waiting_since_ms(&mut self, disk: &mut Disk) -> Option<u64> {
        self.lanes.iter_mut().filter_map(|lane| Some(lane.messages.first(disk)?.1.enqueued_at_ms)).min()
    }

    pub fn head_timestamp_s(&mut self, disk: &mut Disk) -> Option<u64> {
        let LaneIndex(index) = self.head(disk)?;
        Some(self.lanes[index].messages.first(disk)?.1.timestamp_s)
    }

    pub fn pop(&mut self, LaneIndex(index): LaneIndex, disk: &mut Disk) -> (MessageId, MessageMeta) {
        let (id, meta) = self.lanes[index].messages.pop_first(disk).expect("a backlog keeps no empty lane");
        self.count_removal(index, meta);
        (MessageId(id), meta)
    }

    pub fn get(&self, message: MessageId, disk: &Disk) -> Option<MessageMeta> {
        self.lanes.iter().find_map(|lane| lane.messages.get(message.0, disk))
    }

    pub fn remove(&mut self, message: MessageId, disk: &mut Disk) -> Option<MessageMeta> {
        for index in 0..self.lanes.len() {
            if let Some(meta) = self.lanes[index].messages.remove(message.0, disk) {
                self.count_removal(index, meta);
                return Some(meta);
            }
        }
        None
    }

    /// Whether any message has a TTL of its own.
    pub fn has_own_ttls(&self) -> bool {
        self.lanes.iter().any(|lane| lane.expiring > 0)
    }

    fn count_removal(&mut self, index: usize, meta: MessageMeta) {
        let lane = &mut self.lanes[index];
        lane.bytes -= u64::from(meta.body_size);
        lane.expiring -= u64::from(meta.ttl_ms.is_some());
        if lane.messages.is_empty() {
            self.lanes.remove(index);
        }
    }

    /// The messages up to `last`, in the order of delivery, from a place on.
    pub fn list(&self, from: u128, last: MessageId, limit: usize, disk: &Disk) -> Vec<Listed> {
        let mut listed = Vec::new();
        for lanes in self.lanes.chunk_by(|a, b| a.kind.priority == b.kind.priority).rev() {
            let first_place = first_place(lanes[0].kind.priority);
            if let Ok(from) = u64::try_from(from.saturating_sub(first_place))
                && listed.len() < limit
            {
                let found = lanes
                    .iter()
                    .flat_map(|lane| lane.messages.range(from, limit, disk))
                    .filter(|(id, _)| *id <= last.0);
                listed.extend(found.map(|(id, meta)| Listed {
                    place: first_place + u128::from(id),
                    message: MessageId(id),
                    meta,
                }));
            }
        }
        Listed::first(listed, limit)
    }

    /// The messages of a queue that has no priorities, from one on.
    pub fn list_without_priorities(&self, from: MessageId, limit: usize, disk: &Disk) -> Vec<Listed> {
        self.list(first_place(0) + u128::from(from.0), MessageId(u64::MAX), limit, disk)
    }

    /// Takes out whole lanes, without reading them.
    pub fn take(&mut self, selection: Selection) -> Vec<PagedMap<MessageMeta>> {
        self.lanes.extract_if(.., |lane| selection.includes(lane.kind.persistent)).map(|lane| lane.messages).collect()
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        for lane in &mut self.lanes {
            lane.messages.store(encoder);
        }
    }
}
