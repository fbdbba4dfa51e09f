//! Deleting, taking back and moving messages by their ids, whether they are ready, delayed or held by a consumer.
//!
//! The machine finds most by itself. For the rest, a search outside the log says where they are.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;
use warren_core::command::{ChosenMessage, HandleMessages, MessageAction};
use warren_core::effect::{Fate, Handled};
use warren_core::{Error, ErrorKind, MessageId, QueueName, VhostName, limits, operation};

use super::Admin;
use super::browsing::{SEARCH_BY_ID_TIME, no_message};
use crate::CallSession;

/// How often a message is searched for again, when it has moved between the search and the entry.
const SEARCHES: usize = 5;

/// Where a message goes that is taken from its consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TakeBack {
    /// To its old place in its queue, at once. One that no consumer holds is left.
    Requeue,
    /// To the queue's dead-letter exchange, as `rejected`. So does one that is ready or delayed.
    DeadLetter,
}

/// What has become of some chosen messages. Each is in one of the three lists.
#[derive(Debug, Default)]
pub struct ChosenReport {
    pub done: Vec<MessageId>,
    /// The queue does not have these, as when a call is repeated.
    pub missing: Vec<MessageId>,
    /// These are still in the queue, or may be.
    pub left: Vec<MessageId>,
    /// Why the first of those was left.
    pub reason: Option<Error>,
}

impl ChosenReport {
    /// Makes it an error if any message was left or is missing, for a call about one message.
    pub fn into_result(self, vhost: &VhostName, queue: &QueueName) -> Result<(), Error> {
        let missing = self.missing.first().map(|id| no_message(vhost, queue, *id));
        self.reason.or(missing).map_or(Ok(()), Err)
    }

    fn leave(&mut self, messages: &[ChosenMessage], reason: Error) {
        self.left.extend(messages.iter().map(|message| message.id));
        self.reason.get_or_insert(reason);
    }
}

pub(super) fn check_chosen(ids: &[MessageId]) -> Result<(), Error> {
    if ids.len() > limits::CHOSEN_MESSAGES {
        return Err(ErrorKind::Invalid.because(format!("ids: may be at most {}", limits::CHOSEN_MESSAGES)));
    }
    Ok(())
}

impl Admin {
    /// Drops messages. It takes the right to read the queue, as a purge does.
    pub async fn delete_messages(
        &self,
        vhost: &VhostName,
        queue: QueueName,
        ids: Vec<MessageId>,
    ) -> Result<ChosenReport, Error> {
        self.handle_messages(vhost, queue, MessageAction::Delete, ids).await
    }

    /// Takes messages from the consumers that hold them, whose later acks or nacks of them do nothing.
    pub async fn take_back_messages(
        &self,
        vhost: &VhostName,
        queue: QueueName,
        ids: Vec<MessageId>,
        to: TakeBack,
    ) -> Result<ChosenReport, Error> {
        let action = match to {
            TakeBack::Requeue => MessageAction::Requeue,
            TakeBack::DeadLetter => MessageAction::DeadLetter,
        };
        self.handle_messages(vhost, queue, action, ids).await
    }

    /// Like a redrive of chosen messages, but it also moves those that are delayed or held. All arrive as ready.
    pub async fn move_messages(
        &self,
        vhost: &VhostName,
        queue: QueueName,
        ids: Vec<MessageId>,
        destination: Option<QueueName>,
    ) -> Result<ChosenReport, Error> {
        self.handle_messages(vhost, queue, MessageAction::Move(destination), ids).await
    }

    async fn handle_messages(
        &self,
        vhost: &VhostName,
        queue: QueueName,
        action: MessageAction,
        mut ids: Vec<MessageId>,
    ) -> Result<ChosenReport, Error> {
        check_chosen(&ids)?;
        // A message that is named twice must not be taken back twice.
        let mut seen = BTreeSet::new();
        ids.retain(|id| seen.insert(*id));
        let mut session = self.session(vhost).await?;
        let deadline = Instant::now() + SEARCH_BY_ID_TIME;
        let mut report = ChosenReport::default();
        let chosen = Vec::from_iter(ids.into_iter().map(|id| ChosenMessage { id, hint: None }));
        let mut unseen = submit(&mut session, &queue, &action, &chosen, &mut report).await?;
        for _ in 0..SEARCHES {
            if unseen.is_empty() {
                return Ok(report);
            }
            if let Err(reason) = self.find_hints(vhost, &queue, &mut unseen, deadline).await {
                report.leave(&unseen, reason);
                return Ok(report);
            }
            // Those that the search has missed are tried again too, since a message that moves may pass it by.
            unseen = submit(&mut session, &queue, &action, &unseen, &mut report).await?;
            report.missing.extend(unseen.extract_if(.., |message| message.hint.is_none()).map(|message| message.id));
        }
        if let Some(first) = unseen.first() {
            let text = format!("message {} moves too quickly to be caught: pause the queue, and try again", first.id);
            report.leave(&unseen, ErrorKind::Conflict.because(text));
        }
        Ok(report)
    }

    /// Searches the queue, and gives each message a new hint, or none if it was not found.
    async fn find_hints(
        &self,
        vhost: &VhostName,
        queue: &QueueName,
        messages: &mut [ChosenMessage],
        deadline: Instant,
    ) -> Result<(), Error> {
        let mut search = self.search_by_id(vhost, queue, Vec::from_iter(messages.iter().map(|one| one.id)), deadline);
        let mut spots = BTreeMap::new();
        while let Some(found) = search.next().await? {
            spots.extend(found.iter().map(|message| (message.id, message.spot)));
        }
        for message in messages {
            message.hint = spots.get(&message.id).copied();
        }
        Ok(())
    }
}

/// Has the machine handle the messages, a batch at a time. Returns those that it has not seen.
async fn submit(
    session: &mut CallSession,
    queue: &QueueName,
    action: &MessageAction,
    mut messages: &[ChosenMessage],
    report: &mut ChosenReport,
) -> Result<Vec<ChosenMessage>, Error> {
    let mut unseen = Vec::new();
    while !messages.is_empty() {
        let batch = messages[..messages.len().min(limits::CHOSEN_AT_ONCE)].to_vec();
        let request = HandleMessages { queue: queue.clone(), action: action.clone(), messages: batch };
        let Handled { fates, reason } = session.call(operation::handle_messages(request)).await?;
        for (message, fate) in messages.iter().zip(&fates) {
            match fate {
                Fate::Done => report.done.push(message.id),
                Fate::Left => report.left.push(message.id),
                Fate::Missing => report.missing.push(message.id),
                Fate::Unseen => unseen.push(*message),
            }
        }
        report.reason = report.reason.take().or(reason);
        messages = &messages[fates.len()..];
    }
    Ok(unseen)
}
