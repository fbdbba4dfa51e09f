//! Getting messages one at a time, and settling them together.

use std::sync::Arc;

use warren_core::command::{Request, Scope, Settle, Settlement};
use warren_core::operation::{self, Got};
use warren_core::{Error, QueueName, VhostName};

use crate::{Broker, CallSession, Login};

/// Takes messages from one queue without a consumer. Dropping it requeues all that it has got.
pub struct Getter {
    call: CallSession,
    queue: QueueName,
    last_tag: u64,
}

impl Broker {
    /// Opens a [`Getter`]. The queue, and the right to read it, are checked with each get.
    pub fn getter(self: &Arc<Self>, login: &Login, vhost: VhostName, queue: QueueName) -> Result<Getter, Error> {
        Ok(Getter { call: self.open_call(login, vhost)?, queue, last_tag: 0 })
    }
}

impl Getter {
    /// Gets the next ready message, if there is one. It stays unacked until [`Self::settle`].
    pub async fn next(&mut self) -> Result<Option<Got>, Error> {
        let got = self.call.call(operation::get(self.queue.clone(), false)).await?;
        if let Some(got) = &got {
            self.last_tag = got.delivery.tag;
        }
        Ok(got)
    }

    /// Settles every message that it has got, and waits until that is done.
    pub async fn settle(mut self, settlement: Settlement) -> Result<(), Error> {
        let settle = Settle { settlement, scope: Scope::Remaining, tag: self.last_tag, message: None };
        self.call.request(Request::Settle(settle))?;
        self.call.call(operation::barrier()).await
    }
}
