//! Changing a queue in place. It keeps its messages, its consumers and its bindings.

use super::{Arguments, QueueSpec};
use crate::command::QueueChange;
use crate::message::Value;
use crate::session::Caller;
use crate::{Error, Machine};

impl Machine {
    pub(crate) fn change_queue(&mut self, caller: Caller, change: QueueChange) -> Result<(), Error> {
        let id = self.accessible_queue(caller, &change.queue)?;
        let (current, resource) = (&self.queues[id].spec, self.queue_resource(caller.vhost, &change.queue));
        let mut spec = QueueSpec::clone(current);
        spec.durable = change.durable.unwrap_or(current.durable);
        for (key, value) in change.arguments.0 {
            spec.arguments.0.retain(|(other, _)| *other != key);
            spec.arguments.0.extend((value != Value::Void).then_some((key, value)));
        }
        Arguments::of(self.root.version).check(resource, &spec)?;
        Arguments::check_change(resource, &spec, current)?;
        // A repeat must not make the queue forget the values from before the change.
        if spec.durable != current.durable || !spec.arguments.equivalent(&current.arguments) {
            let queue = &mut self.queues[id];
            queue.earlier_spec = Some(std::mem::replace(&mut queue.spec, spec.into()));
            self.configure_queue(id);
            self.witness_queue(id);
        }
        Ok(())
    }
}
