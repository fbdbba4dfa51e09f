//! The queues that are streams. Messages reach them as they reach any queue, and then go to the stream in place of
//! the backlog.

use warren_ids::{MessageId, Name};

use super::{Queue, Queues, Step};
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::error::{Cause, Error, Resource};
use crate::ids::{QueueId, StreamId};
use crate::stream::Stream;

impl From<QueueId> for StreamId {
    fn from(id: QueueId) -> Self {
        Self(id.0)
    }
}

impl Queue {
    pub(crate) fn stream(&self) -> Option<&Stream> {
        self.stream.as_deref()
    }
}

impl Queues {
    pub(crate) fn find_stream(&self, id: StreamId) -> Option<&Stream> {
        self.get(QueueId(id.0))?.stream()
    }

    /// Makes a delayed message ready, or appends it if the queue is a stream.
    pub(super) fn push_due(
        &mut self,
        cx: &mut Context,
        id: QueueId,
        message: MessageId,
        meta: MessageMeta,
        key: Option<Name>,
    ) {
        let queue = &mut self.queues[id];
        match &mut queue.stream {
            Some(stream) => {
                // It may be read from the disk, and is in memory until the next store.
                cx.charge_bytes(meta.cost());
                stream.append(cx, &mut self.contents, id.into(), message, meta);
            }
            None => queue.push(cx, message, meta, key),
        }
    }

    /// Makes or drops one chunk, if that is due. Otherwise sets the timer, also for a delayed message at `due_ms`.
    pub(super) fn advance_stream(&mut self, cx: &mut Context, id: QueueId, due_ms: Option<u64>) -> Option<Step> {
        let queue = &mut self.queues[id];
        let stream = queue.stream.as_mut()?;
        if stream.advance(cx, &mut self.contents, id.into(), &queue.settings) {
            return Some(Step::Chunk);
        }
        let wake_at_ms = stream.expires_at_ms(cx, &queue.settings).into_iter().chain(due_ms).min()?;
        if queue.wake_at_ms.is_none_or(|set_ms| wake_at_ms < set_ms) {
            self.timers.set(id, &mut queue.wake_at_ms, Some(wake_at_ms));
        }
        None
    }

    pub(crate) fn store_position(
        &mut self,
        cx: &mut Context,
        id: QueueId,
        resource: Resource,
        name: Name,
        offset: Option<u64>,
    ) -> Result<(), Error> {
        match &mut self.queues[id].stream {
            Some(stream) => stream.store_position(cx, id.into(), resource, name, offset),
            None => Err(Cause::NotStream(resource).into()),
        }
    }
}
