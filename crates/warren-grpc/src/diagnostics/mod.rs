//! The `Diagnostics` service.
//!
//! Its lists are streams, and have no pages: clients are in no order of their names, so each page would take a walk
//! over all of them.

mod clients;
mod reports;

use std::collections::BTreeSet;
use std::future::ready;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};
use warren_broker::admin::{Admin, ConnectionFilter, Rows, VhostScope};
use warren_core::QueueName;
use warren_core::message::Table;
use warren_core::view::{ChannelView, ConnectionView, ConsumerView};
use warren_proto::diagnostics_server::Diagnostics;
use warren_proto::get_history_request::Subject;
use warren_proto::*;

use crate::Service;
use crate::admin::Answer;
use crate::caller::{status, vhost};
use crate::convert::{invalid, name, optional_name, required_name, table_to};
use clients::{channel_to, connection_to, consumer_to, publisher_to, queue_use_to};
use reports::{diagnosis_to, history_to, overview_to, range_from};

/// The most items in one response of a list.
const BATCH_ITEMS: usize = 500;
/// The most queues that a connection is shown with.
const SHOWN_QUEUES: usize = 1000;
/// The most connections that one request names.
const NAMED_CONNECTIONS: usize = 10_000;

type Batches<T> = BoxStream<'static, Result<T, Status>>;

fn scope_from(given: &str, all_vhosts: bool) -> Result<VhostScope, Status> {
    if all_vhosts { Ok(VhostScope::Visible) } else { vhost(given).map(VhostScope::Only) }
}

fn filter_from(given_vhost: &str, all_vhosts: bool, user: &str, search: &str) -> Result<ConnectionFilter, Status> {
    Ok(ConnectionFilter {
        vhost: (!all_vhosts).then(|| vhost(given_vhost)).transpose()?,
        user: optional_name("user", user)?,
        text: optional_name("search", search)?,
    })
}

async fn connection_named(admin: &Admin, field: &str, given: &str) -> Result<ConnectionView, Status> {
    let wanted: String = required_name(field, given)?;
    let found = admin.find_connection(|connection| connection.name() == wanted).await.map_err(status)?;
    found.ok_or_else(|| Status::not_found(format!("no connection '{wanted}'")))
}

async fn channel_on(admin: &Admin, connection: &ConnectionView, number: u32) -> Result<ChannelView, Status> {
    let channels = admin.channels_of(connection).map_err(status)?;
    let found = channels.try_filter(|channel| ready(u32::from(channel.number) == number)).try_next().await;
    let missing = || Status::not_found(format!("no channel {number} on connection '{}'", connection.name()));
    found.map_err(status)?.ok_or_else(missing)
}

async fn consumers_for(admin: &Admin, request: ListConsumersRequest) -> Result<Rows<ConsumerView>, Status> {
    if !request.connection.is_empty() {
        let connection = connection_named(admin, "connection", &request.connection).await?;
        return admin.consumers_of_connection(&connection).map_err(status);
    }
    let scope = scope_from(&request.vhost, request.all_vhosts)?;
    let search: Option<String> = optional_name("search", &request.search)?;
    let Some(queue) = optional_name::<QueueName>("queue", &request.queue)? else {
        let found = search.map_or_else(|| admin.consumers(&scope), |text| admin.find_consumers(&scope, &text));
        return found.map_err(status);
    };
    let VhostScope::Only(vhost) = &scope else { return Err(invalid("queue", "cannot be combined with all_vhosts")) };
    admin.queue(vhost, &queue).await.map_err(status)?;
    let Some(text) = search else { return admin.consumers_of(vhost, queue).map_err(status) };
    let found = admin.find_consumers(&scope, &text).map_err(status)?;
    Ok(found.try_filter(move |consumer| ready(consumer.queue == queue)).boxed())
}

impl Service {
    /// Sends a list in batches. `show` takes a row and the time.
    fn batches<R: Send + 'static, M: Send + 'static, T: 'static>(
        &self,
        rows: Rows<R>,
        show: fn(&R, u64) -> M,
        wrap: fn(Vec<M>) -> T,
    ) -> Response<Batches<T>> {
        let now_ms = self.broker.now_ms();
        let batches = rows.map_ok(move |row| show(&row, now_ms)).try_chunks(BATCH_ITEMS);
        Response::new(batches.map_ok(wrap).map_err(|failure| status(failure.1)).boxed())
    }
}

#[tonic::async_trait]
impl Diagnostics for Service {
    type ListConnectionsStream = Batches<ListConnectionsResponse>;
    type ListChannelsStream = Batches<ListChannelsResponse>;
    type ListConsumersStream = Batches<ListConsumersResponse>;

    async fn list_connections(&self, request: Request<ListConnectionsRequest>) -> Answer<Self::ListConnectionsStream> {
        let (admin, request) = self.admin(request)?;
        let filter = filter_from(&request.vhost, request.all_vhosts, &request.user, &request.search)?;
        let rows = admin.connections(filter).map_err(status)?;
        Ok(self.batches(rows, connection_to, |connections| ListConnectionsResponse { connections }))
    }

    async fn get_connection(&self, request: Request<GetConnectionRequest>) -> Answer<GetConnectionResponse> {
        let (admin, request) = self.admin(request)?;
        let connection = connection_named(&admin, "name", &request.name).await?;
        let now_ms = self.broker.now_ms();
        let mut response = GetConnectionResponse {
            connection: Some(connection_to(&connection, now_ms)),
            client_properties: table_to(&Table::try_from(connection.client.properties.clone()).unwrap_or_default()),
            ..Default::default()
        };
        let mut queues = admin.queues_of(&connection).map_err(status)?;
        while let Some(queue) = queues.try_next().await.map_err(status)? {
            response.total_queues += 1;
            if response.queues.len() < SHOWN_QUEUES {
                response.queues.push(queue_use_to(&queue, now_ms));
            }
        }
        Ok(Response::new(response))
    }

    async fn close_connections(&self, request: Request<CloseConnectionsRequest>) -> Answer<CloseConnectionsResponse> {
        let (admin, request) = self.admin(request)?;
        let user = optional_name("user", &request.user)?;
        let is_by_user = user.is_some();
        if is_by_user != request.names.is_empty() {
            return Err(invalid("names", "give either these or a user"));
        }
        if request.names.len() > NAMED_CONNECTIONS {
            return Err(invalid("names", format!("may be at most {NAMED_CONNECTIONS}")));
        }
        let mut missing: BTreeSet<String> =
            request.names.iter().map(|given| required_name("names", given)).collect::<Result<_, _>>()?;
        let reason = optional_name("reason", &request.reason)?;
        let reason = reason.unwrap_or_else(|| format!("closed by {} over gRPC", admin.user_name()));
        let mut visible = admin.connections(ConnectionFilter { user, ..Default::default() }).map_err(status)?;
        let mut chosen = Vec::new();
        while let Some(connection) = visible.try_next().await.map_err(status)? {
            let was_named = missing.remove(&connection.name());
            if was_named || is_by_user {
                chosen.push(connection);
            }
        }
        admin.close_connections(&chosen, reason).await.map_err(status)?;
        Ok(Response::new(CloseConnectionsResponse { closed: chosen.len() as u64, missing: Vec::from_iter(missing) }))
    }

    async fn list_channels(&self, request: Request<ListChannelsRequest>) -> Answer<Self::ListChannelsStream> {
        let (admin, request) = self.admin(request)?;
        let rows = match request.connection.as_str() {
            "" => admin.channels(filter_from(&request.vhost, request.all_vhosts, &request.user, &request.search)?),
            given => admin.channels_of(&connection_named(&admin, "connection", given).await?),
        };
        Ok(self.batches(rows.map_err(status)?, channel_to, |channels| ListChannelsResponse { channels }))
    }

    async fn list_consumers(&self, request: Request<ListConsumersRequest>) -> Answer<Self::ListConsumersStream> {
        let (admin, request) = self.admin(request)?;
        let rows = consumers_for(&admin, request).await?;
        Ok(self.batches(rows, consumer_to, |consumers| ListConsumersResponse { consumers }))
    }

    async fn get_top_publishers(&self, request: Request<GetTopPublishersRequest>) -> Answer<GetTopPublishersResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let found = admin.top_publishers(&vhost, required_name("name", &request.name)?).await.map_err(status)?;
        let now_ms = self.broker.now_ms();
        let publishers = found.iter().map(|publisher| publisher_to(publisher, now_ms)).collect();
        Ok(Response::new(GetTopPublishersResponse { publishers }))
    }

    async fn get_overview(&self, request: Request<GetOverviewRequest>) -> Answer<Overview> {
        let (admin, _) = self.admin(request)?;
        admin.overview().await.map(overview_to).map(Response::new).map_err(status)
    }

    async fn get_history(&self, request: Request<GetHistoryRequest>) -> Answer<History> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let range = range_from(&request)?;
        let histories = match (request.subject, request.channel) {
            (Some(Subject::Connection(given)), channel) => {
                let connection = connection_named(&admin, "connection", &given).await?;
                match channel {
                    None => admin.connection_histories(&[connection], range).await,
                    Some(number) => {
                        let channel = channel_on(&admin, &connection, number).await?;
                        admin.channel_histories(&[channel], range).await
                    }
                }
            }
            (_, Some(_)) => return Err(invalid("channel", "needs a connection")),
            (None, None) => admin.vhost_histories(&[vhost], range).await,
            (Some(Subject::Overview(_)), None) => admin.overview_history(range).await.map(|history| vec![history]),
            (Some(Subject::Queue(given)), None) => {
                let queue = required_name("queue", &given)?;
                admin.queue(&vhost, &queue).await.map_err(status)?;
                admin.queue_histories(&[(vhost, queue)], range).await
            }
            (Some(Subject::Exchange(given)), None) => {
                let exchange = name("exchange", &given)?;
                admin.exchange(&vhost, &exchange).await.map_err(status)?;
                admin.exchange_histories(&[(vhost, exchange)], range).await
            }
        };
        Ok(Response::new(history_to(histories.map_err(status)?.pop().unwrap_or_default())))
    }

    async fn diagnose(&self, request: Request<DiagnoseRequest>) -> Answer<Diagnosis> {
        let (admin, request) = self.admin(request)?;
        let scope = scope_from(&request.vhost, request.all_vhosts)?;
        admin.diagnose(&scope).await.map(diagnosis_to).map(Response::new).map_err(status)
    }
}
