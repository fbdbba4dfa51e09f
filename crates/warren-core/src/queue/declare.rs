//! Declaring, purging and deleting queues.

use std::sync::Arc;

use super::{Arguments, Backlog, Delayed, Queue, QueueSpec, Settings};
use crate::effect::{ChannelEvent, Event, Reply};
use crate::ids::{QueueId, VhostId};
use crate::message::Value;
use crate::session::Caller;
use crate::traffic::Meter;
use crate::{ConnectionId, Error, ErrorKind, Machine, Name, REPLY_TO, ReplyAddress, Resource};

fn locked(queue: Resource) -> Error {
    ErrorKind::Locked.because(format!(
        "cannot obtain exclusive access to locked {queue}. It could be originally declared on another connection \
         or the exclusive property value does not match that of the original declaration."
    ))
}

fn check_same(known: Arguments, resource: Resource, received: &QueueSpec, current: &QueueSpec) -> Result<(), Error> {
    if current.exclusive != received.exclusive {
        return Err(locked(resource));
    }
    if !received.exclusive {
        resource.check_same("durable", received.durable, current.durable)?;
    }
    resource.check_same("auto_delete", received.auto_delete, current.auto_delete)?;
    known.check_same(resource, received, current)
}

impl Machine {
    pub(crate) fn queue_resource<'a>(&'a self, vhost: VhostId, name: &'a str) -> Resource<'a> {
        Resource::queue(&self.vhosts[vhost].spec.name, name)
    }

    /// The queue, if it exists. It is an error if it is exclusive to another connection.
    pub(crate) fn find_queue(&self, caller: Caller, name: &str) -> Result<Option<QueueId>, Error> {
        match self.vhosts[caller.vhost].queues.get(name) {
            Some(id) if self.queues[*id].owner.is_some_and(|owner| owner != caller.connection) => {
                Err(locked(self.queue_resource(caller.vhost, name)))
            }
            found => Ok(found.copied()),
        }
    }

    pub(crate) fn accessible_queue(&self, caller: Caller, name: &str) -> Result<QueueId, Error> {
        self.find_queue(caller, name)?.ok_or_else(|| self.queue_resource(caller.vhost, name).not_found())
    }

    pub(crate) fn declare_queue(&mut self, caller: Caller, mut spec: QueueSpec) -> Result<Reply, Error> {
        let vhost = &self.vhosts[caller.vhost];
        let resource = Resource::queue(&vhost.spec.name, &spec.name);
        let known = Arguments::of(self.root.version);
        let untyped = spec.arguments.get("x-queue-type").is_none();
        if let Some(id) = self.find_queue(caller, &spec.name)? {
            let Queue { spec: current, earlier_spec, .. } = &self.queues[id];
            if untyped && vhost.spec.default_queue_type.as_deref() == Some(current.declared_type()) {
                spec.arguments.set("x-queue-type", current.declared_type().into());
            }
            // Applications that are rolled out one by one still declare the queue as it was before a change.
            if earlier_spec.as_ref().is_none_or(|earlier| check_same(known, resource, &spec, earlier).is_err()) {
                check_same(known, resource, &spec, current)?;
            }
            self.tally.queues_declared += 1;
            return Ok(self.use_queue(id));
        }
        if untyped && spec.durable && !spec.exclusive && vhost.spec.default_queue_type.as_deref() == Some("quorum") {
            spec.arguments.set("x-queue-type", Value::from("quorum"));
        }
        known.check(resource, &spec)?;
        if let Some(limit) = vhost.spec.max_queues.filter(|limit| vhost.queues.len() as u64 >= *limit) {
            let Resource { name, vhost, .. } = resource;
            let text = format!("cannot declare queue '{name}': queue limit in vhost '{vhost}' ({limit}) is reached");
            return Err(ErrorKind::Conflict.because(text));
        }
        let owner = spec.exclusive.then_some(caller.connection);
        let id = self.create_queue(caller.vhost, owner, spec.into());
        if let Some(owner) = owner {
            self.connections[owner].exclusive_queues.insert(id);
        }
        self.tally.queues_declared += 1;
        self.tally.queues_created += 1;
        Ok(self.use_queue(id))
    }

    pub(crate) fn create_queue(
        &mut self,
        vhost: VhostId,
        owner: Option<ConnectionId>,
        spec: Arc<QueueSpec>,
    ) -> QueueId {
        let id = QueueId(self.root.ids.next());
        self.vhosts.derived_mut(vhost).queues.insert(spec.name.clone(), id);
        let queue = Queue {
            vhost,
            owner,
            spec,
            earlier_spec: None,
            policy: None,
            settings: Settings::default(),
            backlog: Backlog::default(),
            delayed: Delayed::default(),
            waiting_since_ms: 0,
            unacked: 0,
            unacked_bytes: 0,
            unacked_persistent: 0,
            consumers: Vec::new(),
            line: Default::default(),
            pauses: 0,
            on_agenda: false,
            must_choose_active: false,
            wake_at_ms: None,
            used_at_ms: self.root.now_ms,
            traffic: Meter::default(),
            held_letters: None,
            bindings: Default::default(),
        };
        self.queues.insert(id, queue);
        self.configure_queue(id);
        self.witness_queue(id);
        self.note_topology_change(vhost);
        id
    }

    pub(crate) fn inspect_queue(&mut self, caller: Caller, name: Name) -> Result<Reply, Error> {
        if name == REPLY_TO
            || ReplyAddress::parse(&name).is_some_and(|address| self.awaits_replies(caller.vhost, address))
        {
            return Ok(Reply::Queue { name, ready: 0, consumers: 1 });
        }
        let id = self.accessible_queue(caller, &name)?;
        Ok(self.use_queue(id))
    }

    fn use_queue(&mut self, id: QueueId) -> Reply {
        self.queues[id].used_at_ms = self.root.now_ms;
        self.serve(id);
        let queue = &self.queues[id];
        Reply::Queue {
            name: queue.spec.name.clone(),
            ready: queue.backlog.len(),
            consumers: queue.consumers.len() as u64,
        }
    }

    /// Held dead letters stay, as in RabbitMQ: they are on their way to another queue.
    pub(crate) fn purge_queue(&mut self, caller: Caller, name: &str, ready_too: bool) -> Result<Reply, Error> {
        let id = self.accessible_queue(caller, name)?;
        let queue = &mut self.queues[id];
        let before = queue.waiting();
        let (ready, delayed) =
            (if ready_too { queue.backlog.take_all() } else { Vec::new() }, queue.delayed.take(|_| true));
        let removed = before - queue.waiting();
        self.throw_away(ready, delayed);
        Ok(Reply::Removed(removed))
    }

    pub(crate) fn delete_queue_if(
        &mut self,
        caller: Caller,
        name: &str,
        unused: bool,
        empty: bool,
    ) -> Result<Reply, Error> {
        let Some(id) = self.find_queue(caller, name)? else { return Ok(Reply::Removed(0)) };
        let (queue, resource) = (&self.queues[id], self.queue_resource(caller.vhost, name));
        if unused && !queue.consumers.is_empty() {
            return Err(ErrorKind::Conflict.because(format!("{resource} in use")));
        }
        if empty && (queue.waiting() > 0 || queue.pauses > 0) {
            return Err(ErrorKind::Conflict.because(format!("{resource} not empty")));
        }
        let removed = queue.waiting();
        self.delete_queue(id);
        Ok(Reply::Removed(removed))
    }

    /// Its unacked messages stay with their channels, and are dropped when those settle them.
    pub(crate) fn delete_queue(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(id) else { return };
        queue.line.clear();
        let (consumers, bindings) = (std::mem::take(&mut queue.consumers), std::mem::take(&mut queue.bindings));
        for consumer_id in consumers {
            let Some(consumer) = self.forget_consumer(consumer_id) else { continue };
            let cancelled = ChannelEvent::Cancelled(consumer_id.serial);
            self.outbox.send(consumer.connection, Event::On(consumer.channel.serial, cancelled));
        }
        self.remove_bindings(bindings);
        self.drop_held_letters(id, |_| true);
        let Some(mut queue) = self.queues.remove(id, &mut self.disk) else { return };
        self.vhosts.derived_mut(queue.vhost).queues.remove(&queue.spec.name);
        if let Some(owner) = queue.owner.and_then(|owner| self.connections.get_mut(owner)) {
            owner.exclusive_queues.remove(&id);
        }
        if let Some(at_ms) = queue.wake_at_ms {
            self.timers.remove(&(at_ms, id));
        }
        self.witness_queue(id);
        self.tally.queues_deleted += 1;
        self.throw_away(queue.backlog.take_all(), queue.delayed.take(|_| true));
    }
}
