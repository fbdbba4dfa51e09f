//! Dropping many messages at once. They are gone for users at once, and their contents are released over later entries.

use warren_format::{convert, state};
use warren_ids::MessageId;
use warren_kv::Keyspace;

use super::keys::{Hold, Lines};
use super::{Queue, Queues};
use crate::contents::{Contents, MessageMeta};
use crate::context::Context;
use crate::ids::{QueueId, TrashId};
use crate::storage::{Due, Encoder, PagedMap, Record, spaces};
use crate::stream::Stream;

/// What is gone for users, and has yet to leave the state.
pub(super) enum Trash {
    Ready(PagedMap<MessageMeta>),
    Delayed(PagedMap<MessageMeta, Due>),
    /// The delayed messages of a keyed queue. The retries among them each hold a place in their key's concurrency.
    Retries(QueueId, PagedMap<MessageMeta, Due>),
    Lines(Box<Lines>),
    Holds(PagedMap<Hold>),
    Stream(Box<Stream>),
}

convert! {
    enum Trash as state::Trash {
        Ready(messages), Delayed(messages), Retries(queue, messages), Lines(lines), Holds(holds), Stream(stream),
    }
}

impl Trash {
    /// Whether keys are blocked until it is gone.
    pub(super) fn is_urgent(&self) -> bool {
        matches!(self, Self::Retries(..))
    }

    /// Removes one value, unless there is none left. That is a message, or else a part of an index or a stream.
    fn pop(&mut self, cx: &mut Context, contents: &mut Contents) -> Option<Option<(MessageId, MessageMeta)>> {
        let disk = &mut cx.disk;
        match self {
            Self::Ready(messages) => messages.pop_first(disk).map(|(id, meta)| Some((MessageId(id), meta))),
            Self::Delayed(messages) | Self::Retries(_, messages) => {
                messages.pop_first(disk).map(|(due, meta)| Some((MessageId(due.number), meta)))
            }
            Self::Lines(lines) => lines.discard_one(disk).then_some(None),
            Self::Holds(holds) => holds.pop_first(disk).map(|_| None),
            Self::Stream(stream) => stream.discard_one(cx, contents).then_some(None),
        }
    }
}

impl Record for Trash {
    const SPACE: Keyspace = spaces::TRASH;

    fn store_paged_maps(&mut self, encoder: &mut Encoder) {
        match self {
            Self::Ready(messages) => messages.store(encoder),
            Self::Delayed(messages) | Self::Retries(_, messages) => messages.store(encoder),
            Self::Lines(lines) => lines.store(encoder),
            Self::Holds(holds) => holds.store(encoder),
            Self::Stream(stream) => stream.store(encoder),
        }
    }
}

impl Queues {
    pub(super) fn add_trash(&mut self, cx: &mut Context, trash: Trash) {
        let id = TrashId(cx.ids.next());
        self.urgent_trash.extend(trash.is_urgent().then_some(id));
        self.trash.insert(id, trash);
    }

    /// Drops messages that have been taken out of the queue unread. The queue may be gone too.
    pub(super) fn throw_away(
        &mut self,
        cx: &mut Context,
        id: QueueId,
        ready: Vec<PagedMap<MessageMeta>>,
        delayed: Vec<PagedMap<MessageMeta, Due>>,
    ) {
        let is_keyed = self.get(id).is_some_and(Queue::is_keyed);
        let has_lost_lanes = !ready.is_empty();
        // It may be among them. If it is not and goes on looping, it is noted again.
        if let Some(queue) = self.queues.get_mut(id).filter(|_| has_lost_lanes || !delayed.is_empty()) {
            queue.most_returned = None;
        }
        let of_delayed = |messages| if is_keyed { Trash::Retries(id, messages) } else { Trash::Delayed(messages) };
        for trash in ready.into_iter().map(Trash::Ready).chain(delayed.into_iter().map(of_delayed)) {
            self.add_trash(cx, trash);
        }
        if is_keyed && has_lost_lanes {
            self.index_anew(cx, id);
        }
    }

    pub(crate) fn sweep_trash(&mut self, cx: &mut Context) {
        while !cx.budget.is_spent() {
            let oldest = || self.trash.iter().next().map(|(id, _)| id);
            let Some(id) = self.urgent_trash.first().copied().or_else(oldest) else { return };
            cx.budget.spend(1);
            match self.trash[id].pop(cx, &mut self.contents) {
                None => {
                    self.urgent_trash.remove(&id);
                    self.trash.remove(id, &mut cx.disk);
                }
                Some(None) => {}
                Some(Some((message, meta))) => {
                    if let Trash::Retries(queue, _) = self.trash[id]
                        && meta.returns > 0
                    {
                        self.release_key(cx, queue, message, meta);
                    }
                    self.contents.release(message, meta, &mut cx.disk);
                }
            }
        }
    }
}
