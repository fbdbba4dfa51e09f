//! Transactions, from version 2. A channel stages its settlements and publishes as they come, where nobody sees them.
//!
//! All that can fail is checked before the commit begins. From then on it is carried out to its end, whatever becomes
//! of the client or its node, and so is all or nothing however many entries that takes.
//!
//! A publish to very many queues is finished in the same way, as a transaction of its own.

use warren_format::{convert, state};
use warren_ids::ConnectionId;
use warren_kv::Keyspace;

use super::Sessions;
use crate::command::{Publish, Settle};
use crate::context::Context;
use crate::effect::Outcome;
use crate::error::{Cause, Error};
use crate::ids::{Caller, ChannelId, ExchangeId, QueueId, TransactionId};
use crate::limits;
use crate::storage::{Encoder, MemorySize, PagedQueue, Record, spaces};

/// What a channel has staged since its last commit or rollback.
pub(super) struct Transaction {
    channel: ChannelId,
    settles: PagedQueue<Settle>,
    publishes: PagedQueue<StagedPublish>,
    /// The places in queues that its messages were routed to.
    enqueues: u64,
    /// Whether a full queue has refused one of its messages, during the commit.
    has_refusal: bool,
    /// At most one message: that which is part sent, with the queues that have yet to get it.
    remainder: PagedQueue<StagedPublish>,
    /// It was made only for the remainder of a publish, and ends with that one's outcome in place of a reply.
    is_lone_publish: bool,
    /// Whether a queue has taken one of its messages, and not dropped it as a duplicate.
    is_taken: bool,
}

/// A message, with its route as of when it was published. As in RabbitMQ, it goes there even if that is unbound since.
pub(crate) struct StagedPublish {
    pub publish: Publish,
    pub queues: Vec<QueueId>,
    pub late: Vec<QueueId>,
    pub delay_ms: u64,
    /// The exchanges that delay it, and had no queue for it.
    pub unserved: Vec<ExchangeId>,
}

impl StagedPublish {
    /// The queues and exchanges that are to hold it.
    pub fn places(&self) -> usize {
        self.queues.len() + self.late.len() + self.unserved.len()
    }
}

convert! {
    struct Transaction as state::Transaction {
        channel, settles, publishes, enqueues, has_refusal, remainder, is_lone_publish, is_taken,
    }
    struct StagedPublish as state::StagedPublish { publish, queues, late, delay_ms, unserved }
}

impl Record for Transaction {
    const SPACE: Keyspace = spaces::TRANSACTIONS;

    fn store_paged_maps(&mut self, encoder: &mut Encoder) {
        self.settles.store(encoder);
        self.publishes.store(encoder);
        self.remainder.store(encoder);
    }
}

impl Transaction {
    fn new(cx: &mut Context, channel: ChannelId) -> Self {
        Self {
            channel,
            settles: PagedQueue::new(cx.new_keyspace()),
            publishes: PagedQueue::new(cx.new_keyspace()),
            enqueues: 0,
            has_refusal: false,
            remainder: PagedQueue::new(cx.new_keyspace()),
            is_lone_publish: false,
            is_taken: false,
        }
    }
}

impl MemorySize for Settle {}

impl MemorySize for StagedPublish {
    fn memory_bytes(&self) -> usize {
        2 * size_of::<Self>() + self.publish.size() + size_of::<QueueId>() * self.places()
    }
}

/// The next thing to do for a commit.
pub(crate) enum CommitStep {
    Settle(Settle),
    Publish(StagedPublish),
    Remainder(StagedPublish),
    /// The transaction is gone. The outcome is that of all its messages together.
    End {
        outcome: Outcome,
        is_lone_publish: bool,
    },
}

impl Sessions {
    fn open_transaction(&mut self, cx: &mut Context, channel: ChannelId) -> TransactionId {
        *self.channels[channel].transaction.get_or_insert_with(|| {
            let id = TransactionId(cx.ids.next());
            self.transactions.insert(id, Transaction::new(cx, channel));
            id
        })
    }

    /// Only its own channel can settle a tag, so one that is unacked now still is at the commit.
    pub(crate) fn stage_settle(&mut self, cx: &mut Context, channel: ChannelId, settle: Settle) -> Result<(), Error> {
        self.check_settle(cx, channel, settle)?;
        let id = self.open_transaction(cx, channel);
        self.transactions[id].settles.push(settle, &mut cx.disk);
        Ok(())
    }

    pub(crate) fn stage_publish(&mut self, cx: &mut Context, channel: ChannelId, staged: StagedPublish) {
        let id = self.open_transaction(cx, channel);
        let transaction = &mut self.transactions[id];
        transaction.enqueues += staged.places() as u64;
        cx.update_digest([id.0, transaction.enqueues, staged.publish.size() as u64]);
        // Past the limit, the commit will be refused.
        if transaction.enqueues <= limits::TRANSACTION_ENQUEUES as u64 {
            transaction.publishes.push(staged, &mut cx.disk);
        }
    }

    /// Once this has succeeded, the caller must take [each step](Self::next_commit_step).
    pub(crate) fn begin_commit(&mut self, cx: &mut Context, caller: Caller) -> Result<(), Error> {
        let id = self.open_transaction(cx, caller.channel);
        if self.transactions[id].enqueues > limits::TRANSACTION_ENQUEUES as u64 {
            return Err(Cause::TransactionRoutesTooFar.into());
        }
        self.connections[caller.connection].commit = self.channels[caller.channel].transaction.take();
        Ok(())
    }

    pub(crate) fn is_committing(&self, id: ConnectionId) -> bool {
        // This is asked after every command, and mostly there is no transaction at all.
        self.transactions.len() > 0 && self.connections.get(id).is_some_and(|connection| connection.commit.is_some())
    }

    /// Keeps a message that is part sent as the connection's next [step](Self::next_commit_step).
    pub(crate) fn keep_remainder(&mut self, cx: &mut Context, caller: Caller, remainder: StagedPublish) {
        let id = *self.connections[caller.connection].commit.get_or_insert_with(|| {
            let id = TransactionId(cx.ids.next());
            self.transactions.insert(id, Transaction { is_lone_publish: true, ..Transaction::new(cx, caller.channel) });
            id
        });
        self.transactions[id].remainder.push(remainder, &mut cx.disk);
    }

    /// Takes the next step of the connection's commit, if it has one. Settlements come first.
    pub(crate) fn next_commit_step(
        &mut self,
        cx: &mut Context,
        connection: ConnectionId,
    ) -> Option<(Caller, CommitStep)> {
        let record = self.connections.get(connection)?;
        let id = record.commit?;
        let transaction = &mut self.transactions[id];
        let caller = Caller { connection, channel: transaction.channel, vhost: record.vhost };
        if let Some(settle) = transaction.settles.pop(&mut cx.disk) {
            return Some((caller, CommitStep::Settle(settle)));
        }
        if let Some(remainder) = transaction.remainder.pop(&mut cx.disk) {
            return Some((caller, CommitStep::Remainder(remainder)));
        }
        if let Some(staged) = transaction.publishes.pop(&mut cx.disk) {
            return Some((caller, CommitStep::Publish(staged)));
        }
        let Transaction { has_refusal, is_lone_publish, is_taken, .. } = *transaction;
        let outcome = match (has_refusal, is_taken) {
            (true, _) => Outcome::Refused,
            (false, true) => Outcome::Routed,
            (false, false) => Outcome::Duplicate,
        };
        self.transactions.remove(id, &mut cx.disk);
        self.connections[connection].commit = None;
        Some((caller, CommitStep::End { outcome, is_lone_publish }))
    }

    /// Notes what has become of a message, or of a part of one, if that is of the connection's commit.
    pub(crate) fn note_outcome(&mut self, connection: ConnectionId, outcome: Outcome) {
        if self.is_committing(connection)
            && let Some(id) = self.connections[connection].commit
        {
            let transaction = &mut self.transactions[id];
            transaction.has_refusal |= outcome == Outcome::Refused;
            transaction.is_taken |= outcome == Outcome::Routed;
        }
    }

    pub(super) fn abandon_transaction(&mut self, channel: ChannelId) {
        self.abandoned.extend(self.channels[channel].transaction.take());
    }

    pub(crate) fn sweep_abandoned(&mut self, cx: &mut Context) {
        while !cx.budget.is_spent()
            && let Some(&id) = self.abandoned.front()
        {
            cx.budget.spend(1);
            let Transaction { settles, publishes, .. } = &mut self.transactions[id];
            if !settles.discard_first(&mut cx.disk) && !publishes.discard_first(&mut cx.disk) {
                self.transactions.remove(id, &mut cx.disk);
                self.abandoned.pop_front();
            }
        }
    }
}
