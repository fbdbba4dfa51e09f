//! Deleting, taking back, dead-lettering and moving messages that an operator has chosen. Each is found and handled in
//! one step, so it makes no difference how quickly it goes from one state to another.

use std::sync::Arc;

use warren_ids::{MessageId, Name};
use warren_message::{DeathReason, Value};

use super::{Located, Locator, State};
use crate::command::{HandleMessages, MessageAction, Spot};
use crate::effect::{Fate, Handled};
use crate::error::{Cause, Error};
use crate::ids::{Caller, ChannelId, QueueId};
use crate::limits;
use crate::notice::Notice;

/// The ids that a notice lists. It counts them all.
const NOTICED_IDS: usize = 32;

pub(super) fn handle_messages(state: &mut State, caller: Caller, request: &HandleMessages) -> Result<Handled, Error> {
    let (queue, destination) = check(state, caller, request)?;
    let mut locator = Locator::of(queue);
    let mut handled = Handled::default();
    let mut done = Vec::new();
    for chosen in request.messages.iter().take(limits::CHOSEN_AT_ONCE) {
        if state.cx.budget.is_spent() && !handled.fates.is_empty() {
            break;
        }
        let found = locator.find(state, *chosen);
        state.cx.charge(locator.take_reads());
        let fate = match found.map(|found| handle(state, caller, queue, found, &request.action, destination)) {
            None if locator.has_seen_all() => Fate::Missing,
            None => Fate::Unseen,
            Some(Ok(())) => {
                state.cx.update_digest([queue.0, chosen.id.0, handled.fates.len() as u64]);
                done.push(chosen.id);
                Fate::Done
            }
            Some(Err(reason)) => {
                handled.reason.get_or_insert(reason);
                Fate::Left
            }
        };
        handled.fates.push(fate);
    }
    if !done.is_empty() {
        state.cx.outbox.notice(notice_of(&state.topology.catalog.vhost(caller.vhost).name, request, &done));
    }
    state.topology.queues.mark_used(&state.cx, queue);
    state.sessions.serve(&mut state.cx, &mut state.topology, queue);
    Ok(handled)
}

/// Returns the queue, and the destination if the request names one.
fn check(state: &State, caller: Caller, request: &HandleMessages) -> Result<(QueueId, Option<QueueId>), Error> {
    let topology = &state.topology;
    let operation = match request.action {
        MessageAction::Delete => "deleting a message",
        MessageAction::Requeue => "taking a message back",
        MessageAction::DeadLetter => "dead-lettering a message",
        MessageAction::Move(_) => "moving a message",
    };
    let queue = topology.queue_for(caller, &request.queue, operation)?;
    match &request.action {
        MessageAction::DeadLetter if topology.queues[queue].settings().dead_letter_exchange.is_none() => {
            Err(Cause::CannotDeadLetter(topology.queue_resource(caller.vhost, &request.queue)).into())
        }
        MessageAction::Move(Some(name)) if *name == request.queue => Err(Cause::RedriveToSource.into()),
        MessageAction::Move(Some(name)) => Ok((queue, Some(topology.accessible_queue(caller, name)?))),
        _ => Ok((queue, None)),
    }
}

/// After an error the message is where it was. No queue is served yet, so that no other message moves.
fn handle(
    state: &mut State,
    caller: Caller,
    queue: QueueId,
    found: Located,
    action: &MessageAction,
    destination: Option<QueueId>,
) -> Result<(), Error> {
    let Located { message, meta, holder, .. } = found;
    state.cx.charge(8);
    match action {
        MessageAction::Delete => {
            take(state, queue, found);
            state.topology.queues.drop_taken(&mut state.cx, message, meta);
        }
        MessageAction::Requeue if holder.is_none() => return Err(Cause::NotHeld(message).into()),
        MessageAction::Requeue => {
            take(state, queue, found);
            state.topology.queues.put_back(&mut state.cx, queue, message, meta);
        }
        MessageAction::DeadLetter => {
            let State { cx, topology, .. } = state;
            if !topology.queues.would_keep_rejected(cx, &topology.catalog, queue, message, meta) {
                let name = &topology.queues[queue].spec().name;
                return Err(Cause::DeadLetterUnroutable(topology.queue_resource(caller.vhost, name)).into());
            }
            take(state, queue, found);
            let State { cx, topology, .. } = state;
            topology.queues.dead_letter(cx, &topology.catalog, queue, message, meta, DeathReason::Rejected);
        }
        MessageAction::Move(_) => {
            state.cx.budget.spend_on_copy(meta.cost());
            let destination = move_message(state, caller, queue, found, destination)?;
            state.topology.queues.schedule(destination);
        }
    }
    Ok(())
}

/// Takes a message from where it is.
fn take(State { cx, topology, sessions, .. }: &mut State, queue: QueueId, Located { message, spot, .. }: Located) {
    match spot {
        Spot::Ready => topology.queues.take_ready(cx, queue, message),
        Spot::Delayed { due_ms } => topology.queues.take_delayed(cx, queue, due_ms, message),
        Spot::Held { epoch, channel, tag } => {
            sessions.take_held(cx, topology, ChannelId { epoch, serial: channel }, tag)
        }
    }
}

/// With no `destination`, the message goes back to the queue in which it last died. Returns where it has gone.
pub(super) fn move_message(
    state: &mut State,
    caller: Caller,
    source: QueueId,
    found: Located,
    destination: Option<QueueId>,
) -> Result<QueueId, Error> {
    let State { cx, topology, .. } = &*state;
    let Located { message, meta, .. } = found;
    let mut content = Arc::unwrap_or_clone(topology.queues.contents().read(message, meta, &cx.disk));
    let destination = match destination {
        Some(id) => id,
        None => {
            topology.accessible_queue(caller, &content.return_to_last_death().ok_or(Cause::NotDeadLetter(message))?)?
        }
    };
    let Some(copy) = topology.queues.prepare_move(cx, meta, content, destination) else {
        let name = &topology.queues[destination].spec().name;
        return Err(Cause::Full(topology.queue_resource(caller.vhost, name)).into());
    };
    take(state, source, found);
    state.topology.queues.drop_taken(&mut state.cx, message, meta);
    state.topology.queues.finish_move(&mut state.cx, copy);
    Ok(destination)
}

fn notice_of(vhost: &str, request: &HandleMessages, done: &[MessageId]) -> Notice {
    let about = |action| Notice::about(action, vhost, &request.queue);
    let notice = match &request.action {
        MessageAction::Delete => about("message.deleted"),
        MessageAction::Requeue => about("message.requeued"),
        MessageAction::DeadLetter => about("message.dead_lettered"),
        MessageAction::Move(to) => {
            about("message.moved").with("destination", to.as_deref().map_or(Value::Void, Value::from))
        }
    };
    let ids = Vec::from_iter(done.iter().take(NOTICED_IDS).map(|id| Name::from(id.to_string())));
    notice.number("messages", done.len() as u64).names("ids", &ids)
}
