//! Which permission each request needs.

use std::collections::BTreeMap;

use warren_core::command::{MessageAction, Publish, Request};
use warren_core::message::{Table, Value};
use warren_core::spec::{BindingSpec, Permissions, Right, Target, TopicPermissions, UserTag, Wildcard};
use warren_core::stream::SOURCE_POSITION_PREFIX;
use warren_core::{Error, ErrorKind, ExchangeName, Resource, ResourceKind, TopicRules, UserName, VhostName};
use warren_identity::Rights;

use crate::{Broker, Login};

/// What one user may do in one virtual host, as of the last refresh.
pub(crate) struct PermissionCache {
    login: Login,
    vhost: VhostName,
    /// The generation of the users and permissions that the rest was read from.
    generation: Option<u64>,
    grant: Grant,
    may_impersonate: bool,
    publish_rate: Option<u64>,
}

/// Where the rights come from.
enum Grant {
    Nothing,
    Stored {
        permissions: Permissions,
        topics: Option<TopicRules>,
        /// Those of the topic permissions that have been needed, with the names put in.
        expanded: BTreeMap<ExchangeName, TopicPermissions>,
    },
    Token(Rights),
    /// A link's.
    Everything,
}

impl Broker {
    /// Reads what a user may do in a virtual host now.
    pub(crate) fn permission_cache(&self, login: &Login, vhost: VhostName) -> PermissionCache {
        let grant = match (&login.token, &login.link) {
            (Some(token), _) => Grant::Token(token.scopes.rights_in(&vhost)),
            (_, Some(link)) if link.vhost == vhost => Grant::Everything,
            _ => Grant::Nothing,
        };
        let login = login.clone();
        let mut cache =
            PermissionCache { login, vhost, generation: None, grant, may_impersonate: false, publish_rate: None };
        cache.refresh(self);
        cache
    }
}

impl PermissionCache {
    pub fn user(&self) -> &UserName {
        self.login.user()
    }

    pub fn login(&self) -> &Login {
        &self.login
    }

    /// The virtual host's `max-publish-rate`.
    pub fn publish_rate(&self) -> Option<u64> {
        self.publish_rate
    }

    /// The queues that its token lets it read. Without a token there are none.
    pub fn readable_by_token(&self) -> Vec<Wildcard> {
        if let Grant::Token(rights) = &self.grant { rights.readable() } else { Vec::new() }
    }

    pub fn vhost(&self) -> &VhostName {
        &self.vhost
    }

    /// Whether the user may publish with another's name as `user_id`.
    pub fn may_impersonate(&self) -> bool {
        self.may_impersonate
    }

    /// Reads the permissions again if any have changed. So a change reaches open connections with their next request.
    pub fn refresh(&mut self, broker: &Broker) {
        // The generation is read first, so that a change in between causes another refresh, and is not missed.
        let generation = Some(broker.host.access_generation());
        if self.generation == generation {
            return;
        }
        let access = broker.access();
        self.generation = generation;
        self.may_impersonate = self.login.link.is_some() || self.login.has_tag(&access, UserTag::Impersonator);
        self.publish_rate = access.vhost(&self.vhost).and_then(|spec| spec.max_publish_rate);
        if self.login.is_of_stored_user() {
            let topics = access.topic_rules(&self.vhost, self.user()).cloned();
            let stored = |permissions| Grant::Stored { permissions, topics, expanded: BTreeMap::new() };
            self.grant = access.permissions(&self.vhost, self.user()).cloned().map_or(Grant::Nothing, stored);
        }
    }

    /// Checks one right to one queue or exchange.
    pub fn check(&self, right: Right, kind: ResourceKind, name: &str) -> Result<(), Error> {
        let name = if kind == ResourceKind::Exchange && name.is_empty() { "amq.default" } else { name };
        let is_allowed = match &self.grant {
            Grant::Nothing => false,
            Grant::Everything => true,
            Grant::Stored { permissions, .. } => permissions.allow(right, name),
            Grant::Token(rights) => rights.allow(right, name),
        };
        if is_allowed {
            return Ok(());
        }
        let resource = Resource::new(kind, &self.vhost, name);
        Err(ErrorKind::AccessRefused
            .because(format!("{right} access to {resource} refused for user '{}'", self.user())))
    }

    /// Whether the key may be used on the exchange, should that be a topic exchange.
    fn allows_key(&mut self, right: Right, exchange: &ExchangeName, key: &[u8]) -> bool {
        match &mut self.grant {
            _ if exchange.is_empty() => true,
            Grant::Nothing | Grant::Everything | Grant::Stored { topics: None, .. } => true,
            Grant::Stored { topics: Some(topics), expanded, .. } => topics.get(exchange).is_none_or(|given| {
                let own = expanded
                    .entry(exchange.clone())
                    .or_insert_with(|| given.expanded_for(self.login.user(), &self.vhost));
                own.allow(right, &String::from_utf8_lossy(key))
            }),
            Grant::Token(rights) => rights.allow_key(right, exchange, &String::from_utf8_lossy(key)),
        }
    }

    /// The keys in `CC` and `BCC` route as the routing key does, and so need the same right.
    fn mark_publish(&mut self, Publish { content, unless_topic, .. }: &mut Publish) {
        let mut keys = [&content.routing_key].into_iter().chain(&content.other_keys);
        *unless_topic = !keys.all(|key| self.allows_key(Right::Write, &content.exchange, key));
    }

    /// Marks a request that has a key which the user may not use on a topic exchange. This node may have no replica to
    /// tell the exchange's type, so the machine does the refusing.
    #[inline]
    pub fn mark_topic_keys(&mut self, mut request: Request) -> Request {
        if matches!(self.grant, Grant::Stored { topics: None, .. }) {
            return request;
        }
        match &mut request {
            Request::Publish(publish) | Request::StagePublish(publish) => self.mark_publish(publish),
            Request::Commit { publishes, .. } => publishes.iter_mut().for_each(|publish| self.mark_publish(publish)),
            Request::Bind(spec) if !self.allows_key(Right::Read, &spec.source, spec.key.as_bytes()) => {
                return Request::BindUnlessTopic(spec.clone());
            }
            Request::Unbind(spec) if !self.allows_key(Right::Read, &spec.source, spec.key.as_bytes()) => {
                return Request::UnbindUnlessTopic(spec.clone());
            }
            _ => {}
        }
        request
    }

    /// Checks every right that a request needs.
    pub fn check_request(&self, request: &Request) -> Result<(), Error> {
        use ResourceKind::{Exchange, Queue};
        match request {
            Request::Publish(publish) | Request::StagePublish(publish) => self.check_publish(publish),
            Request::CheckExchange(exchange) => self.check(Right::Write, Exchange, exchange),
            Request::Commit { publishes, .. } => publishes.iter().try_for_each(|publish| self.check_publish(publish)),
            Request::Get { queue, .. } | Request::PurgeQueue(queue) | Request::PurgeDelayed(queue) => {
                self.check(Right::Read, Queue, queue)
            }
            // Such a position says what a shovel has written to the stream.
            Request::StorePosition { stream, name, .. } if name.starts_with(SOURCE_POSITION_PREFIX) => {
                self.check(Right::Write, Queue, stream)
            }
            Request::StorePosition { stream, .. } => self.check(Right::Read, Queue, stream),
            Request::PurgeKey(purge) => self.check(Right::Read, Queue, &purge.queue),
            Request::Consume(consume) => self.check(Right::Read, Queue, &consume.queue),
            Request::SettleByReceipt(receipts) => self.check(Right::Read, Queue, &receipts.queue),
            Request::DeclareQueue(spec) => {
                self.check_declare(Queue, &spec.name, &spec.arguments, "x-dead-letter-exchange")
            }
            Request::ChangeQueue(change) => {
                self.check_declare(Queue, &change.queue, &change.arguments, "x-dead-letter-exchange")
            }
            // It can put a message in any queue, as the default exchange can.
            Request::Redrive(redrive) => {
                self.check(Right::Read, Queue, &redrive.queue).and(self.check(Right::Write, Exchange, ""))
            }
            Request::HandleMessages(request) => {
                self.check(Right::Read, Queue, &request.queue)?;
                match request.action {
                    MessageAction::Move(_) => self.check(Right::Write, Exchange, ""),
                    MessageAction::Delete | MessageAction::Requeue | MessageAction::DeadLetter => Ok(()),
                }
            }
            // It changes how the queue serves everyone, as a change to its arguments does.
            Request::PauseQueue { queue, .. } => self.check(Right::Configure, Queue, queue),
            Request::DeclareExchange(spec) => {
                self.check_declare(Exchange, &spec.name, &spec.arguments, "alternate-exchange")
            }
            Request::DeleteQueue { queue, .. } => self.check(Right::Configure, Queue, queue),
            Request::DeleteExchange { exchange, .. } => self.check(Right::Configure, Exchange, exchange),
            Request::Bind(binding)
            | Request::Unbind(binding)
            | Request::BindUnlessTopic(binding)
            | Request::UnbindUnlessTopic(binding) => self.check_binding(binding),
            Request::Settle(_)
            | Request::Written(_)
            | Request::CheckSettle(_)
            | Request::StageSettle(_)
            | Request::ConsumeReplies { .. }
            | Request::Cancel(_)
            | Request::SharePrefetch(_)
            | Request::ChangePrefetch(_)
            | Request::NotePrefetch(_)
            | Request::NoteMode(_)
            | Request::Recover(_)
            | Request::InspectQueue(_)
            | Request::InspectExchange(_)
            | Request::FindQueue(_)
            | Request::FindBindings(_)
            | Request::Attach(_)
            | Request::Flow(_)
            | Request::Pause(_)
            | Request::Annotate { .. }
            | Request::Lease(_)
            | Request::Barrier
            | Request::Close => Ok(()),
        }
    }

    /// One that names its queue can reach any, as the default exchange can, and claims to have come by its exchange.
    #[inline]
    fn check_publish(&self, publish: &Publish) -> Result<(), Error> {
        if publish.queue.is_some() {
            self.check(Right::Write, ResourceKind::Exchange, "")?;
        }
        self.check(Right::Write, ResourceKind::Exchange, &publish.content.exchange)
    }

    /// Checks a declaration. An argument that passes messages on to an exchange needs what a binding would.
    fn check_declare(&self, kind: ResourceKind, name: &str, arguments: &Table, onward_key: &str) -> Result<(), Error> {
        self.check(Right::Configure, kind, name)?;
        if let Some(onward) = arguments.get(onward_key).and_then(Value::as_str) {
            self.check(Right::Read, kind, name)?;
            self.check(Right::Write, ResourceKind::Exchange, onward)?;
        }
        Ok(())
    }

    fn check_binding(&self, binding: &BindingSpec) -> Result<(), Error> {
        match &binding.target {
            Target::Queue(name) => self.check(Right::Write, ResourceKind::Queue, name)?,
            Target::Exchange(name) => self.check(Right::Write, ResourceKind::Exchange, name)?,
        }
        self.check(Right::Read, ResourceKind::Exchange, &binding.source)
    }
}
