//! Browsing and searching a queue's messages. None of this changes the machine.
//!
//! All of it reads the disk, where the changes that were last taken must have arrived.

use std::sync::Arc;

use warren_ids::MessageId;
use warren_message::Content;

use super::Machine;
use crate::apply::{Located, Locator};
use crate::browse::{
    Browse, Browsed, Cursor, DeadLetterCounts, Lookup, Matcher, MessageFilter, PAGE_BYTES, Page, Section,
};
use crate::command::{ChosenMessage, Spot};
use crate::contents::MessageMeta;
use crate::error::Error;
use crate::ids::{Caller, ChannelId, QueueId, RecordId};
use crate::queues::{Listed, Queue};
use crate::sessions::Held;
use crate::stream::Stream;

/// The messages that one query looks at. It may look at more if it goes by their ids, since it then reads few.
const SCANNED_MESSAGES: usize = 1000;
const SCANNED_BY_ID: usize = 4096;
/// A query ends once it has read this much.
const SCANNED_BYTES: u64 = 4 << 20;
/// Decoding headers takes longer than searching as many bytes of a body.
const HEADER_WEIGHT: u64 = 8;

/// A message that a query looks at.
struct Candidate {
    cursor: Cursor,
    located: Located,
    /// A stream's message comes with its offset and its content.
    from_stream: Option<(u64, Arc<Content>)>,
}

impl Candidate {
    fn listed(Listed { place, message, meta }: Listed, spot: Spot) -> Self {
        Self { cursor: Cursor::at(place), located: Located { message, meta, spot, holder: None }, from_stream: None }
    }

    fn held(held: Held) -> Self {
        let Held { holder, tag, meta } = held;
        let located = Located { message: holder.message, meta, spot: held.spot(), holder: Some(holder) };
        Self { cursor: cursor_on(holder.channel, tag), located, from_stream: None }
    }
}

fn cursor_on(channel: ChannelId, tag: u64) -> Cursor {
    Cursor { channel: channel.to_item(), place: tag.into() }
}

/// The messages from a cursor on, and where to go on once they have run out.
type Candidates<'a> = (Box<dyn Iterator<Item = Candidate> + 'a>, Option<Cursor>);

impl Machine {
    /// The next messages that pass the filter, as far as one query looks.
    pub fn browse(&self, browse: &Browse) -> Result<Page, Error> {
        self.scan(browse, PAGE_BYTES)
    }

    /// Counts the dead letters among those messages, by where and why they last died.
    pub fn count_dead_letters(&self, browse: &Browse) -> Result<DeadLetterCounts, Error> {
        self.scan(browse, u64::MAX).map(DeadLetterCounts::from)
    }

    /// Looks for a message among the ready, the delayed and the unacked ones at once.
    pub fn look_up(&self, vhost: &str, queue: &str, id: MessageId) -> Result<Lookup, Error> {
        let caller = Caller::nobody(self.catalog().vhost_named(vhost)?);
        let mut locator = Locator::of(self.state.topology.accessible_queue(caller, queue)?);
        Ok(match locator.find(&self.state, ChosenMessage { id, hint: None }) {
            Some(found) => Lookup::Found(Box::new(self.view_message(found, self.read_content(found), None))),
            None if locator.has_seen_all() => Lookup::Missing,
            None => Lookup::Unseen,
        })
    }

    fn scan(&self, browse: &Browse, page_bytes: u64) -> Result<Page, Error> {
        let Browse { vhost, queue: name, key, filter, .. } = browse;
        let caller = Caller::nobody(self.catalog().vhost_named(vhost)?);
        let id = match key {
            Some(_) => self.state.topology.keyed_queue(caller, name)?,
            None => self.state.topology.accessible_queue(caller, name)?,
        };
        let queue = &self.all_queues()[id];
        // Only ready messages are listed by their key. Any other's is known only from its content.
        let key = key.as_ref().filter(|_| browse.section != Section::Ready || !filter.ids.is_empty());
        let limit = match filter {
            _ if !filter.ids.is_empty() => SCANNED_BY_ID,
            _ if *filter == MessageFilter::default() && key.is_none() && browse.section != Section::Unacked => {
                browse.count.min(SCANNED_MESSAGES)
            }
            _ => SCANNED_MESSAGES,
        };
        let header_weight = if filter.headers.is_empty() && key.is_none() { 0 } else { HEADER_WEIGHT };
        let matcher = Matcher::new(filter);

        let (candidates, next) = self.candidates(id, browse, limit);
        let mut page = Page { next, ..Page::default() };
        let mut found_bytes = 0;
        let mut scanned_bytes = 0;
        for Candidate { cursor, located, from_stream } in candidates {
            let is_wanted = filter.admits_id(located.message);
            let is_too_large = is_wanted && found_bytes > 0 && found_bytes + located.meta.cost() > page_bytes;
            page.is_full = page.messages.len() == browse.count || is_too_large;
            if page.is_full || page.examined == limit as u64 || scanned_bytes > SCANNED_BYTES {
                page.next = Some(cursor);
                break;
            }
            page.examined += 1;
            if is_wanted || from_stream.is_some() {
                scanned_bytes += located.meta.cost() + header_weight * u64::from(located.meta.envelope_size);
            }
            if !is_wanted {
                continue;
            }
            let (offset, content) = from_stream.unzip();
            let content = content.unwrap_or_else(|| self.read_content(located));
            if matcher.admits(&content) && key.is_none_or(|key| queue.key_of(&content).as_ref() == Some(key)) {
                let message = self.view_message(located, content, offset);
                found_bytes += message.page_bytes();
                page.messages.push(message);
            }
        }
        Ok(page)
    }

    /// Lists one more than `limit` where it can, so that a query sees where the next begins.
    fn candidates(&self, id: QueueId, browse: &Browse, limit: usize) -> Candidates<'_> {
        let Browse { section, key, filter, from, .. } = browse;
        let queue = &self.all_queues()[id];
        let disk = &self.state.cx.disk;
        let from_number = u64::try_from(from.place).unwrap_or(u64::MAX);
        match (section, queue.stream()) {
            (Section::Ready, Some(stream)) => (Box::new(self.stream_candidates(stream, from_number)), None),
            (Section::Ready, None) if !filter.ids.is_empty() => self.ready_by_id(queue, filter, MessageId(from_number)),
            (Section::Ready, None) => {
                let listed = queue.browse_ready(disk, key.as_ref(), from.place, limit + 1);
                (Box::new(listed.into_iter().map(|one| Candidate::listed(one, Spot::Ready))), None)
            }
            (Section::Delayed, _) => {
                let listed = queue.browse_delayed(disk, from.place, limit + 1);
                (Box::new(listed.into_iter().map(|one| Candidate::listed(one, one.delayed_spot()))), None)
            }
            (Section::Unacked, _) => {
                let from = (ChannelId::from_item(from.channel), from_number);
                let (held, next) = self.state.sessions.list_held(disk, id, from, limit);
                (Box::new(held.into_iter().map(Candidate::held)), next.map(|(channel, tag)| cursor_on(channel, tag)))
            }
        }
    }

    /// Ready messages need no scan to be found by their ids. They come in the order of those.
    fn ready_by_id(&self, queue: &Queue, filter: &MessageFilter, from: MessageId) -> Candidates<'static> {
        let lookups = (SCANNED_BY_ID / queue.reads_to_find_ready() as usize).max(1);
        let find = |message: &MessageId| {
            let meta = queue.find_ready(&self.state.cx.disk, *message)?;
            Some(Candidate::listed(Listed { place: message.0.into(), message: *message, meta }, Spot::Ready))
        };
        let mut ids = filter.ids.range(from..);
        let found = Vec::from_iter(ids.by_ref().take(lookups).filter_map(find));
        (Box::new(found.into_iter()), ids.next().map(|next| Cursor::at(next.0.into())))
    }

    /// It reads a chunk at a time, as the messages are taken.
    fn stream_candidates<'a>(&'a self, stream: &'a Stream, mut from: u64) -> impl Iterator<Item = Candidate> + 'a {
        let next_batch = move || {
            let batch = stream.read_slowly(self.all_queues().contents(), &self.state.cx.disk, from);
            if batch.messages.is_empty() {
                return None;
            }
            from = batch.first + batch.messages.len() as u64;
            Some(batch.messages.into_iter().zip(batch.first..))
        };
        std::iter::from_fn(next_batch).flatten().map(|(message, offset)| {
            let meta = MessageMeta::new(&message.content, true, 0, None, message.at_ms);
            let listed = Listed { place: offset.into(), message: message.id, meta };
            Candidate { from_stream: Some((offset, message.content)), ..Candidate::listed(listed, Spot::Ready) }
        })
    }

    fn read_content(&self, Located { message, meta, .. }: Located) -> Arc<Content> {
        self.all_queues().contents().read(message, meta, &self.state.cx.disk)
    }

    fn view_message(&self, located: Located, content: Arc<Content>, offset: Option<u64>) -> Browsed {
        let Located { message, meta, spot, holder } = located;
        Browsed {
            id: message,
            content,
            returns: meta.returns,
            enqueued_at_ms: meta.enqueued_at_ms,
            persistent: meta.persistent,
            spot,
            offset,
            holder: holder.map(|holder| self.session_views().view_holder(holder)),
        }
    }
}
