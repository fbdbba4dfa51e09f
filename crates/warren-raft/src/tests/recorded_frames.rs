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
use warren_format::peer::{Addressee, Call, Envelope};
use warren_format::{Convert, Version, encode};
use warren_ids::NodeId;

use super::fixture;
use crate::forms::RaftValue;
use crate::types::{Entry, Member, Membership, SnapshotMeta, Stamped, Types, Vote};

/// Also checks that nothing is lost on the way back from the bytes.
fn frame<T: RaftValue>(value: &T, version: Version) -> Vec<u8> {
    let bytes = value.to_bytes(version);
    assert_eq!(T::from_bytes(&bytes).unwrap().to_bytes(version), bytes);
    bytes
}

fn form_of<T: RaftValue>(value: &T) -> T::Form {
    warren_format::decode(&frame(value, Version::NEWEST)).unwrap()
}

fn frames(version: Version) -> String {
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

    let call =
        |call| encode(&Envelope { group: 0, to: Some(Addressee { cluster: 19, raft_id: 20 }), call }, version).unwrap();
    let appended = |reply: StreamAppendResult<Types>| frame(&reply, version);
    let took_lead = |reply: TransferLeaderResponse<Types>| frame(&reply, version);
    let frames = [
        ("status", call(Call::Status)),
        ("append", call(Call::Append)),
        ("append request", frame(&append, version)),
        ("append reply", appended(Ok(Some(id(21))))),
        ("append conflict", appended(Err(StreamAppendError::Conflict(id(22))))),
        ("append higher vote", appended(Err(StreamAppendError::HigherVote(other_vote)))),
        ("vote", call(Call::Vote(form_of(&ballot)))),
        ("pre-vote", call(Call::PreVote(form_of(&ballot)))),
        ("vote reply", frame(&VoteResponse::<Types> { vote, vote_granted: true, last_log_id: Some(id(23)) }, version)),
        ("take lead", call(Call::TakeLead(form_of(&TransferLeaderRequest::new(vote, 24, Some(id(25))))))),
        ("take lead reply", took_lead(Ok(()))),
        (
            "take lead other vote",
            took_lead(Err(TransferLeaderError::VoteChanged { expected: vote, actual: other_vote })),
        ),
        (
            "take lead behind",
            took_lead(Err(TransferLeaderError::LogNotFlushed { expected: Some(id(26)), actual: None })),
        ),
        ("snapshot", call(Call::Snapshot { vote: form_of(&vote), meta: form_of(&meta) })),
        ("snapshot reply", frame(&SnapshotResponse::<Types> { vote }, version)),
        ("propose", call(Call::Propose)),
        ("read index", call(Call::ReadIndex)),
        ("join", call(Call::Join { raft_id: 27, member: member(4).to_form() })),
        ("remove", call(Call::Remove(28))),
        ("hand over", call(Call::HandOver(Some(29)))),
    ];
    frames.map(|(name, frame)| format!("{name}: {:x}\n", Bytes::from(frame))).concat()
}

#[test]
fn calls_and_replies_are_the_bytes_that_each_release_sent() {
    for version in Version::released() {
        assert_eq!(frames(version), fs::read_to_string(fixture(version, "frames.txt")).unwrap());
    }
}

#[test]
#[ignore = "makes the recordings of a release: see `make record`"]
fn record() {
    let path = fixture(Version::NEWEST, "frames.txt");
    assert!(!path.exists(), "a recording is never replaced");
    fs::write(path, frames(Version::NEWEST)).unwrap();
}
