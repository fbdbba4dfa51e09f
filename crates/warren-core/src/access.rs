//! Virtual hosts, users and their permissions.

use std::collections::BTreeMap;

use bytes::Bytes;
use warren_format::{catalog, convert, state};

use crate::command::Administration;
use crate::effect::{Change, ChannelEvent, Event};
use crate::ids::{ExchangeId, QueueId, UserId, VhostId};
use crate::message::wire::SHORT_MAX;
use crate::policy::{Pattern, Policy};
use crate::session::Connection;
use crate::storage::{Record, Space};
use crate::{Error, ErrorKind, Machine, Name, limits};

pub const DEFAULT_VHOST: &str = "/";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VhostSpec {
    pub name: Name,
    pub description: String,
    pub tags: Vec<Name>,
    /// The type of a durable, shared queue that is declared with none.
    pub default_queue_type: Option<Name>,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VhostLimit {
    MaxConnections,
    MaxQueues,
}

#[derive(Default)]
pub(crate) struct Vhost {
    pub spec: VhostSpec,
    pub policies: BTreeMap<Name, Policy>,
    pub queues: BTreeMap<Name, QueueId>,
    pub exchanges: BTreeMap<Name, ExchangeId>,
    pub connections: u64,
}

impl Record for Vhost {
    const SPACE: Space = Space::VHOSTS;
}

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: Name,
    /// A user without one cannot log in.
    pub password: Option<PasswordHash>,
    pub tags: Vec<Name>,
}

impl User {
    pub(crate) fn can_administer(&self) -> bool {
        self.password.is_some() && self.has_tag("administrator")
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

/// The first two are as RabbitMQ stores them: four bytes of salt, then the digest of salt and password.
#[derive(Clone, PartialEq)]
pub enum PasswordHash {
    Sha256(Bytes),
    Sha512(Bytes),
    /// Warren's own, as a PHC string.
    Argon2(String),
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}

/// The names that a user may act on in one virtual host. An empty pattern allows none.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
pub struct Permissions {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permissions {
    pub fn all() -> Self {
        Self { configure: ".*".into(), write: ".*".into(), read: ".*".into() }
    }
}

pub(crate) struct UserRecord {
    pub user: User,
    /// By the name of the virtual host.
    pub permissions: BTreeMap<Name, Permissions>,
    /// Logins to the console, oldest first: the digest of each one's secret, and when it ends.
    pub sessions: Vec<(Bytes, u64)>,
}

convert! {
    struct VhostSpec as catalog::VhostSpec { name, description, tags, default_queue_type, max_connections, max_queues }
    enum VhostLimit as catalog::VhostLimit { MaxConnections, MaxQueues }
    struct Vhost as state::Vhost { spec, policies; derived queues, exchanges, connections }
    struct User as catalog::User { name, password, tags }
    enum PasswordHash as catalog::PasswordHash { Sha256(salt_and_digest), Sha512(salt_and_digest), Argon2(phc) }
    struct Permissions as catalog::Permissions { configure, write, read }
    struct UserRecord as state::UserRecord { user, permissions, sessions }
}

impl Record for UserRecord {
    const SPACE: Space = Space::USERS;
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    match name.len() {
        1..=SHORT_MAX => Ok(()),
        _ => Err(ErrorKind::Invalid.because(format!("the name of a {what} must have 1 to {SHORT_MAX} bytes"))),
    }
}

fn check_tags(tags: &[Name]) -> Result<(), Error> {
    if tags.len() > limits::TAGS {
        return Err(ErrorKind::Invalid.because(format!("there may be at most {} tags", limits::TAGS)));
    }
    tags.iter().try_for_each(|tag| check_name("tag", tag))
}

impl Change {
    pub(crate) fn after_replacing<T>(earlier: Option<T>) -> Self {
        if earlier.is_some() { Self::Updated } else { Self::Created }
    }
}

impl Machine {
    pub(crate) fn found(&mut self, administrator: User, cluster_name: Name) {
        if self.root.cluster_name.is_some() {
            return;
        }
        self.root.cluster_name = Some(cluster_name);
        self.put_vhost(VhostSpec {
            name: DEFAULT_VHOST.into(),
            description: "Default virtual host".into(),
            ..Default::default()
        });
        let id = self.put_user(administrator).0;
        self.users[id].permissions.insert(DEFAULT_VHOST.into(), Permissions::all());
        self.witness_permissions(id, DEFAULT_VHOST);
    }

    pub(crate) fn administer(&mut self, administration: Administration) -> Result<Change, Error> {
        self.root.access_version += 1;
        match administration {
            Administration::PutVhost(spec) => {
                check_name("vhost", &spec.name)?;
                check_tags(&spec.tags)?;
                if spec.description.len() > limits::DESCRIPTION_BYTES {
                    let limit = limits::DESCRIPTION_BYTES;
                    return Err(ErrorKind::Invalid.because(format!("a description may have at most {limit} bytes")));
                }
                if let Some(kind) =
                    spec.default_queue_type.as_ref().filter(|kind| *kind != "classic" && *kind != "quorum")
                {
                    return Err(ErrorKind::Invalid.because(format!("unsupported default queue type '{kind}'")));
                }
                Ok(self.put_vhost(spec))
            }
            Administration::DescribeVhost(mut spec) => {
                if let Some(current) = self.vhost(&spec.name) {
                    (spec.max_connections, spec.max_queues) = (current.max_connections, current.max_queues);
                }
                self.administer(Administration::PutVhost(spec))
            }
            Administration::LimitVhost { vhost, limit, value } => {
                let id = self.vhost_named(&vhost)?;
                match limit {
                    VhostLimit::MaxConnections => self.vhosts[id].spec.max_connections = value,
                    VhostLimit::MaxQueues => self.vhosts[id].spec.max_queues = value,
                }
                self.witness_vhost(id);
                Ok(Change::Updated)
            }
            Administration::DeleteVhost(name) => self.delete_vhost(&name),
            Administration::PutUser(user) => {
                check_name("user", &user.name)?;
                check_tags(&user.tags)?;
                if !user.can_administer() {
                    self.check_not_last_administrator(&user.name)?;
                }
                Ok(self.put_user(user).1)
            }
            Administration::PutUserTags { user: name, tags } => {
                let password = self.user(&name).and_then(|user| user.password.clone());
                self.administer(Administration::PutUser(User { name, password, tags }))
            }
            Administration::DeleteUser(name) => {
                self.check_not_last_administrator(&name)?;
                let id = self.user_named(&name)?;
                self.users.remove(id, &mut self.disk);
                self.user_ids.remove(&name);
                self.witness_user(id);
                self.force_out(|connection| connection.user == name, &format!("user '{name}' is deleted"));
                Ok(Change::Deleted)
            }
            Administration::PutPermissions { vhost, user, permissions } => {
                self.vhost_named(&vhost)?;
                [&permissions.configure, &permissions.write, &permissions.read]
                    .into_iter()
                    .try_for_each(Pattern::check)?;
                let id = self.user_named(&user)?;
                let earlier = self.users[id].permissions.insert(vhost.clone(), permissions);
                self.witness_permissions(id, &vhost);
                self.cancel_forbidden_consumers(&user);
                Ok(Change::after_replacing(earlier))
            }
            Administration::DeletePermissions { vhost, user } => {
                let id = self.user_named(&user)?;
                let missing =
                    || ErrorKind::NotFound.because(format!("user '{user}' has no permissions in vhost '{vhost}'"));
                self.users[id].permissions.remove(&vhost).ok_or_else(missing)?;
                self.witness_permissions(id, &vhost);
                self.cancel_forbidden_consumers(&user);
                Ok(Change::Deleted)
            }
            Administration::PutPolicy { vhost, name, policy } => {
                self.put_policy(self.vhost_named(&vhost)?, name, policy)
            }
            Administration::DeletePolicy { vhost, name } => self.delete_policy(self.vhost_named(&vhost)?, &name),
            Administration::NameCluster(name) => self.name_cluster(name),
            Administration::PutParameter { name, value } => self.put_parameter(name, value),
            Administration::DeleteParameter(name) => self.delete_parameter(&name),
            Administration::Import(definitions, on_conflict) => self.import(definitions, on_conflict),
            Administration::CloseConnections { connections, reason } => {
                for id in connections {
                    self.close_connection(id, Some(ErrorKind::Forced.because(&reason)));
                }
                Ok(Change::Deleted)
            }
            Administration::BeginSession { user, digest } => {
                let id = self.user_named(&user)?;
                let sessions = &mut self.users[id].sessions;
                sessions.push((digest, self.root.now_ms + limits::CONSOLE_SESSION_MS));
                sessions.drain(..sessions.len().saturating_sub(limits::CONSOLE_SESSIONS));
                Ok(Change::Created)
            }
            Administration::EndSession { user, digest } => {
                let id = self.user_named(&user)?;
                self.users[id].sessions.retain(|(other, _)| *other != digest);
                Ok(Change::Deleted)
            }
        }
    }

    /// Nobody could make another.
    fn check_not_last_administrator(&self, name: &str) -> Result<(), Error> {
        if self.users("").filter(|user| user.can_administer()).map(|user| user.name.as_str()).eq([name]) {
            return Err(
                ErrorKind::Conflict.because(format!("user '{name}' is the last administrator: make another first"))
            );
        }
        Ok(())
    }

    /// A consumer asks for nothing more once it runs, so nothing else would stop it.
    fn cancel_forbidden_consumers(&mut self, user: &str) {
        let forbidden = self.consumers.ids_where(|consumer| {
            let queue = &self.queues[consumer.queue];
            let permissions = || self.permissions(&self.vhosts[queue.vhost].spec.name, user);
            self.connections[consumer.connection].user == user
                && !permissions().is_some_and(|permissions| permissions.read.allows(&queue.spec.name))
        });
        for id in forbidden {
            let consumer = &self.consumers[id];
            self.outbox
                .send(consumer.connection, Event::On(consumer.channel.serial, ChannelEvent::Cancelled(id.serial)));
            self.end_consumer(id);
        }
    }

    pub(crate) fn vhost_named(&self, name: &str) -> Result<VhostId, Error> {
        self.vhost_ids.get(name).copied().ok_or_else(|| ErrorKind::NotFound.because(format!("no vhost '{name}'")))
    }

    fn user_named(&self, name: &str) -> Result<UserId, Error> {
        self.user_ids.get(name).copied().ok_or_else(|| ErrorKind::NotFound.because(format!("no user '{name}'")))
    }

    pub(crate) fn put_vhost(&mut self, spec: VhostSpec) -> Change {
        if let Some(&id) = self.vhost_ids.get(&spec.name) {
            self.vhosts[id].spec = spec;
            self.witness_vhost(id);
            return Change::Updated;
        }
        let id = VhostId(self.root.ids.next());
        self.vhost_ids.insert(spec.name.clone(), id);
        self.vhosts.insert(id, Vhost { spec, ..Vhost::default() });
        self.witness_vhost(id);
        self.create_standard_exchanges(id);
        Change::Created
    }

    fn delete_vhost(&mut self, name: &str) -> Result<Change, Error> {
        let id = self.vhost_named(name)?;
        self.force_out(|connection| connection.vhost == id, &format!("vhost '{name}' is deleted"));
        for queue in self.vhosts[id].queues.values().copied().collect::<Vec<_>>() {
            self.delete_queue(queue);
        }
        for exchange in self.vhosts[id].exchanges.values().copied().collect::<Vec<_>>() {
            self.delete_exchange(exchange);
        }
        for user in self.users.ids_where(|record| record.permissions.contains_key(name)) {
            self.users[user].permissions.remove(name);
        }
        self.vhosts.remove(id, &mut self.disk);
        self.vhost_ids.remove(name);
        self.witness_vhost(id);
        Ok(Change::Deleted)
    }

    pub(crate) fn put_user(&mut self, user: User) -> (UserId, Change) {
        if let Some(&id) = self.user_ids.get(&user.name) {
            let record = &mut self.users[id];
            if record.user.password != user.password {
                record.sessions.clear();
            }
            record.user = user;
            self.witness_user(id);
            return (id, Change::Updated);
        }
        let id = UserId(self.root.ids.next());
        self.user_ids.insert(user.name.clone(), id);
        self.users.insert(id, UserRecord { user, permissions: BTreeMap::new(), sessions: Vec::new() });
        self.witness_user(id);
        (id, Change::Created)
    }

    fn force_out(&mut self, affected: impl Fn(&Connection) -> bool, reason: &str) {
        for id in self.connections.ids_where(affected) {
            self.close_connection(id, Some(ErrorKind::Forced.because(reason)));
        }
    }
}

/// For the fronts other than AMQP, which drops line ends from the names that it declares, and so could not reach one.
pub fn check_new_name(what: &str, name: &str) -> Result<(), Error> {
    if name.contains(['\r', '\n']) {
        return Err(ErrorKind::Invalid.because(format!("the name of a {what} must not have line ends")));
    }
    check_name(what, name)
}
