//! Sharing an entry's work between connections, from version 2.
//!
//! A batch's size says little about its cost, since one small publish may reach thousands of queues. So a connection's
//! commands run at once only up to its share. The rest wait in the machine, and hold up no other connection.

use warren_ids::ConnectionId;

use super::{State, execute, transaction};
use crate::command::Command;
use crate::context::Budget;

/// The steps for the commands of one batch, and for one submission among them.
const BATCH_STEPS: u64 = 65_536;
const SUBMISSION_STEPS: u64 = 16_384;
/// The steps of each tick for the commands that wait, and of one connection's turn at them.
const WAITING_STEPS: u64 = 32_768;
const TURN_STEPS: u64 = 1024;

/// Runs the submissions of one batch.
pub(crate) struct BatchShares {
    /// What the entry will have spent when the batch has had its share.
    end: u64,
}

impl BatchShares {
    pub fn begin(state: &State) -> Self {
        Self { end: state.cx.budget.spent() + BATCH_STEPS }
    }

    pub fn submit(&self, state: &mut State, id: ConnectionId, mut commands: impl ExactSizeIterator<Item = Command>) {
        let end = self.end.min(state.cx.budget.spent() + SUBMISSION_STEPS);
        let mut must_wait = state.turns.is_behind(id);
        while !must_wait
            && state.cx.budget.spent() < end
            && let Some(command) = commands.next()
        {
            run(state, id, command);
            must_wait = state.sessions.is_committing(id) && !commit_until(state, id, end);
        }
        if must_wait || commands.len() > 0 {
            state.turns.defer(&mut state.cx, state.sessions.vhost_of(id).unwrap_or_default(), id, commands);
        }
    }
}

/// Each command has a budget of its own, so a small one is done whole, however little is left of the share.
fn run(state: &mut State, id: ConnectionId, command: Command) {
    state.cx.budget.renew(Budget::COMMAND);
    state.cx.budget.spend(1);
    execute(state, id, command);
}

/// Goes on with the connection's commit until the entry has spent `end`. Returns whether it has none left.
fn commit_until(state: &mut State, id: ConnectionId, end: u64) -> bool {
    while state.cx.budget.spent() < end {
        state.cx.budget.renew(Budget::COMMAND);
        if !transaction::take_commit_step(state, id) {
            return true;
        }
    }
    !state.sessions.is_committing(id)
}

/// Gives turns to the connections that are behind.
pub(super) fn take_turns(state: &mut State) {
    let end = state.cx.budget.spent() + WAITING_STEPS;
    while state.cx.budget.spent() < end
        && let Some(id) = state.turns.next()
    {
        state.cx.budget.spend(1);
        if take_turn(state, id) {
            state.turns.catch_up(&mut state.cx, id);
        } else {
            state.turns.join(state.sessions.vhost_of(id).unwrap_or_default(), id);
        }
        state.cx.outbox.end_submission(id);
    }
}

/// Returns whether the connection has caught up.
fn take_turn(state: &mut State, id: ConnectionId) -> bool {
    let end = state.cx.budget.spent() + TURN_STEPS;
    // What a lost node has sent is dropped, like its batches. None of it has been answered.
    let is_lost = state.epochs.live(id.epoch).is_none();
    while commit_until(state, id, end) && state.cx.budget.spent() < end {
        if is_lost {
            state.cx.budget.spend(1);
            if !state.turns.discard_command(&mut state.cx, id) {
                return true;
            }
        } else {
            let Some(command) = state.turns.take_command(&mut state.cx, id) else { return true };
            run(state, id, command);
        }
    }
    false
}
