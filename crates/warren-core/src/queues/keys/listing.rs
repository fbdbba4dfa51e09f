//! What operators do with keys: list them, and browse or purge one.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use warren_ids::Name;

use super::{Holder, Keys, Line};
use crate::command::Bookmark;
use crate::context::Context;
use crate::ids::{KeyId, QueueId};
use crate::limits;
use crate::queues::backlog::Listed;
use crate::queues::queue::Place;
use crate::queues::{Queue, Queues};
use crate::storage::Disk;
use crate::view::{HolderView, KeyChoice, KeyState, KeyView};

/// The messages that one batch of a purge drops or looks at.
const BATCH_MESSAGES: usize = 1000;
/// The same in bytes, since a delayed message's key is known only from its content.
const READ_BYTES: u64 = 8 << 20;

impl Keys {
    /// The line of this very key, and not of another that has its id.
    fn line_of(&self, disk: &Disk, key: &Name) -> Option<(KeyId, Line)> {
        let id = self.id_of(Some(key));
        self.lines.get(disk, id).filter(|line| line.key.as_ref() == Some(key)).map(|line| (id, line))
    }

    /// The keys among which a list chooses. They are a bounded number, however many the queue has.
    fn candidates(&self, disk: &Disk, choice: &KeyChoice, count: usize) -> Vec<(KeyId, Line)> {
        let most = limits::LISTED_KEYS;
        if let KeyChoice::Only(key) = choice {
            return vec![self.line_of(disk, key).unwrap_or((self.id_of(Some(key)), Line::new(Some(key.clone()))))];
        }
        let mut ids = BTreeSet::from_iter(self.lines.longest(disk, most));
        if let KeyChoice::Blocked = choice {
            ids.extend(self.holds.range(0, most, disk).into_iter().map(|(id, _)| KeyId(id)));
        } else if ids.len() < count {
            ids.extend(self.lines.keys_from(disk, KeyId(0), count));
        }
        ids.into_iter().filter_map(|id| Some((id, self.lines.get(disk, id)?))).collect()
    }
}

impl Queue {
    pub(crate) fn is_keyed(&self) -> bool {
        self.keys.is_some()
    }

    /// Up to `count` keys, those with the most ready messages first.
    pub(crate) fn view_keys(
        &self,
        disk: &Disk,
        now_ms: u64,
        choice: &KeyChoice,
        count: usize,
        view_holder: impl Fn(Holder) -> HolderView,
    ) -> Vec<KeyView> {
        let Some(keys) = &self.keys else { return Vec::new() };
        let mut lines = keys.candidates(disk, choice, count);
        lines.sort_by_key(|(_, line)| (Reverse(line.len()), line.key.clone()));
        let with_state = |(id, line)| (keys.state_of(id, &line, &self.settings, now_ms, disk), id, line);
        let is_chosen = |state: KeyState| !matches!(choice, KeyChoice::Blocked) || state == KeyState::Blocked;
        let view = |(state, id, line): (KeyState, KeyId, Line)| {
            let hold = keys.holds.get(id.0, disk).unwrap_or_default();
            KeyView {
                ready: line.len(),
                unsettled: hold.unsettled,
                state,
                waiting_since_ms: line.first().and_then(|first| Some(self.backlog.get(first, disk)?.enqueued_at_ms)),
                holders: hold.holders.into_iter().map(&view_holder).collect(),
                key: line.key,
            }
        };
        lines.into_iter().map(with_state).filter(|(state, ..)| is_chosen(*state)).take(count).map(view).collect()
    }

    /// One key's ready messages in the order of their delivery, from a place on.
    pub(in crate::queues) fn list_ready_of(&self, disk: &Disk, key: &Name, from: u128, limit: usize) -> Vec<Listed> {
        let Some(keys) = &self.keys else { return Vec::new() };
        let Some((id, line)) = keys.line_of(disk, key) else { return Vec::new() };
        let listed = |(place, message)| Some(Listed { place, message, meta: self.backlog.get(message, disk)? });
        keys.lines.messages(disk, id, &line, from, limit).into_iter().filter_map(listed).collect()
    }

    pub(crate) fn ready_of(&self, disk: &Disk, key: &Name) -> u64 {
        self.keys.as_ref().and_then(|keys| keys.line_of(disk, key)).map_or(0, |(_, line)| line.len())
    }
}

impl Queues {
    /// Looks through a batch of delayed messages. Returns those of the key, and the place of the next batch.
    fn find_delayed_of(&self, disk: &Disk, id: QueueId, key: &Name, from: u128) -> (Vec<Listed>, Option<u128>) {
        let queue = &self.queues[id];
        let Some(header) = &queue.settings.key_header else { return (Vec::new(), None) };
        let mut found = Vec::new();
        let mut bytes = 0;
        for (index, one) in queue.delayed.list(from, BATCH_MESSAGES + 1, disk).into_iter().enumerate() {
            if index == BATCH_MESSAGES || bytes > READ_BYTES {
                return (found, Some(one.place));
            }
            bytes += one.meta.cost();
            let headers = self.contents.read(one.message, one.meta, disk).routing_properties().headers;
            found.extend((super::key_in(&headers, header).as_ref() == Some(key)).then_some(one));
        }
        (found, None)
    }

    /// Drops one batch of a key's messages. Returns how many, and where to go on unless that was all.
    ///
    /// The ready ones go first. A retry that went before them would free the key, and let the next be delivered.
    pub(crate) fn purge_key(
        &mut self,
        cx: &mut Context,
        id: QueueId,
        key: &Name,
        from: Bookmark,
    ) -> (u64, Option<Bookmark>) {
        let mut ready = self.queues[id].list_ready_of(&cx.disk, key, 0, BATCH_MESSAGES);
        // A delayed message that has come due since has a new id, and one that was annotated has a new content.
        ready.retain(|one| one.meta.stored_as.unwrap_or(one.message).min(one.message) <= from.last);
        cx.charge(2 * ready.len() as u64);
        for one in &ready {
            self.queues[id].take(cx, Place::Of(one.message), None);
            self.drop_purged(cx, id, *one);
        }
        let unindexed_from = self.queues[id].keys.as_ref().and_then(|keys| keys.unindexed_from);
        if ready.len() == BATCH_MESSAGES || unindexed_from.is_some_and(|first| first <= from.last) {
            return (ready.len() as u64, Some(from));
        }
        if self.queues[id].has_delayed() {
            cx.charge(2 * BATCH_MESSAGES as u64 + READ_BYTES / 4096);
        }
        let (mut delayed, next) = self.find_delayed_of(&cx.disk, id, key, from.place);
        delayed.retain(|one| one.message <= from.last);
        for one in &delayed {
            self.queues[id].delayed.remove(*one, &mut cx.disk);
            if one.meta.returns > 0 {
                self.release_key(cx, id, one.message, one.meta);
            }
            self.drop_purged(cx, id, *one);
        }
        ((ready.len() + delayed.len()) as u64, next.map(|place| Bookmark { place, ..from }))
    }

    fn drop_purged(&mut self, cx: &mut Context, id: QueueId, Listed { message, meta, .. }: Listed) {
        cx.update_digest([id.0, message.0, meta.body_size.into()]);
        self.queues[id].forget_returns(message);
        self.contents.release(message, meta, &mut cx.disk);
    }
}
