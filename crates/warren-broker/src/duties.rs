//! What the leader does for the cluster: it lets time pass, and ends the epochs of lost nodes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use warren_core::command::Entry;
use warren_core::{Epoch, NodeEpoch, NodeId};
use warren_raft::CallError;

use crate::Broker;
use crate::host::NodeInfo;
use crate::metrics::METRICS;
use crate::own_epoch::step;

const STEP: Duration = Duration::from_millis(100);
const HEAVY_TICK_STEPS: u64 = 16_384;
const SLOW_TICK: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_millis(250);
/// A new leader may have been cut off itself, and any may have been held up,
/// so it asks around before it believes in anyone's silence.
const GRACE: Duration = Duration::from_secs(1);

/// What this node knows of a live epoch.
struct Contact {
    first_seen: Instant,
    last_claimed: Instant,
}

impl Broker {
    /// An idle cluster writes nothing: there is a tick only when the machine has something due.
    pub(crate) async fn tick_when_due(&self) -> Infallible {
        let node_timeout = self.node.timeouts().node;
        let mut deadlines = self.host.published.deadline_ms.subscribe();
        loop {
            let Some(deadline_ms) = *deadlines.borrow_and_update() else {
                deadlines.changed().await.ok();
                continue;
            };
            // After a restart of the whole broker, nothing may expire before the first node has said so.
            if !self.node.group().is_leading() || self.host.published.epoch.borrow().is_none() {
                sleep(STEP / 2).await;
                continue;
            }
            let wait = Duration::from_millis(deadline_ms.saturating_sub(self.node.group().now_ms()));
            if !wait.is_zero() {
                timeout(wait.min(node_timeout), deadlines.changed()).await.ok();
            } else {
                self.tick(node_timeout).await;
            }
        }
    }

    /// After a heavy tick that was slow it rests, so that a client's entry waits for one such tick and not for two.
    async fn tick(&self, patience: Duration) {
        let steps = || self.host.published.last_tick_steps.load(Ordering::Relaxed);
        let began = Instant::now();
        if !matches!(timeout(patience, self.node.propose(Entry::Tick.encode())).await, Ok(Ok(()))) {
            sleep(STEP / 2).await;
        } else if steps() >= HEAVY_TICK_STEPS && began.elapsed() >= SLOW_TICK {
            sleep(began.elapsed().min(LONGEST_REST)).await;
        }
    }

    pub(crate) async fn expire_dead_nodes(&self) -> Infallible {
        let mut contacts = BTreeMap::<Epoch, Contact>::new();
        let mut unaware_at = Instant::now();
        let mut last_leader = None;
        loop {
            let was_held_up = step(STEP).await;
            self.gather_alarms();
            if let Some(leader) = self.node.group().leader().filter(|leader| last_leader != Some(*leader)) {
                last_leader = Some(leader);
                METRICS.leader_changes.inc();
            }
            let now = Instant::now();
            let leading = self.node.group().is_leading();
            if !leading || was_held_up {
                unaware_at = now;
            }
            let epochs: Vec<_> =
                self.query(|machine| machine.epochs().filter(|(_, latest)| latest.live).collect()).await;
            contacts.retain(|epoch, _| epochs.iter().any(|(_, latest)| latest.epoch == *epoch));
            for (node, latest) in epochs {
                let contact = contacts.entry(latest.epoch).or_insert(Contact { first_seen: now, last_claimed: now });
                let cause = self.why_lost(node, latest, contact, unaware_at.elapsed() > GRACE);
                let Some(cause) = cause.filter(|_| leading) else { continue };
                // The end of a consumer may delete a queue that the switch is about to save.
                let is_serving = self.host.published.epoch.borrow().is_some();
                if !is_serving && self.restart_needs_switch().await {
                    continue;
                }
                if timeout(GRACE, self.end_epoch(latest.epoch)).await == Ok(true) {
                    tracing::warn!(%node, epoch = %latest.epoch, "requeued a node's deliveries: {cause}");
                }
            }
        }
    }

    fn why_lost(
        &self,
        node: NodeId,
        latest: NodeEpoch,
        contact: &mut Contact,
        trust_silence: bool,
    ) -> Option<&'static str> {
        let peer_status = self.node.peer_status(node);
        if let Some((asked_at, note)) = peer_status.status.and_then(|(at, status)| Some((at, NodeInfo::of(&status)?))) {
            if note.epoch == Some(latest.epoch) {
                contact.last_claimed = contact.last_claimed.max(asked_at);
            } else if note.nonce != latest.nonce && asked_at > contact.first_seen {
                return Some("it has restarted");
            }
        }
        match peer_status.failure {
            Some((asked_at, CallError::Refused)) if asked_at > contact.first_seen => {
                Some("its port refuses connections")
            }
            _ => {
                (trust_silence && contact.last_claimed.elapsed() > self.node.timeouts().node).then_some("it is silent")
            }
        }
    }
}
