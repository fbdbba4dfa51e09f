//! Looking at a queue's messages and leaving them as they are: what is asked, and what is found.

mod filter;

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_format::{convert, read};
use warren_ids::{MessageId, Name, QueueName, VhostName};
use warren_message::{Content, DeathReason};

pub(crate) use filter::Matcher;
pub use filter::MessageFilter;

use crate::command::Spot;
use crate::limits;
use crate::view::HolderView;

/// Under the 4 MiB that gRPC clients take by default. A larger message has a page to itself.
pub const PAGE_BYTES: u64 = 3 << 20;

/// The part of a queue to browse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Section {
    /// In the order in which they would be delivered. For a stream, all that it retains.
    #[default]
    Ready,
    /// In the order in which they come due.
    Delayed,
    /// One channel after another, and on each the oldest delivery first.
    Unacked,
}

/// One query for a queue's messages. It looks at a bounded number of messages and bytes, whatever its filter.
#[derive(Clone, Debug)]
pub struct Browse {
    pub vhost: VhostName,
    pub queue: QueueName,
    pub section: Section,
    /// Only the messages of this key.
    pub key: Option<Name>,
    pub filter: MessageFilter,
    pub from: Cursor,
    pub count: usize,
}

impl Browse {
    /// Asks for as many of the first ready messages as one query gives.
    pub fn new(vhost: &str, queue: &str) -> Self {
        Self {
            vhost: vhost.into(),
            queue: queue.into(),
            section: Section::Ready,
            key: None,
            filter: MessageFilter::default(),
            from: Cursor::default(),
            count: usize::MAX,
        }
    }
}

/// Where a browse goes on. It stays valid however the queue changes, and the default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// Zero, except among unacked messages.
    pub channel: u128,
    /// In a stream it is an offset.
    pub place: u128,
}

impl Cursor {
    pub fn at(place: u128) -> Self {
        Self { channel: 0, place }
    }
}

/// A message that was looked at, and left where it was.
#[derive(Clone, Debug)]
pub struct Browsed {
    pub id: MessageId,
    pub content: Arc<Content>,
    /// How often it has come back from a consumer.
    pub returns: u32,
    pub enqueued_at_ms: u64,
    /// Whether it was published as persistent, which over gRPC its properties need not say.
    pub persistent: bool,
    pub spot: Spot,
    /// Its place in a stream.
    pub offset: Option<u64>,
    /// Set if it is unacked.
    pub holder: Option<HolderView>,
}

impl Browsed {
    pub fn section(&self) -> Section {
        match self.spot {
            Spot::Ready => Section::Ready,
            Spot::Delayed { .. } => Section::Delayed,
            Spot::Held { .. } => Section::Unacked,
        }
    }

    pub fn due_at_ms(&self) -> Option<u64> {
        if let Spot::Delayed { due_ms } = self.spot { Some(due_ms) } else { None }
    }

    /// How often it has been delivered, counting the delivery that is unacked now.
    pub fn deliveries(&self) -> u64 {
        u64::from(self.returns) + u64::from(self.holder.is_some())
    }

    /// What it counts against [`PAGE_BYTES`].
    pub fn page_bytes(&self) -> u64 {
        let connection = self.holder.as_ref().and_then(|holder| holder.connection.as_ref());
        let holder_bytes = connection.map_or(0, |connection| connection.client.properties.len());
        (self.content.body.len() + self.content.envelope_size() + holder_bytes) as u64 + limits::DELIVERY_OVERHEAD_BYTES
    }
}

/// What one query has found. With a filter or a key, or among unacked messages, it may be empty and yet have a next.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub messages: Vec<Browsed>,
    pub next: Option<Cursor>,
    /// How many messages were looked at for it.
    pub examined: u64,
    /// It has no room for the message at `next`.
    pub is_full: bool,
}

/// The result of one look for a message, in all states at once.
#[derive(Clone, Debug)]
pub enum Lookup {
    Found(Box<Browsed>),
    /// The queue does not have it.
    Missing,
    /// It was not found, but there is more than one query looks through.
    Unseen,
}

/// The messages that last died in one queue for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterGroup {
    pub queue: QueueName,
    pub reason: DeathReason,
    pub messages: u64,
    /// When the first and the last of them came to the queue in which they are now.
    pub oldest_ms: u64,
    pub newest_ms: u64,
}

impl DeadLetterGroup {
    /// What tells it from other groups.
    pub fn key(&self) -> (QueueName, &'static str) {
        (self.queue.clone(), self.reason.name())
    }

    /// Adds more messages of the same group.
    pub fn merge(&mut self, more: &Self) {
        self.messages += more.messages;
        self.oldest_ms = self.oldest_ms.min(more.oldest_ms);
        self.newest_ms = self.newest_ms.max(more.newest_ms);
    }
}

/// The dead letters among the messages that one query has looked at.
#[derive(Clone, Debug)]
pub struct DeadLetterCounts {
    pub groups: Vec<DeadLetterGroup>,
    pub examined: u64,
    pub next: Option<Cursor>,
}

impl From<Page> for DeadLetterCounts {
    fn from(page: Page) -> Self {
        let mut groups = BTreeMap::<_, DeadLetterGroup>::new();
        for message in &page.messages {
            let Some(death) = message.content.last_death() else { continue };
            let one = DeadLetterGroup {
                queue: death.queue.clone(),
                reason: death.reason,
                messages: 1,
                oldest_ms: message.enqueued_at_ms,
                newest_ms: message.enqueued_at_ms,
            };
            groups.entry(one.key()).and_modify(|group| group.merge(&one)).or_insert(one);
        }
        Self { groups: groups.into_values().collect(), examined: page.examined, next: page.next }
    }
}

convert! {
    enum Section as read::Section { Ready, Delayed, Unacked }
    struct Browse as read::Browse { vhost, queue, section, key, filter, from, count }
    struct MessageFilter as read::MessageFilter { ids, contains, headers, death_reason, death_queue }
    struct Cursor as read::Cursor { channel, place }
    struct Browsed as read::Browsed { id, content, returns, enqueued_at_ms, persistent, spot, offset, holder }
    struct Page as read::BrowsedPage { messages, next, examined, is_full }
    enum Lookup as read::Lookup { Found(message), Missing, Unseen }
    struct DeadLetterGroup as read::DeadLetterGroup { queue, reason, messages, oldest_ms, newest_ms }
    struct DeadLetterCounts as read::DeadLetterCounts { groups, examined, next }
}
