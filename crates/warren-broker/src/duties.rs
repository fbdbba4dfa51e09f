//! What the leader does for the cluster: it lets time pass, and ends the epochs of lost nodes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use warren_core::command::Entry;
use warren_core::{Epoch, Lease, NodeId};
use warren_raft::CallError;

use crate::Broker;
use crate::host::Note;
use crate::lease::step;
use crate::metrics::METRICS;

const STEP: Duration = Duration::from_millis(100);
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
        let patience = self.replica.timeouts().node;
        let mut deadlines = self.host.deadline_ms.subscribe();
        loop {
            let Some(deadline_ms) = *deadlines.borrow_and_update() else {
                deadlines.changed().await.ok();
                continue;
            };
            // After a restart of the whole broker, nothing may expire before the first node has said so.
            if !self.replica.is_leading() || self.host.tenure.borrow().is_none() {
                sleep(STEP / 2).await;
                continue;
            }
            let wait = Duration::from_millis(deadline_ms.saturating_sub(self.replica.now_ms()));
            if !wait.is_zero() {
                timeout(wait.min(patience), deadlines.changed()).await.ok();
            } else if !matches!(timeout(patience, self.replica.propose(Entry::Tick.encode())).await, Ok(Ok(()))) {
                sleep(STEP / 2).await;
            }
        }
    }

    pub(crate) async fn oversee(&self) -> Infallible {
        let (mut contacts, mut unaware_at) = (BTreeMap::<Epoch, Contact>::new(), Instant::now());
        let mut last_leader = None;
        loop {
            let was_held_up = step(STEP).await;
            self.gather_alarms();
            if self.replica.leader().is_some_and(|leader| last_leader.replace(leader) != Some(leader)) {
                METRICS.leader_changes.inc();
            }
            let now = Instant::now();
            let leading = self.replica.is_leading();
            if !leading || was_held_up {
                unaware_at = now;
            }
            let leases: Vec<_> = self.read(|machine| machine.leases().filter(|(_, lease)| lease.live).collect());
            contacts.retain(|epoch, _| leases.iter().any(|(_, lease)| lease.epoch == *epoch));
            for (node, lease) in leases {
                let contact = contacts.entry(lease.epoch).or_insert(Contact { first_seen: now, last_claimed: now });
                if let Some(cause) =
                    self.why_lost(node, lease, contact, unaware_at.elapsed() > GRACE).filter(|_| leading)
                    // The end of a consumer may delete a queue that the switch is about to save.
                    && (self.host.tenure.borrow().is_some() || !self.restart_needs_switch())
                    && timeout(GRACE, self.end_epoch(lease.epoch)).await == Ok(true)
                {
                    tracing::warn!(%node, epoch = %lease.epoch, "requeued a node's deliveries: {cause}");
                }
            }
        }
    }

    fn why_lost(&self, node: NodeId, lease: Lease, contact: &mut Contact, trust_silence: bool) -> Option<&'static str> {
        let sighting = self.replica.sighting(node);
        if let Some((asked_at, note)) = sighting.status.and_then(|(at, status)| Some((at, Note::of(&status)?))) {
            if note.epoch == Some(lease.epoch) {
                contact.last_claimed = contact.last_claimed.max(asked_at);
            } else if note.nonce != lease.nonce && asked_at > contact.first_seen {
                return Some("it has restarted");
            }
        }
        match sighting.failure {
            Some((asked_at, CallError::Refused)) if asked_at > contact.first_seen => {
                Some("its port refuses connections")
            }
            _ => (trust_silence && contact.last_claimed.elapsed() > self.replica.timeouts().node)
                .then_some("it is silent"),
        }
    }
}
