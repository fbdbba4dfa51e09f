//! Who is calling, and the way into the broker on their behalf.

use axum::Extension;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Extensions, HeaderMap};
use axum::middleware::Next;
use axum::response::Response;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status};
use tracing::field::Empty;
use tracing::{Instrument, Span};
use warren_broker::admin::Admin;
use warren_broker::{CallSession, Credentials, Front, Login, Origin};
use warren_core::command::{ClientInfo, Ends, Protocol};
use warren_core::error::Cause;
use warren_core::message::Table;
use warren_core::spec::DEFAULT_VHOST;
use warren_core::{Error, ErrorKind, VhostName};
use warren_net::Client;

use crate::Service;
use crate::convert::{invalid, name, optional_name};

/// The status that a client gets for an error.
pub(crate) fn status(error: Error) -> Status {
    let code = match error.kind() {
        _ if matches!(error.cause(), Cause::ReservedName(_)) => Code::InvalidArgument,
        _ if matches!(error.cause(), Cause::TokenExpired) => Code::Unauthenticated,
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::Conflict | ErrorKind::Locked | ErrorKind::Unsupported => Code::FailedPrecondition,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::AccessRefused | ErrorKind::NotAllowed => Code::PermissionDenied,
        ErrorKind::Unauthenticated => Code::Unauthenticated,
        ErrorKind::Forced | ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::Exhausted => Code::ResourceExhausted,
        ErrorKind::Internal => Code::Internal,
    };
    Status::new(code, error.to_string())
}

/// The virtual host that a request names. Empty means the default one.
pub(crate) fn vhost(given: &str) -> Result<VhostName, Status> {
    name("vhost", if given.is_empty() { DEFAULT_VHOST } else { given })
}

/// Logs the caller in before the request is read, so that a stranger cannot make the node hold one in memory.
pub(crate) async fn authenticate(
    State(service): State<Service>,
    Extension(client): Extension<Client>,
    mut request: axum::extract::Request,
    next: Next,
) -> Response {
    let Client { peer, local, .. } = client;
    request.extensions_mut().insert(Ends { peer, local, tls: service.tls });
    let span = tracing::info_span!("grpc", %peer, user = Empty, method = request.uri().path());
    log_in(service, client, request, next).instrument(span).await
}

async fn log_in(service: Service, client: Client, mut request: axum::extract::Request, next: Next) -> Response {
    let credentials = match request.headers().get("authorization") {
        Some(header) => header.to_str().ok().and_then(Credentials::from_header),
        None => client.certificate_name.filter(|_| service.broker.takes_certificates()).map(Credentials::Certificate),
    };
    let Some(credentials) = credentials else {
        let needs = "the metadata needs 'authorization: Basic BASE64(user:password)', or 'authorization: Bearer TOKEN'";
        return Status::unauthenticated(needs).into_http();
    };
    let origin = Origin { peer: client.peer, front: Front::Grpc };
    // These two matter most when there is no majority.
    let login = match request.uri().path() {
        "/warren.v1.Cluster/GetStatus" | "/warren.v1.Diagnostics/Diagnose" => {
            service.broker.log_in_without_majority(&credentials, origin).await
        }
        _ => service.broker.log_in(&credentials, origin).await,
    };
    match login {
        Ok(login) => {
            client.activity.mark_logged_in();
            Span::current().record("user", login.user().as_str());
            request.extensions_mut().insert(login)
        }
        Err(error) => return status(error).into_http(),
    };
    next.run(request).await
}

/// The login that [`authenticate`] has made.
pub(crate) fn login_of(extensions: &Extensions) -> Result<Login, Status> {
    extensions.get::<Login>().cloned().ok_or_else(|| Status::unauthenticated("there is no login"))
}

/// The name that a client gives itself. Metadata is ASCII, unless its key ends in `-bin`.
fn client_name(headers: &HeaderMap) -> Result<Option<String>, Status> {
    let metadata = MetadataMap::from_headers(headers.clone());
    if let Some(encoded) = metadata.get_bin("client-name-bin") {
        let text = encoded.to_bytes().ok().and_then(|bytes| String::from_utf8(bytes.into()).ok());
        return optional_name("client-name-bin", &text.ok_or_else(|| invalid("client-name-bin", "must be UTF-8"))?);
    }
    let given = headers.get("client-name").map(|value| String::from_utf8_lossy(value.as_bytes()));
    optional_name("client-name", &given.unwrap_or_default())
}

/// How a streaming call shows in the list of connections.
pub(crate) fn client_info(head: &Parts) -> Result<Option<ClientInfo>, Status> {
    let agent = head.headers.get("user-agent").and_then(|agent| agent.to_str().ok());
    let client_name = client_name(&head.headers)?;
    let given = [("product", agent), ("connection_name", client_name.as_deref())];
    let properties = Table::from_iter(given.into_iter().filter_map(|(key, text)| Some((key, text?.into()))));
    Ok(head.extensions.get().map(|ends| ClientInfo {
        ends: *ends,
        protocol: Protocol::Grpc,
        properties: properties.into(),
    }))
}

impl Service {
    /// The administrative operations that the caller may use, and the message.
    pub(crate) fn admin<T>(&self, request: Request<T>) -> Result<(Admin, T), Status> {
        let login = login_of(request.extensions())?;
        Ok((self.broker.admin(login), request.into_inner()))
    }

    /// Opens a session for one call.
    pub(crate) async fn open(&self, login: &Login, vhost_name: &str) -> Result<CallSession, Status> {
        self.broker.open_call(login, vhost(vhost_name)?).await.map_err(status)
    }
}
