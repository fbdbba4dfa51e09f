//! Getting this node a lease, and noticing that it is lost.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use warren_core::Epoch;
use warren_core::command::{Entry, NodeUp};

use crate::Broker;
use crate::host::Note;
use crate::tenure::Tenure;

const STEP: Duration = Duration::from_millis(20);
/// A timer that is this late shows that the process has not run, and so knows nothing of the time in between.
const HELD_UP: Duration = Duration::from_millis(500);

/// Sleeps, and returns whether the process was held up meanwhile, as on a busy machine.
pub(crate) async fn step(duration: Duration) -> bool {
    let began = Instant::now();
    sleep(duration).await;
    began.elapsed() > duration + HELD_UP
}

impl Broker {
    pub(crate) async fn hold_lease(&self) -> Infallible {
        let mut last_held = Epoch::default();
        loop {
            if !*self.stopping.borrow() && self.replica.is_settled_voter() {
                self.replica.read_barrier().await;
                if let Some(tenure) = self.take_up_epoch(last_held) {
                    last_held = tenure.epoch;
                    tracing::info!(epoch = %tenure.epoch, "ready for clients");
                    self.serve_out(&tenure).await;
                } else if self.ask_for_epoch().await.is_some() {
                    continue;
                }
            }
            sleep(STEP).await;
        }
    }

    /// Starts to serve, if this process has opened an epoch that it has not used yet.
    fn take_up_epoch(&self, last_held: Epoch) -> Option<Arc<Tenure>> {
        let machine = self.host.machine.lock();
        let lease = machine
            .lease(self.node())
            .filter(|lease| lease.live && lease.nonce == self.host.nonce && lease.epoch > last_held)?;
        let tenure = Tenure::new(lease.epoch);
        self.host.tenure.send_replace(Some(tenure.clone()));
        Some(tenure)
    }

    /// To be called after a read barrier.
    async fn ask_for_epoch(&self) -> Option<()> {
        let (founded, last_epoch, own) =
            self.read(|machine| (machine.cluster_name().is_some(), machine.last_epoch(), machine.lease(self.node())));
        if !founded {
            self.switch_while_starting().await;
            let found = Entry::Found {
                administrator: self.config.administrator.clone(),
                cluster_name: self.config.cluster_name.clone(),
            };
            self.propose_in_time(found).await?;
        }
        let warm = own.is_some_and(|lease| lease.nonce == self.host.nonce) || self.any_voter_is_warm().await?;
        let restarts = !warm && self.may_declare_restart().await?;
        let all_cold_since = restarts.then_some(last_epoch);
        let up = NodeUp {
            node: self.node(),
            nonce: self.host.nonce,
            replaces: own.map(|lease| lease.epoch),
            all_cold_since,
        };
        self.propose_in_time(Entry::NodeUp(up)).await
    }

    async fn propose_in_time(&self, entry: Entry) -> Option<()> {
        timeout(self.replica.timeouts().node, self.replica.propose(entry.encode())).await.ok()?.ok()
    }

    /// Whether a restart of the whole broker would drop messages that this build keeps once the cluster has switched.
    pub(crate) fn restart_needs_switch(&self) -> bool {
        self.version() < self.host.newest
            && self.read(|machine| machine.restart_would_lose_more_than_in(self.host.newest))
    }

    /// If a restart needs the switch, the cluster switches first, and `None` says to look at the voters again. If it
    /// cannot, the node comes back as in a rolling restart, which drops nothing. But that counts the time spent down
    /// against `x-expires`, which could cost persistent messages, and those come first.
    async fn may_declare_restart(&self) -> Option<bool> {
        if !self.restart_needs_switch() {
            return Some(true);
        }
        if self.switch_while_starting().await {
            return None;
        }
        let must_restart = self.read(|machine| machine.has_expiring_queues());
        match must_restart {
            true => tracing::warn!("dropping the transient messages of quorum queues: the upgrade is not finished"),
            false => {
                tracing::warn!("keeping all that is transient, for quorum queues' sake: the upgrade is not finished")
            }
        }
        Some(must_restart)
    }

    /// A process is warm once it has opened an epoch. If none is, the whole broker has restarted.
    /// `None` if no majority answers.
    async fn any_voter_is_warm(&self) -> Option<bool> {
        let statuses = self.replica.poll_voters().await?;
        Some(statuses.iter().any(|status| {
            let lease = self.read(|machine| machine.lease(status.identity.node));
            Note::of(status).is_none_or(|note| lease.is_some_and(|lease| lease.nonce == note.nonce))
        }))
    }

    /// Resolves, with the cause, when the node's clients would be better off on another.
    async fn loss_of_touch(&self) -> &'static str {
        let (timeouts, began) = (self.replica.timeouts(), Instant::now());
        let mut in_touch_at = began;
        loop {
            if step(timeouts.node / 20).await {
                in_touch_at = Instant::now();
            }
            let in_step_at = self.replica.in_step_at().map_or(began, |at| at.max(began));
            in_touch_at = in_touch_at.max(in_step_at).max(self.replica.reached_majority_at().unwrap_or(began));
            if in_touch_at.elapsed() >= timeouts.node {
                return "this node has lost touch with the majority";
            }
            if in_step_at.elapsed() >= timeouts.stall {
                return "this node has lost touch with the majority: it has no leader that it keeps up with";
            }
        }
    }

    async fn serve_out(&self, tenure: &Tenure) {
        let mut current = self.host.tenure.subscribe();
        let ended = async { current.wait_for(Option::is_none).await.is_ok() };
        tokio::select! {
            biased;
            never = tenure.proposer.run(&self.replica) => match never {},
            _ = ended => {}
            cause = self.loss_of_touch() => {
                let _machine = self.host.machine.lock();
                self.host.end_tenure(cause);
            }
        }
    }

    pub(crate) async fn end_epoch(&self, epoch: Epoch) -> bool {
        self.replica.propose(Entry::NodeDown(epoch).encode()).await.is_ok()
    }
}
