//! Staging and committing transactions.

use warren_ids::ConnectionId;

use super::State;
use super::publish::{find_route, route_publish, send, send_part};
use super::requests::{charge_failure, fail};
use crate::catalog::Route;
use crate::command::{Publish, Scope, Settle, Settlement};
use crate::effect::{ChannelEvent, During, Outcome, Reply};
use crate::error::{Cause, Error};
use crate::ids::Caller;
use crate::limits;
use crate::sessions::{CommitStep, StagedPublish};

pub(super) fn stage_publish(state: &mut State, caller: Caller, publish: Publish) -> Result<(), Error> {
    let route = route_publish(state, caller, &publish)?;
    state.cx.charge_probes((route.steps() + route.all_queues().count()) as u64);
    state.cx.charge_bytes(publish.size() as u64);
    let Route { queues, late, delay_ms, unserved, .. } = route;
    let staged = StagedPublish { publish, queues, late, delay_ms, unserved };
    state.sessions.stage_publish(&mut state.cx, caller.channel, staged);
    Ok(())
}

/// Begins a commit, which sends its own reply at its end. Version 1 does it all at once.
pub(super) fn commit(
    state: &mut State,
    caller: Caller,
    publishes: Vec<Publish>,
    settles: Vec<Settle>,
) -> Result<Option<Reply>, Error> {
    if !state.cx.behaviour().budgets_all_work() {
        return commit_at_once(state, caller, publishes, &settles).map(Some);
    }
    publishes.into_iter().try_for_each(|publish| stage_publish(state, caller, publish))?;
    settles.into_iter().try_for_each(|settle| state.sessions.stage_settle(&mut state.cx, caller.channel, settle))?;
    state.sessions.begin_commit(&mut state.cx, caller).map(|()| None)
}

/// Returns whether the connection had a commit to go on with.
pub(super) fn take_commit_step(state: &mut State, connection: ConnectionId) -> bool {
    let Some((caller, step)) = state.sessions.next_commit_step(&mut state.cx, connection) else { return false };
    state.cx.charge(2);
    match step {
        CommitStep::Settle(settle) => apply_settlement(state, caller, settle),
        CommitStep::Publish(staged) => send_staged(state, caller, staged),
        CommitStep::Remainder(remainder) => {
            let (publish, route) = with_route(state, caller, remainder);
            // It has been routed somewhere, even if the rest of its queues have been deleted.
            send_part(state, caller, Publish { mandatory: false, ..publish }, route);
        }
        CommitStep::End { outcome, is_lone_publish: true } => {
            state.cx.outbox.send_outcome(connection, caller.channel.serial, outcome);
        }
        CommitStep::End { outcome: Outcome::Refused, .. } => {
            fail(state, caller, Cause::PartialTransaction.into(), During::Call)
        }
        CommitStep::End { .. } => {
            state.cx.outbox.send_on(connection, caller.channel.serial, ChannelEvent::Replied(Reply::Done));
        }
    }
    true
}

fn apply_settlement(state: &mut State, caller: Caller, settle: Settle) {
    // Only a tag that the transaction names twice can still be unknown, and once is enough.
    state.sessions.apply_settlement(&mut state.cx, &mut state.topology, caller.channel, settle).ok();
}

/// The message goes where it was routed when it was published. If all those queues have been deleted since, it is
/// routed again, and so finds any that have taken their place. It is too late to refuse it.
fn send_staged(state: &mut State, caller: Caller, staged: StagedPublish) {
    let had_queues = !staged.queues.is_empty() || !staged.late.is_empty();
    let (publish, mut route) = with_route(state, caller, staged);
    if had_queues && route.is_empty() && route.unserved.is_empty() {
        let routed = find_route(state, caller, &publish);
        route = routed.inspect_err(|error| charge_failure(state, error)).unwrap_or_default();
    } else if publish.queue.is_none() {
        route.exchange = state.topology.catalog.find_exchange(caller.vhost, &publish.content.exchange);
        if publish.content.exchange.is_empty() {
            route.add_replies(&publish.content);
        }
    }
    let outcome = send(state, caller, publish, route);
    state.cx.outbox.send_outcome(caller.connection, caller.channel.serial, outcome);
}

/// A staged message with its route, less the queues that no longer exist.
fn with_route(state: &mut State, caller: Caller, staged: StagedPublish) -> (Publish, Route) {
    state.cx.charge_probes(staged.places() as u64);
    let StagedPublish { publish, queues, late, delay_ms, unserved } = staged;
    state.cx.charge_bytes(publish.size() as u64);
    let mut route = Route::known(caller.vhost, queues, late, delay_ms, unserved);
    route.retain(|queue| state.topology.queues.get(*queue).is_some());
    (publish, route)
}

/// Everything that can fail is checked before anything is done.
fn commit_at_once(
    state: &mut State,
    caller: Caller,
    publishes: Vec<Publish>,
    settles: &[Settle],
) -> Result<Reply, Error> {
    check_commit(state, caller, &publishes, settles)?;
    settles.iter().for_each(|settle| apply_settlement(state, caller, *settle));
    let mut outcomes = Vec::with_capacity(publishes.len());
    for publish in publishes {
        // Routing twice costs less than keeping every route of a large transaction.
        let route = route_publish(state, caller, &publish)?;
        outcomes.push(send(state, caller, publish, route));
    }
    if outcomes.contains(&Outcome::Refused) {
        return Err(Cause::PartialTransaction.into());
    }
    Ok(Reply::Committed(outcomes))
}

fn check_commit(state: &State, caller: Caller, publishes: &[Publish], settles: &[Settle]) -> Result<(), Error> {
    let mut enqueues = 0;
    let mut steps = 0;
    for publish in publishes {
        let route = route_publish(state, caller, publish)?;
        enqueues += route.all_queues().count();
        steps += route.steps();
        if enqueues > limits::TRANSACTION_ENQUEUES || steps > 16 * limits::TRANSACTION_ENQUEUES {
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
