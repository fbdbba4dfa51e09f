//! Which messages a search wants.

use std::collections::BTreeSet;

use bytes::Bytes;
use memchr::memmem::Finder;
use warren_ids::{MessageId, QueueName};
use warren_message::{Content, DeathReason, Value};

use crate::error::{Error, ErrorKind};
use crate::limits;

/// The conditions that a message must all meet. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MessageFilter {
    /// It is one of these. Empty means any.
    pub ids: BTreeSet<MessageId>,
    /// Its body has these very bytes, so letter case counts.
    pub contains: Bytes,
    /// It has each of these headers, as an AMQP 0-9-1 consumer would see them, and each value has this text.
    pub headers: Vec<(Bytes, Bytes)>,
    /// It last died for this reason.
    pub death_reason: Option<DeathReason>,
    /// It last died in this queue.
    pub death_queue: Option<QueueName>,
}

impl MessageFilter {
    /// Checks its size.
    pub fn check(&self) -> Result<(), Error> {
        let at_most = |field: &str, size: usize, limit: usize, unit: &str| {
            if size <= limit {
                return Ok(());
            }
            Err(ErrorKind::Invalid.because(format!("{field}: has {size} {unit}, and may have at most {limit}")))
        };
        at_most("ids", self.ids.len(), limits::CHOSEN_MESSAGES, "ids")?;
        at_most("contains", self.contains.len(), limits::SEARCH_TEXT_BYTES, "bytes")?;
        at_most("the header filter", self.headers.len(), limits::SEARCH_HEADERS, "headers")?;
        for (name, text) in &self.headers {
            at_most("a header's name", name.len(), limits::NAME_BYTES, "bytes")?;
            at_most("a header's value", text.len(), limits::SEARCH_TEXT_BYTES, "bytes")?;
        }
        at_most("the origin queue", self.death_queue.as_ref().map_or(0, |name| name.len()), limits::NAME_BYTES, "bytes")
    }

    pub(crate) fn admits_id(&self, id: MessageId) -> bool {
        self.ids.is_empty() || self.ids.contains(&id)
    }
}

/// A filter that is ready to be tried on many contents.
pub(crate) struct Matcher<'a> {
    filter: &'a MessageFilter,
    finder: Finder<'a>,
}

impl<'a> Matcher<'a> {
    pub fn new(filter: &'a MessageFilter) -> Self {
        Self { filter, finder: Finder::new(&filter.contains[..]) }
    }

    /// An AMQP 1.0 body that is a value or a sequence is searched as it is encoded, which leaves its texts whole.
    pub fn admits(&self, content: &Content) -> bool {
        self.admits_death(content) && self.finder.find(&content.body).is_some() && self.admits_headers(content)
    }

    fn admits_death(&self, content: &Content) -> bool {
        let MessageFilter { death_reason, death_queue, .. } = self.filter;
        let death = content.last_death();
        death_reason.is_none_or(|reason| death.is_some_and(|death| death.reason == reason))
            && death_queue.as_ref().is_none_or(|queue| death.is_some_and(|death| death.queue == *queue))
    }

    fn admits_headers(&self, content: &Content) -> bool {
        if self.filter.headers.is_empty() {
            return true;
        }
        let headers = content.amqp091_properties().headers.unwrap_or_default();
        self.filter.headers.iter().all(|(name, text)| headers.get(name).is_some_and(|value| has_text(value, text)))
    }
}

/// A list has a text if one of its items has. A table and a decimal have none.
fn has_text(value: &Value, text: &[u8]) -> bool {
    match value {
        Value::String(bytes) | Value::Binary(bytes) => bytes[..] == *text,
        Value::Void => text == b"null",
        Value::U64(number) | Value::Timestamp(number) => number.to_string().as_bytes() == text,
        Value::F32(number) => number.to_string().as_bytes() == text,
        Value::Array(items) => items.iter().any(|item| has_text(item, text)),
        Value::Table(_) | Value::Decimal { .. } => false,
        other => other.to_string().as_bytes() == text,
    }
}
