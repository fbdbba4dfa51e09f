//! Requests that are paired with the type of their reply, so that no caller has to match on [`Reply`].

use warren_ids::{ExchangeName, Name, QueueName};

use crate::command::{Bookmark, Consume, HandleMessages, PurgeKey, QueueChange, Receipts, Redrive, Request};
use crate::effect::{Delivery, Handled, Redriven, Reply};
use crate::error::{Error, ErrorKind};
use crate::spec::{BindingSpec, DeleteConditions, ExchangeSpec, PurgeScope, QueueSpec};

/// A request whose reply is a `T`.
pub struct Operation<T> {
    pub request: Request,
    pub reader: ReplyReader<T>,
}

impl<T> Operation<T> {
    fn new(request: Request, read: fn(Reply) -> Option<T>) -> Self {
        Self { request, reader: ReplyReader(read) }
    }
}

/// Takes an operation's result out of its reply.
pub struct ReplyReader<T>(fn(Reply) -> Option<T>);

impl<T> ReplyReader<T> {
    /// Reads the reply. One that belongs to another kind of request is an internal error.
    pub fn read(self, reply: Reply) -> Result<T, Error> {
        (self.0)(reply).ok_or_else(|| ErrorKind::Internal.because("the reply does not fit the request"))
    }
}

/// A queue's name, with the numbers of its ready messages and its consumers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueStatus {
    pub name: QueueName,
    pub ready: u64,
    pub consumers: u64,
}

/// The message that [`get`] has taken, and the number that are still ready.
#[derive(Clone, Debug, PartialEq)]
pub struct Got {
    pub delivery: Delivery,
    pub remaining: u64,
}

/// Creates a queue, or checks that it exists as the spec has it.
pub fn declare_queue(spec: QueueSpec) -> Operation<QueueStatus> {
    Operation::new(Request::DeclareQueue(Box::new(spec)), read_queue_status)
}

/// Checks that a queue exists.
pub fn inspect_queue(queue: QueueName) -> Operation<QueueStatus> {
    Operation::new(Request::InspectQueue(queue), read_queue_status)
}

/// Changes a queue in place.
pub fn change_queue(change: QueueChange) -> Operation<()> {
    Operation::new(Request::ChangeQueue(Box::new(change)), read_done)
}

/// Drops a queue's messages, and returns their number.
pub fn purge_queue(queue: QueueName, scope: PurgeScope) -> Operation<u64> {
    let request = match scope {
        PurgeScope::ReadyAndDelayed => Request::PurgeQueue(queue),
        PurgeScope::OnlyDelayed => Request::PurgeDelayed(queue),
    };
    Operation::new(request, read_removed)
}

/// Deletes a queue, and returns the number of its ready and delayed messages.
pub fn delete_queue(queue: QueueName, conditions: DeleteConditions) -> Operation<u64> {
    let DeleteConditions { if_unused, if_empty } = conditions;
    Operation::new(Request::DeleteQueue { queue, if_unused, if_empty }, read_removed)
}

/// Gives the number of messages that the batch has dropped, and where to resume if there may be more.
pub fn purge_key(purge: PurgeKey) -> Operation<(u64, Option<Bookmark>)> {
    Operation::new(Request::PurgeKey(Box::new(purge)), |reply| match reply {
        Reply::Purged { removed, resume } => Some((removed, resume)),
        _ => None,
    })
}

/// Moves one batch of ready messages to another queue.
pub fn redrive(redrive: Redrive) -> Operation<Redriven> {
    Operation::new(Request::Redrive(Box::new(redrive)), |reply| match reply {
        Reply::Redriven(redriven) => Some(*redriven),
        _ => None,
    })
}

/// Deletes, requeues, dead-letters or moves the first of some chosen messages.
pub fn handle_messages(request: HandleMessages) -> Operation<Handled> {
    Operation::new(Request::HandleMessages(Box::new(request)), |reply| match reply {
        Reply::Handled(handled) => Some(*handled),
        _ => None,
    })
}

/// Stops a queue's deliveries, or lets them go on.
pub fn pause_queue(queue: QueueName, is_paused: bool) -> Operation<()> {
    Operation::new(Request::PauseQueue { queue, is_paused }, read_done)
}

/// Creates an exchange, or checks that it exists as the spec has it.
pub fn declare_exchange(spec: ExchangeSpec) -> Operation<()> {
    Operation::new(Request::DeclareExchange(Box::new(spec)), read_done)
}

/// Deletes an exchange.
pub fn delete_exchange(exchange: ExchangeName, conditions: DeleteConditions) -> Operation<()> {
    Operation::new(Request::DeleteExchange { exchange, if_unused: conditions.if_unused }, read_done)
}

/// Adds a binding.
pub fn bind(spec: BindingSpec) -> Operation<()> {
    Operation::new(Request::Bind(Box::new(spec)), read_done)
}

/// Removes a binding.
pub fn unbind(spec: BindingSpec) -> Operation<()> {
    Operation::new(Request::Unbind(Box::new(spec)), read_done)
}

/// Starts a consumer.
pub fn consume(consume: Consume) -> Operation<()> {
    Operation::new(Request::Consume(Box::new(consume)), |reply| {
        matches!(reply, Reply::Done | Reply::Reading(_)).then_some(())
    })
}

/// Stores the offset at which the reader of this name goes on in a stream, or with `None` deletes that position.
pub fn store_position(stream: QueueName, name: Name, offset: Option<u64>) -> Operation<()> {
    Operation::new(Request::StorePosition { stream, name, offset }, read_done)
}

/// Takes a queue's next message, if one is ready.
pub fn get(queue: QueueName, auto_ack: bool) -> Operation<Option<Got>> {
    Operation::new(Request::Get { queue, auto_ack }, |reply| match reply {
        Reply::Got { delivery, remaining } => Some(Some(Got { delivery, remaining })),
        Reply::Empty => Some(None),
        _ => None,
    })
}

/// Settles deliveries by their receipts, and returns the tags of those that named no unsettled delivery.
pub fn settle_by_receipt(receipts: Receipts) -> Operation<Vec<u64>> {
    Operation::new(Request::SettleByReceipt(Box::new(receipts)), |reply| match reply {
        Reply::Stale(tags) => Some(tags),
        _ => None,
    })
}

/// Waits until everything before it on the channel is done.
pub fn barrier() -> Operation<()> {
    Operation::new(Request::Barrier, read_done)
}

fn read_done(reply: Reply) -> Option<()> {
    matches!(reply, Reply::Done).then_some(())
}

fn read_queue_status(reply: Reply) -> Option<QueueStatus> {
    match reply {
        Reply::Queue { name, ready, consumers } => Some(QueueStatus { name, ready, consumers }),
        _ => None,
    }
}

fn read_removed(reply: Reply) -> Option<u64> {
    match reply {
        Reply::Removed(count) => Some(count),
        _ => None,
    }
}
