//! What this node knows to be committed, and whether another's log contradicts that.
//!
//! Raft never takes a committed entry back while a majority of disks keeps what it has synced. If that fails, as when
//! one volume is put back to a snapshot while another node lags, a leader may be elected that lacks one. A node that
//! has the entry is then the only one that can tell, and must not let that leader overwrite it.

use crate::types::LogId;

/// Whether no log can hold both entries. Along a log the leaders never go back.
pub(crate) fn contradict(a: LogId, b: LogId) -> bool {
    let (earlier, later) = if a.index <= b.index { (a, b) } else { (b, a) };
    if earlier.index == later.index { earlier != later } else { earlier.leader_id > later.leader_id }
}

pub(crate) fn describe_loss(committed: LogId) -> String {
    format!(
        "the leader lacks entry {} of term {}, which this node knows to be committed: other nodes' disks have gone \
         back, and confirmed messages may be missing there",
        committed.index, committed.leader_id.term
    )
}

#[cfg(test)]
mod tests {
    use openraft::testing::log_id;

    use super::*;
    use crate::types::Types;

    #[test]
    fn entries_contradict_each_other_just_if_no_log_could_hold_both() {
        let committed = log_id::<Types>(5, 1, 100);
        let cases = [(5, 100, false), (4, 99, false), (5, 99, false), (5, 101, false), (6, 101, false)];
        let contradictions = [(4, 100, true), (6, 100, true), (6, 99, true), (4, 101, true)];
        for (term, index, expected) in cases.into_iter().chain(contradictions) {
            let other = log_id::<Types>(term, 1, index);
            assert_eq!([contradict(committed, other), contradict(other, committed)], [expected; 2], "{other}");
        }
    }
}
