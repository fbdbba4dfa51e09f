//! Shortening a new leader's search for the end of a member's log.
//!
//! openraft bisects the log, and each of its probes carries a full request of old entries. The member has nearly all of
//! them, and nothing is confirmed until the search ends.

use openraft::raft::AppendEntriesRequest;

use crate::types::{LogId, Types};

/// Leaves out the entries of earlier leaders that the member is known to have, which is those up to `known`. The
/// request then names the last of them as its previous entry, so a member that lacks it after all refuses.
pub(super) fn skip_known_entries(request: &mut AppendEntriesRequest<Types>, known: LogId) {
    let is_known = |id: LogId| id.leader_id < request.vote.leader_id && id <= known && id.index <= known.index;
    let count = request.entries.partition_point(|entry| is_known(entry.log_id));
    if let Some(last) = request.entries.drain(..count).next_back() {
        request.prev_log_id = Some(last.log_id);
    }
}

#[cfg(test)]
mod tests {
    use openraft::EntryPayload;
    use openraft::testing::log_id;

    use super::*;
    use crate::types::{Entry, Vote};

    #[test]
    fn a_probe_leaves_out_only_known_entries_of_earlier_leaders() {
        let id = |term, index| log_id::<Types>(term, 1, index);
        let ids = [id(1, 4), id(1, 5), id(1, 6), id(2, 7), id(4, 8)];
        for (known, skipped) in [(id(1, 2), 0), (id(1, 5), 1), (id(1, 9), 2), (id(3, 5), 1), (id(4, 8), 3)] {
            let mut request = AppendEntriesRequest::<Types> {
                vote: Vote::new_committed(4, 1),
                prev_log_id: Some(ids[0]),
                entries: ids[1..].iter().map(|id| Entry { log_id: *id, payload: EntryPayload::Blank }).collect(),
                leader_commit: None,
            };
            skip_known_entries(&mut request, known);
            let named = request.prev_log_id.into_iter().chain(request.entries.iter().map(|entry| entry.log_id));
            assert_eq!(Vec::from_iter(named), ids[skipped..], "with {known}");
        }
    }
}
