//! Connections: their commands, their exclusive queues and their delivery window.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_format::{convert, state};

use super::Channel;
use crate::command::{ClientInfo, Command};
use crate::effect::Event;
use crate::ids::{ChannelId, ConsumerId, QueueId, VhostId};
use crate::storage::{Record, Space};
use crate::{ConnectionId, Error, ErrorKind, Machine, Name, limits};

pub(crate) struct Connection {
    pub vhost: VhostId,
    pub user: Name,
    pub client: Option<Arc<ClientInfo>>,
    pub opened_at_ms: u64,
    pub channels: BTreeSet<ChannelId>,
    pub exclusive_queues: BTreeSet<QueueId>,
    /// The cost of the deliveries that the node has yet to report written.
    pub unwritten_bytes: u64,
    /// Consumers that wait for the window, or for their channel's shared prefetch.
    pub waiting: Vec<ConsumerId>,
}

convert! {
    struct Connection as state::Connection {
        vhost, user, client, opened_at_ms, channels, exclusive_queues, unwritten_bytes, waiting,
    }
}

impl Record for Connection {
    const SPACE: Space = Space::CONNECTIONS;
}

impl Connection {
    /// The last delivery may overshoot the window, so that a message of any size gets through.
    pub fn has_window(&self) -> bool {
        self.unwritten_bytes < limits::DELIVERY_WINDOW_BYTES
    }
}

impl Machine {
    pub(crate) fn execute(&mut self, id: ConnectionId, command: Command) {
        match command {
            Command::On(serial, request) => self.request(id, ChannelId { epoch: id.epoch, serial }, request),
            Command::Open { vhost, user } => {
                let opened = self.open_connection(id, &vhost, user);
                self.outbox.send(id, opened.map_or_else(|error| Event::Closed(Some(error)), |()| Event::Opened));
            }
            Command::Introduce(client) => {
                if let Some(connection) = self.connections.get_mut(id) {
                    connection.client = Some(client.into());
                }
            }
            Command::Close => self.close_connection(id, None),
            Command::Refill(bytes) => {
                let Some(connection) = self.connections.get_mut(id) else { return };
                connection.unwritten_bytes = connection.unwritten_bytes.saturating_sub(bytes);
                self.wake_waiting(id);
            }
            Command::OpenChannel(serial, number) => {
                let channel = ChannelId { epoch: id.epoch, serial };
                if let Some(connection) = self.connections.get_mut(id).filter(|_| self.channels.get(channel).is_none())
                {
                    connection.channels.insert(channel);
                    self.channels.insert(channel, Channel::new(id, connection.vhost, number, &mut self.root.ids));
                }
            }
            Command::Administer(administration) => {
                let result = self.administer(*administration);
                self.outbox.send(id, Event::Administered(result));
            }
        }
    }

    fn open_connection(&mut self, id: ConnectionId, vhost_name: &str, user: Name) -> Result<(), Error> {
        let refuse = |text| Err(ErrorKind::NotAllowed.because(text));
        let Some(&vhost_id) = self.vhost_ids.get(vhost_name) else {
            return refuse(format!("vhost {vhost_name} not found"));
        };
        let refused = format!("access to vhost '{vhost_name}' refused for user '{user}'");
        if self.permissions(vhost_name, &user).is_none() || self.connections.get(id).is_some() {
            return refuse(refused);
        }
        let vhost = self.vhosts.derived_mut(vhost_id);
        if let Some(limit) = vhost.spec.max_connections.filter(|limit| vhost.connections >= *limit) {
            return Err(ErrorKind::Exhausted.because(format!("{refused}: connection limit ({limit}) is reached")));
        }
        vhost.connections += 1;
        let (channels, exclusive_queues, waiting) = Default::default();
        let connection = Connection {
            vhost: vhost_id,
            user,
            client: None,
            opened_at_ms: self.root.now_ms,
            channels,
            exclusive_queues,
            unwritten_bytes: 0,
            waiting,
        };
        self.connections.insert(id, connection);
        Ok(())
    }

    pub(crate) fn close_connection(&mut self, id: ConnectionId, reason: Option<Error>) {
        let Some(connection) = self.connections.remove(id, &mut self.disk) else { return };
        self.vhosts.derived_mut(connection.vhost).connections -= 1;
        for channel in connection.channels {
            self.close_channel(channel);
        }
        for queue in connection.exclusive_queues {
            self.delete_queue(queue);
        }
        self.outbox.send(id, Event::Closed(reason));
    }

    pub(crate) fn wake_waiting(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(id).filter(|connection| connection.has_window()) else {
            return;
        };
        let mut waiting = std::mem::take(&mut connection.waiting);
        // The first to wake may use up all the credit, so each gets to be first.
        let first = waiting.len().min(1);
        waiting.rotate_left(first);
        for consumer in waiting {
            self.offer(consumer);
        }
    }
}
