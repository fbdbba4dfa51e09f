//! Connections: their exclusive queues and their delivery window.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_format::{convert, state};
use warren_ids::{ConnectionId, Epoch, Serial, UserName, VhostName};
use warren_kv::Keyspace;

use super::{Departure, Sessions};
use crate::catalog::Catalog;
use crate::command::ClientInfo;
use crate::context::Context;
use crate::effect::Event;
use crate::error::{Cause, Error};
use crate::ids::{ChannelId, ConsumerId, QueueId, VhostId};
use crate::limits;
use crate::queues::Queues;
use crate::storage::{Record, spaces};
use crate::topology::Topology;

/// A client's connection. It ends with its node's epoch.
pub(super) struct Connection {
    pub vhost: VhostId,
    pub user: UserName,
    pub client: Option<Arc<ClientInfo>>,
    pub opened_at_ms: u64,
    pub channels: BTreeSet<ChannelId>,
    pub exclusive_queues: BTreeSet<QueueId>,
    /// The cost of the deliveries that the node has yet to report written.
    pub unwritten_bytes: u64,
    /// Consumers that wait for the window, or for their channel's shared prefetch.
    pub blocked_consumers: Vec<ConsumerId>,
}

convert! {
    struct Connection as state::Connection {
        vhost, user, client, opened_at_ms, channels, exclusive_queues, unwritten_bytes, blocked_consumers,
    }
}

impl Record for Connection {
    const SPACE: Keyspace = spaces::CONNECTIONS;
}

impl Connection {
    /// The last delivery may overshoot the window, so that a message of any size gets through.
    pub fn has_window(&self) -> bool {
        self.unwritten_bytes < limits::DELIVERY_WINDOW_BYTES
    }
}

impl Sessions {
    pub(crate) fn open_connection(
        &mut self,
        cx: &Context,
        catalog: &Catalog,
        id: ConnectionId,
        vhost: VhostName,
        user: UserName,
    ) -> Result<(), Error> {
        let Some(vhost_id) = catalog.find_vhost(&vhost) else { return Err(Cause::ConnectToUnknownVhost(vhost).into()) };
        if catalog.access().permissions(&vhost, &user).is_none() || self.connections.get(id).is_some() {
            return Err(Cause::ConnectionRefused { vhost, user }.into());
        }
        let open = self.connections_by_vhost.get(&vhost_id).copied().unwrap_or(0);
        if let Some(limit) = catalog.vhost(vhost_id).max_connections.filter(|limit| open >= *limit) {
            return Err(Cause::ConnectionLimit { vhost, user, limit }.into());
        }
        self.connections_by_vhost.insert(vhost_id, open + 1);
        let connection = Connection {
            vhost: vhost_id,
            user,
            client: None,
            opened_at_ms: cx.now_ms,
            channels: BTreeSet::new(),
            exclusive_queues: BTreeSet::new(),
            unwritten_bytes: 0,
            blocked_consumers: Vec::new(),
        };
        self.connections.insert(id, connection);
        Ok(())
    }

    pub(crate) fn set_client_info(&mut self, id: ConnectionId, client: Arc<ClientInfo>) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.client = Some(client);
        }
    }

    /// Has the queue deleted when the connection ends.
    pub(crate) fn own_queue(&mut self, id: ConnectionId, queue: QueueId) {
        self.connections[id].exclusive_queues.insert(queue);
    }

    /// Gives back some of the connection's delivery window.
    pub(crate) fn refill(&mut self, queues: &mut Queues, id: ConnectionId, bytes: u64) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        connection.unwritten_bytes = connection.unwritten_bytes.saturating_sub(bytes);
        self.unblock_consumers(queues, id);
    }

    /// Offers a turn to the connection's blocked consumers, if it has window left.
    pub(super) fn unblock_consumers(&mut self, queues: &mut Queues, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(id).filter(|connection| connection.has_window()) else {
            return;
        };
        let mut blocked = std::mem::take(&mut connection.blocked_consumers);
        // The first to wake may use up all the credit, so each gets to be first.
        let first = blocked.len().min(1);
        blocked.rotate_left(first);
        for consumer in blocked {
            self.offer(queues, consumer);
        }
    }

    /// Closes a connection. `reason` is `None` if the client has asked.
    pub(crate) fn close_connection(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ConnectionId,
        reason: Option<Error>,
    ) {
        self.end_connection(cx, topology, id, reason, Departure::Chosen);
    }

    pub(crate) fn close_epoch(&mut self, cx: &mut Context, topology: &mut Topology, epoch: Epoch) {
        let all = ConnectionId { epoch, serial: Serial(0) }..=ConnectionId { epoch, serial: Serial(u64::MAX) };
        for id in self.connections.range(all).map(|(id, _)| id).collect::<Vec<_>>() {
            self.end_connection(cx, topology, id, None, Departure::NodeLost);
        }
    }

    /// Closes each connection for whose virtual host and user `affected` holds.
    pub(crate) fn close_where(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        affected: impl Fn(VhostId, &UserName) -> bool,
        reason: &Error,
    ) {
        for id in self.connections.ids_where(|connection| affected(connection.vhost, &connection.user)) {
            self.close_connection(cx, topology, id, Some(reason.clone()));
        }
    }

    fn end_connection(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ConnectionId,
        reason: Option<Error>,
        departure: Departure,
    ) {
        let Some(connection) = self.connections.remove(id, &mut cx.disk) else { return };
        if let Some(open @ 2..) = self.connections_by_vhost.remove(&connection.vhost) {
            self.connections_by_vhost.insert(connection.vhost, open - 1);
        }
        for channel in connection.channels {
            self.close_channel(cx, topology, channel, departure);
        }
        for queue in connection.exclusive_queues {
            self.delete_queue(cx, topology, queue);
        }
        cx.outbox.send(id, Event::Closed(reason));
    }
}
