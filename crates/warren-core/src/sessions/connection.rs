//! Connections: their exclusive queues and their delivery window.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use warren_format::{convert, state};
use warren_ids::{ConnectionId, UserName, VhostName};
use warren_kv::Keyspace;
use warren_message::Table;

use super::{Departure, SessionPart, Sessions};
use crate::catalog::Catalog;
use crate::command::{ClientInfo, Command};
use crate::context::Context;
use crate::error::{Cause, Error};
use crate::ids::{Caller, ChannelId, ConsumerId, QueueId, TransactionId, VhostId};
use crate::limits;
use crate::notice::Notice;
use crate::queues::{PublisherOrigin, Queues};
use crate::storage::{Line, Record, spaces};
use crate::traffic::Meter;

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
    /// Consumers that wait for the window. In version 1, so do those that wait for a channel's shared prefetch.
    pub blocked_consumers: Line<ConsumerId>,
    /// It takes no more requests or deliveries, and has yet to end all that it has.
    pub closing: Option<Departure>,
    /// The transaction that it is committing. Its later commands wait for that, and so does its end.
    pub commit: Option<TransactionId>,
    /// It has its rights from a token, so the catalog has no say in them.
    pub by_token: bool,
    /// It is no client's, and does not count against the virtual host's limit.
    pub for_management: bool,
    pub traffic: Meter,
    /// Derived from its user and its client, when it first publishes.
    pub origin: OnceCell<Arc<PublisherOrigin>>,
}

/// What a connection is opened with.
#[derive(Clone)]
pub struct Opening {
    pub vhost: VhostName,
    pub user: UserName,
    pub by_token: bool,
    pub for_management: bool,
}

impl From<Opening> for Command {
    fn from(Opening { vhost, user, by_token, for_management }: Opening) -> Self {
        Self::Open { vhost, user, by_token, for_management }
    }
}

/// How many connections a virtual host has.
#[derive(Clone, Copy, Default)]
pub(super) struct ConnectionCount {
    pub all: u64,
    of_clients: u64,
}

impl ConnectionCount {
    pub fn add(&mut self, connection: &Connection) {
        self.all += 1;
        self.of_clients += u64::from(!connection.for_management);
    }

    pub fn remove(&mut self, connection: &Connection) {
        self.all -= 1;
        self.of_clients -= u64::from(!connection.for_management);
    }
}

convert! {
    struct Connection as state::Connection {
        vhost, user, client, opened_at_ms, channels, exclusive_queues, unwritten_bytes, blocked_consumers, closing,
        commit, by_token, for_management, traffic;
        derived origin
    }
}

impl Record for Connection {
    const SPACE: Keyspace = spaces::CONNECTIONS;
}

impl Connection {
    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// The last delivery may overshoot the window, so that a message of any size gets through.
    pub fn has_window(&self) -> bool {
        !self.is_closing() && self.unwritten_bytes < limits::DELIVERY_WINDOW_BYTES
    }
}

impl Sessions {
    /// Checks that a new connection may be opened, and returns its virtual host.
    fn check_opening(&self, catalog: &Catalog, id: ConnectionId, opening: Opening) -> Result<VhostId, Error> {
        let Opening { vhost, user, by_token, for_management } = opening;
        // The node may have chosen this group for an earlier virtual host of the name.
        let Some(vhost_id) =
            catalog.find_vhost(&vhost).filter(|found| catalog.vhost(*found).group() == id.epoch.group())
        else {
            return Err(Cause::ConnectToUnknownVhost(vhost).into());
        };
        let has_access = by_token || catalog.access().permissions(&vhost, &user).is_some();
        if !has_access || self.connections.get(id).is_some() {
            return Err(Cause::ConnectionRefused { vhost, user }.into());
        }
        let open = self.connections_by_vhost.get(&vhost_id).map_or(0, |count| count.of_clients);
        if let Some(limit) = catalog.vhost(vhost_id).max_connections.filter(|limit| !for_management && open >= *limit) {
            return Err(Cause::ConnectionLimit { vhost, user, limit }.into());
        }
        Ok(vhost_id)
    }

    /// Who makes a request on the channel, once any opening of it or of its connection that is under way is applied.
    pub(crate) fn caller_once_open(
        &self,
        catalog: &Catalog,
        connection: ConnectionId,
        opening: &Opening,
        channel: ChannelId,
    ) -> Option<Caller> {
        if self.channels.get(channel).is_some() {
            return self.caller(connection, channel);
        }
        let vhost = match self.connections.get(connection) {
            Some(open) => (!open.is_closing()).then_some(open.vhost)?,
            None => self.check_opening(catalog, connection, opening.clone()).ok()?,
        };
        Some(Caller { connection, channel, vhost })
    }

    pub(crate) fn open_connection(
        &mut self,
        cx: &Context,
        catalog: &Catalog,
        id: ConnectionId,
        opening: Opening,
    ) -> Result<(), Error> {
        let vhost_id = self.check_opening(catalog, id, opening.clone())?;
        let Opening { user, by_token, for_management, .. } = opening;
        let connection = Connection {
            vhost: vhost_id,
            user,
            client: None,
            opened_at_ms: cx.now_ms,
            channels: BTreeSet::new(),
            exclusive_queues: BTreeSet::new(),
            unwritten_bytes: 0,
            blocked_consumers: Line::default(),
            closing: None,
            commit: None,
            by_token,
            for_management,
            traffic: Meter::default(),
            origin: OnceCell::new(),
        };
        self.connections_by_vhost.entry(vhost_id).or_default().add(&connection);
        self.connections.insert(id, connection);
        Ok(())
    }

    pub(crate) fn set_client_info(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        id: ConnectionId,
        client: Arc<ClientInfo>,
    ) {
        if let Some(connection) = self.connections.get_mut(id) {
            let vhost = &catalog.vhost(connection.vhost).name;
            let notice = Notice::of_connection("connection.created", vhost, &connection.user, &client);
            let properties = Table::try_from(client.properties.clone()).unwrap_or_default();
            cx.outbox.notice(notice.table("client_properties", &properties));
            connection.client = Some(client);
            connection.origin.take();
            self.last_publisher = None;
        }
    }

    /// Has the queue deleted when the connection ends.
    pub(crate) fn own_queue(&mut self, id: ConnectionId, queue: QueueId) {
        self.connections[id].exclusive_queues.insert(queue);
    }

    /// Gives back some of the connection's delivery window.
    pub(crate) fn refill(&mut self, cx: &mut Context, queues: &mut Queues, id: ConnectionId, bytes: u64) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        connection.unwritten_bytes = connection.unwritten_bytes.saturating_sub(bytes);
        self.unblock_consumers(cx, queues, SessionPart::Connection(id));
    }

    pub(crate) fn vhost_of(&self, id: ConnectionId) -> Option<VhostId> {
        self.connections.get(id).map(|connection| connection.vhost)
    }

    pub(crate) fn user_of(&self, id: ConnectionId) -> UserName {
        self.connections.get(id).map(|connection| connection.user.clone()).unwrap_or_default()
    }

    /// Those that are closing count too.
    pub(crate) fn has_connections_in(&self, vhost: VhostId) -> bool {
        self.connections_by_vhost.contains_key(&vhost)
    }
}
