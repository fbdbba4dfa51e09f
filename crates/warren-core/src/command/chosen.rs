//! Requests about messages that an operator has chosen by their ids.

use warren_ids::{Epoch, MessageId, QueueName, Serial};

/// Does one thing to some messages of a queue, whether each is ready, delayed or held by a consumer.
#[derive(Clone, Debug)]
pub struct HandleMessages {
    pub queue: QueueName,
    pub action: MessageAction,
    pub messages: Vec<ChosenMessage>,
}

/// What is done to a chosen message. A consumer that held it may still settle its tag, which then does nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessageAction {
    Delete,
    /// Makes a held message ready at once. That counts as a return, but no delivery limit ends the message for it.
    Requeue,
    /// As if a consumer had rejected it, but one that would reach no queue is left.
    DeadLetter,
    /// To this queue, or else to the one in which it last died.
    Move(Option<QueueName>),
}

/// A message, and where a search outside the log has seen it. The machine checks that, so it may be out of date.
#[derive(Clone, Copy, Debug)]
pub struct ChosenMessage {
    pub id: MessageId,
    pub hint: Option<Spot>,
}

/// Where a queue's message is. With the message's id, this finds it without a scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spot {
    Ready,
    Delayed { due_ms: u64 },
    Held { epoch: Epoch, channel: Serial, tag: u64 },
}
