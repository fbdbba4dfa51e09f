//! A queue's messages that are not yet due: those published with a delay, and those that wait to be retried.

use warren_format::{convert, state};
use warren_ids::MessageId;

use super::Selection;
use super::backlog::Listed;
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::storage::{Disk, Due, Encoder, PagedKey, PagedMap};

/// The persistent or the transient ones. It is never empty while it is in a queue.
struct DelayedGroup {
    /// Kept apart, so that a restart drops the transient messages without reading the others.
    persistent: bool,
    /// A key's number is the message's id.
    messages: PagedMap<MessageMeta, Due>,
    bytes: u64,
}

/// A queue's delayed messages, in the order of their due times.
#[derive(Default)]
pub(super) struct Delayed {
    groups: Vec<DelayedGroup>,
}

convert! {
    struct DelayedGroup as state::DelayedGroup { persistent, messages, bytes }
    struct Delayed as state::Delayed { groups }
}

impl Delayed {
    pub fn len(&self) -> u64 {
        self.groups.iter().map(|group| group.messages.len()).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.groups.iter().map(|group| group.bytes).sum()
    }

    pub fn has(&self, persistent: bool) -> bool {
        self.groups.iter().any(|group| group.persistent == persistent)
    }

    pub fn push(&mut self, due_ms: u64, message: MessageId, meta: MessageMeta, cx: &mut Context) {
        let index = self.groups.iter().position(|group| group.persistent == meta.persistent).unwrap_or_else(|| {
            self.groups.push(DelayedGroup {
                persistent: meta.persistent,
                messages: PagedMap::new(cx.new_keyspace()),
                bytes: 0,
            });
            self.groups.len() - 1
        });
        self.groups[index].messages.insert(Due { ms: due_ms, number: message.0 }, meta, &mut cx.disk);
        self.groups[index].bytes += u64::from(meta.body_size);
    }

    fn first(&mut self, disk: &mut Disk) -> Option<(Due, usize)> {
        self.groups
            .iter_mut()
            .enumerate()
            .filter_map(|(index, group)| Some((group.messages.first(disk)?.0, index)))
            .min()
    }

    pub fn next_due_ms(&mut self, disk: &mut Disk) -> Option<u64> {
        self.first(disk).map(|(due, _)| due.ms)
    }

    /// Takes out the one that is due first.
    pub fn pop(&mut self, disk: &mut Disk) -> Option<(MessageId, MessageMeta)> {
        let (_, index) = self.first(disk)?;
        let (due, meta) = self.groups[index].messages.pop_first(disk)?;
        self.groups[index].bytes -= u64::from(meta.body_size);
        self.groups.retain(|group| !group.messages.is_empty());
        Some((MessageId(due.number), meta))
    }

    pub fn get(&self, due_ms: u64, message: MessageId, disk: &Disk) -> Option<Listed> {
        let due = Due { ms: due_ms, number: message.0 };
        let meta = self.groups.iter().find_map(|group| group.messages.get(due, disk))?;
        Some(Listed { place: due.to_item(), message, meta })
    }

    /// Takes out one that has just been listed.
    pub fn remove(&mut self, Listed { place, meta, .. }: Listed, disk: &mut Disk) {
        for group in self.groups.iter_mut().filter(|group| group.persistent == meta.persistent) {
            group.messages.discard(Due::from_item(place), disk);
            group.bytes -= u64::from(meta.body_size);
        }
        self.groups.retain(|group| !group.messages.is_empty());
    }

    /// The first to come due, from a place on.
    pub fn list(&self, from: u128, limit: usize, disk: &Disk) -> Vec<Listed> {
        let all = self.groups.iter().flat_map(|group| group.messages.range(Due::from_item(from), limit, disk));
        let listed = all.map(|(due, meta)| Listed { place: due.to_item(), message: MessageId(due.number), meta });
        Listed::first(listed.collect(), limit)
    }

    pub fn take(&mut self, selection: Selection) -> Vec<PagedMap<MessageMeta, Due>> {
        self.groups.extract_if(.., |group| selection.includes(group.persistent)).map(|group| group.messages).collect()
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        for group in &mut self.groups {
            group.messages.store(encoder);
        }
    }
}
