//! Taking one message out of its queue, whatever its state, and what becomes of it then.
//!
//! A message that has been taken is counted nowhere and has no place in its key. Its content is still held, so the
//! caller must drop it, dead-letter it, move it or put it back.

use warren_ids::MessageId;

use super::queue::Place;
use super::{Checkout, Queue, Queues};
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::ids::QueueId;
use crate::storage::Disk;

impl Queue {
    /// How many values [`Self::find_ready`] may have to read.
    pub(crate) fn reads_to_find_ready(&self) -> u64 {
        self.backlog.lane_count().max(1)
    }

    pub(crate) fn find_ready(&self, disk: &Disk, message: MessageId) -> Option<MessageMeta> {
        self.backlog.get(message, disk)
    }

    pub(crate) fn find_delayed(&self, disk: &Disk, due_ms: u64, message: MessageId) -> Option<MessageMeta> {
        self.delayed.get(due_ms, message, disk).map(|listed| listed.meta)
    }
}

impl Queues {
    pub(crate) fn take_ready(&mut self, cx: &mut Context, id: QueueId, message: MessageId) {
        self.queues[id].take(cx, Place::Of(message), None);
    }

    pub(crate) fn take_delayed(&mut self, cx: &mut Context, id: QueueId, due_ms: u64, message: MessageId) {
        let delayed = &mut self.queues[id].delayed;
        let Some(listed) = delayed.get(due_ms, message, &cx.disk) else { return };
        delayed.remove(listed, &mut cx.disk);
        self.queues[id].forget_returns(message);
        // Only a retry has a place in its key.
        if listed.meta.returns > 0 {
            self.release_key(cx, id, message, listed.meta);
        }
    }

    /// Takes a message that its channel has just let go of.
    pub(crate) fn take_unacked(&mut self, cx: &mut Context, Checkout { queue: id, message, meta }: Checkout) {
        self.queues[id].end_checkout(meta);
        self.queues[id].forget_returns(message);
        self.release_key(cx, id, message, meta);
    }

    pub(crate) fn drop_taken(&mut self, cx: &mut Context, message: MessageId, meta: MessageMeta) {
        self.contents.release(message, meta, &mut cx.disk);
    }

    /// Makes a message that was unacked ready again, in its old place.
    pub(crate) fn put_back(&mut self, cx: &mut Context, id: QueueId, message: MessageId, meta: MessageMeta) {
        let meta = MessageMeta { returns: meta.returns.saturating_add(1), ..meta };
        self.queues[id].note_return(cx, message, meta.returns);
        let key = self.key_of(cx, id, message, meta);
        self.queues[id].push(cx, message, meta, key);
    }
}
