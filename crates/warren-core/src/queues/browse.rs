//! Listing a queue's ready and delayed messages, without reading their contents.

use warren_ids::{MessageId, Name};
use warren_message::Content;

use super::keys::key_in;
use super::{Listed, Queue};
use crate::command::Spot;
use crate::storage::{Disk, Due, PagedKey};

impl Listed {
    /// Where it is, if it is from a list of delayed messages.
    pub(crate) fn delayed_spot(&self) -> Spot {
        Spot::Delayed { due_ms: Due::from_item(self.place).ms }
    }
}

impl Queue {
    /// Up to `limit` ready messages in the order of their delivery, from a place on.
    pub(crate) fn browse_ready(&self, disk: &Disk, key: Option<&Name>, from: u128, limit: usize) -> Vec<Listed> {
        match key {
            Some(key) => self.list_ready_of(disk, key, from, limit),
            None => self.backlog.list(from, MessageId(u64::MAX), limit, disk),
        }
    }

    /// Up to `limit` delayed messages in the order of their due times, from a place on.
    pub(crate) fn browse_delayed(&self, disk: &Disk, from: u128, limit: usize) -> Vec<Listed> {
        self.delayed.list(from, limit, disk)
    }

    /// The key that a message with this content has in the queue.
    pub(crate) fn key_of(&self, content: &Content) -> Option<Name> {
        key_in(&content.routing_properties().headers, self.settings.key_header.as_ref()?)
    }
}
