//! Publishing a message.

use std::sync::Arc;

use warren_ids::ConnectionId;
use warren_message::Content;

use super::State;
use super::requests::{charge_failure, check_not_topic};
use crate::catalog::{Leg, Route};
use crate::command::Publish;
use crate::contents::MessageMeta;
use crate::context::DigestCode;
use crate::effect::{Attempt, ChannelEvent, Outcome};
use crate::error::{Cause, Error};
use crate::ids::{Caller, QueueId};
use crate::limits;
use crate::queues::WhenFull;
use crate::sessions::StagedPublish;
use crate::traffic::Flow;

pub(super) fn publish(state: &mut State, caller: Caller, publish: Publish) -> Result<(), Error> {
    let route = match route_publish(state, caller, &publish) {
        Err(error) if publish.rejectable => {
            reject(state, caller, error);
            return Ok(());
        }
        routed => routed?,
    };
    let outcome = send(state, caller, publish, route);
    // Otherwise it has a remainder, and its outcome follows that.
    if !state.sessions.is_committing(caller.connection) {
        state.cx.outbox.send_outcome(caller.connection, caller.channel.serial, outcome);
    }
    Ok(())
}

fn reject(state: &mut State, caller: Caller, error: Error) {
    charge_failure(state, &error);
    state.cx.charge(2);
    state.cx.update_digest([caller.channel.epoch.0, caller.channel.serial.0, error.kind().digest_code()]);
    state.cx.outbox.send_on(caller.connection, caller.channel.serial, ChannelEvent::Rejected(error));
}

pub(super) fn route_publish(state: &State, caller: Caller, publish: &Publish) -> Result<Route, Error> {
    let route = find_route(state, caller, publish)?;
    state.topology.queues.check_keys(&state.topology.catalog, &route, &publish.content)?;
    Ok(route)
}

/// The same without the check of its key, for a message that can no longer be refused.
pub(super) fn find_route(state: &State, caller: Caller, publish: &Publish) -> Result<Route, Error> {
    let content = &publish.content;
    if publish.unless_topic {
        check_not_topic(state, caller, "write", &content.exchange, &content.routing_key)?;
    }
    if let Some(queue) = &publish.queue {
        return Ok(state.topology.catalog.route_to_queue(caller.vhost, queue));
    }
    let catalog = &state.topology.catalog;
    let exchange = catalog.exchange_to_publish_to(caller.vhost, &content.exchange)?;
    let mut route = catalog.route(&state.cx, caller.vhost, exchange, content);
    if route.cut_short() {
        return Err(Cause::TooManyBindingsFollowed(catalog.exchange_resource(caller.vhost, &content.exchange)).into());
    }
    route.bad_delay.take().map_or(Ok(route), Err)
}

/// Sends a message on its route, or on the first part of one that is very wide.
pub(super) fn send(state: &mut State, caller: Caller, publish: Publish, route: Route) -> Outcome {
    let mandatory = publish.mandatory;
    state.cx.traffic.count(Flow::Published, state.cx.now_ms);
    state.quotas.count_publish(&state.cx, &state.topology.catalog, caller.vhost);
    if let Some(exchange) = route.exchange {
        state.topology.catalog.count_publish(&state.cx, exchange, route.queues.len() + route.late.len());
        if route.is_empty() {
            state.topology.catalog.count_unroutable(&state.cx, exchange, &publish.content.routing_key, mandatory);
        }
    }
    let outcome = send_part(state, caller, publish, route);
    state.sessions.count_publish(&state.cx, caller.channel, outcome, mandatory);
    outcome
}

/// Leaves the remainder, if there is one, to the connection's commit.
pub(super) fn send_part(state: &mut State, caller: Caller, publish: Publish, mut route: Route) -> Outcome {
    let has_remainder = route.all_queues().count() > limits::QUEUES_AT_ONCE && state.cx.behaviour().budgets_all_work();
    if has_remainder {
        let (queues, late) = route.split_off(limits::QUEUES_AT_ONCE);
        // So many queues are seldom all in memory.
        state.cx.charge(2 * limits::QUEUES_AT_ONCE as u64);
        state.cx.charge_probes((queues.len() + late.len()) as u64);
        let remainder =
            StagedPublish { publish: publish.clone(), queues, late, delay_ms: route.delay_ms, unserved: Vec::new() };
        state.sessions.keep_remainder(&mut state.cx, caller, remainder);
    }
    let bytes = publish.size() as u64;
    let outcome = send_to_route(state, caller, publish, &route);
    state.sessions.note_outcome(caller.connection, outcome);
    // Charged last, so that a large message leaves budget for its own delivery.
    state.cx.charge_bytes(bytes);
    // The remainder's queues may yet take it.
    if has_remainder && outcome == Outcome::Duplicate { Outcome::Routed } else { outcome }
}

fn send_to_route(state: &mut State, caller: Caller, publish: Publish, route: &Route) -> Outcome {
    let State { cx, topology, sessions, .. } = state;
    let Publish { content, mandatory, persistent, priority, ttl_ms, delay_ms, attempt, .. } = publish;
    let content = Arc::new(content);
    let meta = MessageMeta::new(&content, persistent, priority, ttl_ms, cx.now_ms);
    cx.budget.spend(route.steps() as u64 / 8);
    for address in &route.replies {
        cx.charge(1);
        let attempt = (attempt > 0).then_some(Attempt { replier: caller.connection, number: attempt });
        sessions.deliver_reply(cx, caller.vhost, *address, &content, meta, attempt);
    }
    topology.queues.keep_until_due(cx, route, &content, meta, delay_ms);
    if route.is_empty() {
        if mandatory {
            cx.outbox.send_on(caller.connection, caller.channel.serial, ChannelEvent::Returned(content));
        }
        return Outcome::Unroutable;
    }
    let may_be_duplicate =
        route.replies.is_empty() && route.unserved.is_empty() && cx.behaviour().tells_of_duplicates();
    let mut outcome = if may_be_duplicate { Outcome::Duplicate } else { Outcome::Routed };
    for Leg { content, queues, delay_ms: exchange_delay_ms } in route.legs(cx, content) {
        let due_ms = state.cx.due_after(delay_ms.max(exchange_delay_ms));
        let meta = meta.for_copy(&content, state.cx.now_ms);
        let of_leg = offer_to(state, Some(caller.connection), queues, &content, meta, due_ms, WhenFull::Refuse);
        if of_leg == Outcome::Refused || outcome == Outcome::Duplicate {
            outcome = of_leg;
        }
    }
    outcome
}

/// Publishes to the event exchange. An event that a full queue refuses is dropped.
pub(super) fn announce(state: &mut State, event: Content) {
    let Some((vhost, exchange)) = state.topology.catalog.bound_event_exchange() else { return };
    let route = state.topology.catalog.route(&state.cx, vhost, exchange, &event);
    state.cx.budget.spend(1 + route.steps() as u64 / 8);
    let meta = MessageMeta::new(&event, true, 0, None, state.cx.now_ms);
    let mut queues: Vec<_> = route.all_queues().copied().collect();
    queues.sort_unstable();
    offer_to(state, None, &queues, &Arc::new(event), meta, None, WhenFull::Refuse);
}

/// Routes the delayed messages that have waited in their exchange. One that reaches no queue even now is dropped.
pub(super) fn route_due_messages(state: &mut State) {
    while let Some((route, content, meta)) =
        state.topology.queues.take_due_unrouted(&mut state.cx, &state.topology.catalog)
    {
        offer_to(state, None, &route.queues, &content, meta, None, WhenFull::Take);
    }
}

/// Enqueues a message and serves its queues. It is routed if each has it now or has had it before, and a duplicate
/// if each has had it before.
fn offer_to(
    State { cx, topology, sessions, .. }: &mut State,
    from: Option<ConnectionId>,
    queues: &[QueueId],
    content: &Arc<Content>,
    meta: MessageMeta,
    due_ms: Option<u64>,
    when_full: WhenFull,
) -> Outcome {
    let message_id = topology.queues.id_to_deduplicate(content, queues);
    let new_to = message_id.as_ref().map(|message_id| topology.queues.drop_duplicates(cx, queues, message_id));
    let queues = new_to.as_deref().unwrap_or(queues);
    for &queue in queues {
        // Credit that came earlier in this entry may make room.
        if topology.queues[queue].refuses(meta) {
            sessions.serve(cx, topology, queue);
        }
    }
    let refused = topology.queues.enqueue(cx, content.clone(), meta, due_ms, queues, when_full);
    let mut lagging = 0;
    for &queue in queues {
        if let Some(message_id) = message_id.as_ref().filter(|_| refused.binary_search(&queue).is_err()) {
            topology.queues.remember_id(cx, queue, message_id);
        }
        if cx.behaviour().budgets_all_work() && topology.queues[queue].cannot_keep_for_a_turn(meta) {
            sessions.serve_past_budget(cx, topology, queue);
        } else {
            sessions.serve(cx, topology, queue);
        }
        let publisher = from.and_then(|connection| sessions.publisher(cx, connection));
        let served = topology.queues.count_publisher(queue, publisher, cx.now_ms);
        lagging += usize::from(served.has_lagging_consumers());
    }
    cx.outbox.note_lagging_queues(lagging);
    if refused.is_empty() {
        return if queues.is_empty() { Outcome::Duplicate } else { Outcome::Routed };
    }
    topology.queues.dead_letter_refused(cx, &topology.catalog, refused, content, meta);
    Outcome::Refused
}
