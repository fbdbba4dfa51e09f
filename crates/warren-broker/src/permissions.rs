//! Which permission each request needs.

use warren_core::command::Request;
use warren_core::message::{Table, Value};
use warren_core::spec::{BindingSpec, Permissions, Right, Target, UserTag};
use warren_core::{Error, ErrorKind, Resource, ResourceKind, UserName, VhostName};

use crate::{Broker, Login};

/// What one user may do in one virtual host, as of the last refresh.
pub(crate) struct PermissionCache {
    user: UserName,
    vhost: VhostName,
    /// The generation of the users and permissions that the rest was read from.
    generation: Option<u64>,
    permissions: Option<Permissions>,
    may_impersonate: bool,
}

impl Broker {
    /// Reads what a user may do in a virtual host now.
    pub(crate) fn permission_cache(&self, login: &Login, vhost: VhostName) -> PermissionCache {
        let user = login.user().clone();
        let mut cache = PermissionCache { user, vhost, generation: None, permissions: None, may_impersonate: false };
        cache.refresh(self);
        cache
    }
}

impl PermissionCache {
    pub fn user(&self) -> &UserName {
        &self.user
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
        self.permissions = access.permissions(&self.vhost, &self.user).cloned();
        self.may_impersonate = access.user(&self.user).is_some_and(|user| user.has_tag(UserTag::Impersonator));
    }

    /// Checks one right to one queue or exchange.
    pub fn check(&self, right: Right, kind: ResourceKind, name: &str) -> Result<(), Error> {
        let name = if kind == ResourceKind::Exchange && name.is_empty() { "amq.default" } else { name };
        if self.permissions.as_ref().is_some_and(|permissions| permissions.allow(right, name)) {
            return Ok(());
        }
        let resource = Resource::new(kind, &self.vhost, name);
        Err(ErrorKind::AccessRefused.because(format!("{right} access to {resource} refused for user '{}'", self.user)))
    }

    /// Checks every right that a request needs.
    pub fn check_request(&self, request: &Request) -> Result<(), Error> {
        use ResourceKind::{Exchange, Queue};
        match request {
            Request::Publish(publish) | Request::StagePublish(publish) => {
                self.check(Right::Write, Exchange, &publish.content.exchange)
            }
            Request::CheckExchange(exchange) => self.check(Right::Write, Exchange, exchange),
            Request::Commit { publishes, .. } => {
                publishes.iter().try_for_each(|publish| self.check(Right::Write, Exchange, &publish.content.exchange))
            }
            Request::Get { queue, .. } | Request::PurgeQueue(queue) | Request::PurgeDelayed(queue) => {
                self.check(Right::Read, Queue, queue)
            }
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
            Request::DeclareExchange(spec) => {
                self.check_declare(Exchange, &spec.name, &spec.arguments, "alternate-exchange")
            }
            Request::DeleteQueue { queue, .. } => self.check(Right::Configure, Queue, queue),
            Request::DeleteExchange { exchange, .. } => self.check(Right::Configure, Exchange, exchange),
            Request::Bind(binding) | Request::Unbind(binding) => self.check_binding(binding),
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
            | Request::Lease(_)
            | Request::Barrier
            | Request::Close => Ok(()),
        }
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
