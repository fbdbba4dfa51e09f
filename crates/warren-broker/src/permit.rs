//! Which permission each request needs.

use std::fmt;
use std::sync::atomic::Ordering;

use warren_core::access::Permissions;
use warren_core::command::{BindingSpec, Request, Target};
use warren_core::message::{Table, Value};
use warren_core::{Error, ErrorKind, Name, Resource, ResourceKind};

use crate::host::Host;

#[derive(Clone, Copy)]
pub(crate) enum Right {
    Configure,
    Write,
    Read,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        })
    }
}

/// What one user may do in one virtual host, as of some version of the replicated state.
pub(crate) struct Permit {
    pub user: Name,
    pub vhost: Name,
    version: Option<u64>,
    permissions: Option<Permissions>,
    pub may_impersonate: bool,
}

impl Permit {
    pub fn new(user: Name, vhost: Name) -> Self {
        Self { user, vhost, version: None, permissions: None, may_impersonate: false }
    }

    /// A change of permissions reaches open connections with their next request.
    pub fn refreshed(&mut self, host: &Host) -> &Self {
        if self.version != Some(host.access_version.load(Ordering::Acquire)) {
            let machine = host.machine.lock();
            self.version = Some(machine.access_version());
            self.permissions = machine.permissions(&self.vhost, &self.user).cloned();
            self.may_impersonate = machine.user(&self.user).is_some_and(|user| user.has_tag("impersonator"));
        }
        self
    }

    pub fn check(&self, right: Right, kind: ResourceKind, name: &str) -> Result<(), Error> {
        let name = if kind == ResourceKind::Exchange && name.is_empty() { "amq.default" } else { name };
        let pattern = self.permissions.as_ref().map(|permissions| match right {
            Right::Configure => &permissions.configure,
            Right::Write => &permissions.write,
            Right::Read => &permissions.read,
        });
        if pattern.is_some_and(|pattern| pattern.allows(name)) {
            return Ok(());
        }
        let resource = Resource { kind, vhost: &self.vhost, name };
        Err(ErrorKind::AccessRefused.because(format!("{right} access to {resource} refused for user '{}'", self.user)))
    }

    pub fn check_request(&self, request: &Request) -> Result<(), Error> {
        use ResourceKind::{Exchange, Queue};
        match request {
            Request::Publish(publish) => self.check(Right::Write, Exchange, &publish.content.exchange),
            Request::CheckExchange(exchange) => self.check(Right::Write, Exchange, exchange),
            Request::NoteRoute { content, .. } => self.check(Right::Write, Exchange, &content.exchange),
            Request::Commit { publishes, .. } => {
                publishes.iter().try_for_each(|publish| self.check(Right::Write, Exchange, &publish.content.exchange))
            }
            Request::Get { queue, .. } | Request::PurgeQueue(queue) | Request::PurgeDelayed(queue) => {
                self.check(Right::Read, Queue, queue)
            }
            Request::Consume(consume) => self.check(Right::Read, Queue, &consume.queue),
            Request::Present(receipts) => self.check(Right::Read, Queue, &receipts.queue),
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

    /// An argument that passes messages on to an exchange needs what a binding to that would.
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
