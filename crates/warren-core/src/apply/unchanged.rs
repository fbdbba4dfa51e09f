//! Telling, without an entry, that a request would change nothing, and what its reply would be.
//!
//! It makes the checks that the request itself does. Wherever there is doubt it has no answer, and the log decides.

use warren_ids::{ConnectionId, Serial};

use super::State;
use super::requests::{describe_queue, queue_status, reply_address_status};
use crate::command::Request;
use crate::effect::Reply;
use crate::ids::{Caller, ChannelId, QueueId};
use crate::queues::Queue;
use crate::sessions::Opening;

impl Request {
    /// Whether `Machine::reply_without_change` ever answers this kind.
    pub fn may_change_nothing(&self) -> bool {
        matches!(
            self,
            Self::Barrier
                | Self::Get { .. }
                | Self::DeclareQueue(_)
                | Self::InspectQueue(_)
                | Self::FindQueue(_)
                | Self::DeclareExchange(_)
                | Self::InspectExchange(_)
                | Self::Bind(_)
        )
    }
}

/// Who a request on the channel would be from, if the machine has nothing to do first at the time `now_ms`.
pub(crate) fn idle_caller(
    state: &State,
    connection: ConnectionId,
    opening: &Opening,
    channel: Serial,
    now_ms: u64,
) -> Option<Caller> {
    state.epochs.live(connection.epoch)?;
    // A timer, a sweep, a job or a waiting command may be about to change any answer.
    if state.next_deadline_ms().is_some_and(|due_ms| due_ms <= now_ms.max(state.cx.now_ms)) {
        return None;
    }
    let channel = ChannelId { epoch: connection.epoch, serial: channel };
    state.sessions.caller_once_open(&state.topology.catalog, connection, opening, channel)
}

/// The reply, if the request would succeed and change nothing but statistics.
pub(crate) fn reply_without_change(state: &State, caller: Caller, request: &Request) -> Option<Reply> {
    let State { cx, topology, sessions, .. } = state;
    match request {
        Request::Barrier => Some(Reply::Done),
        Request::Get { queue, .. } => {
            let queue = unchanged_by_use(state, topology.queue_for(caller, queue, "get").ok()?)?;
            (queue.ready() == 0).then_some(Reply::Empty)
        }
        Request::DeclareQueue(spec) => {
            let queue = unchanged_by_use(state, topology.accessible_queue(caller, &spec.name).ok()?)?;
            let rules = topology.queue_rules(cx, caller.vhost);
            rules.check_again((**spec).clone(), queue.spec(), queue.earlier_spec()).ok()?;
            Some(queue_status(queue))
        }
        Request::InspectQueue(name) => reply_address_status(state, caller, name)
            .or_else(|| unchanged_by_use(state, topology.accessible_queue(caller, name).ok()?).map(queue_status)),
        Request::FindQueue(name) if !sessions.is_reply_address(caller, name) => {
            let queue = unchanged_by_use(state, topology.catalog.find_queue(caller.vhost, name)?)?;
            Some(Reply::Found(Some(Box::new(describe_queue(queue)))))
        }
        Request::DeclareExchange(spec) => {
            topology.catalog.check_existing_exchange(caller.vhost, spec)?.ok().map(|()| Reply::Done)
        }
        Request::InspectExchange(name) => {
            topology.catalog.inspect_exchange(caller.vhost, name).ok().map(|()| Reply::Done)
        }
        Request::Bind(spec) => topology.is_bound(caller, spec).then_some(Reply::Done),
        _ => None,
    }
}

/// The queue, unless a use would start the time of its `x-expires` again, or might move a message.
fn unchanged_by_use(state: &State, id: QueueId) -> Option<&Queue> {
    let queue = &state.topology.queues[id];
    (queue.settings().expires_ms.is_none() && !queue.may_move_before_timer()).then_some(queue)
}
