//! Ack timeouts. An overdue message is requeued, and its tag stays behind, so that a late ack is no error.

use warren_format::{Convert, DecodeError, convert, state};

use super::Held;
use super::settle::RETURN;
use crate::Machine;
use crate::ids::ChannelId;
use crate::storage::{Due, Space, Timetable, Weighed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timeout {
    Never,
    At(Due),
    /// Only the tag is left.
    Passed,
}

convert! {
    enum Timeout as state::Timeout { Never, At(due), Passed }
}

impl Weighed for (ChannelId, u64) {}

/// Each delivery that has a timeout, by its channel and tag.
pub(crate) struct AckTimeouts(pub Timetable<(ChannelId, u64)>);

impl Default for AckTimeouts {
    fn default() -> Self {
        Self(Timetable::new(Space::ACK_TIMEOUTS))
    }
}

impl Convert for AckTimeouts {
    type Form = state::Timetable;

    fn to_form(&self) -> Self::Form {
        self.0.to_form()
    }

    fn from_form(form: Self::Form) -> Result<Self, DecodeError> {
        Timetable::from_form(form).map(Self)
    }
}

impl Machine {
    pub(crate) fn requeue_overdue(&mut self) {
        while !self.budget.is_spent()
            && let Some((id, tag)) = self.root.ack_timeouts.0.pop_due(self.root.now_ms, &mut self.disk)
        {
            self.budget.spend(1);
            // It may have a verdict already, which a sweep has yet to carry out.
            let Some(held) = self.unacked(id, tag) else { continue };
            let unacked = &mut self.channels[id].unacked;
            unacked.discard(tag, &mut self.disk);
            unacked.insert(tag, Held { timeout: Timeout::Passed, ..held }, &mut self.disk);
            self.tally.overdue += 1;
            self.conclude(id, Held { timeout: Timeout::Never, ..held }, RETURN);
        }
    }
}
