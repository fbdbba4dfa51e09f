//! A data directory and a backup that hold one of the machine's recorded logs. Each must open to that log's final
//! state.

use std::fs::{self, File};
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::log_id;
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use warren_core::effect::Audience;
use warren_core::{Machine, NodeId, Version};
use warren_format::encode;
use warren_format::peer::{Call, Greeting};
use warren_format::state::space;
use warren_kv::{Changes, Keyspace, Storage};
use warren_net::Secrets;
use warren_store::{DataDir, Identity, Volume};

use super::fixture;
use crate::backup::{Backup, backup_file};
use crate::forms::RaftValue;
use crate::peer::frames::{frame_with, split_into_pieces};
use crate::storage::{Log, SnapshotData, StateMachine};
use crate::types::{Entry, Member, SnapshotMeta, Stamped, Types, Vote};
use crate::{
    Application, ApplicationError, AppliedEntry, AppliedRun, Config, GrpcTransport, Node, Peers, ScrubPace, Timeouts,
    system_clock,
};

const NODE: NodeId = NodeId(1);
const ADDRESS: &str = "127.0.0.1:25672";
const ARCHIVE: &str = "disk.tar.gz";

/// Each stored value of the machine, with its keyspace and item.
type State = Vec<(u64, u128, Bytes)>;

/// The entries with their stamps, and the state after them.
fn recording(version: Version) -> (Vec<(u64, Bytes)>, State) {
    let file = GzDecoder::new(File::open(fixture(version, "log-7.gz")).unwrap());
    let (log, _results, state): (_, Vec<(u64, u64, Option<u64>)>, _) = rmp_serde::from_read(file).unwrap();
    (log, state)
}

/// The machine with no node around it, so that nothing is added to the log.
#[derive(Default)]
struct BareMachine(Mutex<Option<Machine>>);

impl BareMachine {
    fn with<T>(&self, work: impl FnOnce(&mut Machine) -> T) -> T {
        work(self.0.lock().as_mut().unwrap())
    }
}

impl Application for BareMachine {
    fn load(&self, storage: Arc<dyn Storage>) -> BoxFuture<'_, Result<(), ApplicationError>> {
        *self.0.lock() = Some(Machine::load(storage).unwrap());
        Box::pin(async { Ok(()) })
    }

    fn apply(&self, entries: Vec<Stamped>) -> BoxFuture<'_, Result<AppliedRun, ApplicationError>> {
        let entry = self.with(|machine| {
            machine.apply(entries[0].at_ms, &entries[0].data, Audience::Nobody).unwrap();
            AppliedEntry { digest: machine.digest(), version: machine.version() }
        });
        Box::pin(async { Ok(AppliedRun { entries: vec![entry], work: Default::default() }) })
    }

    fn version(&self) -> Version {
        self.with(|machine| machine.version())
    }

    fn wants_storing(&self) -> bool {
        false
    }

    fn take_changes(&self) -> BoxFuture<'_, Changes> {
        Box::pin(async { self.with(Machine::take_changes) })
    }

    fn live_bytes(&self) -> u64 {
        0
    }

    fn now_ms(&self) -> u64 {
        0
    }

    fn note(&self) -> Bytes {
        Bytes::new()
    }
}

pub(crate) fn open(dir: &Path) -> Arc<dyn Volume> {
    DataDir::lock(dir, NODE).unwrap().open().unwrap()
}

/// A cluster of one that has applied its whole log.
pub(crate) async fn start(disk: Arc<dyn Volume>) -> Arc<Node> {
    let transport = Arc::new(GrpcTransport::new(Secrets::fixed(Vec::new()), None, Timeouts::default()));
    let config = Config {
        peers: Peers {
            addresses: [(NODE, ADDRESS.into())].into(),
            transport,
            newest: Version::NEWEST,
            timeouts: Timeouts::default(),
        },
        checkpoint_bytes: u64::MAX,
        retention_bytes: 0,
        move_bytes_per_second: 0,
        scrub: ScrubPace { bytes_per_second: 0, pause: Duration::ZERO },
        wall_clock: system_clock(),
    };
    let node = Node::start(config, disk, Arc::new(BareMachine::default())).await.unwrap();
    node.catalog.group.network.elections.mark_witnesses_asked();
    node.catalog.read_barrier().await;
    node
}

async fn state_of(node: &Node) -> State {
    let SnapshotData::Outgoing(chunks) = node.catalog.group.raft.get_snapshot().await.unwrap().unwrap().snapshot else {
        panic!("the snapshot cannot be read");
    };
    let pairs = chunks.concat().await.into_iter().filter(|(key, _)| key.space != Keyspace::HOST);
    pairs.map(|(key, value)| (key.space.0, key.item, value.into())).collect()
}

pub(crate) fn unpack(version: Version) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    tar::Archive::new(GzDecoder::new(File::open(fixture(version, ARCHIVE)).unwrap())).unpack(dir.path()).unwrap();
    dir
}

#[tokio::test]
async fn each_releases_data_directory_opens_to_its_recorded_state() {
    for version in Version::released() {
        let dir = unpack(version);
        let node = start(open(&dir.path().join("data"))).await;
        assert!(state_of(&node).await == recording(version).1, "version {version}");
    }
}

#[tokio::test]
async fn each_releases_backup_is_whole_and_restores_to_its_recorded_state() {
    for version in Version::released() {
        let dir = unpack(version);
        let backup = || Backup::open(Cursor::new(fs::read(dir.path().join("backup")).unwrap()));
        assert_eq!(backup().await.unwrap().verify().await.unwrap().version, version);
        let disk = open(&dir.path().join("restored"));
        backup().await.unwrap().restore(disk, ADDRESS.into(), |_, _| unreachable!("it has no groups")).await.unwrap();
        let node = start(open(&dir.path().join("restored"))).await;
        assert!(state_of(&node).await == recording(version).1, "version {version}");
    }
}

#[tokio::test]
async fn a_snapshot_that_is_too_new_is_refused_by_its_version_and_changes_nothing() {
    let dir = unpack(Version::V1);
    let node = start(open(&dir.path().join("data"))).await;
    let next = Version(Version::NEWEST.0 + 1);
    let unreadable = (Keyspace::HOST.key(0), vec![0xc1]);
    let chunk = vec![unreadable, (Keyspace(space::ROOT).key(1), encode(&next, Version::V1).unwrap())];
    let meta = SnapshotMeta { last_log_id: Some(log_id::<Types>(9, 9, 99_999)), ..SnapshotMeta::default() };
    let call = Call::Snapshot { vote: Vote::new_committed(9, 9).to_form(), meta: meta.to_form() };

    let refusal =
        node.catalog.answer(call, split_into_pieces(stream::iter([chunk]).boxed(), Version::V1)).await.unwrap_err();

    assert!(refusal.to_string().starts_with(&format!("the snapshot is of version {next}")), "{refusal}");
    assert!(state_of(&node).await == recording(Version::V1).1);
    assert_eq!(node.catalog.version(), Version::V1);
}

#[tokio::test]
async fn a_call_that_is_too_new_to_decode_is_refused_by_its_version() {
    let dir = unpack(Version::V1);
    let node = start(open(&dir.path().join("data"))).await;
    let next = Version(Version::NEWEST.0 + 1);
    let first =
        frame_with(Greeting { version: next, newest: next, ..Greeting::default() }, &String::from("no envelope"))
            .unwrap();

    let refusal = node.serve(stream::iter([first]).boxed()).next().await.unwrap().unwrap_err();

    assert!(refusal.to_string().ends_with(&format!("is on version {next}: upgrade Warren")), "{refusal}");
}

/// Leaves the first half of the entries only in the state, and the second only in the log.
async fn fill(disk: Arc<dyn Volume>, recorded: Vec<(u64, Bytes)>) {
    let id = disk.identity().raft_id;
    disk.set_identity(Identity { cluster: Some(id), ..disk.identity() });
    let member = std::collections::BTreeMap::from([(id, Member { node: NODE, address: ADDRESS.into() })]);
    let members = EntryPayload::Membership(openraft::Membership::new(vec![[id].into()], member).unwrap());
    let stamped = recorded.into_iter().map(|(at_ms, data)| EntryPayload::Normal(Stamped { at_ms, data }));
    let payloads = [members, EntryPayload::Blank].into_iter().chain(stamped);
    let entries: Vec<_> =
        (0..).zip(payloads).map(|(index, payload)| Entry { log_id: log_id::<Types>(1, id, index), payload }).collect();

    let mut log = Log::open(disk.clone()).unwrap();
    log.save_vote(&Vote::new_committed(1, id)).await.unwrap();
    log.blocking_append(entries.clone()).await.unwrap();
    let mut machine =
        StateMachine::open(disk.clone(), disk.take_state(), Arc::new(BareMachine::default()), Version::NEWEST)
            .await
            .unwrap();
    let first_half = entries[..entries.len() / 2].iter().map(|entry| Ok((entry.clone(), None)));
    machine.apply(stream::iter(first_half)).await.unwrap();
    machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
    log.purge(machine.applied().unwrap()).await.unwrap();
}

#[tokio::test]
#[ignore = "makes the recordings of a release: see `make record`"]
async fn record() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("data");
    fill(open(&data), recording(Version::NEWEST).0).await;
    // RocksDB's text logs name the paths of the machine that made them.
    for database in ["log", "state-0"] {
        fs::remove_file(data.join(database).join("LOG")).unwrap();
    }
    let file = File::create_new(fixture(Version::NEWEST, ARCHIVE)).unwrap();
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::best()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all("data", &data).unwrap();

    let node = start(open(&data)).await;
    let pieces = node.catalog.group.pieces().await.unwrap().map(Ok::<_, ()>).boxed();
    let parts: Vec<_> = backup_file(node.catalog.version(), &[], pieces).map(Result::unwrap).collect().await;
    fs::write(dir.path().join("backup"), parts.concat()).unwrap();
    archive.append_path_with_name(dir.path().join("backup"), "backup").unwrap();
    archive.into_inner().unwrap().finish().unwrap();
}
