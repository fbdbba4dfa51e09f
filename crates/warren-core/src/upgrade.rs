//! Versions of the machine: how they differ, and the switch from one to a later one.
//!
//! Entries from before a switch must replay as they first ran, on any later build. So a change to any result asks
//! [`Behaviour`], which is the only place that compares versions.

use warren_format::Version;

use crate::queue::QueueSpec;
use crate::storage::{Key, Space};
use crate::{Machine, Name, Unusable};

/// What a version does differently from the first.
#[derive(Clone, Copy)]
pub(crate) struct Behaviour(Version);

impl Behaviour {
    pub fn of(version: Version) -> Self {
        Self(version)
    }

    /// Whether the queue treats every message as persistent, as RabbitMQ's quorum queues do.
    pub fn keeps_transient_messages(self, queue: &QueueSpec) -> bool {
        self.0 >= Version::V2 && queue.is_quorum()
    }

    /// Whether the queue itself outlasts a restart. In RabbitMQ a quorum queue cannot be anything but durable.
    pub fn is_durable(self, queue: &QueueSpec) -> bool {
        queue.durable || !queue.exclusive && self.keeps_transient_messages(queue)
    }

    /// Whether an at-least-once dead letter, or a delayed message, that reaches no queue is kept for one to appear.
    pub fn waits_for_missing_queues(self) -> bool {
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

    /// Whether the state has its version under a key of its own.
    pub fn stores_version_apart(self) -> bool {
        self.0 >= Version::V2
    }
}

/// The spaces that a migration goes through, in order.
const CATALOG: [Space; 5] = [Space::VHOSTS, Space::USERS, Space::EXCHANGES, Space::QUEUES, Space::BINDINGS];
/// What a record costs to encode, hash and store, beside the policies or permissions that go with it.
const STEPS_PER_RECORD: u64 = 4;

impl Machine {
    /// The new behaviour holds from the next entry on, and does not wait for the migration.
    pub(crate) fn switch_to(&mut self, version: Version) -> Result<(), Unusable> {
        if version > Version::NEWEST {
            return Err(Unusable::Version(version));
        }
        if version > self.root.version {
            self.root.version = version;
            self.root.migrate_from = Some(CATALOG[0].key(0));
        }
        Ok(())
    }

    /// Whether a restart of the whole broker would now drop messages that it keeps in `version`.
    pub fn restart_would_lose_more_than_in(&self, version: Version) -> bool {
        let (now, then) = (Behaviour::of(self.root.version), Behaviour::of(version));
        self.queues.iter().filter(|(_, queue)| then.is_durable(&queue.spec)).any(|(_, queue)| {
            let loses_queue = !now.is_durable(&queue.spec);
            let loses_transient =
                then.keeps_transient_messages(&queue.spec) && !now.keeps_transient_messages(&queue.spec);
            loses_queue && queue.waiting() + queue.unacked > 0 || loses_transient && queue.holds_transient()
        })
    }

    /// Whether time counts against a durable queue's `x-expires`. Only a restart gives it back the time spent down.
    pub fn has_expiring_queues(&self) -> bool {
        self.queues.iter().any(|(_, queue)| queue.spec.durable && queue.unused_at_ms().is_some())
    }

    /// Goes through the catalog after a switch, as far as the budget allows. Each record is stored again in the new
    /// format and enters the digest, and each queue reads its arguments as the new version does. Messages stay as they
    /// were written, so the time does not depend on the backlog.
    pub(crate) fn migrate(&mut self) {
        while !self.budget.is_spent()
            && let Some(from) = self.root.migrate_from
        {
            self.budget.spend(STEPS_PER_RECORD);
            self.root.migrate_from = match self.migrate_first(from) {
                Some(migrated) => Some(from.space.key(u128::from(migrated) + 1)),
                None => CATALOG.into_iter().find(|space| *space > from.space).map(|space| space.key(0)),
            };
        }
    }

    /// Migrates the first record of the key's space from the key on, and returns its id.
    fn migrate_first(&mut self, from: Key) -> Option<u64> {
        match from.space {
            Space::VHOSTS => {
                let id = self.vhosts.rewrite_first_from(from.item)?;
                self.witness_vhost(id);
                for name in self.vhosts[id].policies.keys().cloned().collect::<Vec<Name>>() {
                    self.budget.spend(1);
                    self.witness_policy(id, &name);
                }
                Some(id.0)
            }
            Space::USERS => {
                let id = self.users.rewrite_first_from(from.item)?;
                self.witness_user(id);
                for vhost in self.users[id].permissions.keys().cloned().collect::<Vec<Name>>() {
                    self.budget.spend(1);
                    self.witness_permissions(id, &vhost);
                }
                Some(id.0)
            }
            Space::EXCHANGES => {
                let id = self.exchanges.rewrite_first_from(from.item)?;
                self.witness_exchange(id);
                Some(id.0)
            }
            Space::QUEUES => {
                let id = self.queues.rewrite_first_from(from.item)?;
                self.budget.spend(self.vhosts[self.queues[id].vhost].policies.len() as u64);
                self.configure_queue(id);
                self.witness_queue(id);
                Some(id.0)
            }
            Space::BINDINGS => {
                let id = self.bindings.rewrite_first_from(from.item)?;
                self.witness_binding(id);
                Some(id.0)
            }
            _ => None,
        }
    }
}
