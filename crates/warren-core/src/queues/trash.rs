//! Dropping many messages at once. They are gone for users at once, and their contents are released over later entries.

use warren_format::{convert, state};
use warren_ids::MessageId;
use warren_kv::Keyspace;

use super::Queues;
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::ids::TrashId;
use crate::storage::{Disk, Due, Encoder, PagedMap, Record, spaces};

/// Messages that are gone for users, and whose contents have yet to be released.
pub(super) enum Trash {
    Ready(PagedMap<MessageMeta>),
    Delayed(PagedMap<MessageMeta, Due>),
}

convert! {
    enum Trash as state::Trash { Ready(messages), Delayed(messages) }
}

impl Trash {
    fn pop(&mut self, disk: &mut Disk) -> Option<(MessageId, MessageMeta)> {
        match self {
            Self::Ready(messages) => messages.pop_first(disk).map(|(id, meta)| (MessageId(id), meta)),
            Self::Delayed(messages) => messages.pop_first(disk).map(|(due, meta)| (MessageId(due.number), meta)),
        }
    }
}

impl Record for Trash {
    const SPACE: Keyspace = spaces::TRASH;

    fn store_paged_maps(&mut self, encoder: &mut Encoder) {
        match self {
            Self::Ready(messages) => messages.store(encoder),
            Self::Delayed(messages) => messages.store(encoder),
        }
    }
}

impl Queues {
    pub(super) fn throw_away(
        &mut self,
        cx: &mut Context,
        ready: Vec<PagedMap<MessageMeta>>,
        delayed: Vec<PagedMap<MessageMeta, Due>>,
    ) {
        for trash in ready.into_iter().map(Trash::Ready).chain(delayed.into_iter().map(Trash::Delayed)) {
            self.trash.insert(TrashId(cx.ids.next()), trash);
        }
    }

    pub(crate) fn sweep_trash(&mut self, cx: &mut Context) {
        while !cx.budget.is_spent() {
            let Some((id, _)) = self.trash.iter().next() else { return };
            cx.budget.spend(1);
            match self.trash[id].pop(&mut cx.disk) {
                Some((message, meta)) => self.contents.release(message, meta, &mut cx.disk),
                None => drop(self.trash.remove(id, &mut cx.disk)),
            }
        }
    }
}
