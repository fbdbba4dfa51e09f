//! openraft's values in Warren's own forms. openraft's serde support is off, so no release of it can change a format.

use openraft::EntryPayload;
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendError, TransferLeaderError, TransferLeaderRequest, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::LeaderIdOf;
use warren_format::{Convert, DecodeError, Form, Version, decode, encode, log, peer};

use crate::types::{Entry, LogId, Member, Membership, RaftId, SnapshotMeta, Stamped, Types, Vote};

type Decoded<T> = Result<T, DecodeError>;

/// The equivalent of [`Convert`] for types that are not Warren's, and so cannot implement it.
pub(crate) trait RaftValue: Sized {
    type Form: Form;

    fn to_form(&self) -> Self::Form;

    fn from_form(form: Self::Form) -> Decoded<Self>;

    fn to_bytes(&self, version: Version) -> Vec<u8> {
        encode(&self.to_form(), version).expect("nothing of a version is used before the switch to it")
    }

    fn from_bytes(bytes: &[u8]) -> Decoded<Self> {
        Self::from_form(decode(bytes)?)
    }
}

impl RaftValue for () {
    type Form = ();

    fn to_form(&self) {}

    fn from_form((): ()) -> Decoded<Self> {
        Ok(())
    }
}

impl<T: RaftValue> RaftValue for Option<T> {
    type Form = Option<T::Form>;

    fn to_form(&self) -> Self::Form {
        self.as_ref().map(T::to_form)
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        form.map(T::from_form).transpose()
    }
}

impl<T: RaftValue, E: RaftValue> RaftValue for Result<T, E> {
    type Form = Result<T::Form, E::Form>;

    fn to_form(&self) -> Self::Form {
        self.as_ref().map(T::to_form).map_err(E::to_form)
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        match form {
            Ok(value) => T::from_form(value).map(Ok),
            Err(refusal) => E::from_form(refusal).map(Err),
        }
    }
}

fn leader_to_form(leader: LeaderIdOf<Types>) -> log::LeaderId {
    log::LeaderId { term: leader.term, raft_id: leader.node_id }
}

fn leader_from_form(form: log::LeaderId) -> LeaderIdOf<Types> {
    LeaderIdOf::<Types> { term: form.term, node_id: form.raft_id }
}

impl RaftValue for Vote {
    type Form = log::Vote;

    fn to_form(&self) -> Self::Form {
        log::Vote { leader: leader_to_form(self.leader_id), committed: self.committed }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Ok(Self { leader_id: leader_from_form(form.leader), committed: form.committed })
    }
}

impl RaftValue for LogId {
    type Form = log::LogId;

    fn to_form(&self) -> Self::Form {
        log::LogId { leader: leader_to_form(self.leader_id), index: self.index }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Ok(Self { leader_id: leader_from_form(form.leader), index: form.index })
    }
}

impl RaftValue for openraft::Membership<RaftId, Member> {
    type Form = log::Membership;

    fn to_form(&self) -> Self::Form {
        let members = self.nodes().map(|(id, member)| (*id, member.to_form())).collect();
        log::Membership { voters: self.get_joint_config().to_form(), members }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        let members = std::collections::BTreeMap::<RaftId, Member>::from_form(form.members)?;
        Self::new(Vec::from_form(form.voters)?, members).map_err(DecodeError::new)
    }
}

impl RaftValue for Membership {
    type Form = log::LoggedMembership;

    fn to_form(&self) -> Self::Form {
        log::LoggedMembership { id: RaftValue::to_form(self.log_id()), membership: self.membership().to_form() }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Ok(Self::new(RaftValue::from_form(form.id)?, RaftValue::from_form(form.membership)?))
    }
}

impl RaftValue for Entry {
    type Form = log::LogEntry;

    fn to_form(&self) -> Self::Form {
        let payload = match &self.payload {
            EntryPayload::Blank => log::Payload::Blank,
            EntryPayload::Normal(stamped) => log::Payload::Normal(stamped.to_form()),
            EntryPayload::Membership(members) => log::Payload::Membership(members.to_form()),
        };
        log::LogEntry { id: self.log_id.to_form(), payload }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        let payload = match form.payload {
            log::Payload::Blank => EntryPayload::Blank,
            log::Payload::Normal(stamped) => EntryPayload::Normal(Stamped::from_form(stamped)?),
            log::Payload::Membership(members) => EntryPayload::Membership(RaftValue::from_form(members)?),
        };
        Ok(Self { log_id: LogId::from_form(form.id)?, payload })
    }
}

impl RaftValue for AppendEntriesRequest<Types> {
    type Form = peer::Append;

    fn to_form(&self) -> Self::Form {
        let Self { vote, prev_log_id, entries, leader_commit } = self;
        peer::Append {
            vote: vote.to_form(),
            previous: RaftValue::to_form(prev_log_id),
            entries: entries.iter().map(Entry::to_form).collect(),
            committed: RaftValue::to_form(leader_commit),
        }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Ok(Self {
            vote: Vote::from_form(form.vote)?,
            prev_log_id: RaftValue::from_form(form.previous)?,
            entries: form.entries.into_iter().map(Entry::from_form).collect::<Decoded<_>>()?,
            leader_commit: RaftValue::from_form(form.committed)?,
        })
    }
}

impl RaftValue for StreamAppendError<Types> {
    type Form = peer::AppendRefusal;

    fn to_form(&self) -> Self::Form {
        match self {
            Self::Conflict(previous) => peer::AppendRefusal::Conflict(previous.to_form()),
            Self::HigherVote(vote) => peer::AppendRefusal::HigherVote(vote.to_form()),
        }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        match form {
            peer::AppendRefusal::Conflict(previous) => LogId::from_form(previous).map(Self::Conflict),
            peer::AppendRefusal::HigherVote(vote) => Vote::from_form(vote).map(Self::HigherVote),
        }
    }
}

impl RaftValue for VoteRequest<Types> {
    type Form = peer::VoteRequest;

    fn to_form(&self) -> Self::Form {
        let Self { vote, last_log_id, leadership_transfer } = self;
        peer::VoteRequest { vote: vote.to_form(), last: RaftValue::to_form(last_log_id), invited: *leadership_transfer }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Ok(Self {
            vote: Vote::from_form(form.vote)?,
            last_log_id: RaftValue::from_form(form.last)?,
            leadership_transfer: form.invited,
        })
    }
}

impl RaftValue for VoteResponse<Types> {
    type Form = peer::VoteReply;

    fn to_form(&self) -> Self::Form {
        let Self { vote, vote_granted, last_log_id } = self;
        peer::VoteReply { vote: vote.to_form(), granted: *vote_granted, last: RaftValue::to_form(last_log_id) }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Ok(Self {
            vote: Vote::from_form(form.vote)?,
            vote_granted: form.granted,
            last_log_id: RaftValue::from_form(form.last)?,
        })
    }
}

impl RaftValue for TransferLeaderRequest<Types> {
    type Form = peer::TakeLead;

    fn to_form(&self) -> Self::Form {
        let last = self.last_log_id().map(LogId::to_form);
        peer::TakeLead { from: self.from_leader().to_form(), to: *self.to_node_id(), last }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Ok(Self::new(Vote::from_form(form.from)?, form.to, RaftValue::from_form(form.last)?))
    }
}

impl RaftValue for TransferLeaderError<Types> {
    type Form = peer::TakeLeadRefusal;

    fn to_form(&self) -> Self::Form {
        match self {
            Self::VoteChanged { expected, actual } => {
                peer::TakeLeadRefusal::VoteChanged { expected: expected.to_form(), actual: actual.to_form() }
            }
            Self::LogNotFlushed { expected, actual } => peer::TakeLeadRefusal::LogNotFlushed {
                expected: RaftValue::to_form(expected),
                actual: RaftValue::to_form(actual),
            },
        }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Ok(match form {
            peer::TakeLeadRefusal::VoteChanged { expected, actual } => {
                Self::VoteChanged { expected: Vote::from_form(expected)?, actual: Vote::from_form(actual)? }
            }
            peer::TakeLeadRefusal::LogNotFlushed { expected, actual } => {
                Self::LogNotFlushed { expected: RaftValue::from_form(expected)?, actual: RaftValue::from_form(actual)? }
            }
        })
    }
}

impl RaftValue for SnapshotMeta {
    type Form = peer::SnapshotMeta;

    fn to_form(&self) -> Self::Form {
        let Self { last_log_id, last_membership } = self;
        peer::SnapshotMeta {
            last: RaftValue::to_form(last_log_id),
            membership: last_membership.to_form(),
            name: String::new(),
        }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Ok(Self {
            last_log_id: RaftValue::from_form(form.last)?,
            last_membership: Membership::from_form(form.membership)?,
        })
    }
}

impl RaftValue for SnapshotResponse<Types> {
    type Form = peer::SnapshotReply;

    fn to_form(&self) -> Self::Form {
        peer::SnapshotReply { vote: self.vote.to_form() }
    }

    fn from_form(form: Self::Form) -> Decoded<Self> {
        Vote::from_form(form.vote).map(|vote| Self { vote })
    }
}
