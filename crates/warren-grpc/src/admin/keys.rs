//! The keys of a keyed queue, to and from the broker's types.

use tonic::Status;
use warren_core::view::{ConnectionView, HolderView, KeyChoice, KeyState, KeyView};
use warren_proto::queue_key::State;
use warren_proto::{KeyHolder, ListQueueKeysRequest, QueueKey};

use crate::convert::{address_to, invalid, name, time_to};

pub fn choice_from(request: &ListQueueKeysRequest) -> Result<KeyChoice, Status> {
    match (&request.key, request.only_blocked) {
        (None, false) => Ok(KeyChoice::Largest),
        (None, true) => Ok(KeyChoice::Blocked),
        (Some(key), false) => name("key", key).map(KeyChoice::Only),
        (Some(_), true) => Err(invalid("key", "cannot be combined with only_blocked")),
    }
}

pub fn key_to(key: &KeyView) -> QueueKey {
    let (state, limited_until_ms) = match key.state {
        KeyState::Free => (State::Free, None),
        KeyState::Blocked => (State::Blocked, None),
        KeyState::Limited { until_ms } => (State::Limited, Some(until_ms)),
    };
    QueueKey {
        key: key.key.as_ref().map(ToString::to_string),
        ready: key.ready,
        unsettled: key.unsettled,
        state: state.into(),
        limit_end_time: limited_until_ms.map(time_to),
        next_enqueue_time: key.waiting_since_ms.map(time_to),
        holders: key.holders.iter().map(holder_to).collect(),
    }
}

pub fn holder_to(holder: &HolderView) -> KeyHolder {
    let connection = holder.connection.as_ref();
    KeyHolder {
        id: holder.message.0,
        delivery_time: (holder.since_ms > 0).then(|| time_to(holder.since_ms)),
        retry_time: holder.retry_at_ms.map(time_to),
        leased: holder.is_leased,
        user: connection.map(|connection| connection.user.to_string()).unwrap_or_default(),
        address: connection.map(|connection| address_to(connection.client.ends.peer)).unwrap_or_default(),
        node: connection.map(|connection| connection.node.0),
        channel: holder.channel_number.map(u32::from),
        consumer_tag: holder.consumer_tag.as_deref().unwrap_or_default().into(),
        connection: connection.map(ConnectionView::name).unwrap_or_default(),
        client_name: connection.and_then(ConnectionView::client_name).map(String::from).unwrap_or_default(),
    }
}
