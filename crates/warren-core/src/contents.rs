//! The contents of all messages: one copy of each, kept while any queue or channel holds the message.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warren_format::{convert, state};
use warren_ids::MessageId;
use warren_message::Content;

use crate::context::Context;
use crate::ids::{KeyId, VhostId};
use crate::limits;
use crate::storage::{Disk, Encoder, MemorySize, PagedMap, spaces};

/// What a queue knows of a message without reading its content.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MessageMeta {
    pub body_size: u32,
    pub envelope_size: u32,
    pub enqueued_at_ms: u64,
    pub ttl_ms: Option<u64>,
    pub priority: u8,
    pub persistent: bool,
    /// Whether the content went to more than one queue.
    pub shared: bool,
    /// How often it has come back from a consumer.
    pub returns: u32,
    /// Those of its returns that were failures.
    pub failures: u32,
    /// The id under which its content is kept, if the message has had a new id or a new content since it came.
    pub stored_as: Option<MessageId>,
    /// The virtual host against whose quota it counts. It is zero, which none has, for a message from version 1.
    pub vhost: VhostId,
    /// Its `timestamp` property, or zero. Its queue shows that, and must not have to read a content for it.
    pub timestamp_s: u64,
    /// Its key in a keyed queue's index, once it is in that. One from an earlier index matches no key.
    pub key: KeyId,
}

impl MemorySize for MessageMeta {}

impl MessageMeta {
    pub fn new(content: &Content, persistent: bool, priority: u8, ttl_ms: Option<u64>, now_ms: u64) -> Self {
        Self {
            body_size: content.body.len() as u32,
            envelope_size: content.envelope_size() as u32,
            enqueued_at_ms: now_ms,
            ttl_ms,
            priority,
            persistent,
            shared: false,
            returns: 0,
            failures: 0,
            stored_as: None,
            vhost: VhostId(0),
            timestamp_s: 0,
            key: KeyId(0),
        }
    }

    /// That of a copy which enters a queue now, with another content.
    pub fn for_copy(self, content: &Content, now_ms: u64) -> Self {
        Self::new(content, self.persistent, self.priority, self.ttl_ms, now_ms)
    }

    /// That of a message that is about to be stored in a virtual host, for this many holders.
    pub fn for_holders(self, cx: &Context, content: &Content, vhost: VhostId, holders: usize) -> Self {
        let vhost = if cx.behaviour().counts_bytes_by_vhost() { vhost } else { VhostId(0) };
        let timestamp_s = content.timestamp().filter(|_| cx.behaviour().keeps_more_statistics()).unwrap_or(0);
        Self { shared: holders > 1, vhost, timestamp_s, ..self }
    }

    /// The size of its body and its envelope.
    pub fn size(self) -> u64 {
        u64::from(self.body_size) + u64::from(self.envelope_size)
    }

    /// What a delivery takes from its connection's window.
    pub fn cost(self) -> u64 {
        self.size() + limits::DELIVERY_OVERHEAD_BYTES
    }
}

/// Every stored content. One is freed when its last holder releases it.
pub(crate) struct Contents {
    last_id: MessageId,
    contents: PagedMap<Arc<Content>>,
    /// How many holders each shared content has left.
    copies: PagedMap<u32>,
    /// The sum of their [`MessageMeta::cost`]s, and [`Self::HOLDER_BYTES`] for each queue or channel that holds one.
    /// It also has the bytes that streams keep by themselves.
    bytes: u64,
    /// The same for each virtual host that has any, but with each content's bare size.
    bytes_by_vhost: BTreeMap<VhostId, u64>,
    /// The virtual hosts whose bytes have changed in this entry.
    changed_vhosts: BTreeSet<VhostId>,
    /// The large content that was last read. Its deliveries from many queues share that one copy.
    last_large: RefCell<Option<(MessageId, Arc<Content>)>>,
}

convert! {
    struct MessageMeta as state::MessageMeta {
        body_size, envelope_size, enqueued_at_ms, ttl_ms, priority, persistent, shared, returns, stored_as, vhost,
        timestamp_s, key, failures,
    }
    struct Contents as state::Contents {
        last_id, contents, copies, bytes, bytes_by_vhost;
        derived changed_vhosts, last_large
    }
}

impl MemorySize for u32 {}

impl MemorySize for Arc<Content> {
    fn memory_bytes(&self) -> usize {
        2 * size_of::<Content>() + self.envelope_size() + self.body.len()
    }
}

impl Default for Contents {
    fn default() -> Self {
        Self {
            last_id: MessageId(0),
            contents: PagedMap::new(spaces::CONTENTS),
            copies: PagedMap::new(spaces::COPIES),
            bytes: 0,
            bytes_by_vhost: BTreeMap::new(),
            changed_vhosts: BTreeSet::new(),
            last_large: RefCell::default(),
        }
    }
}

impl Contents {
    pub const HOLDER_BYTES: u64 = 64;
    const LARGE_BYTES: u32 = 64 << 10;

    pub fn last_id(&self) -> MessageId {
        self.last_id
    }

    pub fn begin_ids_after(&mut self, base: u64) {
        self.last_id = MessageId(base);
    }

    pub fn next_id(&mut self) -> MessageId {
        self.last_id.0 += 1;
        self.last_id
    }

    pub fn len(&self) -> u64 {
        self.contents.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// What counts against a virtual host's `max-bytes`.
    pub fn bytes_in(&self, vhost: VhostId) -> u64 {
        self.bytes_by_vhost.get(&vhost).copied().unwrap_or(0)
    }

    /// Takes one of the virtual hosts whose bytes have changed.
    pub fn take_changed_vhost(&mut self) -> Option<VhostId> {
        let vhost = self.changed_vhosts.pop_first()?;
        if self.bytes_in(vhost) == 0 {
            self.bytes_by_vhost.remove(&vhost);
        }
        Some(vhost)
    }

    fn count_in(&mut self, vhost: VhostId, change: impl FnOnce(u64) -> u64) {
        if vhost != VhostId(0) {
            let bytes = self.bytes_by_vhost.entry(vhost).or_default();
            *bytes = change(*bytes);
            self.changed_vhosts.insert(vhost);
        }
    }

    /// Counts bytes that a stream keeps by itself.
    pub fn count_kept_apart(&mut self, vhost: VhostId, added: u64) {
        self.bytes += added;
        self.count_in(vhost, |bytes| bytes + added);
    }

    pub fn count_freed_apart(&mut self, vhost: VhostId, freed: u64) {
        self.bytes -= freed;
        self.count_in(vhost, |bytes| bytes.saturating_sub(freed));
    }

    /// How many holders the message's content has left.
    pub fn holders(&self, message: MessageId, meta: MessageMeta, disk: &Disk) -> u32 {
        if meta.shared { self.copies.get(meta.stored_as.unwrap_or(message).0, disk).unwrap_or(1) } else { 1 }
    }

    /// The content that is kept under this id, unless only the disk has it.
    pub fn unstored(&self, id: MessageId) -> Option<Arc<Content>> {
        self.contents.unstored_from(id.0).next().filter(|(found, _)| *found == id.0).map(|(_, content)| content.clone())
    }

    pub fn add(&mut self, content: Arc<Content>, meta: MessageMeta, copies: u32, disk: &mut Disk) -> MessageId {
        self.count_in(meta.vhost, |bytes| bytes + meta.size() + u64::from(copies) * Self::HOLDER_BYTES);
        self.bytes += meta.cost() + u64::from(copies) * Self::HOLDER_BYTES;
        let id = self.next_id();
        self.contents.insert(id.0, content, disk);
        if copies > 1 {
            self.copies.insert(id.0, copies, disk);
        }
        id
    }

    pub fn read(&self, message: MessageId, meta: MessageMeta, disk: &Disk) -> Arc<Content> {
        let id = meta.stored_as.unwrap_or(message);
        let read = || {
            let found = self.contents.get(id.0, disk);
            found.unwrap_or_else(|| disk.damaged(&format!("the content of message {id} is missing")))
        };
        if !meta.shared || meta.body_size < Self::LARGE_BYTES {
            return read();
        }
        let mut last_large = self.last_large.borrow_mut();
        last_large.take_if(|(last, _)| *last != id);
        last_large.get_or_insert_with(|| (id, read())).1.clone()
    }

    /// Gives one holder of a message another content, and returns what that holder must know of it from now on.
    pub fn replace(
        &mut self,
        cx: &mut Context,
        message: MessageId,
        meta: MessageMeta,
        vhost: VhostId,
        content: Content,
    ) -> MessageMeta {
        self.release(message, meta, &mut cx.disk);
        let envelope_size = content.envelope_size() as u32;
        let meta = MessageMeta { envelope_size, ..meta }.for_holders(cx, &content, vhost, 1);
        MessageMeta { stored_as: Some(self.add(Arc::new(content), meta, 1, &mut cx.disk)), ..meta }
    }

    pub fn release(&mut self, message: MessageId, meta: MessageMeta, disk: &mut Disk) {
        let id = meta.stored_as.unwrap_or(message);
        self.bytes -= Self::HOLDER_BYTES;
        let holders_left = if meta.shared { self.copies.count_down(id.0, disk) } else { 0 };
        let mut freed = Self::HOLDER_BYTES;
        if holders_left == 0 {
            self.bytes -= meta.cost();
            freed += meta.size();
            self.contents.discard(id.0, disk);
        }
        self.count_in(meta.vhost, |bytes| bytes.saturating_sub(freed));
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.last_large.take();
        self.contents.store(encoder);
        self.copies.store(encoder);
    }
}
