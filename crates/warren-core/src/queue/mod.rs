//! Queues. One implementation has the features of RabbitMQ's classic and quorum queues together.

mod arguments;
mod backlog;
mod change;
mod contents;
pub mod dead_letter;
mod declare;
mod deduplication;
mod delayed;
mod dispatch;
mod held_letters;
mod redrive;
mod retry;
mod settings;
mod sweep;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use warren_format::{catalog, convert, state};

pub(crate) use arguments::{Arguments, check_exchange_name};
pub(crate) use backlog::{Backlog, Slot};
pub(crate) use contents::Contents;
pub(crate) use deduplication::Seen;
pub(crate) use delayed::Delayed;
pub use delayed::delay_ms;
pub(crate) use dispatch::WhenFull;
pub(crate) use held_letters::{HeldLetters, HoldingQueues};
pub use redrive::{Bookmark, Redriven};
pub(crate) use settings::{Overflow, Settings};
pub(crate) use sweep::{Budget, Trash};

use crate::ids::{BindingId, ConsumerId, Counter, VhostId};
use crate::message::Table;
use crate::storage::{Disk, Encoder, Record, Space};
use crate::traffic::Meter;
use crate::{ConnectionId, MessageId, Name, limits};

/// A queue as it was declared.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueSpec {
    pub name: Name,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

impl QueueSpec {
    /// `classic` or `quorum`.
    pub fn declared_type(&self) -> &str {
        let declared = self.arguments.get("x-queue-type").and_then(|value| value.as_str());
        declared.filter(|declared| *declared != "undefined").unwrap_or("classic")
    }

    pub fn is_quorum(&self) -> bool {
        self.declared_type() == "quorum"
    }
}

pub(crate) struct Queue {
    pub vhost: VhostId,
    pub spec: Arc<QueueSpec>,
    /// As it was before its last change.
    pub earlier_spec: Option<Arc<QueueSpec>>,
    pub owner: Option<ConnectionId>,
    pub policy: Option<Name>,
    /// The arguments and the policy, combined.
    pub settings: Settings,
    pub backlog: Backlog,
    /// When the oldest ready message was enqueued, as of the queue's last turn.
    pub waiting_since_ms: u64,
    pub delayed: Delayed,
    pub unacked: u64,
    pub unacked_bytes: u64,
    pub unacked_persistent: u64,
    /// Oldest first.
    pub consumers: Vec<ConsumerId>,
    /// The consumers that may have credit, by falling priority, and in their turn within one.
    pub line: VecDeque<(i64, ConsumerId)>,
    /// While above zero, a large requeue is under way, and nothing is delivered.
    pub pauses: u32,
    pub on_agenda: bool,
    /// Its single active consumer is chosen when it is next served, so once however many come and go.
    pub must_choose_active: bool,
    /// When its timer is set for. That may be earlier than needed, which saves setting it for each message.
    pub wake_at_ms: Option<u64>,
    pub used_at_ms: u64,
    pub traffic: Meter,
    pub held_letters: Option<Box<HeldLetters>>,
    /// Derived from the bindings.
    pub bindings: BTreeSet<BindingId>,
}

convert! {
    struct QueueSpec as catalog::QueueSpec { name, durable, exclusive, auto_delete, arguments }
    struct Queue as state::Queue {
        vhost, spec, earlier_spec, owner, policy, settings, backlog, waiting_since_ms, delayed, unacked, unacked_bytes,
        unacked_persistent, consumers, line, pauses, on_agenda, must_choose_active, wake_at_ms, used_at_ms, traffic,
        held_letters;
        derived bindings
    }
}

impl Record for Queue {
    const SPACE: Space = Space::QUEUES;

    fn store_shelves(&mut self, encoder: &mut Encoder) {
        self.backlog.store(encoder);
        self.delayed.store(encoder);
        if let Some(held) = &mut self.held_letters {
            held.store(encoder);
        }
    }
}

impl Queue {
    pub fn push(&mut self, message: MessageId, slot: Slot, due_ms: Option<u64>, ids: &mut Counter, disk: &mut Disk) {
        if let Some(due_ms) = due_ms {
            return self.delayed.push(due_ms, message, slot, ids, disk);
        }
        if self.backlog.is_empty() {
            self.waiting_since_ms = slot.enqueued_at_ms;
        }
        self.backlog.push(message, slot, self.settings.max_priority, ids, disk);
    }

    /// The ready and the delayed messages, and the held dead letters.
    pub fn waiting(&self) -> u64 {
        self.backlog.len() + self.delayed.len() + self.held_letter_count()
    }

    pub fn held_letter_count(&self) -> u64 {
        self.held_letters.as_ref().map_or(0, |held| held.len())
    }

    pub fn held_letter_bytes(&self) -> u64 {
        self.held_letters.as_ref().map_or(0, |held| held.bytes())
    }

    /// Whether a message that is ready, delayed or held is marked so.
    pub fn has_waiting(&self, persistent: bool) -> bool {
        let is_ready = if persistent { self.backlog.persistent_len() > 0 } else { self.backlog.has_transient() };
        is_ready || self.delayed.has(persistent) || self.held_letters.as_ref().is_some_and(|held| held.has(persistent))
    }

    /// Whether any of its messages is not marked persistent.
    pub fn holds_transient(&self) -> bool {
        self.has_waiting(false) || self.unacked > self.unacked_persistent
    }

    pub fn has_lagging_consumers(&self) -> bool {
        !self.consumers.is_empty()
            && (self.backlog.len() > limits::LAGGING_MESSAGES || self.backlog.bytes() > limits::LAGGING_BYTES)
    }

    pub fn line_up(&mut self, priority: i64, consumer: ConsumerId) {
        let place = self.line.partition_point(|(other, _)| *other >= priority);
        self.line.insert(place, (priority, consumer));
    }

    /// Whether it would be over a length limit with this much more.
    fn exceeds_limit(&self, messages: u64, bytes: u64) -> bool {
        self.settings.max_length.is_some_and(|limit| self.backlog.len() + messages > limit)
            || self.settings.max_length_bytes.is_some_and(|limit| self.backlog.bytes() + bytes > limit)
    }

    /// Delayed messages count, since they cannot be refused once they are due. So do held dead letters, as in RabbitMQ.
    fn has_no_room_for(&self, slot: Slot) -> bool {
        let messages = self.delayed.len() + self.held_letter_count() + 1;
        self.exceeds_limit(messages, self.delayed.bytes() + self.held_letter_bytes() + u64::from(slot.body_size))
    }

    pub fn refuses(&self, slot: Slot) -> bool {
        self.settings.overflow != Overflow::DropHead && self.has_no_room_for(slot)
    }

    /// When the queue will have been unused for its `x-expires`.
    pub fn unused_at_ms(&self) -> Option<u64> {
        self.settings.expires_ms.filter(|_| self.consumers.is_empty()).map(|idle| self.used_at_ms.saturating_add(idle))
    }
}
