//! Moving ready messages to another queue, a batch at a time.

use warren_ids::MessageId;
use warren_message::Value;

use super::chosen::move_message;
use super::{Located, State};
use crate::command::{Bookmark, Redrive, Spot};
use crate::context::Budget;
use crate::effect::Redriven;
use crate::error::{Cause, Error};
use crate::ids::Caller;
use crate::notice::Notice;

const BATCH_MESSAGES: usize = 1000;

pub(super) fn redrive(state: &mut State, caller: Caller, redrive: &Redrive) -> Result<Redriven, Error> {
    let topology = &state.topology;
    let source = topology.queue_for(caller, &redrive.queue, "redrive")?;
    let destination = redrive.destination.as_ref().map(|name| topology.accessible_queue(caller, name)).transpose()?;
    if destination == Some(source) {
        return Err(Cause::RedriveToSource.into());
    }
    let from = redrive.resume.unwrap_or(Bookmark { place: 0, last: topology.queues.contents().last_id() });
    // One more than a batch, to see where the next begins.
    let batch: Vec<(u128, MessageId)> = match &redrive.chosen[..] {
        [] => topology.queues[source].list_ready(&state.cx.disk, from, BATCH_MESSAGES + 1),
        chosen => (0..).zip(chosen.iter().copied()).skip(from.place as usize).take(BATCH_MESSAGES + 1).collect(),
    };
    // A redrive is told of once, with its first batch.
    if redrive.resume.is_none() {
        let asked =
            if redrive.chosen.is_empty() { topology.queues[source].ready() } else { redrive.chosen.len() as u64 };
        let notice = Notice::about("queue.redriven", &topology.catalog.vhost(caller.vhost).name, &redrive.queue);
        let destination = redrive.destination.as_deref().map_or(Value::Void, Value::from);
        state.cx.outbox.notice(notice.with("destination", destination).number("messages", asked));
    }
    let mut done = Redriven::default();
    let mut allowance = Budget::REDRIVE;
    for (index, (place, message)) in batch.into_iter().enumerate() {
        if index == BATCH_MESSAGES || allowance.is_spent() {
            done.resume = Some(Bookmark { place, ..from });
            break;
        }
        // A chosen message may be gone, as when a call is repeated.
        let Some(meta) = state.topology.queues[source].find_ready(&state.cx.disk, message) else { continue };
        allowance.spend_on_copy(meta.cost());
        state.cx.budget.spend_on_copy(meta.cost());
        match move_message(
            state,
            caller,
            source,
            Located { message, meta, spot: Spot::Ready, holder: None },
            destination,
        ) {
            Ok(reached) => {
                done.moved += 1;
                state.sessions.serve(&mut state.cx, &mut state.topology, reached);
            }
            Err(reason) => {
                done.left += 1;
                done.reason.get_or_insert(reason);
            }
        }
    }
    state.cx.budget.spend(8 * (done.moved + done.left));
    state.topology.queues.mark_used(&state.cx, source);
    state.sessions.serve(&mut state.cx, &mut state.topology, source);
    Ok(done)
}
