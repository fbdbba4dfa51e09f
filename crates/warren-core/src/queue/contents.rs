//! The contents of all messages: one copy of each, kept while any queue or channel holds the message.

use std::sync::Arc;

use warren_format::{convert, state};

use super::Slot;
use crate::MessageId;
use crate::message::Content;
use crate::storage::{Disk, Encoder, Shelf, Space, Weighed};

pub(crate) struct Contents {
    last_id: MessageId,
    contents: Shelf<Arc<Content>>,
    /// How many holders each shared content has left.
    copies: Shelf<u32>,
    /// The sum of their [`Slot::cost`]s, and [`Self::HOLDER_BYTES`] for each queue or channel that holds one.
    bytes: u64,
}

convert! {
    struct Contents as state::Contents { last_id, contents, copies, bytes }
}

impl Weighed for u32 {}

impl Weighed for Arc<Content> {
    fn weight(&self) -> usize {
        2 * size_of::<Content>() + self.envelope_size() + self.body.len()
    }
}

impl Default for Contents {
    fn default() -> Self {
        Self {
            last_id: MessageId(0),
            contents: Shelf::new(Space::CONTENTS),
            copies: Shelf::new(Space::COPIES),
            bytes: 0,
        }
    }
}

impl Contents {
    pub const HOLDER_BYTES: u64 = 64;

    pub fn last_id(&self) -> MessageId {
        self.last_id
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

    pub fn add(&mut self, content: Arc<Content>, slot: Slot, copies: u32, disk: &mut Disk) -> MessageId {
        self.bytes += slot.cost() + u64::from(copies) * Self::HOLDER_BYTES;
        let id = self.next_id();
        self.contents.insert(id.0, content, disk);
        if copies > 1 {
            self.copies.insert(id.0, copies, disk);
        }
        id
    }

    pub fn read(&self, message: MessageId, slot: Slot, disk: &Disk) -> Arc<Content> {
        let id = slot.stored_as.unwrap_or(message);
        self.contents
            .get(id.0, disk)
            .unwrap_or_else(|| disk.damaged(&format!("the content of message {id} is missing")))
    }

    pub fn release(&mut self, message: MessageId, slot: Slot, disk: &mut Disk) {
        let id = slot.stored_as.unwrap_or(message);
        self.bytes -= Self::HOLDER_BYTES;
        match slot.shared.then(|| self.copies.remove(id.0, disk)).flatten() {
            Some(copies @ 2..) => self.copies.insert(id.0, copies - 1, disk),
            _ => {
                self.bytes -= slot.cost();
                self.contents.discard(id.0, disk);
            }
        }
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.contents.store(encoder);
        self.copies.store(encoder);
    }
}
