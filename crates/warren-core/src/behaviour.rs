//! Versions of the machine: how they differ.
//!
//! Entries from before a switch must replay as they first ran, on any later build. So a change to any result asks
//! [`Behaviour`], which is the only place that compares versions.

use warren_format::Version;

use crate::error::{Cause, Error};
use crate::spec::{Dialect, QueueSpec, QueueType, VhostSpec};

/// What a version does differently from the first.
#[derive(Clone, Copy)]
pub(crate) struct Behaviour(Version);

impl Behaviour {
    pub fn of(version: Version) -> Self {
        Self(version)
    }

    /// Whether the queue treats every message as persistent, as RabbitMQ's quorum queues and streams do.
    pub fn keeps_transient_messages(self, queue: &QueueSpec) -> bool {
        self.0 >= Version::V2 && queue.queue_type() != QueueType::Classic
    }

    /// Whether the queue itself outlasts a restart. In RabbitMQ a quorum queue cannot be anything but durable.
    pub fn is_durable(self, queue: &QueueSpec) -> bool {
        queue.durable || !queue.exclusive && self.keeps_transient_messages(queue)
    }

    /// Whether an at-least-once dead letter, or a delayed message, that reaches no queue is kept for one to appear.
    pub fn waits_for_missing_queues(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether all work is charged to the entry's budget, and what does not fit is left to later entries. The first
    /// version does that only for work on messages.
    pub fn budgets_all_work(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether a headers exchange looks its bindings up. That finds the same ones, in another number of steps.
    pub fn indexes_headers(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether returned credit wakes blocked consumers one by one, and not all at once.
    pub fn wakes_consumers_in_turn(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether a batch that comes before its turn for no known reason goes into the digest.
    pub fn digest_covers_skipped_batches(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether the digest covers topology, policies and users, beside what happens to messages.
    pub fn digest_covers_catalog(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether a message's annotations are stored beside its bytes. The first version has no place for them, and
    /// writes them into its AMQP headers.
    pub fn stores_annotations(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether a new message counts against its virtual host's `max-bytes`.
    pub fn counts_bytes_by_vhost(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether the default virtual host has the event exchange.
    pub fn has_event_exchange(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether exchanges count their traffic, and messages keep their timestamps where their queues can show them.
    pub fn keeps_more_statistics(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether nodes get what they need to pass direct replies to each other: a channel's last tag, and the position
    /// also in the catalog.
    pub fn lets_replies_skip_the_log(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether traffic is counted by connection, channel and consumer, and a delivery keeps its time.
    pub fn counts_by_client(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether a declare checks and compares only the arguments that RabbitMQ does, and keeps those of streams from queues.
    pub fn checks_arguments_as_rabbitmq(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether the `overflow` of a policy beats the queue's own, as it does for RabbitMQ's quorum queues.
    pub fn policy_decides_overflow(self, queue: &QueueSpec) -> bool {
        self.0 >= Version::V2 && queue.is_quorum()
    }

    /// Whether a default queue type passes over auto-delete queues, and also fills in a type that is `undefined`.
    pub fn defaults_queue_type_as_rabbitmq(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether a deletion is answered before the consumers of its queue are cancelled.
    pub fn answers_deletion_first(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether the path that federation notes in a binding is no condition, even where other `x-` arguments are.
    pub fn ignores_bound_from(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether a message counts its failed deliveries, beside all its returns.
    pub fn counts_failures(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether a publish that every queue has dropped as a duplicate has an outcome of its own.
    pub fn tells_of_duplicates(self) -> bool {
        self.0 >= Version::V2
    }

    /// Whether a queue can be a stream.
    pub fn has_streams(self) -> bool {
        self.0 >= Version::V2
    }

    /// Checks a virtual host, whose default queue type must be one that this version has.
    pub fn check_vhost(self, spec: &VhostSpec) -> Result<(), Error> {
        spec.check()?;
        if spec.default_type() == Some(QueueType::Stream) && !self.has_streams() {
            return Err(Cause::UnknownDefaultQueueType(QueueType::Stream.as_str().into()).into());
        }
        Ok(())
    }

    /// How patterns are read.
    pub fn dialect(self) -> Dialect {
        if self.0 >= Version::V2 { Dialect::Pcre } else { Dialect::FirstVersion }
    }

    /// Whether the state has its version under a key of its own.
    pub fn stores_version_apart(self) -> bool {
        self.0 >= Version::V2
    }
}
