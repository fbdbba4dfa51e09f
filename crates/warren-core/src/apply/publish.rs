//! Publishing: one message, or a transaction's.

use std::sync::Arc;

use warren_message::Content;

use super::State;
use crate::catalog::{Catalog, Leg, Route};
use crate::command::{Publish, Scope, Settle, Settlement};
use crate::contents::MessageMeta;
use crate::effect::{ChannelEvent, Outcome, Reply};
use crate::error::{Cause, Error};
use crate::ids::{Caller, QueueId};
use crate::limits;
use crate::queues::WhenFull;
use crate::traffic::Flow;

pub(super) fn publish(state: &mut State, caller: Caller, publish: Publish) -> Result<(), Error> {
    let route = route_publish(&state.topology.catalog, caller, &publish.content)?;
    let outcome = send(state, caller, publish, &route);
    state.cx.outbox.send_outcome(caller.connection, caller.channel.serial, outcome);
    Ok(())
}

/// RabbitMQ routes a transaction's message when it is published, so it reaches a queue that is unbound by the commit.
pub(super) fn note_route(state: &mut State, caller: Caller, index: u64, content: &Content) -> Result<(), Error> {
    let route = route_publish(&state.topology.catalog, caller, content)?;
    state.cx.budget.spend((route.steps() / 8 + route.queues.len()) as u64);
    state.sessions.note_route(caller.channel, index, &route.queues);
    Ok(())
}

/// Applies a transaction. Everything that can fail is checked before anything is done.
pub(super) fn commit(
    state: &mut State,
    caller: Caller,
    publishes: Vec<Publish>,
    settles: &[Settle],
) -> Result<Reply, Error> {
    check_commit(state, caller, &publishes, settles)?;
    for settle in settles {
        // Only a tag that the transaction names twice can still be unknown, and once is enough.
        state.sessions.apply_settlement(&mut state.cx, &mut state.topology, caller.channel, *settle).ok();
    }
    let mut outcomes = Vec::with_capacity(publishes.len());
    for (index, publish) in (0..).zip(publishes) {
        // Routing twice costs less than keeping every route of a large transaction.
        let route = route_committed(state, caller, index, &publish.content)?;
        outcomes.push(send(state, caller, publish, &route));
    }
    state.sessions.forget_routes(caller.channel);
    if outcomes.contains(&Outcome::Refused) {
        return Err(Cause::PartialTransaction.into());
    }
    Ok(Reply::Committed(outcomes))
}

fn check_commit(state: &State, caller: Caller, publishes: &[Publish], settles: &[Settle]) -> Result<(), Error> {
    let noted = state.sessions.noted_routes(caller.channel).len();
    let mut enqueues = 0;
    let mut steps = 0;
    for (index, publish) in (0..).zip(publishes) {
        let route = route_committed(state, caller, index, &publish.content)?;
        enqueues += route.all_queues().count();
        steps += route.steps();
        if enqueues.max(noted) > limits::TRANSACTION_ENQUEUES || steps > 16 * limits::TRANSACTION_ENQUEUES {
            return Err(Cause::TransactionRoutesTooFar.into());
        }
    }
    let mut rejected_bytes = 0;
    for settle in settles {
        state.sessions.check_settle(&state.cx, caller.channel, *settle)?;
        if settle.settlement != Settlement::Ack && matches!(settle.scope, Scope::From(_)) {
            rejected_bytes += state.sessions.unacked_cost(&state.cx, caller.channel, settle.tag);
        }
    }
    if rejected_bytes > limits::TRANSACTION_REJECTED_BYTES {
        return Err(Cause::TransactionRejectsTooMuch.into());
    }
    Ok(())
}

/// Where the transaction's publish at `index` goes: to the queues that match now, and those that matched then.
fn route_committed(state: &State, caller: Caller, index: u64, content: &Content) -> Result<Route, Error> {
    let mut route = route_publish(&state.topology.catalog, caller, content)?;
    let noted = state.sessions.noted_routes(caller.channel);
    let own = noted[noted.partition_point(|(of, _)| *of < index)..].iter().take_while(|(of, _)| *of == index);
    route.add_queues(own.map(|(_, queue)| *queue).filter(|queue| state.topology.queues.get(*queue).is_some()));
    Ok(route)
}

fn route_publish(catalog: &Catalog, caller: Caller, content: &Content) -> Result<Route, Error> {
    let exchange = catalog.exchange_to_publish_to(caller.vhost, &content.exchange)?;
    let mut route = catalog.route(caller.vhost, exchange, content);
    if route.cut_short() {
        return Err(Cause::TooManyBindingsFollowed(catalog.exchange_resource(caller.vhost, &content.exchange)).into());
    }
    route.bad_delay.take().map_or(Ok(route), Err)
}

fn send(state: &mut State, caller: Caller, publish: Publish, route: &Route) -> Outcome {
    let State { cx, topology, sessions, .. } = state;
    let Publish { content, mandatory, persistent, priority, ttl_ms, delay_ms } = publish;
    let content = Arc::new(content);
    let meta = MessageMeta::new(&content, persistent, priority, ttl_ms, cx.now_ms);
    cx.budget.spend(route.steps() as u64 / 8);
    cx.traffic.count(Flow::Published, cx.now_ms);
    for address in &route.replies {
        sessions.deliver_reply(cx, caller.vhost, *address, &content, meta);
    }
    topology.queues.keep_until_due(cx, route, &content, meta);
    if route.is_empty() {
        if mandatory {
            cx.outbox.send_on(caller.connection, caller.channel.serial, ChannelEvent::Returned(content));
        }
        return Outcome::Unroutable;
    }
    let mut outcome = Outcome::Routed;
    for Leg { content, queues, delay_ms: exchange_delay_ms } in route.legs(cx, content) {
        let due_ms = state.cx.due_after(delay_ms.max(exchange_delay_ms));
        let meta = meta.for_copy(&content, state.cx.now_ms);
        if offer_to(state, queues, &content, meta, due_ms, WhenFull::Refuse) == Outcome::Refused {
            outcome = Outcome::Refused;
        }
    }
    outcome
}

/// Routes the delayed messages that have waited in their exchange. One that reaches no queue even now is dropped.
pub(super) fn route_due_messages(state: &mut State) {
    while let Some((route, content, meta)) =
        state.topology.queues.take_due_unrouted(&mut state.cx, &state.topology.catalog)
    {
        offer_to(state, &route.queues, &content, meta, None, WhenFull::Take);
    }
}

/// Enqueues a message and serves its queues. It is routed if each has it now, or has had it before.
fn offer_to(
    State { cx, topology, sessions, .. }: &mut State,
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
        sessions.serve(cx, topology, queue);
        lagging += usize::from(topology.queues[queue].has_lagging_consumers());
    }
    cx.outbox.note_lagging_queues(lagging);
    if refused.is_empty() {
        return Outcome::Routed;
    }
    topology.queues.dead_letter_refused(cx, &topology.catalog, refused, content, meta);
    Outcome::Refused
}
