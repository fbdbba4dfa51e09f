//! The digest: a running hash of the machine's results, by which replicas notice that they differ.
//!
//! What goes into it is part of a version, like a format. Replicas of two builds compare theirs.

use warren_format::Convert;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::ids::{BindingId, ExchangeId, QueueId, UserId, VhostId};
use crate::machine::Root;
use crate::queue::dead_letter::Reason;
use crate::storage::Space;
use crate::upgrade::Behaviour;
use crate::{ErrorKind, Machine};

impl ErrorKind {
    pub(crate) fn digest_code(self) -> u64 {
        match self {
            Self::Invalid => 0,
            Self::Conflict => 1,
            Self::NotFound => 2,
            Self::AccessRefused => 3,
            Self::Locked => 4,
            Self::NotAllowed => 5,
            Self::Forced => 6,
            Self::Unavailable => 7,
            Self::Unauthenticated => 8,
            Self::Exhausted => 9,
            Self::Internal => 10,
        }
    }
}

impl Reason {
    pub(crate) fn digest_code(self) -> u64 {
        match self {
            Self::Rejected => 0,
            Self::Expired => 1,
            Self::MaxLength => 2,
            Self::DeliveryLimit => 3,
        }
    }
}

impl Root {
    fn witness(&mut self, facts: [u64; 3]) {
        self.digest = xxh3_64_with_seed(facts.map(u64::to_le_bytes).as_flattened(), self.digest);
    }

    /// Folds in a part of a record as it is now, or that it is gone.
    fn witness_catalog(&mut self, space: Space, id: u64, part: Option<&impl Convert>) {
        if Behaviour::of(self.version).digest_covers_catalog() {
            let bytes = part.map(|part| part.to_bytes(self.version).expect("nothing newer than the cluster is in use"));
            self.witness([space.0, id, xxh3_64(&bytes.unwrap_or_default())]);
        }
    }
}

/// All but the first are called after each change to their part of the catalog, also after its deletion.
impl Machine {
    pub(crate) fn witness(&mut self, facts: [u64; 3]) {
        self.root.witness(facts);
    }

    pub(crate) fn witness_vhost(&mut self, id: VhostId) {
        self.root.witness_catalog(Space::VHOSTS, id.0, self.vhosts.get(id).map(|vhost| &vhost.spec));
    }

    pub(crate) fn witness_policy(&mut self, id: VhostId, name: &str) {
        self.root.witness_catalog(
            Space::VHOSTS,
            xxh3_64_with_seed(name.as_bytes(), id.0),
            self.vhosts[id].policies.get(name),
        );
    }

    pub(crate) fn witness_user(&mut self, id: UserId) {
        self.root.witness_catalog(Space::USERS, id.0, self.users.get(id).map(|record| &record.user));
    }

    pub(crate) fn witness_permissions(&mut self, id: UserId, vhost: &str) {
        self.root.witness_catalog(
            Space::USERS,
            xxh3_64_with_seed(vhost.as_bytes(), id.0),
            self.users[id].permissions.get(vhost),
        );
    }

    pub(crate) fn witness_exchange(&mut self, id: ExchangeId) {
        self.root.witness_catalog(Space::EXCHANGES, id.0, self.exchanges.get(id));
    }

    pub(crate) fn witness_queue(&mut self, id: QueueId) {
        self.root.witness_catalog(Space::QUEUES, id.0, self.queues.get(id).map(|queue| &queue.spec));
        self.root.witness_catalog(Space::QUEUES, id.0, self.queues.get(id).map(|queue| &queue.settings));
    }

    pub(crate) fn witness_binding(&mut self, id: BindingId) {
        self.root.witness_catalog(Space::BINDINGS, id.0, self.bindings.get(id));
    }
}
