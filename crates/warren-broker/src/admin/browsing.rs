//! Browsing and searching a queue's messages. It takes the right to read the queue, and changes nothing.
//!
//! A reader of the queue also sees who holds its unacked messages, as far as a list of its consumers would show.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;
use warren_core::browse::{Browse, Browsed, DeadLetterGroup, Lookup, MessageFilter, PAGE_BYTES, Section};
use warren_core::spec::Right;
use warren_core::{Error, ErrorKind, MessageId, Name, QueueName, Resource, ResourceKind, VhostName};

use super::Admin;
use super::tokens::{CALL_TIME, cursor_of, page_token_of};
use crate::reads::MessageReader;

/// The most messages on one page.
pub const BROWSED_MESSAGES: usize = 1000;
/// The most groups of dead letters that one call gives.
pub const DEAD_LETTER_GROUPS: usize = 1000;
/// How long a call that has no token may search for messages by their ids.
pub(super) const SEARCH_BY_ID_TIME: Duration = Duration::from_secs(20);

/// Which of a queue's messages a call is about.
#[derive(Clone, Debug)]
pub struct BrowseOptions {
    pub section: Section,
    /// Only the messages of this key.
    pub key: Option<Name>,
    pub filter: MessageFilter,
    /// The most messages to give. More than [`BROWSED_MESSAGES`] count as that many.
    pub count: usize,
    /// From an earlier call with the same section, key and filter. Empty means the start.
    pub page_token: String,
}

impl Default for BrowseOptions {
    fn default() -> Self {
        Self {
            section: Section::Ready,
            key: None,
            filter: MessageFilter::default(),
            count: BROWSED_MESSAGES,
            page_token: String::new(),
        }
    }
}

/// Some of a queue's messages. Only the lack of a token says that there are no more: a search may have found none yet.
#[derive(Default)]
pub struct BrowsedPage {
    pub messages: Vec<Browsed>,
    /// How many messages this call has looked at.
    pub examined: u64,
    pub next_page_token: Option<String>,
}

/// The dead letters among the messages that one call has looked at. The counts of later calls add to these.
#[derive(Default)]
pub struct DeadLetterGroups {
    /// The largest first.
    pub groups: Vec<DeadLetterGroup>,
    /// The dead letters that are in none of them, because there are [`DEAD_LETTER_GROUPS`] already.
    pub ungrouped: u64,
    /// With the messages that are no dead letters.
    pub examined: u64,
    pub next_page_token: Option<String>,
}

/// A search of a queue for some messages, through one section after another.
pub(super) struct SearchById {
    reader: MessageReader,
    browse: Browse,
    sections_left: &'static [Section],
    deadline: Instant,
}

impl SearchById {
    /// In the order in which a message that comes back passes through them.
    const SECTIONS: [Section; 3] = [Section::Unacked, Section::Delayed, Section::Ready];

    /// The next messages that it has found, which may be none. `None` once it has looked everywhere, or found all.
    pub async fn next(&mut self) -> Result<Option<Vec<Browsed>>, Error> {
        let Some(&section) = self.sections_left.first().filter(|_| !self.browse.filter.ids.is_empty()) else {
            return Ok(None);
        };
        if Instant::now() > self.deadline {
            let queue = Resource::queue(&self.browse.vhost, &self.browse.queue);
            let seconds = SEARCH_BY_ID_TIME.as_secs();
            return Err(ErrorKind::Exhausted.because(format!("{queue} is too long to search by id within {seconds} s")));
        }
        self.browse.section = section;
        let page = self.reader.browse(&self.browse).await?;
        for message in &page.messages {
            self.browse.filter.ids.remove(&message.id);
        }
        self.browse.from = page.next.unwrap_or_default();
        if page.next.is_none() {
            self.sections_left = &self.sections_left[1..];
        }
        Ok(Some(page.messages))
    }
}

impl Admin {
    pub(super) fn check_may_read(&self, vhost: &VhostName, queue: &QueueName) -> Result<(), Error> {
        self.broker.check_access(&self.login, vhost, &[])?;
        self.broker.permission_cache(&self.login, vhost.clone()).check(Right::Read, ResourceKind::Queue, queue)
    }

    /// Checks the caller and the options, and makes the first query of them.
    fn first_query(&self, vhost: &VhostName, queue: QueueName, options: BrowseOptions) -> Result<Browse, Error> {
        self.check_may_read(vhost, &queue)?;
        let BrowseOptions { section, key, filter, count, page_token } = options;
        filter.check()?;
        let from = cursor_of(&page_token)?;
        Ok(Browse { vhost: vhost.clone(), queue, section, key, filter, from, count: count.min(BROWSED_MESSAGES) })
    }

    /// Reads a page of a queue's messages. It searches for about a second, and then gives what it has found.
    pub async fn browse(
        &self,
        vhost: &VhostName,
        queue: QueueName,
        options: BrowseOptions,
    ) -> Result<BrowsedPage, Error> {
        let mut browse = self.first_query(vhost, queue, options)?;
        let mut reader = self.broker.message_reader(vhost);
        let began = Instant::now();
        let mut page = BrowsedPage::default();
        let mut bytes = 0;
        let next = loop {
            let found = reader.browse(&browse).await?;
            bytes += found.messages.iter().map(Browsed::page_bytes).sum::<u64>();
            if bytes > PAGE_BYTES && !page.messages.is_empty() {
                break Some(browse.from);
            }
            browse.count = browse.count.saturating_sub(found.messages.len());
            page.messages.extend(found.messages);
            page.examined += found.examined;
            let is_done = found.is_full || browse.count == 0 || began.elapsed() > CALL_TIME;
            match found.next {
                Some(next) if !is_done => browse.from = next,
                next => break next,
            }
        };
        for message in &mut page.messages {
            self.hide_other_holder(message);
        }
        Ok(BrowsedPage { next_page_token: next.map(page_token_of), ..page })
    }

    /// Counts dead letters by why and where they last died, for about a second. The options' `count` has no say.
    pub async fn dead_letter_groups(
        &self,
        vhost: &VhostName,
        queue: QueueName,
        options: BrowseOptions,
    ) -> Result<DeadLetterGroups, Error> {
        let mut browse = Browse { count: usize::MAX, ..self.first_query(vhost, queue, options)? };
        let mut reader = self.broker.message_reader(vhost);
        let began = Instant::now();
        let mut counted = DeadLetterGroups::default();
        let mut groups = BTreeMap::<_, DeadLetterGroup>::new();
        let next = loop {
            let found = reader.count_dead_letters(&browse).await?;
            counted.examined += found.examined;
            for more in found.groups {
                if let Some(group) = groups.get_mut(&more.key()) {
                    group.merge(&more);
                } else if groups.len() < DEAD_LETTER_GROUPS {
                    groups.insert(more.key(), more);
                } else {
                    counted.ungrouped += more.messages;
                }
            }
            match found.next {
                Some(next) if began.elapsed() <= CALL_TIME => browse.from = next,
                next => break next,
            }
        };
        counted.groups.extend(groups.into_values());
        counted.groups.sort_by_key(|group| Reverse(group.messages));
        Ok(DeadLetterGroups { next_page_token: next.map(page_token_of), ..counted })
    }

    /// Finds one message, whether it is ready, delayed or unacked, and however quickly that changes.
    pub async fn message(&self, vhost: &VhostName, queue: QueueName, id: MessageId) -> Result<Browsed, Error> {
        self.check_may_read(vhost, &queue)?;
        let mut message = self.find_message(vhost, queue, id).await?;
        self.hide_other_holder(&mut message);
        Ok(message)
    }

    async fn find_message(&self, vhost: &VhostName, queue: QueueName, id: MessageId) -> Result<Browsed, Error> {
        let mut search = self.search_by_id(vhost, &queue, [id], Instant::now() + SEARCH_BY_ID_TIME);
        let mut has_looked_everywhere = false;
        loop {
            // A message that moves may pass the search by, and so is looked for between its steps.
            match search.reader.look_up(vhost, &queue, id).await? {
                Lookup::Found(message) => return Ok(*message),
                Lookup::Unseen if !has_looked_everywhere => {}
                Lookup::Unseen | Lookup::Missing => return Err(no_message(vhost, &queue, id)),
            }
            let found = search.next().await?;
            has_looked_everywhere = found.is_none();
            if let Some(message) = found.and_then(|mut found| found.pop()) {
                return Ok(message);
            }
        }
    }

    pub(super) fn search_by_id(
        &self,
        vhost: &VhostName,
        queue: &QueueName,
        ids: impl IntoIterator<Item = MessageId>,
        deadline: Instant,
    ) -> SearchById {
        let filter = MessageFilter { ids: ids.into_iter().collect(), ..MessageFilter::default() };
        SearchById {
            reader: self.broker.message_reader(vhost),
            browse: Browse { filter, ..Browse::new(vhost, queue) },
            sections_left: &SearchById::SECTIONS,
            deadline,
        }
    }
}

pub(super) fn no_message(vhost: &VhostName, queue: &QueueName, id: MessageId) -> Error {
    ErrorKind::NotFound.because(format!("no message {id} in {}", Resource::queue(vhost, queue)))
}
