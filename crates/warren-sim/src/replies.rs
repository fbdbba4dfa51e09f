//! Callers and repliers of direct reply-to.
//!
//! Whichever way they go, a replier's replies must reach a caller that is still there once each, in order.

use std::collections::BTreeMap;

use warren_broker::CallSession;
use warren_core::Error;
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, Outcome};
use warren_core::spec::ReplyAddress;

use crate::clients::{Clients, publish};
use crate::dice::{pause_ms, pick};

/// What the callers and the repliers of a virtual host share.
#[derive(Default)]
pub struct ReplyLedger {
    /// That of the latest caller.
    address: Option<ReplyAddress>,
    repliers: u64,
}

impl Clients {
    pub async fn await_replies(&self, mut client: CallSession) -> Result<(), Error> {
        let channel = client.session.open_channel(2);
        let address = ReplyAddress { epoch: client.session.epoch(), channel, secret: 7 };
        let consume = Request::ConsumeReplies { consumer: client.session.next_serial(), secret: address.secret };
        client.session.request(channel, consume)?;
        while !matches!(client.next().await?, ChannelEvent::Replied(_)) {}
        self.replies.lock().address = Some(address);
        let mut received = BTreeMap::<String, u64>::new();
        let mut last_tag = 0;
        loop {
            let ChannelEvent::Delivered { delivery, .. } = client.next().await? else { continue };
            client.session.refill(delivery.cost);
            let body = String::from_utf8_lossy(&delivery.content.body);
            let (replier, number) = body.split_once(' ').expect("the body is a replier and a number");
            let expected = received.entry(replier.into()).or_default();
            *expected += 1;
            last_tag += 1;
            if number != expected.to_string() || delivery.tag != last_tag {
                let tag = delivery.tag;
                let text = format!("the reply {body} came with tag {tag}, in place of {expected} with tag {last_tag}");
                self.ledger.lock().break_promise(text);
            }
        }
    }

    /// Replies one at a time and in bursts, and does not always wait for the confirms.
    pub async fn reply(&self, mut client: CallSession) -> Result<(), Error> {
        let replier = {
            let mut ledger = self.replies.lock();
            ledger.repliers += 1;
            ledger.repliers
        };
        let mut sent = BTreeMap::<ReplyAddress, u64>::new();
        let mut unconfirmed = 0;
        while !self.is_draining() {
            tokio::select! {
                biased;
                event = client.next() => if let ChannelEvent::Published { outcome, count } = event? {
                    if outcome != Outcome::Routed || count > unconfirmed {
                        self.ledger.lock().break_promise(format!("{count} of {unconfirmed} replies were {outcome:?}"));
                    }
                    unconfirmed = unconfirmed.saturating_sub(count);
                },
                () = pause_ms(0..pick(&[3, 30, 600])), if unconfirmed < 10 => {
                    let Some(address) = self.replies.lock().address else { continue };
                    for _ in 0..pick(&[1, 1, 1, 2]) {
                        let number = sent.entry(address).or_default();
                        *number += 1;
                        unconfirmed += 1;
                        let mut reply = publish("", "", format!("{replier} {number}").into(), false);
                        reply.content.routing_key = address.to_string().into();
                        client.request(Request::Publish(reply))?;
                    }
                }
            }
        }
        Ok(())
    }
}
