//! The connections, channels and consumers of all nodes. Anyone may see and close their own connections.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use warren_core::browse::Browsed;
use warren_core::command::{Administration, Protocol};
use warren_core::error::Cause;
use warren_core::spec::UserTag;
use warren_core::traffic::{Flow, Meter};
use warren_core::view::{ChannelView, ConnectionView, ConsumerView, HolderView, PublisherView, QueueUse, QueueView};
use warren_core::{ConnectionId, Error, Name, QueueName, Resource, UserName, VhostName};

use super::{Admin, Rows, Sight, VhostScope};
use crate::Login;
use crate::client_board::{ClientChoice, ClientView};
use crate::reads::{FromRow, List, Outage};

/// Narrows a list of connections. The default is all that the user may see.
#[derive(Clone, Debug, Default)]
pub struct ConnectionFilter {
    pub user: Option<UserName>,
    pub vhost: Option<VhostName>,
    /// A part of its client's name, its own name or its user's, in any letter case.
    pub text: Option<String>,
}

impl ConnectionFilter {
    fn passes(&self, connection: &ConnectionView) -> bool {
        self.user.as_ref().is_none_or(|user| *user == connection.user)
            && self.vhost.as_ref().is_none_or(|vhost| *vhost == connection.vhost)
            && self.text.as_ref().is_none_or(|text| is_found_by(connection, text))
    }
}

/// `text` is in lower case, here and in the next.
fn contains(name: &str, text: &str) -> bool {
    name.to_lowercase().contains(text)
}

fn is_found_by(connection: &ConnectionView, text: &str) -> bool {
    contains(&connection.user, text)
        || contains(&connection.name(), text)
        || connection.client_name().is_some_and(|name| contains(&name, text))
}

/// Leaves of another's connection what RabbitMQ's list of consumers shows too: its address, its user and its node.
fn hide_client(connection: &mut ConnectionView) {
    let client = Arc::make_mut(&mut connection.client);
    client.properties.clear();
    if let Protocol::Amqp10 { container_id, .. } = &mut client.protocol {
        *container_id = Name::default();
    }
    connection.traffic = Meter::default();
}

/// A token's user and a stored one are two, whatever their names.
pub(super) fn is_own_user(login: &Login, user: &UserName, by_token: bool) -> bool {
    user == login.user() && by_token == login.is_by_token()
}

fn is_own(login: &Login, connection: &ConnectionView) -> bool {
    is_own_user(login, &connection.user, connection.by_token)
}

impl Admin {
    /// Lists connections. One whose node does not answer lacks its socket's counts and its deliveries from streams.
    pub fn connections(&self, filter: ConnectionFilter) -> Result<Rows<ConnectionView>, Error> {
        let rows = self.broker.after_deferred(self.connections_in_machines(filter)?);
        Ok(self.broker.with_client_reports(rows, ClientChoice::All))
    }

    /// The same without asking the connections' nodes.
    pub(crate) fn connections_in_machines(&self, filter: ConnectionFilter) -> Result<Rows<ConnectionView>, Error> {
        let is_shown = self.checked_filter(&filter)?;
        Ok(self.of_clients(&filter, List::Connections).try_filter(move |view| ready(is_shown(view))).boxed())
    }

    /// Finds one connection, which is an error if the user may not see it.
    pub async fn find_connection(
        &self,
        is_wanted: impl Fn(&ConnectionView) -> bool + Send,
    ) -> Result<Option<ConnectionView>, Error> {
        self.broker.apply_deferred().await;
        let mut all = self.of_clients::<ConnectionView>(&ConnectionFilter::default(), List::Connections);
        while let Some(mut connection) = all.try_next().await? {
            if is_wanted(&connection) {
                self.check_owner(&connection, UserTag::Monitoring)?;
                let reports =
                    self.broker.client_reports(Some(connection.node), ClientChoice::Only(connection.id)).await;
                reports.complete(&mut connection);
                return Ok(Some(connection));
            }
        }
        Ok(None)
    }

    /// Closes all of the connections, or none if the user may not close one of them.
    pub async fn close_connections(&self, connections: &[ConnectionView], reason: String) -> Result<(), Error> {
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        for id in self.checked_ids(connections, UserTag::Administrator)? {
            by_group.entry(id.epoch.group()).or_default().push(id);
        }
        for (group, connections) in by_group {
            self.broker
                .administer_in(
                    &self.actor(),
                    group,
                    Administration::CloseConnections { connections, reason: reason.clone() },
                )
                .await?;
        }
        Ok(())
    }

    /// Lists the channels of the connections that pass the filter.
    pub fn channels(&self, filter: ConnectionFilter) -> Result<Rows<ChannelView>, Error> {
        let is_shown = self.checked_filter(&filter)?;
        let channels = self.broker.after_deferred(self.of_clients::<ChannelView>(&filter, List::Channels));
        let shown = channels.try_filter(move |view| ready(is_shown(&view.connection))).boxed();
        Ok(self.broker.with_client_reports(shown, ClientChoice::Reading))
    }

    pub fn channels_of(&self, connection: &ConnectionView) -> Result<Rows<ChannelView>, Error> {
        self.of_connection(connection, List::ChannelsOf(connection.id))
    }

    /// Lists the consumers of all users. One on a connection that the user may not see has no client name.
    pub fn consumers(&self, scope: &VhostScope) -> Result<Rows<ConsumerView>, Error> {
        Ok(self.of_all_users(self.list_with(Sight::Outside, scope, List::Consumers)?))
    }

    /// Those of them that have the text in their tag, or whose connections [`ConnectionFilter::text`] would find.
    pub fn find_consumers(&self, scope: &VhostScope, text: &str) -> Result<Rows<ConsumerView>, Error> {
        let text = text.to_lowercase();
        let is_found = move |view: &ConsumerView| contains(&view.tag, &text) || is_found_by(&view.connection, &text);
        Ok(self.consumers(scope)?.try_filter(move |view| ready(is_found(view))).boxed())
    }

    pub fn consumers_of(&self, vhost: &VhostName, queue: QueueName) -> Result<Rows<ConsumerView>, Error> {
        Ok(self.of_all_users(self.list(&VhostScope::Only(vhost.clone()), List::ConsumersOf(queue))?))
    }

    pub fn consumers_on(&self, channel: &ChannelView) -> Result<Rows<ConsumerView>, Error> {
        self.of_connection(&channel.connection, List::ConsumersOn(channel.key))
    }

    pub fn consumers_of_connection(&self, connection: &ConnectionView) -> Result<Rows<ConsumerView>, Error> {
        self.of_connection(connection, List::ConsumersOfConnection(connection.id))
    }

    /// The queues that a connection consumes from, owns, or is a top publisher of, in the order of their names.
    ///
    /// A user who may not see what is declared in the virtual host gets only those that its consumers name.
    pub fn queues_of(&self, connection: &ConnectionView) -> Result<Rows<QueueUse>, Error> {
        self.check_owner(connection, UserTag::Monitoring)?;
        let sees_inside = self.check_inside(&connection.vhost).is_ok();
        let scope = VhostScope::Only(connection.vhost.clone());
        let queues = self.list_with::<QueueUse>(Sight::Outside, &scope, List::QueuesOf(connection.id))?;
        Ok(queues.try_filter(move |queue| ready(sees_inside || queue.consumers > 0)).boxed())
    }

    /// Who publishes most to a queue, the fastest first. Of one whose connections the user may not see, it shows only
    /// the user and the counts.
    pub async fn top_publishers(&self, vhost: &VhostName, queue: QueueName) -> Result<Vec<PublisherView>, Error> {
        let rows = self.list(&VhostScope::Only(vhost.clone()), List::PublishersTo(queue.clone()))?;
        let mut publishers: Vec<PublisherView> = rows.try_collect().await?;
        if publishers.is_empty() && self.find::<QueueView>(vhost, List::Queue(queue.clone())).await?.is_none() {
            return Err(Cause::NotFound(Resource::queue(vhost, &queue)).into());
        }
        let sees_all = self.sees_everything();
        for publisher in &mut publishers {
            if !sees_all && !is_own_user(&self.login, &publisher.user, publisher.by_token) {
                publisher.connection = None;
                publisher.host = None;
                publisher.client_name = None;
            }
        }
        let now_ms = self.broker.now_ms();
        let rate = |publisher: &PublisherView| publisher.traffic.per_second(Flow::Published, now_ms);
        publishers.sort_by(|a, b| rate(b).total_cmp(&rate(a)).then(b.last_at_ms.cmp(&a.last_at_ms)));
        Ok(publishers)
    }

    /// Shows of an unacked message's holder what a list of consumers would.
    pub(super) fn hide_other_holder(&self, message: &mut Browsed) {
        if let Some(holder) = &mut message.holder {
            self.hide_if_other(holder);
        }
    }

    /// The same for any holder, as of a key.
    pub(super) fn hide_if_other(&self, holder: &mut HolderView) {
        if let Some(connection) = &mut holder.connection
            && !is_own(&self.login, connection)
            && !self.sees_everything()
        {
            hide_client(connection);
        }
    }

    /// Prepares a list of consumers that may have those of other users.
    fn of_all_users(&self, consumers: Rows<ConsumerView>) -> Rows<ConsumerView> {
        let login = self.login.clone();
        let sees_all = self.sees_everything();
        let shown = consumers.map_ok(move |mut consumer| {
            if !sees_all && !is_own(&login, &consumer.connection) {
                hide_client(&mut consumer.connection);
            }
            consumer
        });
        self.broker.with_client_reports(shown.boxed(), ClientChoice::Reading)
    }

    /// A list of each group that may have connections which pass the filter.
    fn of_clients<R: FromRow>(&self, filter: &ConnectionFilter, list: List) -> Rows<R> {
        let groups =
            filter.vhost.as_ref().map_or_else(|| self.broker.all_groups(), |vhost| vec![self.broker.group_of(vhost)]);
        self.broker.list_groups(groups, list, Outage::Bear)
    }

    fn of_connection<R: FromRow + ClientView>(
        &self,
        connection: &ConnectionView,
        list: List,
    ) -> Result<Rows<R>, Error> {
        self.check_owner(connection, UserTag::Monitoring)?;
        let rows = self.broker.list_groups(vec![connection.id.epoch.group()], list, Outage::Bear);
        Ok(self.broker.with_client_reports(rows, ClientChoice::Only(connection.id)))
    }

    /// Narrows a filter to what the user may see. It is an error if the filter asks for something else.
    fn checked_filter(&self, filter: &ConnectionFilter) -> Result<impl Fn(&ConnectionView) -> bool + use<>, Error> {
        if filter.user.as_ref().is_some_and(|user| user != self.user_name()) {
            self.require(UserTag::Monitoring)?;
        }
        if let Some(vhost) = &filter.vhost {
            self.check_inside(vhost)?;
        }
        let filter = ConnectionFilter { text: filter.text.as_deref().map(str::to_lowercase), ..filter.clone() };
        let login = self.login.clone();
        let sees_all = self.sees_everything();
        Ok(move |connection: &ConnectionView| filter.passes(connection) && (sees_all || is_own(&login, connection)))
    }

    /// Passes if the user is the owner, or else has the tag.
    pub(super) fn check_owner(&self, connection: &ConnectionView, tag: UserTag) -> Result<(), Error> {
        if is_own(&self.login, connection) { self.login.check_unexpired() } else { self.require(tag) }
    }

    fn checked_ids(&self, connections: &[ConnectionView], tag: UserTag) -> Result<Vec<ConnectionId>, Error> {
        connections.iter().map(|connection| self.check_owner(connection, tag).map(|()| connection.id)).collect()
    }
}
