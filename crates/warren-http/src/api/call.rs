//! Who is asking, and about what.

use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri, header};
use serde::de::DeserializeOwned;
use warren_broker::admin::{Admin, VhostScope};
use warren_broker::{Broker, Credentials, Front, Login, Origin};
use warren_core::spec::UserTag;
use warren_core::{ExchangeName, Name, QueueName, UserName, VhostName};
use warren_net::Client;

use super::answer::{Failure, plainly};
use super::input::short;
use super::{Api, cookies};

/// These tell of the node's own state, which matters most when it has no majority.
const WITHOUT_MAJORITY: [&str; 7] = ["overview", "nodes", "groups", "doctor", "whoami", "health", "healthchecks"];

/// A request of a user who has one of the tags that the API needs. It is checked before the body is read.
pub struct Call {
    pub api: Arc<Api>,
    pub admin: Admin,
    pub headers: HeaderMap,
    uri: Uri,
    path: Vec<(String, String)>,
}

/// A request that only an administrator may make. The broker would refuse it too, but only once the body is read.
pub struct Administrator(pub Call);

/// Returns the broker's administration API for a login, if its user may use the management API at all.
pub fn admit(broker: &Arc<Broker>, login: Login) -> Result<Admin, Failure> {
    tracing::Span::current().record("user", login.user().as_str());
    let admin = broker.admin(login);
    admin.require(UserTag::Management).map_err(|_| Failure::unauthorized("Not management user"))?;
    Ok(admin)
}

async fn log_in(parts: &Parts, broker: &Broker) -> Result<Login, Failure> {
    let needs_majority = !parts.uri.path().split('/').nth(1).is_some_and(|first| WITHOUT_MAJORITY.contains(&first));
    let no_login = || Failure::unauthorized("the request has no login");
    let ConnectInfo(client) = parts.extensions.get::<ConnectInfo<Client>>().ok_or_else(no_login)?;
    let from = |front| Origin { peer: client.peer, front };
    if let Some(secret) = cookies::read(&parts.headers, cookies::SESSION) {
        if needs_majority { broker.catch_up().await } else { broker.catch_up_if_possible().await }?;
        return Ok(broker.resume_console_login(&secret, from(Front::Console))?);
    }
    let header = parts.headers.get(header::AUTHORIZATION).and_then(|header| header.to_str().ok());
    let (credentials, origin) = match cookies::read(&parts.headers, cookies::ACCESS_TOKEN) {
        Some(token) => (Credentials::Token(token.into()), from(Front::Console)),
        None => (header.and_then(Credentials::from_header).ok_or_else(no_login)?, from(Front::Http)),
    };
    Ok(if needs_majority {
        broker.log_in(&credentials, origin).await
    } else {
        broker.log_in_without_majority(&credentials, origin).await
    }?)
}

impl FromRequestParts<Arc<Api>> for Call {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Failure> {
        let login = log_in(parts, &api.broker).await?;
        let admin = admit(&api.broker, login)?;
        let path = Path::<Vec<(String, String)>>::from_request_parts(parts, api).await.map_err(Failure::bad_request)?.0;
        // The key of a binding is escaped, and so may be longer than any name.
        path.iter().filter(|(part, _)| part != "key").try_for_each(|(part, value)| short(part, value).map(drop))?;
        Ok(Self { api: api.clone(), admin, headers: parts.headers.clone(), uri: parts.uri.clone(), path })
    }
}

impl FromRequestParts<Arc<Api>> for Administrator {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Failure> {
        let call = Call::from_request_parts(parts, api).await?;
        call.admin.require(UserTag::Administrator)?;
        Ok(Self(call))
    }
}

impl Call {
    pub fn broker(&self) -> &Arc<Broker> {
        &self.api.broker
    }

    /// A part of the path, if this route has it.
    pub fn optional(&self, part: &str) -> Option<Name> {
        self.path.iter().find(|(name, _)| name == part).map(|(_, value)| value.into())
    }

    pub fn part(&self, part: &str) -> Name {
        self.optional(part).unwrap_or_default()
    }

    pub fn exchange(&self, part: &str) -> ExchangeName {
        self.optional(part).filter(|name| name != "amq.default").unwrap_or_default().into()
    }

    pub fn queue(&self) -> QueueName {
        self.part("name").into()
    }

    pub fn user(&self) -> UserName {
        self.part("user").into()
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Query::try_from_uri(&self.uri).map(|query| query.0).map_err(Failure::bad_request)
    }

    /// The virtual host in the path, which need not exist.
    pub fn vhost_name(&self) -> VhostName {
        self.part("vhost").into()
    }

    /// The virtual host in the path, which must exist. One that is missing is a plain "Not Found".
    pub fn vhost(&self) -> Result<VhostName, Failure> {
        let vhost = self.vhost_name();
        self.admin.check_visible(&vhost).map_err(plainly)?;
        Ok(vhost)
    }

    /// The virtual host in the path, if this route has one.
    pub fn optional_vhost(&self) -> Result<Option<VhostName>, Failure> {
        self.optional("vhost").map(|_| self.vhost()).transpose()
    }

    /// What a list covers: the virtual host in the path, or else all that the user may see.
    pub fn scope(&self) -> Result<VhostScope, Failure> {
        Ok(self.optional_vhost()?.map_or(VhostScope::Visible, VhostScope::Only))
    }
}
