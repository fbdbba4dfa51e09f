//! Moving a message to another queue. It leaves one and enters the other in one step.

use std::sync::Arc;

use warren_ids::MessageId;
use warren_message::Content;

use super::{Queue, Queues};
use crate::command::Bookmark;
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::ids::QueueId;
use crate::storage::Disk;

/// A message as it is about to enter another queue, which has room for it.
pub(crate) struct Move {
    content: Content,
    meta: MessageMeta,
    destination: QueueId,
}

impl Queue {
    /// Up to `limit` ready messages from the bookmark on, each with its place.
    pub(crate) fn list_ready(&self, disk: &Disk, from: Bookmark, limit: usize) -> Vec<(u128, MessageId)> {
        self.backlog.list(from.place, from.last, limit, disk).into_iter().map(|one| (one.place, one.message)).collect()
    }
}

impl Queues {
    /// Makes the copy that is to enter `destination` with this content. `None` if that is at a length limit.
    pub(crate) fn prepare_move(
        &self,
        cx: &Context,
        meta: MessageMeta,
        mut content: Content,
        destination: QueueId,
    ) -> Option<Move> {
        if let Some(history) = &mut content.history {
            history.mark_redriven();
        }
        let meta = meta.for_copy(&content, cx.now_ms);
        // Also a queue that would drop its head to make room: a rescue must not cost other messages.
        (!self.queues[destination].has_no_room_for(meta)).then_some(Move { content, meta, destination })
    }

    /// To be called once the message has left its queue.
    pub(crate) fn finish_move(&mut self, cx: &mut Context, Move { content, meta, destination }: Move) {
        self.enqueue_past_limits(cx, Arc::new(content), meta, None, &[destination]);
    }
}
