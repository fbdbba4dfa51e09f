//! Reading all that is stored, slowly and again and again, so that damage is healed while the other copies are good.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use warren_store::Scrub;

use crate::{MemberView, Node, Status, Stop};

/// How often a node that has found damage looks whether it can be spared.
const MAJORITY_INTERVAL: Duration = Duration::from_secs(1);

/// How fast the scrubber reads, and how long it rests between passes.
#[derive(Clone, Copy, Debug)]
pub struct ScrubPace {
    /// Zero turns the scrubber off.
    pub bytes_per_second: u64,
    /// The pause before each pass.
    pub pause: Duration,
}

/// What the scrubber has done since the process started.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScrubReport {
    pub passes: u64,
    pub bytes: u64,
    pub found_damage: bool,
}

impl Node {
    pub fn scrub_report(&self) -> ScrubReport {
        *self.scrubbed.lock()
    }

    /// Runs the scrubber, and returns once it has found damage that the other nodes can heal. Until they can, the node
    /// serves what is whole: to stop would take the cluster's majority away, or the only node.
    pub(crate) async fn scrub(&self) -> Stop {
        if self.config.scrub.bytes_per_second == 0 {
            return std::future::pending().await;
        }
        let damage = loop {
            sleep(self.config.scrub.pause).await;
            if let Err(damage) = self.scrub_once().await {
                break format!("the scrubber has found: {damage}");
            }
            self.scrubbed.lock().passes += 1;
        };
        self.scrubbed.lock().found_damage = true;
        // Meanwhile, nodes that find damage at the same moment learn of each other.
        sleep(MAJORITY_INTERVAL).await;
        if !self.can_be_spared() {
            tracing::error!("the data is damaged, and no majority of other nodes can heal it now: {damage}");
        }
        while !self.can_be_spared() {
            sleep(MAJORITY_INTERVAL).await;
        }
        Stop::Damaged(damage)
    }

    /// Whether the other voters that answer are a majority, without those that will stop first. Damaged nodes take
    /// turns by their numbers.
    fn can_be_spared(&self) -> bool {
        let (me, voters) = (self.identity().node, self.voters());
        let stays = |voter: &&MemberView| {
            let is_damaged = |status: &Status| status.health.as_ref().is_some_and(|health| health.is_damaged);
            voter.node != me && voter.peer_status.current().is_some_and(|status| voter.node > me || !is_damaged(status))
        };
        2 * voters.iter().filter(stays).count() > voters.len()
    }

    async fn scrub_once(&self) -> Result<(), String> {
        self.scrub_database(|| self.group.log.disk()).await?;
        self.scrub_database(|| self.group.state.state.lock().clone()).await
    }

    /// Makes one pass over a database. Takes the database anew for each part, so that a state that a snapshot has
    /// replaced is not kept on the disk.
    async fn scrub_database<D: Scrub + ?Sized>(&self, database: impl Fn() -> Arc<D>) -> Result<(), String> {
        let mut from = None;
        loop {
            let part = database().scrub(from).await?;
            self.scrubbed.lock().bytes += part.bytes;
            sleep(Duration::from_secs_f64(part.bytes as f64 / self.config.scrub.bytes_per_second as f64)).await;
            match part.next {
                None => return Ok(()),
                next => from = next,
            }
        }
    }
}
