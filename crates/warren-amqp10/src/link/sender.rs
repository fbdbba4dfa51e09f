//! A link on which the client sends: its credit, its messages and their outcomes.

use std::collections::VecDeque;

use bytes::Bytes;
use warren_broker::memory::Reservation;
use warren_broker::{Flush, LinkMetrics};
use warren_core::command::{LinkRole, Request};
use warren_core::effect::{Outcome, Reply};
use warren_core::limits::{DELIVERY_OVERHEAD_BYTES, NAME_BYTES};
use warren_core::message::amqp10::{Malformed, Message};
use warren_core::{Error, ErrorKind, ExchangeName};
use warren_socket::{Backend, Chunks};

use super::channel::Channel;
use super::requests::Requests;
use super::{Context, CreditState};
use crate::address::Address;
use crate::codec::{Accepted, DeliveryState, Disposition, Flow, Rejected, Released, Role, Transfer};
use crate::fault::{Condition, Fault};
use crate::limits;
use crate::shared::Errand;

/// Where a sender's messages go.
pub(super) enum Destination {
    /// To this exchange, with this routing key.
    Fixed(ExchangeName, Bytes),
    /// To this exchange, each with its subject as the key.
    BySubject(ExchangeName),
    /// Each to the address in its `to`.
    ByTo,
    Management(Box<Requests>),
}

/// The broker's end of a link on which the client sends.
pub(super) struct Sender {
    destination: Destination,
    max_message_bytes: u64,
    delivery_count: u32,
    /// What is left of the last grant. `None` before the first.
    credit: Option<u32>,
    /// A message whose last frame has yet to come, or that waits to be joined.
    partial: Option<(Incoming, Chunks)>,
    /// The publishes that wait for their outcomes, which come in order.
    unconfirmed: VecDeque<Incoming>,
    metrics: LinkMetrics,
}

/// A delivery from the client.
#[derive(Clone, Copy)]
struct Incoming {
    id: u32,
    /// The client wants no outcome.
    settled: bool,
}

fn settle(first: u32, last: u32, state: DeliveryState, cx: &mut Context<impl Backend>) {
    let last = Some(last).filter(|last| *last != first);
    cx.send(&Disposition { role: Role::Receiver, first, last, settled: true, state: Some(state) });
}

fn rejected(fault: &Fault, cx: &Context<impl Backend>) -> DeliveryState {
    DeliveryState::Rejected(Rejected { error: cx.shared.error_info(Some(fault)) })
}

/// Refuses one message. A client that wants no outcome can only be told by the end of its link.
fn reject(delivery: Incoming, fault: Fault, cx: &mut Context<impl Backend>) -> Result<(), Fault> {
    if delivery.settled {
        return Err(fault);
    }
    settle(delivery.id, delivery.id, rejected(&fault, cx), cx);
    Ok(())
}

impl Sender {
    pub fn new(destination: Destination, delivery_count: u32, backend: &impl Backend) -> Self {
        let is_management = matches!(destination, Destination::Management(_));
        Self {
            destination,
            max_message_bytes: if is_management { limits::REQUEST_BYTES as u64 } else { backend.max_message_bytes() },
            delivery_count,
            credit: None,
            partial: None,
            unconfirmed: VecDeque::new(),
            metrics: LinkMetrics::attach(LinkRole::Sender),
        }
    }

    pub fn max_message_bytes(&self) -> u64 {
        self.max_message_bytes
    }

    /// Management goes on under an alarm, since a purge may be what ends it.
    fn is_held_back(&self, credit_is_withheld: bool) -> bool {
        credit_is_withheld && !matches!(self.destination, Destination::Management(_))
    }

    /// Grants full credit, or none, and returns what to tell the client.
    pub fn renew_credit(&mut self, is_withheld: bool) -> CreditState {
        let mut state = CreditState { delivery_count: self.delivery_count, ..CreditState::default() };
        if !self.is_held_back(is_withheld) {
            self.credit = Some(limits::LINK_CREDIT);
            state.credit = limits::LINK_CREDIT;
        }
        state
    }

    pub fn handle_flow(&mut self, flow: &Flow, cx: &mut Context<impl Backend>) {
        if flow.echo {
            cx.send_flow(self.renew_credit(cx.shared.withholds_credit));
        }
    }

    pub fn handle_transfer(
        &mut self,
        transfer: &Transfer,
        payload: Bytes,
        channel: &mut Channel,
        cx: &mut Context<impl Backend>,
    ) -> Result<(), Fault> {
        if self.is_held_back(cx.shared.withholds_credit) {
            cx.shared.load.bytes_past_credit += payload.len() + DELIVERY_OVERHEAD_BYTES as usize;
        }
        let (mut delivery, received_bytes) = match &self.partial {
            None => (self.begin_delivery(transfer, cx)?, 0),
            Some((delivery, _)) if transfer.delivery_id.is_some_and(|id| id != delivery.id) => {
                return Err(Condition::INVALID_FIELD.because(format!("delivery {} is not yet whole", delivery.id)));
            }
            Some((delivery, chunks)) => (*delivery, chunks.received_bytes()),
        };
        delivery.settled |= transfer.settled;
        if transfer.aborted {
            self.take_partial(cx);
            return Ok(());
        }
        if (received_bytes + payload.len()) as u64 > self.max_message_bytes {
            let text = format!("the message is over the limit of {} bytes", self.max_message_bytes);
            return Err(Condition::MESSAGE_SIZE_EXCEEDED.because(text));
        }
        if self.partial.is_none() && !transfer.more {
            return self.take_message(delivery, payload, None, channel, cx);
        }
        self.add_frame(delivery, &payload, transfer.more, cx)
    }

    /// Checks a delivery's first frame, and counts it against the credit.
    fn begin_delivery(&mut self, transfer: &Transfer, cx: &mut Context<impl Backend>) -> Result<Incoming, Fault> {
        let id =
            transfer.delivery_id.ok_or_else(|| Condition::INVALID_FIELD.because("a delivery needs a delivery-id"))?;
        if transfer.resume || transfer.rcv_settle_mode.is_some_and(|mode| mode > 0) {
            return Err(
                Condition::NOT_IMPLEMENTED.because("link recovery and rcv-settle-mode second are not supported")
            );
        }
        if let Some(format @ 1..) = transfer.message_format {
            return Err(Condition::NOT_IMPLEMENTED.because(format!("message-format {format} is not supported")));
        }
        // Credit that has been taken back is not enforced: the transfer may have crossed that news.
        let credit =
            self.credit.as_mut().ok_or_else(|| Condition::TRANSFER_LIMIT_EXCEEDED.because("the link has no credit"))?;
        *credit = credit.saturating_sub(1);
        self.delivery_count = self.delivery_count.wrapping_add(1);
        if *credit <= limits::LINK_CREDIT / 2 && !self.is_held_back(cx.shared.withholds_credit) {
            cx.send_flow(self.renew_credit(false));
        }
        Ok(Incoming { id, settled: false })
    }

    /// Keeps a copy of one of a message's several frames. After the last, it has them joined.
    fn add_frame(
        &mut self,
        delivery: Incoming,
        payload: &[u8],
        more: bool,
        cx: &mut Context<impl Backend>,
    ) -> Result<(), Fault> {
        let shared = &mut *cx.shared;
        if shared.load.unfinished_bytes + payload.len() as u64 > limits::UNFINISHED_BYTES {
            let text =
                format!("half-sent messages take more than {} bytes on this connection", limits::UNFINISHED_BYTES);
            return Err(Condition::LIMIT_EXCEEDED.because(text));
        }
        shared.load.unfinished_bytes += payload.len() as u64;
        let mut chunks = self.partial.take().map(|(_, chunks)| chunks).unwrap_or_default();
        chunks.add(payload, shared.output.memory());
        if !more {
            shared.errand = Some(Errand::Load(cx.place, Some(chunks.take(shared.output.memory()))));
        }
        self.partial = Some((delivery, chunks));
        Ok(())
    }

    fn take_partial(&mut self, cx: &mut Context<impl Backend>) -> Option<Incoming> {
        let (delivery, chunks) = self.partial.take()?;
        cx.shared.load.unfinished_bytes -= chunks.received_bytes() as u64;
        Some(delivery)
    }

    pub fn take_loaded(
        &mut self,
        payload: Bytes,
        reservation: Reservation,
        channel: &mut Channel,
        cx: &mut Context<impl Backend>,
    ) -> Result<(), Fault> {
        let Some(delivery) = self.take_partial(cx) else { return Ok(()) };
        self.take_message(delivery, payload, Some(reservation), channel, cx)
    }

    /// Publishes a whole message, or carries it out if it is a management request.
    fn take_message(
        &mut self,
        delivery: Incoming,
        payload: Bytes,
        reservation: Option<Reservation>,
        channel: &mut Channel,
        cx: &mut Context<impl Backend>,
    ) -> Result<(), Fault> {
        if let Destination::Management(requests) = &mut self.destination {
            requests.begin(payload, channel, cx)?;
            if !delivery.settled {
                settle(delivery.id, delivery.id, DeliveryState::Accepted(Accepted {}), cx);
            }
            return Ok(());
        }
        let message = Message::parse(payload)?;
        if !message.has_body {
            return Err(Malformed("it has no body section").into());
        }
        let (exchange, key) = match self.route(&message) {
            Ok(route) => route,
            Err(fault) => return reject(delivery, fault, cx),
        };
        let publish = match cx.shared.backend.prepare_amqp10(exchange, key, message) {
            Ok(publish) => publish,
            Err(error) if error.kind() == ErrorKind::AccessRefused => return Err(error.into()),
            Err(error) => return reject(delivery, error.into(), cx),
        };
        if let Some(reservation) = reservation {
            cx.shared.backend.keep_until_applied(reservation);
        }
        channel.tell(Flush::Now, Request::Publish(publish), cx)?;
        self.unconfirmed.push_back(delivery);
        Ok(())
    }

    /// The exchange and the routing key of a message.
    fn route(&self, message: &Message) -> Result<(ExchangeName, Bytes), Fault> {
        let unfit = |text: &str| Condition::PRECONDITION_FAILED.because(text);
        match &self.destination {
            Destination::Fixed(exchange, key) => Ok((exchange.clone(), key.clone())),
            Destination::BySubject(exchange) => match message.subject.clone().unwrap_or_default() {
                key if key.len() > NAME_BYTES => {
                    Err(unfit(&format!("the subject is a routing key, and so may have {NAME_BYTES} bytes")))
                }
                key => Ok((exchange.clone(), key)),
            },
            Destination::ByTo | Destination::Management(_) => {
                let to =
                    message.to.as_ref().ok_or_else(|| unfit("on a link with no target, a message needs a 'to'"))?;
                let to = String::from_utf8_lossy(to);
                match Address::v2(&to) {
                    Some(Address::Queue(name)) => Ok((ExchangeName::default(), name.to_string().into())),
                    Some(Address::Exchange(exchange, key)) => Ok((exchange, key.to_string().into())),
                    _ => Err(unfit(&format!(
                        "bad 'to' address '{to}': expected /queues/QUEUE or /exchanges/EXCHANGE/KEY"
                    ))),
                }
            }
        }
    }

    /// Tells the client the outcome of its next `count` publishes, with one frame for each run of delivery ids.
    pub fn confirm(&mut self, outcome: Outcome, count: u32, cx: &mut Context<impl Backend>) {
        let state = match outcome {
            Outcome::Routed | Outcome::Duplicate => DeliveryState::Accepted(Accepted {}),
            Outcome::Unroutable => DeliveryState::Released(Released {}),
            Outcome::Refused => rejected(&Condition::LIMIT_EXCEEDED.because("a queue is full"), cx),
        };
        let done = self.unconfirmed.drain(..self.unconfirmed.len().min(count as usize));
        let mut ids = done.filter(|delivery| !delivery.settled).map(|delivery| delivery.id).peekable();
        while let Some(first) = ids.next() {
            let mut last = first;
            while let Some(next) = ids.next_if(|next| Some(*next) == last.checked_add(1)) {
                last = next;
            }
            self.metrics.count_confirms(outcome, last - first + 1);
            settle(first, last, state.clone(), cx);
        }
    }

    /// The machine could not route the next publish.
    pub fn handle_rejection(&mut self, error: Error, cx: &mut Context<impl Backend>) -> Result<(), Fault> {
        let has_lost_its_exchange =
            error.kind() == ErrorKind::NotFound && !matches!(self.destination, Destination::ByTo);
        if has_lost_its_exchange {
            self.confirm(Outcome::Unroutable, 1, cx);
            return Err(error.into());
        }
        let Some(delivery) = self.unconfirmed.pop_front() else { return Ok(()) };
        if error.kind() == ErrorKind::AccessRefused {
            return Err(Fault::refusal(error));
        }
        reject(delivery, error.into(), cx)
    }

    pub fn handle_replies(
        &mut self,
        replies: Vec<Reply>,
        channel: &mut Channel,
        cx: &mut Context<impl Backend>,
    ) -> Result<(), Fault> {
        let Destination::Management(requests) = &mut self.destination else { return Ok(()) };
        requests.go_on(replies, channel, cx)
    }

    /// The machine has ended the link's channel. Only management goes on after that.
    pub fn handle_failure(&mut self, error: Error, cx: &mut Context<impl Backend>) -> Result<(), Fault> {
        let Destination::Management(requests) = &mut self.destination else { return Err(error.into()) };
        requests.fail(&error, cx);
        Ok(())
    }

    /// Drops what has come of a half-sent message.
    pub fn stop(&mut self, cx: &mut Context<impl Backend>) {
        self.take_partial(cx);
    }
}
