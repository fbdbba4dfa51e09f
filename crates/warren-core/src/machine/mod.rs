//! The machine as its host sees it: entries go in, and effects and changes come out.

mod browse;
mod queries;
mod streams;

use std::sync::Arc;

use warren_format::{Convert, DecodeError, Version, take_first};
use warren_ids::{ConnectionId, Epoch, Serial};
use warren_kv::{Changes, Storage, stored_version};

use crate::apply::{self, BatchShares, State};
use crate::command::{Entry, Request, Submission};
use crate::effect::{Audience, Effect, Reply};
use crate::epochs::NodeEpoch;
use crate::sessions::Opening;
use crate::traffic::Tally;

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

/// A node's word that it has had its epoch's effects up to a [position](Machine::position).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FeedAck {
    pub epoch: Epoch,
    pub up_to: u64,
}

/// One group's part of the broker, as a deterministic state machine. Replicas that apply the same entries have the same
/// state.
pub struct Machine {
    state: State,
    /// The version in which the unstored changes were made. It is the state's, except just after a switch.
    changes_version: Version,
    skipped_batch: Option<SkippedBatch>,
    has_just_ticked: bool,
    tallied_by: Option<Epoch>,
    feed_ack: Option<FeedAck>,
}

fn check_known(version: Version) -> Result<Version, Unusable> {
    if version > Version::NEWEST { Err(Unusable::Version(version)) } else { Ok(version) }
}

impl Machine {
    /// Reads every record, but no message: the time does not depend on the backlog.
    pub fn load(storage: Arc<dyn Storage>) -> Result<Self, Unusable> {
        check_known(stored_version(&*storage))?;
        let state = State::load(storage);
        Ok(Self {
            changes_version: state.cx.version,
            state,
            skipped_batch: None,
            has_just_ticked: false,
            tallied_by: None,
            feed_ack: None,
        })
    }

    /// Applies the log entry `bytes`, which the leader stamped `at_ms`, and returns the effects for `audience`.
    pub fn apply(&mut self, at_ms: u64, mut bytes: &[u8], audience: Audience) -> Result<Vec<Effect>, Unusable> {
        let state = &mut self.state;
        state.cx.begin_entry(at_ms, audience);
        self.skipped_batch = None;
        self.feed_ack = None;
        self.changes_version = state.cx.version;
        let entry = Entry::from_form(take_first(&mut bytes)?)?;
        self.has_just_ticked = matches!(entry, Entry::Tick);
        self.tallied_by = match entry {
            Entry::Batch { epoch, .. } => Some(epoch),
            _ => state.epochs.iter().find(|(_, latest)| latest.live).map(|(_, latest)| latest.epoch),
        };
        match entry {
            Entry::Bootstrap { administrator, cluster_name, first_group } => {
                apply::bootstrap(state, administrator, cluster_name, first_group)
            }
            Entry::NodeUp(up) => apply::node_up(state, &up),
            Entry::NodeDown(epoch) => apply::end_epoch(state, epoch),
            Entry::Upgrade(version) => apply::switch_to(state, check_known(version)?),
            Entry::Tick => {
                apply::fire_timers(state);
                apply::catch_up(state);
            }
            Entry::Batch { epoch, sequence, fed } => {
                self.feed_ack = Some(FeedAck { epoch, up_to: fed });
                self.apply_batch(epoch, sequence, bytes)?;
            }
            Entry::Place(change) => apply::place(state, change),
            Entry::Mirror(mirror) => apply::follow_catalog(state, mirror),
        }
        if !self.state.is_catalog() || self.state.cx.behaviour().lets_replies_skip_the_log() {
            self.state.position += 1;
        }
        if !self.has_just_switched() {
            apply::sweep(&mut self.state);
        }
        self.state.sessions.end_run();
        apply::tell_nodes(&mut self.state);
        if audience != Audience::Everyone && Some(audience) != self.tallied_by.map(Audience::Epoch) {
            self.state.cx.tally = Tally::default();
        }
        Ok(self.state.cx.outbox.take_effects())
    }

    /// The reply that a request would get in an entry stamped `now_ms`, if it would succeed and change nothing but
    /// statistics. A connection or channel that the machine does not know is taken to be about to open.
    pub fn reply_without_change(
        &self,
        connection: ConnectionId,
        opening: &Opening,
        channel: Serial,
        request: &Request,
        now_ms: u64,
    ) -> Option<Reply> {
        let caller = apply::idle_caller(&self.state, connection, opening, channel, now_ms)?;
        apply::reply_without_change(&self.state, caller, request)
    }

    /// What the last entry did. Only one node is told, so that the nodes' counts add up to the cluster's.
    pub fn tally(&self) -> Tally {
        self.state.cx.tally
    }

    /// How many entries the group has applied, which the catalog counts from version 2. Unlike the log's index it leaves
    /// out Raft's own, which have no effects.
    pub fn position(&self) -> u64 {
        self.state.position
    }

    /// The epoch whose node counts the last entry's [tally](Self::tally).
    pub fn tallied_by(&self) -> Option<Epoch> {
        self.tallied_by
    }

    /// Set if the last entry was a batch.
    pub fn feed_ack(&self) -> Option<FeedAck> {
        self.feed_ack
    }

    /// The steps that the last entry was charged. From version 2 they are within
    /// [`ENTRY_STEPS`](crate::limits::ENTRY_STEPS), apart from the pieces of work that are not divided.
    pub fn work(&self) -> u64 {
        self.state.cx.budget.spent()
    }

    /// Roughly the disk that the whole state needs: the messages, and all else that it remembers.
    pub fn live_bytes(&self) -> u64 {
        /// A record with its key, or a deduplication id with its two keys.
        const RECORD_BYTES: u64 = 160;
        let State { topology, sessions, .. } = &self.state;
        let records = topology.catalog.record_count() as u64 + topology.queues.record_count() + sessions.record_count();
        topology.queues.contents().bytes() + records * RECORD_BYTES
    }

    /// A node sends a batch again until it sees it applied. Taking only the next one keeps them once and in order.
    fn apply_batch(&mut self, epoch: Epoch, sequence: u64, mut submissions: &[u8]) -> Result<(), DecodeError> {
        let Some(latest) = self.state.epochs.live(epoch) else { return Ok(()) };
        if latest.sequence + 1 != sequence {
            self.check_for_skip(latest, sequence);
            return Ok(());
        }
        apply::fire_timers(&mut self.state);
        if !self.state.cx.behaviour().budgets_all_work() {
            return self.apply_part_of_batch(latest, submissions);
        }
        let state = &mut self.state;
        let shares = BatchShares::begin(state);
        // The batch may have been left part done just before the switch.
        let mut done = latest.commands_done as usize;
        while !submissions.is_empty() {
            let Submission { connection, commands } = Submission::from_form(take_first(&mut submissions)?)?;
            let connection = ConnectionId { epoch, serial: connection };
            let skipped = done.min(commands.len());
            done -= skipped;
            shares.submit(state, connection, commands.into_iter().skip(skipped));
            state.cx.outbox.end_submission(connection);
        }
        state.epochs.set_progress(epoch, sequence, 0);
        Ok(())
    }

    /// In version 1, a batch that is too much work for one entry is left part done, and goes on when it comes again.
    fn apply_part_of_batch(&mut self, latest: NodeEpoch, mut submissions: &[u8]) -> Result<(), DecodeError> {
        let (state, epoch) = (&mut self.state, latest.epoch);
        let mut commands_seen = 0;
        while !submissions.is_empty() {
            let Submission { connection, commands } = Submission::from_form(take_first(&mut submissions)?)?;
            let connection = ConnectionId { epoch, serial: connection };
            for command in commands {
                if state.cx.budget.is_spent() {
                    state.epochs.set_progress(epoch, latest.sequence, commands_seen);
                    return Ok(());
                }
                commands_seen += 1;
                if commands_seen > latest.commands_done {
                    apply::execute(state, connection, command);
                }
            }
            state.cx.outbox.end_submission(connection);
        }
        state.epochs.set_progress(epoch, latest.sequence + 1, 0);
        Ok(())
    }

    /// A batch follows the one before it in the log, unless that is part done or a leader lost it as it took office.
    /// Otherwise this replica's log has a hole, and the digest shows that to the others at once.
    fn check_for_skip(&mut self, latest: NodeEpoch, sequence: u64) {
        if sequence > latest.sequence + 1 && latest.commands_done == 0 {
            self.skipped_batch =
                Some(SkippedBatch { epoch: latest.epoch, expected: latest.sequence + 1, found: sequence });
            if self.state.cx.behaviour().digest_covers_skipped_batches() {
                self.state.cx.update_digest([latest.epoch.0, latest.sequence, sequence]);
            }
        }
    }

    /// Set if the last entry was a batch that came before its turn.
    pub fn skipped_batch(&self) -> Option<SkippedBatch> {
        self.skipped_batch
    }

    /// When the machine next needs an [`Entry::Tick`].
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.state.next_deadline_ms()
    }

    /// Whether the last entry was an [`Entry::Tick`].
    pub fn has_just_ticked(&self) -> bool {
        self.has_just_ticked
    }

    /// Whether the last entry has switched to a new version, and the changes from before have yet to be taken.
    /// Replicas that take them now all store the same bytes: each value in the version in which it last changed.
    pub fn has_just_switched(&self) -> bool {
        self.changes_version != self.state.cx.version
    }

    /// Roughly the memory that [`Self::take_changes`] would free.
    pub fn unstored_bytes(&self) -> usize {
        self.state.cx.disk.held_bytes()
    }

    /// Everything that has changed since the last call. It must be in the storage before the next entry is applied.
    pub fn take_changes(&mut self) -> Changes {
        let version = std::mem::replace(&mut self.changes_version, self.state.cx.version);
        self.state.take_changes(version)
    }
}
