//! Replacing a leader whose process is gone, without waiting for its lease and an election timeout.
//!
//! The evidence comes from the [peer monitor](crate::monitor), and is never silence or slowness. One node's evidence
//! may be a firewall's reject or a stale address, so a follower first *canvasses* the other voters, which changes no
//! term. It stands only if a majority has evidence of its own. It then does so as in a leadership transfer, for which
//! voters disregard the old leader's lease. No read depends on that lease. If anything fails, the timeouts take over.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use tokio::time::{Instant, sleep, timeout};
use warren_format::peer::{Addressee, Call};

use crate::forms::RaftValue;
use crate::types::{RaftId, Types, Vote};
use crate::{CallError, MemberView, Replica};

/// The first pause before a canvass is repeated. The others usually have their evidence a moment later. It doubles up
/// to the heartbeat interval.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// After this long without a canvass, the pauses begin again with the first.
const CALM: Duration = Duration::from_secs(1);
/// The time that each better candidate gets to stand.
const TURN: Duration = Duration::from_millis(50);

impl Replica {
    /// Stands for election whenever a majority knows the leader to be gone, and it is this replica's turn.
    pub(crate) async fn replace_dead_leaders(&self) -> Infallible {
        let mut evidence = self.shared.gone_at.subscribe();
        let (mut pause, mut turns_waited) = (FIRST_PAUSE, 0);
        loop {
            let Some(dead) = self.dead_leader() else {
                let began = Instant::now();
                while self.dead_leader().is_none() {
                    evidence.changed().await.ok();
                }
                if began.elapsed() >= CALM {
                    pause = FIRST_PAUSE;
                }
                turns_waited = 0;
                continue;
            };
            match self.canvass(dead).await {
                Some(better_candidates) => {
                    if turns_waited >= better_candidates {
                        self.stand_in_place_of(dead).await;
                    }
                    turns_waited += 1;
                    sleep(TURN).await;
                }
                None => {
                    sleep(pause).await;
                    pause = (2 * pause).min(self.timeouts().heartbeat);
                }
            }
        }
    }

    /// The vote of this replica's leader, if that one's process has been found gone since it was last heard.
    fn dead_leader(&self) -> Option<Vote> {
        let (leader, heard_at) = self.group.contact.last_heard()?;
        let vote = self.group.log.vote().filter(|vote| vote.committed && vote.leader_id.node_id == leader)?;
        let node = self.group.metrics(|metrics| Some(metrics.membership_config.get_node(&leader)?.node))?;
        let gone_at = *self.shared.gone_at.borrow().get(&node)?;
        (gone_at > heard_at).then_some(vote)
    }

    /// Asks the other voters whether they would elect this replica in the place of a dead leader. If a majority would,
    /// returns how many go before it: those with more of the log, or with as much and a higher Raft id.
    async fn canvass(&self, dead: Vote) -> Option<usize> {
        let (me, last) = (self.identity().raft_id, self.group.log.last());
        let membership = self.group.metrics(|metrics| metrics.membership_config.clone());
        if !membership.voter_ids().any(|voter| voter == me) {
            return None;
        }
        self.group.network.elections.check_may_stand().ok()?;

        let vote = Vote::new(dead.leader_id.term + 1, me);
        let request = VoteRequest { vote, last_log_id: last, leadership_transfer: true };
        let mut voters = self.voters();
        voters.retain(|voter| voter.raft_id != me && voter.raft_id != dead.leader_id.node_id);
        // The first release sends no health. It would take this for an ordinary pre-vote, and grant it on silence.
        voters.retain(|voter| voter.peer_status.current().is_some_and(|status| status.health.is_some()));
        let replies = join_all(voters.iter().map(|voter| self.ask_for_support(voter, &request))).await;
        let replies: BTreeMap<_, _> = replies.into_iter().flatten().collect();

        let is_other_standing = replies.values().any(|reply| reply.vote > dead);
        let supports = |voter: &&RaftId| {
            **voter == me || replies.get(voter).is_some_and(|reply| reply.vote_granted && reply.vote == dead)
        };
        let has_majority = membership
            .get_joint_config()
            .iter()
            .all(|voters| 2 * voters.iter().filter(supports).count() > voters.len());
        let better_candidates = replies.iter().filter(|(voter, reply)| (reply.last_log_id, **voter) > (last, me));
        (has_majority && !is_other_standing).then(|| better_candidates.count())
    }

    async fn ask_for_support(
        &self,
        voter: &MemberView,
        request: &VoteRequest<Types>,
    ) -> Option<(RaftId, VoteResponse<Types>)> {
        let to = Addressee { cluster: self.identity().cluster?, raft_id: voter.raft_id };
        let ask = self.group.network.ask(&voter.address, Some(to), Call::PreVote(request.to_form()));
        // A voter that has begun to stand answers only once it has synced its vote.
        let reply = timeout(self.timeouts().node, ask).await.ok()?.ok()?;
        Some((voter.raft_id, VoteResponse::from_form(reply).ok()?))
    }

    /// Answers a pre-vote. One that is marked as a leadership transfer is a canvass, which only evidence wins.
    pub(crate) async fn answer_pre_vote(&self, request: VoteRequest<Types>) -> Result<VoteResponse<Types>, CallError> {
        let (is_canvass, last) = (request.leadership_transfer, request.last_log_id);
        let mut reply = self.group.raft.pre_vote(request).await.map_err(CallError::from_cause)?;
        if is_canvass {
            reply.vote_granted = self.dead_leader() == Some(reply.vote) && last >= reply.last_log_id;
        }
        Ok(reply)
    }

    /// Begins an election. openraft does so only while its vote is still `dead`, and so once for each dead leader.
    async fn stand_in_place_of(&self, dead: Vote) {
        if self.dead_leader() == Some(dead) && self.group.network.elections.check_may_stand().is_ok() {
            tracing::info!(group = %self.id, "standing for election: a majority finds the leader's process gone");
            let request = TransferLeaderRequest::new(dead, self.identity().raft_id, None);
            self.group.raft.handle_transfer_leader(request).await.ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use warren_format::Version;

    use super::*;
    use crate::tests::recorded_disk::{open, start, unpack};
    use crate::types::LogId;

    #[tokio::test]
    async fn a_node_whose_volume_has_gone_back_neither_stands_nor_supports() {
        for has_gone_back in [false, true] {
            let dir = unpack(Version::V1);
            let node = start(open(&dir.path().join("data"))).await;
            let (replica, group) = (&node.catalog, &node.catalog.group);
            let (dead, last) = (group.log.vote().unwrap(), group.log.last().unwrap());
            // The only member takes its own leadership for dead, and is a majority by itself.
            group.contact.hear_leader(dead.leader_id.node_id);
            node.shared.gone_at.send_replace([(replica.identity().node, Instant::now() + CALM)].into());
            if has_gone_back {
                group.network.elections.hear_witness(LogId { index: last.index + 1, ..last });
            }

            let vote = Vote::new(dead.leader_id.term + 1, dead.leader_id.node_id + 1);
            let request = VoteRequest::<Types> { vote, last_log_id: Some(last), leadership_transfer: true };
            let reply = replica.answer(Call::PreVote(request.to_form()), Box::pin(futures::stream::empty())).await;
            let supports = reply.is_ok_and(|reply| VoteResponse::<Types>::from_bytes(&reply).unwrap().vote_granted);
            let would_stand = replica.canvass(dead).await.is_some();
            assert_eq!([supports, would_stand], [!has_gone_back; 2]);
        }
    }
}
