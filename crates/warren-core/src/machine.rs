//! The machine as a whole: its state, how an entry is applied, and how it is stored and loaded.
//!
//! Each concept adds its own `impl Machine` in its own module.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use warren_format::{Convert, DecodeError, Version, convert, state, take_first};

use crate::access::{UserRecord, Vhost};
use crate::command::{Entry, Submission};
use crate::effect::{Audience, Effect, Event, Outbox};
use crate::exchange::{Binding, Exchange, Unrouted};
use crate::ids::{BindingId, ChannelId, ConsumerId, Counter, ExchangeId, QueueId, TrashId, UserId, VhostId};
use crate::queue::{Budget, Contents, HoldingQueues, Queue, Seen, Trash};
use crate::session::{AckTimeouts, Channel, Connection, Consumer};
use crate::storage::{Changes, Disk, Key, Records, Storage, Timetable, stored_version};
use crate::traffic::{Meter, Tally};
use crate::upgrade::Behaviour;
use crate::{ConnectionId, Epoch, Lease, MessageId, Name, NodeId};

/// This build cannot follow the cluster, and must stop.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("the data is of version {0}, but this build knows only up to {newest}: upgrade Warren", newest = Version::NEWEST)]
    Version(Version),
    #[error("a log entry does not decode: {0}")]
    Entry(#[from] DecodeError),
}

/// A batch that was left unapplied, because the one before it has not been seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SkippedBatch {
    pub epoch: Epoch,
    pub expected: u64,
    pub found: u64,
}

/// The state that belongs to no record.
#[derive(Default)]
pub(crate) struct Root {
    pub version: Version,
    /// Set when the cluster is founded.
    pub cluster_name: Option<Name>,
    pub now_ms: u64,
    pub digest: u64,
    pub ids: Counter,
    pub last_epoch: Epoch,
    pub leases: BTreeMap<NodeId, Lease>,
    pub contents: Contents,
    /// The last message from before the whole broker last restarted.
    pub restarted_after: MessageId,
    /// Queues with work left over, in their turn.
    pub agenda: VecDeque<QueueId>,
    /// Channels with too many deliveries to settle in one entry, in their turn.
    pub settling: VecDeque<ChannelId>,
    /// Grows with each change to users or permissions, so that nodes can cache them.
    pub access_version: u64,
    /// The deliveries that are on lease.
    pub leased: u64,
    pub ack_timeouts: AckTimeouts,
    pub seen: Seen,
    pub traffic: Meter,
    pub parameters: BTreeMap<Name, String>,
    /// Where the migration goes on, while there is one.
    pub migrate_from: Option<Key>,
    /// Missing until there has been one.
    pub unrouted: Option<Timetable<Unrouted>>,
}

convert! {
    struct Root as state::Root {
        version, cluster_name, now_ms, digest, ids, last_epoch, leases, contents, restarted_after, agenda, settling,
        access_version, leased, ack_timeouts, seen, traffic, parameters, migrate_from, unrouted,
    }
}

pub struct Machine {
    pub(crate) disk: Disk,
    /// The version in which the unstored changes were made. It is the root's, except just after a switch.
    changes_version: Version,
    pub(crate) root: Root,
    pub(crate) vhosts: Records<VhostId, Vhost>,
    pub(crate) users: Records<UserId, UserRecord>,
    pub(crate) exchanges: Records<ExchangeId, Exchange>,
    pub(crate) queues: Records<QueueId, Queue>,
    pub(crate) bindings: Records<BindingId, Binding>,
    pub(crate) connections: Records<ConnectionId, Connection>,
    pub(crate) channels: Records<ChannelId, Channel>,
    pub(crate) consumers: Records<ConsumerId, Consumer>,
    pub(crate) trash: Records<TrashId, Trash>,

    // Derived from the records.
    pub(crate) vhost_ids: BTreeMap<Name, VhostId>,
    pub(crate) user_ids: BTreeMap<Name, UserId>,
    pub(crate) timers: BTreeSet<(u64, QueueId)>,
    pub(crate) lease_timers: BTreeSet<(u64, ChannelId)>,
    pub(crate) holding_queues: HoldingQueues,

    // Only for the entry that is being applied.
    pub(crate) outbox: Outbox,
    pub(crate) budget: Budget,
    pub(crate) tally: Tally,
    skipped_batch: Option<SkippedBatch>,
}

impl Machine {
    /// Reads every record, but no message: the time does not depend on the backlog.
    pub fn load(storage: Arc<dyn Storage>) -> Result<Self, Unusable> {
        let version = stored_version(&*storage);
        if version > Version::NEWEST {
            return Err(Unusable::Version(version));
        }
        let disk = Disk::new(storage);
        let root: Root = disk.get(Key::ROOT).unwrap_or_default();
        let mut machine = Self {
            changes_version: root.version,
            root,
            vhosts: Records::load(&disk),
            users: Records::load(&disk),
            exchanges: Records::load(&disk),
            queues: Records::load(&disk),
            bindings: Records::load(&disk),
            connections: Records::load(&disk),
            channels: Records::load(&disk),
            consumers: Records::load(&disk),
            trash: Records::load(&disk),
            disk,
            vhost_ids: BTreeMap::new(),
            user_ids: BTreeMap::new(),
            timers: BTreeSet::new(),
            lease_timers: BTreeSet::new(),
            holding_queues: HoldingQueues::default(),
            skipped_batch: None,
            outbox: Outbox::default(),
            budget: Budget::SWEEP,
            tally: Tally::default(),
        };
        machine.derive_indexes();
        Ok(machine)
    }

    fn derive_indexes(&mut self) {
        self.vhost_ids = self.vhosts.iter().map(|(id, vhost)| (vhost.spec.name.clone(), id)).collect();
        self.user_ids = self.users.iter().map(|(id, record)| (record.user.name.clone(), id)).collect();
        for (id, exchange) in self.exchanges.iter() {
            self.vhosts.derived_mut(exchange.vhost).exchanges.insert(exchange.spec.name.clone(), id);
        }
        for (id, queue) in self.queues.iter() {
            self.vhosts.derived_mut(queue.vhost).queues.insert(queue.spec.name.clone(), id);
            self.holding_queues.insert(id, queue);
            self.timers.extend(queue.wake_at_ms.map(|at| (at, id)));
        }
        self.lease_timers = self.channels.iter().filter_map(|(id, channel)| Some((channel.wake_at_ms?, id))).collect();
        for (_, connection) in self.connections.iter() {
            self.vhosts.derived_mut(connection.vhost).connections += 1;
        }
        for id in self.bindings.ids_where(|_| true) {
            self.index_binding(id);
        }
    }

    /// Applies the log entry `bytes`, which the leader stamped `at_ms`, and returns the effects for `audience`.
    pub fn apply(&mut self, at_ms: u64, mut bytes: &[u8], audience: Audience) -> Result<Vec<Effect>, Unusable> {
        self.root.now_ms = self.root.now_ms.max(at_ms);
        (self.outbox.audience, self.budget, self.tally) = (audience, Budget::COMMANDS, Tally::default());
        self.outbox.outran = 0;
        self.skipped_batch = None;
        self.changes_version = self.root.version;
        let entry = Entry::from_form(take_first(&mut bytes)?)?;
        let tallied_by = match entry {
            Entry::Batch { epoch, .. } => Some(epoch),
            _ => self.leases().find(|(_, lease)| lease.live).map(|(_, lease)| lease.epoch),
        };
        match entry {
            Entry::Found { administrator, cluster_name } => self.found(administrator, cluster_name),
            Entry::NodeUp(up) => self.node_up(&up),
            Entry::NodeDown(epoch) => self.end_epoch(epoch),
            Entry::Upgrade(version) => self.switch_to(version)?,
            Entry::Tick => self.fire_timers(),
            Entry::Batch { epoch, sequence } => self.apply_batch(epoch, sequence, bytes)?,
        }
        if !self.has_just_switched() {
            self.sweep();
        }
        if audience != tallied_by.map_or(Audience::Everyone, Audience::Epoch) && audience != Audience::Everyone {
            self.tally = Tally::default();
        }
        Ok(std::mem::take(&mut self.outbox.effects))
    }

    /// What the last entry did. Only one node is told, so that the nodes' counts add up to the cluster's.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// A node sends a batch again until it sees it applied. Taking only the next one keeps them once and in order.
    /// A batch that is too much work for one entry is left part done, and goes on when it comes again.
    fn apply_batch(&mut self, epoch: Epoch, sequence: u64, mut submissions: &[u8]) -> Result<(), DecodeError> {
        let Some(&mut Lease { commands_done, .. }) =
            self.live_lease(epoch).filter(|lease| lease.sequence + 1 == sequence)
        else {
            self.check_for_skip(epoch, sequence);
            return Ok(());
        };
        self.fire_timers();
        let (mut seen, mut progress) = (0, (sequence, 0));
        'batch: while !submissions.is_empty() {
            let Submission { connection, commands } = Submission::from_form(take_first(&mut submissions)?)?;
            for command in commands {
                if self.budget.is_spent() {
                    progress = (sequence - 1, seen);
                    break 'batch;
                }
                seen += 1;
                if seen > commands_done {
                    self.execute(ConnectionId { epoch, serial: connection }, command);
                }
            }
            if let queues @ 1.. = std::mem::take(&mut self.outbox.outran) {
                self.outbox.send(ConnectionId { epoch, serial: connection }, Event::Outran(queues));
            }
        }
        if let Some(lease) = self.live_lease(epoch) {
            (lease.sequence, lease.commands_done) = progress;
        }
        Ok(())
    }

    /// A batch follows the one before it in the log, unless that is part done or a leader lost it as it took office.
    /// Otherwise this replica's log has a hole, and the digest shows that to the others at once.
    fn check_for_skip(&mut self, epoch: Epoch, sequence: u64) {
        let Some(lease) = self.live_lease(epoch).copied() else { return };
        if sequence > lease.sequence + 1 && lease.commands_done == 0 {
            self.skipped_batch = Some(SkippedBatch { epoch, expected: lease.sequence + 1, found: sequence });
            if Behaviour::of(self.root.version).digest_covers_skipped_batches() {
                self.witness([epoch.0, lease.sequence, sequence]);
            }
        }
    }

    /// Set if the last entry was a batch that came before its turn.
    pub fn skipped_batch(&self) -> Option<SkippedBatch> {
        self.skipped_batch
    }

    /// Goes on with work that commands have left, each kind within a budget of its own so that none starves.
    fn sweep(&mut self) {
        for work in [
            Self::sweep_settlements,
            Self::sweep_agenda,
            Self::sweep_trash,
            Self::forget_old_ids,
            Self::migrate,
            Self::retry_held_letters,
            Self::route_due_messages,
        ] {
            self.budget = Budget::SWEEP;
            work(self);
        }
    }

    /// When the machine next needs an [`Entry::Tick`].
    pub fn next_deadline_ms(&self) -> Option<u64> {
        let busy = !self.root.agenda.is_empty()
            || !self.root.settling.is_empty()
            || self.trash.len() > 0
            || self.root.migrate_from.is_some();
        let timers = [
            self.timers.first().map(|(at_ms, _)| *at_ms),
            self.lease_timers.first().map(|(at_ms, _)| *at_ms),
            self.root.ack_timeouts.0.next_ms(),
            self.root.seen.next_ending_ms(),
            self.holding_queues.next_retry_ms(),
            self.root.unrouted.as_ref().and_then(Timetable::next_ms),
        ];
        if busy { Some(self.root.now_ms) } else { timers.into_iter().flatten().min() }
    }

    /// Whether the last entry has switched to a new version, and the changes from before have yet to be taken.
    /// Replicas that take them now all store the same bytes: each value in the version in which it last changed.
    pub fn has_just_switched(&self) -> bool {
        self.changes_version != self.root.version
    }

    /// Roughly the memory that [`Self::take_changes`] would free.
    pub fn unstored_bytes(&self) -> usize {
        self.disk.held_bytes()
    }

    /// Everything that has changed since the last call. It must be in the storage before the next entry is applied.
    pub fn take_changes(&mut self) -> Changes {
        let mut encoder = self.disk.begin_changes(self.changes_version);
        self.root.contents.store(&mut encoder);
        self.root.ack_timeouts.0.store(&mut encoder);
        self.root.seen.store(&mut encoder);
        if let Some(unrouted) = &mut self.root.unrouted {
            unrouted.store(&mut encoder);
        }
        self.vhosts.store(&mut encoder);
        self.users.store(&mut encoder);
        self.exchanges.store(&mut encoder);
        self.queues.store(&mut encoder);
        self.bindings.store(&mut encoder);
        self.connections.store(&mut encoder);
        self.channels.store(&mut encoder);
        self.consumers.store(&mut encoder);
        self.trash.store(&mut encoder);

        self.changes_version = self.root.version;
        encoder.version = self.root.version;
        encoder.put(Key::ROOT, &self.root);
        if Behaviour::of(self.root.version).stores_version_apart() {
            encoder.put(Key::VERSION, &self.root.version);
        }
        encoder.changes
    }
}
