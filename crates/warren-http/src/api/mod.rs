//! RabbitMQ's management API. A login waits for a read barrier, so what a request then reads is current.

mod amqp10_message;
mod answer;
mod audit;
mod bindings;
mod browser;
mod browsing;
mod call;
mod chosen;
mod clients;
mod cluster;
mod cookies;
mod definitions;
mod doctor;
mod exchanges;
mod features;
mod groups;
mod health;
mod held_buffer;
mod history;
mod input;
mod json;
mod keys;
mod links;
mod list;
mod message_files;
mod message_text;
mod messages;
mod nodes;
mod parameters;
mod policies;
mod queue_clients;
mod queues;
mod raw_json;
mod replicas;
mod sessions;
mod sign_on;
mod sorter;
mod stats;
mod streams;
mod tables;
mod topic_permissions;
mod turns;
mod user_limits;
mod users;
mod vhosts;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use tokio::sync::Mutex;
use warren_broker::Broker;

use crate::Site;
pub use amqp10_message::decoded_body as decoded_amqp10_body;
use answer::Failure;
pub use definitions::{
    DEFINITIONS_BYTES, export_text as definitions_text, read as read_with_findings, read_whole as read_definitions,
};
use turns::Turns;

struct Api {
    broker: Arc<Broker>,
    site: Site,
    tls: bool,
    /// Held from the parsing of a large file of definitions until it is imported, so that only one is in memory.
    import_turn: Arc<Mutex<()>>,
    /// Held while a browse has bodies in memory, and never while waiting for a client.
    browse_turns: Turns,
    /// Held while a large file of messages is loaded.
    load_turns: Turns,
}

type Routes = Router<Arc<Api>>;

pub(crate) fn routes(broker: Arc<Broker>, site: Site, tls: bool) -> Router {
    let parts = [
        audit::routes,
        bindings::routes,
        browser::routes,
        browsing::routes,
        chosen::routes,
        clients::routes,
        cluster::routes,
        definitions::routes,
        doctor::routes,
        exchanges::routes,
        features::routes,
        groups::routes,
        health::routes,
        keys::routes,
        links::routes,
        message_files::routes,
        messages::routes,
        nodes::routes,
        parameters::routes,
        policies::routes,
        queue_clients::routes,
        queues::routes,
        replicas::routes,
        sign_on::routes,
        streams::routes,
        topic_permissions::routes,
        user_limits::routes,
        users::routes,
        vhosts::routes,
    ];
    let api = Api {
        broker,
        site,
        tls,
        import_turn: Arc::default(),
        browse_turns: Turns::default(),
        load_turns: Turns::default(),
    };
    let routes = parts
        .into_iter()
        .fold(Router::new(), |all, part| all.merge(part()))
        .fallback(async || Failure::not_found())
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method")
        })
        .layer(axum::middleware::from_fn(browser::guard))
        .with_state(Arc::new(api));
    // A router of its own, because a layer runs only after routing.
    Router::new().fallback_service(routes).layer(axum::middleware::map_request(tidy_path))
}

/// RabbitMQ ignores a slash at the end of a path, takes an empty name for the default exchange, and has an older name
/// for the definitions.
async fn tidy_path(mut request: Request) -> Request {
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    let path = path.strip_suffix('/').unwrap_or(path);
    let path = if path == "/all-configuration" { "/definitions" } else { path };
    let path = if path.starts_with("/exchanges/") { path.replacen("//", "/amq.default/", 1) } else { path.into() };
    if let Ok(uri) = format!("{path}?{query}").parse() {
        *request.uri_mut() = uri;
    }
    request
}
