//! The bytes of each call between nodes and of each reply, starting from openraft's own values.

use std::collections::BTreeMap;
use std::fs;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendError, StreamAppendResult, TransferLeaderError,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::testing::log_id;
use warren_core::{MACHINE_VERSION, NodeId};

use super::fixture;
use crate::peer::call::{Addressee, Call, Envelope, frame};
use crate::types::{Entry, Member, Membership, SnapshotMeta, Stamped, Types, Vote};

fn frames() -> String {
    let vote = Vote::new_committed(1, 2);
    let other_vote = Vote::new(3, 4);
    let id = |index| log_id::<Types>(5, 6, index);
    let member = |node| Member { node: NodeId(node), address: format!("node-{node}:25672") };
    let nodes = BTreeMap::from([(7, member(1)), (8, member(2)), (9, member(3))]);
    let members = openraft::Membership::new(vec![[7].into(), [7, 8].into()], nodes).unwrap();
    let meta =
        SnapshotMeta { last_log_id: Some(id(10)), last_membership: Membership::new(Some(id(11)), members.clone()) };
    let ballot = VoteRequest::<Types> { vote, last_log_id: Some(id(12)), leadership_transfer: true };
    let payloads = [
        EntryPayload::Blank,
        EntryPayload::Normal(Stamped { at_ms: 13, data: Bytes::from("entry") }),
        EntryPayload::Membership(members),
    ];
    let entries = (14..).zip(payloads).map(|(index, payload)| Entry { log_id: id(index), payload }).collect();
    let append =
        AppendEntriesRequest::<Types> { vote, prev_log_id: Some(id(17)), entries, leader_commit: Some(id(18)) };

    let call = |call| frame(&Envelope { group: 0, to: Some(Addressee { cluster: 19, raft_id: 20 }), call });
    let appended = |reply: StreamAppendResult<Types>| frame(&reply);
    let took_lead = |reply: TransferLeaderResponse<Types>| frame(&reply);
    let frames = [
        ("status", call(Call::Status)),
        ("append", call(Call::Append)),
        ("append request", frame(&append)),
        ("append reply", appended(Ok(Some(id(21))))),
        ("append conflict", appended(Err(StreamAppendError::Conflict(id(22))))),
        ("append higher vote", appended(Err(StreamAppendError::HigherVote(other_vote)))),
        ("vote", call(Call::Vote(ballot.clone()))),
        ("pre-vote", call(Call::PreVote(ballot))),
        ("vote reply", frame(&VoteResponse::<Types> { vote, vote_granted: true, last_log_id: Some(id(23)) })),
        ("take lead", call(Call::TakeLead(TransferLeaderRequest::new(vote, 24, Some(id(25)))))),
        ("take lead reply", took_lead(Ok(()))),
        (
            "take lead other vote",
            took_lead(Err(TransferLeaderError::VoteChanged { expected: vote, actual: other_vote })),
        ),
        (
            "take lead behind",
            took_lead(Err(TransferLeaderError::LogNotFlushed { expected: Some(id(26)), actual: None })),
        ),
        ("snapshot", call(Call::Snapshot { vote, meta })),
        ("snapshot reply", frame(&SnapshotResponse::<Types> { vote })),
        ("propose", call(Call::Propose)),
        ("read index", call(Call::ReadIndex)),
        ("join", call(Call::Join { raft_id: 27, member: member(4) })),
        ("remove", call(Call::Remove(NodeId(28)))),
        ("hand over", call(Call::HandOver(Some(NodeId(29))))),
    ];
    frames.map(|(name, frame)| format!("{name}: {frame:x}\n")).concat()
}

#[test]
fn calls_and_replies_are_the_bytes_that_the_first_release_sent() {
    assert_eq!(frames(), fs::read_to_string(fixture(1, "frames.txt")).unwrap());
}

#[test]
#[ignore = "makes the recordings of a release: see `make record`"]
fn record() {
    let path = fixture(MACHINE_VERSION, "frames.txt");
    assert!(!path.exists(), "a recording is never replaced");
    fs::write(path, frames()).unwrap();
}
