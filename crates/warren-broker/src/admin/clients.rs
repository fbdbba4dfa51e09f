//! The connections, channels and consumers of all nodes. Anyone may see and close their own connections.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::vec;

use futures::StreamExt;
use warren_core::command::Administration;
use warren_core::spec::UserTag;
use warren_core::view::{ChannelKey, ChannelView, ConnectionView, ConsumerKey, ConsumerView};
use warren_core::{ConnectionId, Error, Machine, QueueName, UserName, VhostName};

use super::{Admin, Page, Rows, VhostScope, rows_of};
use crate::Broker;

/// Narrows a list of connections. The default is all that the user may see.
#[derive(Clone, Debug, Default)]
pub struct ConnectionFilter {
    pub user: Option<UserName>,
    pub vhost: Option<VhostName>,
}

impl ConnectionFilter {
    fn passes(&self, connection: &ConnectionView) -> bool {
        self.user.as_ref().is_none_or(|user| *user == connection.user)
            && self.vhost.as_ref().is_none_or(|vhost| *vhost == connection.vhost)
    }
}

/// The consumers of one queue that a list has yet to show.
type ConsumersLeft = vec::IntoIter<ConsumerKey>;

fn add_consumers(
    machine: &Machine,
    mut left: ConsumersLeft,
    page: &mut Page<ConsumerView>,
) -> ControlFlow<ConsumersLeft> {
    while !page.is_full() {
        let Some(key) = left.next() else { return ControlFlow::Continue(()) };
        page.add(machine.consumer(key));
    }
    ControlFlow::Break(left)
}

fn read_consumers(
    machine: &Machine,
    vhost: &VhostName,
    (after, left): (QueueName, ConsumersLeft),
    page: &mut Page<ConsumerView>,
) -> ControlFlow<(QueueName, ConsumersLeft)> {
    add_consumers(machine, left, page).map_break(|left| (after.clone(), left))?;
    for queue in machine.queues_in(vhost, &after) {
        page.add(None);
        let keys = machine.consumers_of(vhost, &queue.spec.name);
        add_consumers(machine, keys.into_iter(), page).map_break(|left| (queue.spec.name.clone(), left))?;
    }
    ControlFlow::Continue(())
}

/// The last connection that a list of channels has reached, and its last channel if it may have more.
type ChannelPlace = (Option<ConnectionId>, Option<ChannelKey>);

impl Broker {
    fn connections_where(self: &Arc<Self>, filter: ConnectionFilter) -> Rows<ConnectionView> {
        rows_of(self.pages(None, move |machine, after: Option<ConnectionId>, page: &mut Page<ConnectionView>| {
            page.fill(machine.connections(after).map(|(id, view)| (Some(id), view.filter(|view| filter.passes(view)))))
        }))
    }

    /// Lists the channels of some connections. The caller checks who may.
    pub(crate) fn channels_where(
        self: &Arc<Self>,
        is_wanted: impl Fn(&ConnectionView) -> bool + Send + Sync + 'static,
    ) -> Rows<ChannelView> {
        rows_of(self.pages((None, None), move |machine, place: ChannelPlace, page: &mut Page<ChannelView>| {
            if let (Some(id), after @ Some(_)) = place {
                page.fill(machine.channels_of(id, after)).map_break(|key| (Some(id), Some(key)))?;
            }
            for (id, connection) in machine.connections(place.0) {
                page.add(None);
                if connection.as_ref().is_some_and(&is_wanted) {
                    page.fill(machine.channels_of(id, None)).map_break(|key| (Some(id), Some(key)))?;
                }
                if page.is_full() {
                    return ControlFlow::Break((Some(id), None));
                }
            }
            ControlFlow::Continue(())
        }))
    }
}

impl Admin {
    pub fn connections(&self, filter: ConnectionFilter) -> Result<Rows<ConnectionView>, Error> {
        Ok(self.broker.connections_where(self.checked_filter(filter)?))
    }

    /// Finds one connection, which is an error if the user may not see it.
    pub async fn find_connection(
        &self,
        is_wanted: impl Fn(&ConnectionView) -> bool + Send,
    ) -> Result<Option<ConnectionView>, Error> {
        let mut all = self.broker.connections_where(ConnectionFilter::default());
        while let Some(connection) = all.next().await {
            if is_wanted(&connection) {
                self.check_owner(&connection.user, UserTag::Monitoring)?;
                return Ok(Some(connection));
            }
        }
        Ok(None)
    }

    /// Closes all of the connections, or none if the user may not close one of them.
    pub async fn close_connections(&self, connections: &[ConnectionView], reason: String) -> Result<(), Error> {
        let connections = self.checked_ids(connections, UserTag::Administrator)?;
        self.broker.administer(Administration::CloseConnections { connections, reason }).await.map(drop)
    }

    /// Lists the channels of the connections that pass the filter.
    pub fn channels(&self, filter: ConnectionFilter) -> Result<Rows<ChannelView>, Error> {
        let filter = self.checked_filter(filter)?;
        Ok(self.broker.channels_where(move |connection| filter.passes(connection)))
    }

    pub fn channels_of(&self, connection: &ConnectionView) -> Result<Rows<ChannelView>, Error> {
        self.check_owner(&connection.user, UserTag::Monitoring)?;
        let id = connection.id;
        Ok(rows_of(self.broker.pages(None, move |machine, after: Option<ChannelKey>, page: &mut Page<ChannelView>| {
            page.fill(machine.channels_of(id, after)).map_break(Some)
        })))
    }

    pub fn consumers(&self, scope: &VhostScope) -> Result<Rows<ConsumerView>, Error> {
        self.list(scope, read_consumers)
    }

    pub fn consumers_of(&self, vhost: &VhostName, queue: QueueName) -> Result<Rows<ConsumerView>, Error> {
        self.list(&VhostScope::Only(vhost.clone()), move |machine, vhost, left: Option<ConsumersLeft>, page| {
            let left = left.unwrap_or_else(|| machine.consumers_of(vhost, &queue).into_iter());
            add_consumers(machine, left, page).map_break(Some)
        })
    }

    pub fn consumers_on(&self, channel: &ChannelView) -> Result<Rows<ConsumerView>, Error> {
        self.check_owner(&channel.connection.user, UserTag::Monitoring)?;
        let key = channel.key;
        Ok(rows_of(self.broker.pages(
            None,
            move |machine, after: Option<ConsumerKey>, page: &mut Page<ConsumerView>| {
                page.fill(machine.consumers_on(key, after)).map_break(Some)
            },
        )))
    }

    /// Narrows a filter to what the user may see. It is an error if the filter asks for something else.
    fn checked_filter(&self, mut filter: ConnectionFilter) -> Result<ConnectionFilter, Error> {
        filter.user = filter.user.or_else(|| self.confined_user());
        if let Some(user) = &filter.user {
            self.check_owner(user, UserTag::Monitoring)?;
        }
        if let Some(vhost) = &filter.vhost {
            self.check_visible(vhost)?;
        }
        Ok(filter)
    }

    /// Passes if the user is the owner, or else has the tag.
    fn check_owner(&self, owner: &UserName, tag: UserTag) -> Result<(), Error> {
        if owner == self.user_name() { Ok(()) } else { self.require(tag) }
    }

    fn checked_ids(&self, connections: &[ConnectionView], tag: UserTag) -> Result<Vec<ConnectionId>, Error> {
        connections.iter().map(|connection| self.check_owner(&connection.user, tag).map(|()| connection.id)).collect()
    }
}
