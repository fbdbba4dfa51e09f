//! Searches of a queue's messages, and what is done to chosen ones, to and from the broker's types.

use bytes::Bytes;
use tonic::Status;
use warren_broker::admin::{BrowseOptions, BrowsedPage, ChosenReport, DeadLetterGroups, LoadReport};
use warren_core::browse::{self, Browsed, Section};
use warren_core::message::DeathReason;
use warren_core::{MessageId, Name};
use warren_proto::{
    BrowseQueueResponse, BrowsedMessage, ChosenMessages, CountDeadLettersResponse, DeadLetterGroup,
    LoadMessagesResponse, MessageFilter,
};

use super::keys::holder_to;
use super::page;
use crate::caller::status;
use crate::convert::{invalid, message_to, name, optional_name, time_to};

/// The fields by which a request says which messages it is about.
#[derive(Default)]
pub struct Selection {
    pub delayed: bool,
    pub unacked: bool,
    pub key: Option<String>,
    pub filter: Option<MessageFilter>,
    pub page_size: u32,
    pub page_token: String,
}

impl Selection {
    pub fn options(self) -> Result<BrowseOptions, Status> {
        let section = match (self.delayed, self.unacked) {
            (false, false) => Section::Ready,
            (true, false) => Section::Delayed,
            (false, true) => Section::Unacked,
            (true, true) => return Err(invalid("unacked", "cannot be combined with delayed")),
        };
        Ok(BrowseOptions {
            section,
            key: self.key.map(|key| name::<Name>("key", &key)).transpose()?,
            filter: filter_from(self.filter.unwrap_or_default())?,
            count: page::size(self.page_size),
            page_token: self.page_token,
        })
    }
}

fn filter_from(filter: MessageFilter) -> Result<browse::MessageFilter, Status> {
    let unknown = || invalid("filter.death_reason", "must be one of rejected, expired, maxlen, delivery_limit");
    Ok(browse::MessageFilter {
        ids: filter.ids.into_iter().map(MessageId).collect(),
        contains: filter.contains,
        headers: filter.headers.into_iter().map(|header| (Bytes::from(header.name), header.value)).collect(),
        death_reason: match filter.death_reason.as_str() {
            "" => None,
            reason => Some(DeathReason::named(reason).ok_or_else(unknown)?),
        },
        death_queue: optional_name("filter.death_queue", &filter.death_queue)?,
    })
}

/// No ids is an error, so that nobody takes it for all, as it is in a redrive.
pub fn ids_from(ids: Vec<u64>) -> Result<Vec<MessageId>, Status> {
    if ids.is_empty() { Err(invalid("ids", "is required")) } else { Ok(ids.into_iter().map(MessageId).collect()) }
}

pub fn browsed_to(browsed: &Browsed) -> BrowsedMessage {
    BrowsedMessage {
        id: browsed.id.0,
        message: message_to(&browsed.content, browsed.content.encoded_amqp091_properties(None)),
        redelivered: browsed.returns > 0,
        enqueue_time: Some(time_to(browsed.enqueued_at_ms)),
        due_time: browsed.due_at_ms().map(time_to),
        offset: browsed.offset,
        holder: browsed.holder.as_ref().map(holder_to),
        deliveries: browsed.deliveries(),
    }
}

pub fn browsed_page_to(page: BrowsedPage) -> BrowseQueueResponse {
    BrowseQueueResponse {
        messages: page.messages.iter().map(browsed_to).collect(),
        next_page_token: page.next_page_token.unwrap_or_default(),
        examined: Some(page.examined),
    }
}

pub fn chosen_to(report: ChosenReport) -> ChosenMessages {
    let numbers = |ids: Vec<MessageId>| ids.into_iter().map(|id| id.0).collect();
    ChosenMessages {
        done: numbers(report.done),
        missing: numbers(report.missing),
        left: numbers(report.left),
        reason: report.reason.map(|reason| reason.to_string()).unwrap_or_default(),
    }
}

pub fn dead_letters_to(counted: DeadLetterGroups) -> CountDeadLettersResponse {
    let group_to = |group: browse::DeadLetterGroup| DeadLetterGroup {
        queue: group.queue.to_string(),
        reason: group.reason.name().into(),
        messages: group.messages,
        oldest_time: Some(time_to(group.oldest_ms)),
        newest_time: Some(time_to(group.newest_ms)),
    };
    CountDeadLettersResponse {
        groups: counted.groups.into_iter().map(group_to).collect(),
        ungrouped: counted.ungrouped,
        examined: counted.examined,
        next_page_token: counted.next_page_token.unwrap_or_default(),
    }
}

pub fn load_to(report: LoadReport) -> LoadMessagesResponse {
    let failure = report.failure.map_or_else(|| Status::ok(""), status);
    LoadMessagesResponse {
        loaded: report.loaded,
        duplicates: report.duplicates,
        refused_lines: report.refused_lines,
        failure: failure.message().into(),
        failure_code: failure.code().into(),
    }
}
