//! The gRPC front. The public protobuf types stay in this crate, and it must not know about Raft or RocksDB.

// A call's future nests tonic's, the broker's and Raft's, which is deeper than the compiler's default allows.
#![recursion_limit = "256"]

mod admin;
mod caller;
mod cluster;
mod consume;
mod convert;
mod deadline;
mod messaging;
mod publish;
mod pull;
mod receipt;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use warren_broker::Broker;
use warren_net::Listener;
use warren_proto::admin_server::{self, AdminServer};
use warren_proto::cluster_server::{self, ClusterServer};
use warren_proto::messaging_server::{self, MessagingServer};

/// What a request may hold beside one message of the largest size.
const REQUEST_SLACK_BYTES: usize = 16 << 20;
const CALLS_PER_CONNECTION: u32 = 1024;
/// A consumer whose host has vanished gets its deliveries requeued within twice this.
const KEEPALIVE: Duration = Duration::from_secs(15);

#[derive(Clone)]
struct Service {
    broker: Arc<Broker>,
    tls: bool,
}

/// Keeps the standard health service in step with the node's readiness.
async fn report_health(reporter: HealthReporter, broker: Arc<Broker>) -> Infallible {
    let mut reported = None;
    loop {
        let status = if broker.is_ready() { ServingStatus::Serving } else { ServingStatus::NotServing };
        if reported.replace(status) != Some(status) {
            for service in
                ["", messaging_server::SERVICE_NAME, admin_server::SERVICE_NAME, cluster_server::SERVICE_NAME]
            {
                reporter.set_service_status(service, status).await;
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Serves clients until the future is dropped. Health and reflection need no login.
pub async fn listen(listener: Listener, broker: Arc<Broker>) -> Result<(), tonic::transport::Error> {
    let request_bytes = broker.max_message_bytes() as usize + REQUEST_SLACK_BYTES;
    let service = Service { broker: broker.clone(), tls: listener.has_tls() };
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(warren_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let api = Routes::new(MessagingServer::new(service.clone()).max_decoding_message_size(request_bytes))
        .add_service(AdminServer::new(service.clone()))
        .add_service(ClusterServer::new(service.clone()));
    let guarded =
        api.into_axum_router().route_layer(axum::middleware::from_fn_with_state(service, caller::authenticate));
    let routes = Routes::from(guarded.route_layer(axum::middleware::from_fn(deadline::enforce)))
        .add_service(health)
        .add_service(reflection().build_v1().expect("the descriptors are valid"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are valid"));
    let routes = Routes::from(routes.into_axum_router().layer(axum::middleware::from_fn(warren_net::count_request)));
    let serve = Server::builder()
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .max_frame_size(1 << 20)
        .initial_stream_window_size(2 << 20)
        .initial_connection_window_size(16 << 20)
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .add_routes(routes)
        .serve_with_incoming(listener.into_stream());
    tokio::select! {
        biased;
        never = report_health(reporter, broker) => match never {},
        ended = serve => ended,
    }
}
