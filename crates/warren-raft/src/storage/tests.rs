use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::stream;
use openraft::storage::RaftStateMachine;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::testing::log_id;
use openraft::{EntryPayload, StorageError};
use tempfile::TempDir;
use warren_core::storage::{Changes, Storage};
use warren_core::{NodeId, Version};
use warren_store::DataDir;

use super::{Log, StateMachine};
use crate::Application;
use crate::types::{Entry, Stamped, Types};

/// An entry takes long, and its digest is the turns that other tasks have had by then.
#[derive(Default)]
struct Slow {
    stores_each_entry: bool,
    turns_of_others: Arc<AtomicU64>,
}

const ENTRY_TIME: Duration = Duration::from_millis(10);

impl Application for Slow {
    fn load(&self, _: Arc<dyn Storage>) -> Result<(), String> {
        Ok(())
    }

    fn apply(&self, _: u64, _: &[u8]) -> Result<u64, String> {
        std::thread::sleep(ENTRY_TIME);
        Ok(self.turns_of_others.load(Ordering::Relaxed))
    }

    fn version(&self) -> Version {
        Version::NEWEST
    }

    fn wants_storing(&self) -> bool {
        self.stores_each_entry
    }

    fn take_changes(&self) -> Changes {
        Changes::default()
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

fn open(application: Slow) -> (TempDir, Log, StateMachine) {
    let dir = tempfile::tempdir().unwrap();
    let disk = DataDir::lock(dir.path(), NodeId(1)).unwrap().open().unwrap();
    (dir, Log::open(disk.clone()).unwrap(), StateMachine::open(disk, Arc::new(application), Version::NEWEST).unwrap())
}

struct OnRocksDb;

impl StoreBuilder<Types, Log, StateMachine, TempDir> for OnRocksDb {
    async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
        Ok(open(Slow { stores_each_entry: true, ..Slow::default() }))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(OnRocksDb).await.unwrap();
}

#[tokio::test]
async fn long_entries_leave_the_thread_to_other_tasks_in_between_and_count_towards_a_checkpoint() {
    let application = Slow::default();
    let turns = application.turns_of_others.clone();
    let (_dir, _log, mut machine) = open(application);
    tokio::spawn(async move {
        loop {
            turns.fetch_add(1, Ordering::Relaxed);
            tokio::task::yield_now().await;
        }
    });
    let entry = |index| {
        let payload = EntryPayload::Normal(Stamped { at_ms: 0, data: Bytes::new() });
        Ok((Entry { log_id: log_id::<Types>(1, 1, index), payload }, None))
    };
    machine.apply(stream::iter((0..10).map(entry))).await.unwrap();

    let shared = machine.shared();
    assert!(shared.digests.lock().back().is_some_and(|(_, turns)| *turns >= 5));
    assert!(*shared.work.lock() >= 10 * ENTRY_TIME);
}
