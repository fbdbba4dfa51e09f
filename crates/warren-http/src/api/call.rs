//! Who is asking, about what, and what they may see.

use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri, header};
use serde::de::DeserializeOwned;
use warren_broker::{Broker, Credentials, Line, Login};
use warren_core::command::{Administration, Request};
use warren_core::effect::{Change, Reply};
use warren_core::{Machine, Name};
use warren_net::Client;

use super::answer::{Failure, plainly};
use super::input::short;
use super::{Api, browser};

/// These tell of the node's own state, which matters most when it has no majority.
const WITHOUT_MAJORITY: [&str; 5] = ["overview", "nodes", "whoami", "health", "healthchecks"];
const TAGS: [&str; 4] = ["management", "policymaker", "monitoring", "administrator"];
const SEE_ALL: [&str; 2] = ["monitoring", "administrator"];

/// A request of a user who has one of the tags that the API needs. It is checked before the body is read.
pub struct Call {
    pub api: Arc<Api>,
    pub login: Login,
    pub headers: HeaderMap,
    uri: Uri,
    path: Vec<(String, String)>,
}

pub struct Administrator(pub Call);

pub fn check_tagged(broker: &Broker, login: &Login) -> Result<(), Failure> {
    tracing::Span::current().record("user", login.user().as_str());
    match TAGS.iter().any(|tag| broker.has_tag(login, tag)) {
        true => Ok(()),
        false => Err(Failure::unauthorized("Not management user")),
    }
}

async fn log_in(parts: &Parts, broker: &Broker) -> Result<Login, Failure> {
    let needs_majority = !parts.uri.path().split('/').nth(1).is_some_and(|first| WITHOUT_MAJORITY.contains(&first));
    if let Some(token) = browser::token(&parts.headers) {
        if needs_majority { broker.catch_up().await } else { broker.catch_up_if_possible().await }?;
        return Ok(broker.resume_console_login(token)?);
    }
    let header = parts.headers.get(header::AUTHORIZATION).and_then(|header| header.to_str().ok());
    let peer = parts.extensions.get::<ConnectInfo<Client>>().map(|ConnectInfo(client)| client.peer);
    let credentials = header.zip(peer).and_then(|(header, peer)| Credentials::from_basic(header, peer.ip()));
    let credentials = credentials.ok_or_else(|| Failure::unauthorized("the request has no login"))?;
    Ok(if needs_majority {
        broker.log_in(&credentials).await
    } else {
        broker.log_in_without_majority(&credentials).await
    }?)
}

impl FromRequestParts<Arc<Api>> for Call {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Failure> {
        let login = log_in(parts, &api.broker).await?;
        check_tagged(&api.broker, &login)?;
        let path = Path::<Vec<(String, String)>>::from_request_parts(parts, api).await.map_err(Failure::bad_request)?.0;
        // The key of a binding is escaped, and so may be longer than any name.
        path.iter().filter(|(part, _)| part != "key").try_for_each(|(part, value)| short(part, value).map(drop))?;
        Ok(Self { api: api.clone(), login, headers: parts.headers.clone(), uri: parts.uri.clone(), path })
    }
}

impl FromRequestParts<Arc<Api>> for Administrator {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Failure> {
        let call = Call::from_request_parts(parts, api).await?;
        call.require("administrator").map(|()| Self(call))
    }
}

impl Call {
    pub fn broker(&self) -> &Arc<Broker> {
        &self.api.broker
    }

    pub fn read<T>(&self, read: impl FnOnce(&Machine) -> T) -> T {
        self.broker().read(read)
    }

    pub fn find<T>(&self, find: impl FnOnce(&Machine) -> Option<T>) -> Result<T, Failure> {
        self.read(find).ok_or_else(Failure::not_found)
    }

    /// An administrator has every tag.
    pub fn require(&self, tag: &str) -> Result<(), Failure> {
        match [tag, "administrator"].iter().any(|tag| self.broker().has_tag(&self.login, tag)) {
            true => Ok(()),
            false => Err(Failure::unauthorized(format!("user '{}' does not have the tag '{tag}'", self.login.user()))),
        }
    }

    pub fn sees_all(&self) -> bool {
        self.require("monitoring").is_ok()
    }

    /// A part of the path, if this route has it.
    pub fn optional(&self, part: &str) -> Option<Name> {
        self.path.iter().find(|(name, _)| name == part).map(|(_, value)| value.into())
    }

    pub fn part(&self, part: &str) -> Name {
        self.optional(part).unwrap_or_default()
    }

    pub fn exchange(&self, part: &str) -> Name {
        self.optional(part).filter(|name| name != "amq.default").unwrap_or_default()
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Query::try_from_uri(&self.uri).map(|query| query.0).map_err(Failure::bad_request)
    }

    /// The virtual host in the path, if the user may see it.
    pub fn vhost(&self) -> Result<Name, Failure> {
        let vhost = self.part("vhost");
        self.broker().check_access(&self.login, &vhost, &SEE_ALL).map(|()| vhost).map_err(plainly)
    }

    /// The one in the path, or else all that the user may see.
    pub fn vhosts(&self) -> Result<Vec<Name>, Failure> {
        if self.optional("vhost").is_some() {
            return Ok(vec![self.vhost()?]);
        }
        let sees_all = self.sees_all();
        Ok(self.read(|machine| {
            let names = machine.vhosts("").map(|vhost| vhost.name.clone());
            names.filter(|name| sees_all || machine.permissions(name, self.login.user()).is_some()).collect()
        }))
    }

    /// Copies rows from each of [`Self::vhosts`].
    pub fn gather<R>(&self, rows: impl Fn(&Machine, &Name) -> Vec<R>) -> Result<Vec<R>, Failure> {
        let vhosts = self.vhosts()?;
        Ok(self.read(|machine| vhosts.iter().flat_map(|vhost| rows(machine, vhost)).collect()))
    }

    pub fn line(&self) -> Result<Line, Failure> {
        self.broker().open_line(&self.login, self.part("vhost")).map_err(plainly)
    }

    pub async fn request(&self, request: Request) -> Result<Reply, Failure> {
        Ok(self.line()?.call(request).await?)
    }

    pub async fn administer(&self, administration: Administration) -> Result<Change, Failure> {
        self.broker().administer(administration).await.map_err(plainly)
    }
}
