//! Keeping background reads to a small share of a core, however large the cluster is.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::stream::BoxStream;
use tokio::time::{Instant, sleep};
use warren_core::Machine;

use crate::reads::{Page, RowSize};
use crate::replica::LocalReplica;

/// Work is followed by a rest that is this many times as long, which comes to 2% of a core.
const REST_FACTOR: u32 = 49;
/// Shorter rests are saved up.
const SHORTEST_REST: Duration = Duration::from_millis(20);

/// The time that a task has worked since it last rested. Waiting for the machine does not count.
#[derive(Clone, Default)]
pub(crate) struct Work {
    spent_ns: Arc<AtomicU64>,
}

impl Work {
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = work();
        self.spent_ns.fetch_add(began.elapsed().as_nanos() as u64, Ordering::Relaxed);
        result
    }

    /// [`LocalReplica::pages`], with the time that they take the machine.
    pub fn pages<K: Send + 'static, R: RowSize>(
        &self,
        replica: &Arc<LocalReplica>,
        start: K,
        read: impl Fn(&Machine, K, &mut Page<R>) -> ControlFlow<K> + Send + Sync + 'static,
    ) -> BoxStream<'static, Vec<R>> {
        let work = self.clone();
        replica.pages(start, move |machine, place, page| work.measure(|| read(machine, place, page)))
    }

    pub fn rest_owed(&self) -> Duration {
        Duration::from_nanos(self.spent_ns.load(Ordering::Relaxed)) * REST_FACTOR
    }

    pub async fn rest(&self) {
        let owed = self.rest_owed();
        if owed >= SHORTEST_REST {
            self.spent_ns.store(0, Ordering::Relaxed);
            sleep(owed).await;
        }
    }
}
