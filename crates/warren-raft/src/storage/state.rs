//! The application as openraft's state machine, and its snapshots.
//!
//! A snapshot is no file: to build one is to sync the state, and to send one is to read the state as it is now.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use tokio::time::Instant;
use warren_core::storage::{Changes, Space, stored_version};
use warren_format::{DecodeError, Version, log};
use warren_store::{Chunk, Disk, StateDisk};

use super::decode;
use crate::Application;
use crate::forms::RaftValue;
use crate::types::{LogId, Membership, SnapshotMeta, Types};

/// Enough for a peer that is a few seconds behind under load.
const DIGESTS_KEPT: usize = 16_384;
/// Two for each change of leader.
const LANDMARKS_KEPT: usize = 256;
/// After this much work, heartbeats and sockets get the thread. One entry can take a thousand times as long as
/// another, so tokio's count of steps is no measure.
const TURN: Duration = Duration::from_millis(5);

pub(crate) type Snapshot = openraft::type_config::alias::SnapshotOf<Types, SnapshotData>;

pub(crate) enum SnapshotData {
    Outgoing(BoxStream<'static, Chunk>),
    /// Received whole, and not yet current.
    Staged(Arc<dyn StateDisk>),
}

/// The state's place in the log. It is stored in the same batch as the changes that it covers.
#[derive(Clone, Default)]
pub(crate) struct Applied {
    pub log_id: Option<LogId>,
    pub membership: Membership,
    /// The entries on either side of each of the latest changes of leader. They show which log a snapshot is of.
    pub landmarks: Vec<LogId>,
}

impl RaftValue for Applied {
    type Form = log::Applied;

    fn to_form(&self) -> Self::Form {
        let landmarks = self.landmarks.iter().map(LogId::to_form).collect();
        log::Applied { id: self.log_id.to_form(), membership: self.membership.to_form(), landmarks }
    }

    fn from_form(form: Self::Form) -> Result<Self, DecodeError> {
        Ok(Self {
            log_id: RaftValue::from_form(form.id)?,
            membership: RaftValue::from_form(form.membership)?,
            landmarks: form.landmarks.into_iter().map(LogId::from_form).collect::<Result<_, _>>()?,
        })
    }
}

/// The version of a state, unless it is too new. Nothing else in it may be read before this, or it might be taken for
/// damaged. `what` names it in the error.
pub(crate) fn check_version(what: &str, state: &dyn StateDisk, newest: Version) -> io::Result<Version> {
    match stored_version(state) {
        version if version <= newest => Ok(version),
        version => Err(too_new(what, version, newest)),
    }
}

pub(crate) fn too_new(what: &str, version: Version, newest: Version) -> io::Error {
    io::Error::other(format!(
        "{what} is of version {version}, but this build knows only up to {newest}: upgrade Warren"
    ))
}

impl Applied {
    pub fn read(state: &dyn StateDisk) -> io::Result<Self> {
        state.get(Space::HOST.key(0)).map_or_else(|| Ok(Self::default()), |bytes| decode(&bytes))
    }

    fn advance(&mut self, to: LogId, version: Version) {
        let before = self.log_id.replace(to);
        if let Some(before) = before.filter(|before| before.leader_id != to.leader_id && version > Version::V1) {
            self.landmarks.extend([before, to]);
            self.landmarks.drain(..self.landmarks.len().saturating_sub(LANDMARKS_KEPT));
        }
    }

    fn meta(&self) -> SnapshotMeta {
        SnapshotMeta { last_log_id: self.log_id, last_membership: self.membership.clone() }
    }
}

/// What the rest of the replica may see of the state machine.
pub(crate) struct Shared {
    pub state: Mutex<Arc<dyn StateDisk>>,
    /// The application's hash after each of the latest entries, by index.
    pub digests: Mutex<VecDeque<(u64, u64)>>,
    /// The time spent on entries since the start.
    pub work: Mutex<Duration>,
    /// Held while changes have left the application and not yet reached the state. It stays true if a shutdown cuts
    /// that short.
    pub storing: tokio::sync::Mutex<bool>,
}

pub(crate) struct StateMachine {
    application: Arc<dyn Application>,
    disk: Arc<dyn Disk>,
    shared: Arc<Shared>,
    applied: Applied,
    stored: Option<LogId>,
    work_in_turn: Duration,
}

/// Writes the chunks of a snapshot to a new state. On an error that is dropped, and nothing has changed.
pub(crate) async fn stage<E>(
    disk: &dyn Disk,
    chunks: impl Stream<Item = Result<Chunk, E>>,
) -> Result<Arc<dyn StateDisk>, E> {
    let (state, mut chunks) = (disk.blank_state(), std::pin::pin!(chunks));
    while let Some(written) = chunks.try_next().await? {
        state.write(Changes { written, ..Changes::default() }).await;
    }
    state.sync().await;
    Ok(state)
}

impl StateMachine {
    pub fn open(disk: Arc<dyn Disk>, application: Arc<dyn Application>, newest: Version) -> io::Result<Self> {
        let state = disk.take_state();
        check_version("the data", &*state, newest)?;
        let applied = Applied::read(&*state)?;
        application.load(state.clone()).map_err(io::Error::other)?;
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            digests: Mutex::default(),
            work: Mutex::default(),
            storing: Default::default(),
        });
        Ok(Self { application, disk, shared, stored: applied.log_id, applied, work_in_turn: Duration::ZERO })
    }

    pub fn shared(&self) -> Arc<Shared> {
        self.shared.clone()
    }

    pub fn applied(&self) -> Option<LogId> {
        self.applied.log_id
    }

    async fn store(&mut self) -> Arc<dyn StateDisk> {
        let state = self.shared.state.lock().clone();
        if self.stored != self.applied.log_id {
            let mut storing = self.shared.storing.lock().await;
            *storing = true;
            let mut changes = self.application.take_changes();
            changes.written.push((Space::HOST.key(0), self.applied.to_bytes(self.application.version())));
            state.write(changes).await;
            (self.stored, *storing) = (self.applied.log_id, false);
        }
        state
    }

    async fn count_work(&mut self, took: Duration) {
        *self.shared.work.lock() += took;
        self.work_in_turn += took;
        if self.work_in_turn >= TURN {
            self.work_in_turn = Duration::ZERO;
            tokio::task::yield_now().await;
        }
    }

    async fn snapshot(&mut self) -> Snapshot {
        let chunks = self.store().await.export().await;
        Snapshot { meta: self.applied.meta(), snapshot: SnapshotData::Outgoing(chunks) }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.applied.log_id, self.applied.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let began = Instant::now();
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Membership(members) => {
                    self.applied.membership = Membership::new(Some(entry.log_id), members)
                }
                EntryPayload::Normal(stamped) => {
                    let digest = self.application.apply(stamped.at_ms, &stamped.data).map_err(io::Error::other)?;
                    self.disk.raise_version(self.application.version());
                    let mut digests = self.shared.digests.lock();
                    if digests.len() == DIGESTS_KEPT {
                        digests.pop_front();
                    }
                    digests.push_back((entry.log_id.index, digest));
                }
            }
            self.applied.advance(entry.log_id, self.application.version());
            responder.into_iter().for_each(|responder| responder.send(()));
            if self.application.wants_storing() {
                self.store().await;
            }
            self.count_work(began.elapsed()).await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder { snapshot: Mutex::new(Some(self.snapshot().await)), state: self.store().await }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        let state = match data {
            SnapshotData::Staged(state) => state,
            SnapshotData::Outgoing(chunks) => stage(&*self.disk, chunks.map(io::Result::Ok)).await?,
        };
        let applied = Applied::read(&*state)?;
        if applied.log_id != meta.last_log_id {
            return Err(io::Error::other(format!("a snapshot of {meta} holds the state of {:?}", applied.log_id)));
        }
        self.disk.raise_version(stored_version(&*state));
        state.make_current().await;
        self.application.load(state.clone()).map_err(io::Error::other)?;
        *self.shared.state.lock() = state;
        tracing::info!(index = applied.log_id.map(|id| id.index), "installed a snapshot");
        (self.stored, self.applied) = (applied.log_id, applied);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(if self.applied.log_id.is_some() { Some(self.snapshot().await) } else { None })
    }
}

pub(crate) struct SnapshotBuilder {
    /// In a mutex only because a builder must be `Sync`.
    snapshot: Mutex<Option<Snapshot>>,
    state: Arc<dyn StateDisk>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = SnapshotData;

    /// The log may be purged up to the snapshot once this returns.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.state.sync().await;
        self.snapshot.get_mut().take().ok_or_else(|| io::Error::other("a snapshot builder is used once"))
    }
}
