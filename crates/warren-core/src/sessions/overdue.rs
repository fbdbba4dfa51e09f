//! Ack timeouts. An overdue message is requeued, and its tag stays behind, so that a late ack is no error.

use warren_format::{Convert, DecodeError, convert, state};

use super::Sessions;
use super::channel::Unacked;
use super::settle::RETURN;
use crate::context::Context;
use crate::ids::ChannelId;
use crate::storage::{Due, MemorySize, spaces};
use crate::timers::TimerIndex;
use crate::topology::Topology;

/// When an unacked delivery is taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AckTimeout {
    Never,
    At(Due),
    /// Only the tag is left.
    Passed,
}

convert! {
    enum AckTimeout as state::Timeout { Never, At(due), Passed }
}

impl MemorySize for (ChannelId, u64) {}

/// Each delivery that has a timeout, by its channel and tag.
pub(super) struct AckTimeouts(pub TimerIndex<(ChannelId, u64)>);

impl Default for AckTimeouts {
    fn default() -> Self {
        Self(TimerIndex::new(spaces::ACK_TIMEOUTS))
    }
}

impl Convert for AckTimeouts {
    type Form = state::TimerIndex;

    fn to_form(&self) -> Self::Form {
        self.0.to_form()
    }

    fn from_form(form: Self::Form) -> Result<Self, DecodeError> {
        TimerIndex::from_form(form).map(Self)
    }
}

impl Sessions {
    pub(crate) fn requeue_overdue(&mut self, cx: &mut Context, topology: &mut Topology) {
        while !cx.budget.is_spent()
            && let Some((id, tag)) = self.ack_timeouts.0.pop_due(cx.now_ms, &mut cx.disk)
        {
            cx.budget.spend(1);
            // It may have a settlement already, which a sweep has yet to carry out.
            let Some(unacked) = self.find_unacked(cx, id, tag) else { continue };
            let channel = &mut self.channels[id];
            channel.unacked.discard(tag, &mut cx.disk);
            channel.unacked.insert(tag, Unacked { timeout: AckTimeout::Passed, ..unacked }, &mut cx.disk);
            cx.tally.overdue += 1;
            self.finish_without_client(cx, topology, id, Unacked { timeout: AckTimeout::Never, ..unacked }, RETURN);
        }
    }
}
