//! Who publishes most to a queue: a table of a few rows, however many publish.
//!
//! Each connection has a row of its own until the table needs the room. Its count then goes into a sum with others of
//! its user and host, so that a flood from many short connections shows too.

use std::cmp::Reverse;
use std::sync::Arc;

use warren_format::{convert, state};
use warren_ids::{ConnectionId, Name, UserName};

use super::{Queue, Queues};
use crate::ids::QueueId;
use crate::limits::TOP_PUBLISHERS;
use crate::traffic::Count;

/// The fastest so many keep their rows. The other rows go to the latest publishers, which gives a new and fast one the
/// time to catch up.
const PROTECTED: usize = TOP_PUBLISHERS / 2;

/// What is still known of a publisher once its connection has closed.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct PublisherOrigin {
    pub user: UserName,
    pub by_token: bool,
    pub host: Option<Name>,
    pub client_name: Option<Name>,
}

/// One connection that publishes, or with none a sum of several.
#[derive(Clone)]
pub(crate) struct Publisher {
    pub connection: Option<ConnectionId>,
    pub origin: Arc<PublisherOrigin>,
}

/// A row of the table.
#[derive(Clone)]
pub(crate) struct CountedPublisher {
    pub publisher: Publisher,
    pub published: Count,
    pub last_at_ms: u64,
}

/// A queue's table, in the order in which the rows were last counted in.
#[derive(Default)]
pub(crate) struct TopPublishers {
    /// It is apart from the rest, so that a queue with one publisher allocates nothing and follows no pointer.
    latest: Option<CountedPublisher>,
    earlier: Vec<CountedPublisher>,
}

convert! {
    struct PublisherOrigin as state::PublisherOrigin { user, by_token, host, client_name }
    struct Publisher as state::Publisher { connection, origin }
    struct CountedPublisher as state::CountedPublisher { publisher, published, last_at_ms }
    struct TopPublishers as state::TopPublishers { latest, earlier }
}

impl PublisherOrigin {
    fn has_user_and_host_of(&self, other: &Self) -> bool {
        self.user == other.user && self.by_token == other.by_token && self.host == other.host
    }
}

impl Publisher {
    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        self.connection == other.connection && (self.connection.is_some() || self.origin == other.origin)
    }
}

impl CountedPublisher {
    #[inline]
    fn count(&mut self, now_ms: u64) {
        self.published.add(1, now_ms);
        self.last_at_ms = now_ms;
    }

    /// Becomes the sum of itself and a row of the same user and host. That has a name only if both had the same.
    pub fn absorb(&mut self, other: &Self) {
        self.publisher.connection = None;
        let origin = &mut self.publisher.origin;
        if origin.client_name.is_some() && origin.client_name != other.publisher.origin.client_name {
            Arc::make_mut(origin).client_name = None;
        }
        self.published.merge(other.published);
        self.last_at_ms = self.last_at_ms.max(other.last_at_ms);
    }
}

impl TopPublishers {
    pub fn iter(&self) -> impl Iterator<Item = &CountedPublisher> {
        self.latest.iter().chain(&self.earlier)
    }

    #[inline]
    fn count(&mut self, publisher: &Publisher, now_ms: u64) {
        match &mut self.latest {
            Some(latest) if latest.publisher.is(publisher) => latest.count(now_ms),
            _ => self.count_other(publisher, now_ms),
        }
    }

    fn count_other(&mut self, publisher: &Publisher, now_ms: u64) {
        let known = self.earlier.iter().position(|row| row.publisher.is(publisher));
        let mut row = match known {
            Some(index) => self.earlier.remove(index),
            None => CountedPublisher { publisher: publisher.clone(), published: Count::default(), last_at_ms: 0 },
        };
        row.count(now_ms);
        if let Some(previous) = self.latest.replace(row) {
            self.earlier.insert(0, previous);
        }
        if self.earlier.len() >= TOP_PUBLISHERS {
            self.free_row(now_ms);
        }
    }

    /// Removes the row that has been idle for longest and is not protected, and keeps its count in a sum if it can.
    fn free_row(&mut self, now_ms: u64) {
        let rows = &mut self.earlier;
        let recent: [u64; TOP_PUBLISHERS] = std::array::from_fn(|index| rows[index].published.recent(now_ms));
        let mut ranks: [usize; TOP_PUBLISHERS] = std::array::from_fn(|index| index);
        ranks.sort_unstable_by_key(|index| (Reverse(recent[*index]), *index));
        let (protected, others) = ranks.split_at(PROTECTED);
        let Some(&last) = others.iter().max() else { return };
        let leaving = &rows[last].publisher.origin;
        // A sum is better than a row that would have to become one, and the same name is better than none.
        let fitness = |index: usize| {
            let Publisher { connection, origin } = &rows[index].publisher;
            let is_sum = connection.is_none();
            let has_same_name = origin.client_name == leaving.client_name;
            let may_take =
                if is_sum { has_same_name || origin.client_name.is_none() } else { !protected.contains(&index) };
            (may_take && origin.has_user_and_host_of(leaving)).then_some((has_same_name, is_sum, index))
        };
        let candidates = (0..TOP_PUBLISHERS).filter(|index| *index != last && recent[last] > 0);
        if let Some((.., heir)) = candidates.filter_map(fitness).max()
            && let Ok([sum, leaving]) = rows.get_disjoint_mut([heir, last])
        {
            sum.absorb(leaving);
            rows.remove(last);
            rows[..=heir - usize::from(heir > last)].rotate_right(1);
        } else {
            rows.remove(last);
        }
    }
}

impl Queue {
    pub(crate) fn publishers(&self) -> &TopPublishers {
        &self.publishers
    }
}

impl Queues {
    /// Counts a client's message to a queue, whether or not that has taken it. It returns the queue, which saves a
    /// wide fanout a second look-up of each.
    #[inline]
    pub(crate) fn count_publisher(&mut self, id: QueueId, publisher: Option<&Publisher>, now_ms: u64) -> &Queue {
        let queue = &mut self.queues[id];
        if let Some(publisher) = publisher {
            queue.publishers.count(publisher, now_ms);
        }
        queue
    }
}
