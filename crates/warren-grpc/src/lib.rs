//! The gRPC front. The public protobuf types stay in this crate, and it must not know about Raft or RocksDB.

// A call's future nests tonic's, the broker's and Raft's, which is deeper than the compiler's default allows.
#![recursion_limit = "256"]

mod admin;
mod admin_buffers;
mod caller;
mod chunks;
mod cluster;
mod consume;
mod convert;
mod deadline;
mod definitions;
mod deliveries;
mod diagnostics;
mod http2;
mod links;
mod messaging;
mod publish;
mod pull;
mod read_stream;
mod receipt;
mod requests;
mod responses;
mod traffic;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::any;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use warren_broker::Broker;
use warren_net::Listener;
use warren_proto::admin_server::{self, AdminServer};
use warren_proto::cluster_server::{self, ClusterServer};
use warren_proto::definitions_server::{self, DefinitionsServer};
use warren_proto::diagnostics_server::{self, DiagnosticsServer};
use warren_proto::links_server::{self, LinksServer};
use warren_proto::messaging_server;

/// The largest request to `Cluster`, health and reflection, which tonic reads outside the memory budget.
const SMALL_REQUEST_BYTES: usize = 16 << 10;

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
            for service in [
                "",
                messaging_server::SERVICE_NAME,
                admin_server::SERVICE_NAME,
                cluster_server::SERVICE_NAME,
                links_server::SERVICE_NAME,
                definitions_server::SERVICE_NAME,
                diagnostics_server::SERVICE_NAME,
            ] {
                reporter.set_service_status(service, status).await;
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Serves clients until the future is dropped. Health and reflection need no login.
pub async fn listen(listener: Listener, broker: Arc<Broker>) -> Infallible {
    let service = Service { broker: broker.clone(), tls: listener.has_tls() };
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(warren_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let reflection_v1 = reflection().build_v1().expect("the descriptors are valid");
    let reflection_v1alpha = reflection().build_v1alpha().expect("the descriptors are valid");
    // The layer has the limit on a request's size.
    let admin = Routes::new(AdminServer::new(service.clone()).max_decoding_message_size(usize::MAX))
        .add_service(DiagnosticsServer::new(service.clone()))
        .add_service(LinksServer::new(service.clone()))
        .into_axum_router()
        .route_layer(from_fn_with_state(service.clone(), admin_buffers::keep_in_budget));
    let api = Routes::from(admin)
        .add_service(DefinitionsServer::new(service.clone()).max_decoding_message_size(definitions::REQUEST_BYTES))
        .add_service(ClusterServer::new(service.clone()).max_decoding_message_size(SMALL_REQUEST_BYTES))
        .into_axum_router()
        .route("/warren.v1.Messaging/{*method}", any(messaging::serve).with_state(service.clone()))
        .route_layer(from_fn_with_state(service, caller::authenticate))
        .route_layer(from_fn(deadline::enforce));
    let routes = Routes::from(api)
        .add_service(health.max_decoding_message_size(SMALL_REQUEST_BYTES))
        .add_service(reflection_v1.max_decoding_message_size(SMALL_REQUEST_BYTES))
        .add_service(reflection_v1alpha.max_decoding_message_size(SMALL_REQUEST_BYTES))
        .into_axum_router()
        .layer(from_fn(warren_net::count_request));
    let routes = Routes::from(routes).prepare().into_axum_router();
    let memory = broker.memory().clone();
    tokio::select! {
        biased;
        never = report_health(reporter, broker) => never,
        never = http2::serve(listener, routes, memory) => never,
    }
}
