//! An operator who pauses queues and takes messages from their consumers. Neither may lose or double a message.

use warren_broker::CallSession;
use warren_broker::admin::{BrowseOptions, TakeBack};
use warren_core::browse::Section;
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, Reply};
use warren_core::{Error, Version, operation};

use crate::clients::Clients;
use crate::cluster::log_in;
use crate::dice::{one_in, pause_ms, pick};
use crate::ledger::{LEFT, Label, RIGHT};
use crate::once::ONCE;

const QUEUES: [&str; 3] = [LEFT, RIGHT, ONCE];

impl Clients {
    pub async fn disturb_consumers(&self, client: &mut CallSession) -> Result<(), Error> {
        // These commands would bring the switch about.
        if client.session.broker().version() < Version::V2 {
            return Ok(());
        }
        // An earlier session may have ended during its pause.
        for queue in QUEUES {
            client.call(operation::pause_queue(queue.into(), false)).await?;
        }
        if self.is_draining() {
            return Ok(());
        }
        // It reads, and has a session of its own, either of which a fault may fail.
        self.take_back(client, pick(&QUEUES)).await.ok();
        if one_in(2) { self.pause_for_a_while(client, pick(&QUEUES)).await } else { Ok(()) }
    }

    async fn take_back(&self, client: &mut CallSession, queue: &'static str) -> Result<(), Error> {
        let broker = client.session.broker().clone();
        let admin = broker.admin(log_in(&broker).await?);
        let vhost = self.vhost.into();
        let options = BrowseOptions { section: Section::Unacked, count: 5, ..BrowseOptions::default() };
        let held = admin.browse(&vhost, queue.into(), options).await?.messages;
        // The ledger of the other queues takes a dead letter that no consumer has rejected for a fault.
        let to = if queue == ONCE && one_in(2) { TakeBack::DeadLetter } else { TakeBack::Requeue };
        let ids = held.iter().map(|message| message.id).collect();
        let report = admin.take_back_messages(&vhost, queue.into(), ids, to).await?;
        let mut ledger = self.ledger.lock();
        ledger.take_backs += report.done.len() as u64;
        for message in held.iter().filter(|message| queue != ONCE && report.done.contains(&message.id)) {
            ledger.taken_back((queue, Label::of(&message.content.body)), message.returns);
        }
        Ok(())
    }

    async fn pause_for_a_while(&self, client: &mut CallSession, queue: &'static str) -> Result<(), Error> {
        // They go in one entry, so that no late resume of an earlier session comes between them.
        client.request(Request::PauseQueue { queue: queue.into(), is_paused: true })?;
        client.request(Request::Get { queue: queue.into(), auto_ack: false })?;
        client.next().await?;
        if client.next().await? != ChannelEvent::Replied(Reply::Empty) {
            self.ledger.lock().break_promise(format!("the paused queue {queue} has given a message"));
        }
        pause_ms(0..600).await;
        client.call(operation::pause_queue(queue.into(), false)).await
    }
}
