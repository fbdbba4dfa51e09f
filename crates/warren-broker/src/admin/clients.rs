//! The connections, channels and consumers of all nodes. Anyone may see and close their own connections.

use warren_core::command::Administration;
use warren_core::spec::UserTag;
use warren_core::view::{ChannelView, ConnectionView, ConsumerView};
use warren_core::{ConnectionId, Error, Machine, QueueName, UserName, VhostName};

use super::{Admin, VhostScope};

/// Narrows a list of connections. The default is all that the user may see.
#[derive(Clone, Debug, Default)]
pub struct ConnectionFilter {
    pub user: Option<UserName>,
    pub vhost: Option<VhostName>,
}

impl Admin {
    pub async fn connections(&self, filter: ConnectionFilter) -> Result<Vec<ConnectionView>, Error> {
        let mut found = self.all_connections().await;
        let owner = if self.sees_everything() { None } else { Some(self.user_name().clone()) };
        if let Some(user) = filter.user.or(owner) {
            self.check_owner(&user, UserTag::Monitoring)?;
            found.retain(|connection| connection.user == user);
        }
        if let Some(vhost) = filter.vhost {
            self.check_visible(&vhost)?;
            found.retain(|connection| connection.vhost == vhost);
        }
        Ok(found)
    }

    /// Finds one connection, which is an error if the user may not see it.
    pub async fn find_connection(
        &self,
        is_wanted: impl Fn(&ConnectionView) -> bool + Send,
    ) -> Result<Option<ConnectionView>, Error> {
        let found = self.all_connections().await.into_iter().find(is_wanted);
        if let Some(connection) = &found {
            self.check_owner(&connection.user, UserTag::Monitoring)?;
        }
        Ok(found)
    }

    /// Closes all of the connections, or none if the user may not close one of them.
    pub async fn close_connections(&self, connections: &[ConnectionView], reason: String) -> Result<(), Error> {
        let connections = self.checked_ids(connections, UserTag::Administrator)?;
        self.broker.administer(Administration::CloseConnections { connections, reason }).await.map(drop)
    }

    pub async fn channels_of(&self, connections: &[ConnectionView]) -> Result<Vec<ChannelView>, Error> {
        let ids = self.checked_ids(connections, UserTag::Monitoring)?;
        let read = move |machine: &Machine| ids.iter().flat_map(|id| machine.channels_of(*id)).collect::<Vec<_>>();
        Ok(self.broker.query(read).await)
    }

    pub async fn consumers(&self, scope: &VhostScope) -> Result<Vec<ConsumerView>, Error> {
        self.gather(scope, |machine, vhost| {
            let mut consumers = Vec::new();
            for queue in machine.queues_in(vhost, "").filter(|queue| queue.consumers > 0) {
                consumers.extend(machine.consumers_of(vhost, &queue.spec.name));
            }
            consumers
        })
        .await
    }

    pub async fn consumers_of(&self, vhost: &VhostName, queue: QueueName) -> Result<Vec<ConsumerView>, Error> {
        self.read_vhost(vhost, move |machine, vhost| machine.consumers_of(vhost, &queue).collect()).await
    }

    pub async fn consumers_on(&self, channel: ChannelView) -> Result<Vec<ConsumerView>, Error> {
        self.check_owner(&channel.connection.user, UserTag::Monitoring)?;
        Ok(self.broker.query(move |machine: &Machine| machine.consumers_on(&channel).collect::<Vec<_>>()).await)
    }

    async fn all_connections(&self) -> Vec<ConnectionView> {
        self.broker.query(|machine: &Machine| machine.connections().collect::<Vec<_>>()).await
    }

    /// Passes if the user is the owner, or else has the tag.
    fn check_owner(&self, owner: &UserName, tag: UserTag) -> Result<(), Error> {
        if owner == self.user_name() { Ok(()) } else { self.require(tag) }
    }

    fn checked_ids(&self, connections: &[ConnectionView], tag: UserTag) -> Result<Vec<ConnectionId>, Error> {
        connections.iter().map(|connection| self.check_owner(&connection.user, tag).map(|()| connection.id)).collect()
    }
}
