//! The one owner of the machine: a task that applies entries, and answers queries in between.
//!
//! What is needed often, or must never wait for an entry, it [publishes](Published) after each change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use warren_core::effect::Audience;
use warren_core::spec::Placement;
use warren_core::{Access, Epoch, Machine, Mirrored, NodeEpoch, NodeId, SkippedBatch, Unusable, Version};
use warren_kv::{Changes, MemoryStorage, Storage};
use warren_raft::{AppliedEntry, AppliedRun, Stamped, TURN};

use crate::epoch_handle::{Commons, EpochHandle};
use crate::groups::Feeds;
use crate::metrics::METRICS;
use crate::streams::Growth;

/// What the owner last knew. Only it writes these, so an entry's effects are posted whole or not at all.
#[derive(Default)]
pub(crate) struct Published {
    /// The epoch in which this node serves clients, while it does.
    pub epoch: watch::Sender<Option<Arc<EpochHandle>>>,
    pub version: watch::Sender<Version>,
    pub deadline_ms: watch::Sender<Option<u64>>,
    pub access: Mutex<Access>,
    /// Grows just after each change to `access`.
    pub access_generation: AtomicU64,
    pub now_ms: AtomicU64,
    pub live_bytes: AtomicU64,
    pub largest_entry_steps: AtomicU64,
    pub last_tick_steps: AtomicU64,
    pub wants_storing: AtomicBool,
    pub has_event_listeners: AtomicBool,
    /// The live epochs, without the progress of their batches.
    pub live_epochs: Mutex<Vec<(NodeId, NodeEpoch)>>,
    /// Of the catalog.
    pub placement: watch::Sender<Arc<Placement>>,
    /// Of a data group.
    pub mirrored: watch::Sender<Mirrored>,
    pub growth: Growth,
}

/// Where a machine's effects go.
pub(crate) enum Outlet {
    /// Every node has the catalog, and so takes from its own replica what is for its own clients.
    OwnClients { node: NodeId, commons: Arc<Commons> },
    /// A data group's replica keeps the effects of all nodes, since it may have to feed any of them.
    Feeds(Arc<Feeds>),
}

/// The machine, with what is needed to pass its effects on.
pub(crate) struct MachineOwner {
    machine: Machine,
    outlet: Outlet,
    /// The newest version that this node knows.
    newest: Version,
    max_unstored_bytes: usize,
    published: Arc<Published>,
    /// The access version and whether the cluster had a name, when the access was last published.
    published_access: Option<(u64, bool)>,
}

type Job = Box<dyn FnOnce(&mut MachineOwner) + Send>;

/// The way to the owner. Its task ends when this is dropped.
pub(crate) struct MachineTask {
    /// The work of Raft and of the node itself. It goes first, so that no number of queries holds up the log.
    changes: mpsc::Sender<Job>,
    queries: mpsc::Sender<Job>,
}

impl MachineTask {
    /// The jobs of each kind that may be queued. Further callers wait their turn to send.
    const QUEUED_JOBS: usize = 64;
    /// After a job that took this long, as one with very large messages may, the jobs of the next period leave the
    /// runtime's work to another thread. Otherwise heartbeats would wait for them, and the leader's lease could end.
    const SLOW_JOB: Duration = Duration::from_millis(50);
    const SLOW_PERIOD: Duration = Duration::from_secs(2);

    pub fn spawn(
        runtime: &Handle,
        outlet: Outlet,
        newest: Version,
        max_unstored_bytes: usize,
        published: Arc<Published>,
    ) -> Self {
        let machine = Machine::load(Arc::new(MemoryStorage::default())).expect("an empty state has no version");
        let mut owner = MachineOwner { machine, outlet, newest, max_unstored_bytes, published, published_access: None };
        let (changes, mut waiting_changes) = mpsc::channel::<Job>(Self::QUEUED_JOBS);
        let (queries, mut waiting_queries) = mpsc::channel::<Job>(Self::QUEUED_JOBS);
        let can_leave_thread = runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
        runtime.spawn(async move {
            let mut work_in_turn = Duration::ZERO;
            let mut is_slow_until = Instant::now();
            loop {
                let job = tokio::select! {
                    biased;
                    job = waiting_changes.recv() => job,
                    job = waiting_queries.recv() => job,
                };
                let Some(job) = job else { return };
                let began = Instant::now();
                if can_leave_thread && began < is_slow_until {
                    tokio::task::block_in_place(|| job(&mut owner));
                } else {
                    job(&mut owner);
                }
                let took = began.elapsed();
                if took >= Self::SLOW_JOB {
                    is_slow_until = began + took + Self::SLOW_PERIOD;
                }
                work_in_turn += took;
                if work_in_turn >= TURN {
                    work_in_turn = Duration::ZERO;
                    tokio::task::yield_now().await;
                }
            }
        });
        Self { changes, queries }
    }

    /// Has the owner do `work`, before any query.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce(&mut MachineOwner) -> T + Send + 'static) -> T {
        submit(&self.changes, work).await
    }

    pub async fn query<T: Send + 'static>(&self, read: impl FnOnce(&Machine) -> T + Send + 'static) -> T {
        submit(&self.queries, |owner| read(&owner.machine)).await
    }

    /// Resolves if the task has panicked. Nothing is answered from then on, so the node must stop.
    pub async fn failure(&self) {
        self.changes.closed().await;
    }
}

/// Work whose caller has gone before its turn is left undone.
async fn submit<T: Send + 'static>(
    jobs: &mpsc::Sender<Job>,
    work: impl FnOnce(&mut MachineOwner) -> T + Send + 'static,
) -> T {
    let (sender, result) = oneshot::channel();
    let job = move |owner: &mut MachineOwner| {
        if !sender.is_closed() {
            sender.send(work(owner)).ok();
        }
    };
    jobs.send(Box::new(job)).await.ok();
    match result.await {
        Ok(result) => result,
        Err(_) => std::future::pending().await,
    }
}

impl MachineOwner {
    pub fn load(&mut self, storage: Arc<dyn Storage>) -> Result<(), Unusable> {
        self.machine = Machine::load(storage)?;
        self.published_access = None;
        self.stop_serving("this node fell behind, and has missed events");
        self.publish();
        self.publish_epochs();
        self.published.growth.announce_all(&self.machine);
        if let Outlet::Feeds(feeds) = &self.outlet {
            feeds.start_over(&self.machine);
        }
        Ok(())
    }

    /// Applies entries until they end, the changes must be stored, or a turn is over.
    pub fn apply(&mut self, entries: &[Stamped]) -> Result<AppliedRun, Unusable> {
        let began = Instant::now();
        let mut applied = Vec::with_capacity(entries.len());
        for entry in entries {
            self.apply_entry(entry)?;
            applied.push(AppliedEntry { digest: self.machine.digest(), version: self.machine.version() });
            if self.wants_storing() || began.elapsed() >= TURN {
                break;
            }
        }
        Ok(AppliedRun { entries: applied, work: began.elapsed() })
    }

    fn apply_entry(&mut self, entry: &Stamped) -> Result<(), Unusable> {
        let serving = self.published.epoch.borrow().clone();
        let audience = match &self.outlet {
            Outlet::OwnClients { .. } => {
                serving.as_ref().map_or(Audience::Nobody, |handle| Audience::Epoch(handle.epoch))
            }
            Outlet::Feeds(_) => Audience::Everyone,
        };
        let effects = self.machine.apply(entry.at_ms, &entry.data, audience)?;
        if self.machine.version() > self.newest {
            return Err(Unusable::Version(self.machine.version()));
        }
        if let Some(SkippedBatch { epoch, expected, found }) = self.machine.skipped_batch() {
            METRICS.skipped_batches.inc();
            tracing::warn!(%epoch, expected, found, "a batch skips a number: unless the leader has just changed, the log has a hole");
        }
        if self.machine.has_just_switched() && matches!(self.outlet, Outlet::OwnClients { .. }) {
            tracing::info!(version = %self.machine.version(), "the cluster has switched: older builds can no longer be members");
        }
        METRICS.entry_steps.observe(self.machine.work() as f64);
        if self.machine.has_just_ticked() {
            self.published.last_tick_steps.store(self.machine.work(), Ordering::Relaxed);
        }
        if self.machine.version() > Version::V1 {
            self.published.largest_entry_steps.fetch_max(self.machine.work(), Ordering::Relaxed);
        }
        // Before the effects, so that a client which learns of a change is checked against it.
        self.publish();
        self.published.growth.announce(&self.machine);
        // No batch opens or ends an epoch.
        if self.machine.feed_ack().is_none() {
            self.publish_epochs();
        }
        let (node, handle) = match (&self.outlet, serving) {
            (Outlet::OwnClients { node, .. }, Some(handle)) => (*node, handle),
            (Outlet::OwnClients { .. }, None) => return Ok(()),
            (Outlet::Feeds(feeds), _) => {
                feeds.record(&self.machine, effects);
                return Ok(());
            }
        };
        match self.machine.epoch_of(node).filter(|latest| latest.live && latest.epoch == handle.epoch) {
            Some(latest) => {
                handle.proposer.mark_applied(latest.sequence, latest.commands_done);
                METRICS.count_entry(self.machine.tally(), &effects);
                handle.post(effects, latest.sequence, self.machine.position());
            }
            None => self.stop_serving("the cluster has ended this node's lease"),
        }
        Ok(())
    }

    pub fn take_changes(&mut self) -> Changes {
        let changes = self.machine.take_changes();
        self.publish();
        changes
    }

    /// Starts to serve clients, if the process with this nonce has opened an epoch after `last_held`.
    pub fn start_serving(&mut self, nonce: u64, last_held: Epoch) -> Option<Arc<EpochHandle>> {
        let Outlet::OwnClients { node, commons } = &self.outlet else { return None };
        let latest = self.machine.epoch_of(*node)?;
        if !latest.live || latest.nonce != nonce || latest.epoch <= last_held {
            return None;
        }
        let handle = EpochHandle::new(latest.epoch, commons.clone());
        self.published.epoch.send_replace(Some(handle.clone()));
        Some(handle)
    }

    /// Closes the node's clients.
    pub fn stop_serving(&mut self, cause: &str) {
        if let Some(handle) = self.published.epoch.send_replace(None) {
            handle.end(cause);
            handle.admission.end();
        }
    }

    fn wants_storing(&self) -> bool {
        self.machine.unstored_bytes() > self.max_unstored_bytes || self.machine.has_just_switched()
    }

    fn publish_epochs(&self) {
        *self.published.live_epochs.lock() = self.machine.epochs().filter(|(_, latest)| latest.live).collect();
    }

    fn publish(&mut self) {
        let Self { machine, published, .. } = &*self;
        published.now_ms.store(machine.now_ms(), Ordering::Relaxed);
        published.live_bytes.store(machine.live_bytes(), Ordering::Relaxed);
        published.wants_storing.store(self.wants_storing(), Ordering::Relaxed);
        published.has_event_listeners.store(machine.has_event_listeners(), Ordering::Relaxed);
        send_if_changed(&published.mirrored, machine.mirrored());
        send_if_changed(&published.version, machine.version());
        send_if_changed(&published.deadline_ms, machine.next_deadline_ms());
        let access = Some((machine.access_version(), machine.cluster_name().is_some()));
        if access != self.published_access {
            *published.access.lock() = machine.access().clone();
            published.access_generation.fetch_add(1, Ordering::Release);
            let placement = machine.access().placement();
            published
                .placement
                .send_if_modified(|known| !Arc::ptr_eq(&std::mem::replace(known, placement.clone()), placement));
            self.published_access = access;
        }
    }
}

/// Returns whether the value has changed.
pub(crate) fn send_if_changed<T: Copy + PartialEq>(sender: &watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|known| std::mem::replace(known, value) != value)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;
    use crate::audit::Audit;

    fn spawn() -> MachineTask {
        let outlet = Outlet::OwnClients { node: NodeId(1), commons: Commons::new(Arc::new(Audit::new(NodeId(1)))) };
        MachineTask::spawn(&Handle::current(), outlet, Version::NEWEST, 0, Arc::default())
    }

    #[tokio::test]
    async fn a_change_goes_before_the_queries_that_wait_and_an_abandoned_query_is_not_run() {
        let task = spawn();
        let order = Arc::new(Mutex::new(Vec::new()));
        let note = |what| {
            let order = order.clone();
            move || order.lock().push(what)
        };
        let query = |what| {
            let note = note(what);
            task.query(move |_| note())
        };
        assert_eq!(query("abandoned").now_or_never(), None);
        let change = note("change");
        tokio::join!(join_all([query("query"), query("query")]), task.run(move |_| change()));
        assert_eq!(*order.lock(), ["change", "query", "query"]);
    }

    #[tokio::test]
    async fn a_panic_of_the_task_is_reported() {
        let task = spawn();
        assert_eq!(task.failure().now_or_never(), None);
        tokio::select! {
            () = task.run(|_| panic!("planted")) => unreachable!("it has no answer"),
            () = task.failure() => {}
        }
    }
}
