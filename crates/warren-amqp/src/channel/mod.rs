//! A channel as a state machine.
//!
//! Every method that has a reply is a request to the session, which decides whether it needs the log. So replies,
//! confirms and errors come back in the order that the client caused them, and each shows that all before it is done.

mod consume;
mod publish;
mod topology;
mod transaction;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use warren_broker::ChannelMetrics;
use warren_broker::memory::{Held, Memory, Reservation};
use warren_core::command::{Request, Settlement};
use warren_core::effect::{ChannelEvent, During, Reply};
use warren_core::operation::{Got, Operation, QueueStatus, ReplyReader};
use warren_core::{Name, QueueName, Serial};
use warren_socket::{Backend, Output};

use crate::codec::{Frame, FrameKind, Method, MethodId};
use crate::fault::{Code, Fault};
use crate::frames::WriteFrames;
use crate::handshake::Negotiated;
use consume::Consumers;
use publish::Assembly;
use transaction::Transaction;

/// What the channels of a connection have in common.
pub(crate) struct Shared<B> {
    pub negotiated: Negotiated,
    pub session: B,
    pub memory: Arc<Memory>,
    pub output: Output,
    pub load: Load,
    pub whole_body: Option<WholeBody>,
}

/// A body that has come in several frames, and waits to be loaded into one allocation. Later frames wait for it.
pub(crate) struct WholeBody {
    pub channel: u16,
    /// `None` while they are being loaded.
    pub chunks: Option<Vec<Held>>,
}

/// What the channels of a connection have outstanding, between them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub calls: usize,
    pub gets: usize,
    pub unfinished_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// One side has asked to close, and the machine is working through what came before.
    Draining {
        client_closed: bool,
    },
    /// The broker has sent `channel.close`.
    AwaitingCloseOk {
        client_closed: bool,
    },
    Closed,
}

enum Mode {
    Plain,
    Confirm,
    Transaction(Box<Transaction>),
}

/// A request that awaits its reply.
struct PendingCall {
    method: MethodId,
    no_wait: bool,
    then: Then,
}

/// What to do with the reply.
enum Then {
    Send(Method),
    Declared(ReplyReader<QueueStatus>),
    Purged(ReplyReader<u64>),
    Deleted(ReplyReader<u64>),
    Got(ReplyReader<Option<Got>>),
    /// With the consumer's tag.
    Consuming(Serial, Name),
    Cancelled(Serial, Name),
    StartConfirms,
    CloseOk,
    Fail(Fault),
}

/// One channel of a connection. It answers the client in the order of its methods.
pub(crate) struct Channel {
    number: u16,
    serial: Serial,
    state: State,
    mode: Mode,
    calls: VecDeque<PendingCall>,
    assembly: Option<Assembly>,
    /// The last publish that has been confirmed, once confirms have started.
    confirmed: Option<u64>,
    consumers: Consumers,
    /// What an empty queue name stands for.
    last_queue: Option<QueueName>,
    metrics: ChannelMetrics,
}

fn count(n: u64) -> u32 {
    n.try_into().unwrap_or(u32::MAX)
}

impl Channel {
    pub fn new(number: u16, serial: Serial) -> Self {
        Self {
            number,
            serial,
            state: State::Open,
            mode: Mode::Plain,
            calls: VecDeque::new(),
            assembly: None,
            confirmed: None,
            consumers: Consumers::default(),
            last_queue: None,
            metrics: ChannelMetrics::open(),
        }
    }

    pub fn serial(&self) -> Serial {
        self.serial
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// When two closes cross, some clients take the broker's `close-ok` as the end, and send none of their own.
    pub fn is_reopened_by(&self, frame: &Frame) -> bool {
        self.state == State::AwaitingCloseOk { client_closed: true }
            && frame.kind == FrameKind::Method
            && matches!(Method::decode(frame.payload.clone()), Ok(Method::ChannelOpen { .. }))
    }

    /// Handles a frame from the client. An error is one that ends the connection.
    pub fn handle_frame(&mut self, frame: Frame, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        if self.state != State::Open {
            return self.handle_while_closing(frame, shared);
        }
        let handled = match frame.kind {
            FrameKind::Method if self.assembly.is_none() => {
                Method::decode(frame.payload).map_err(Fault::from).and_then(|method| {
                    let id = method.id();
                    self.handle_method(method, shared).map_err(|fault| fault.during(id))
                })
            }
            _ => self.handle_content(frame, shared).map_err(|fault| fault.during(MethodId::PUBLISH)),
        };
        self.contain_fault(handled, shared)
    }

    /// Publishes the message whose body has been loaded. An error is one that ends the connection.
    pub fn publish_loaded(
        &mut self,
        body: Bytes,
        reservation: Reservation,
        shared: &mut Shared<impl Backend>,
    ) -> Result<(), Fault> {
        let published = self.publish(body, Some(reservation), shared).map_err(|fault| fault.during(MethodId::PUBLISH));
        self.contain_fault(published, shared)
    }

    /// Closes the channel for a fault that is only its own, and passes any other on.
    fn contain_fault(&mut self, handled: Result<(), Fault>, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        match handled {
            Err(fault) if fault.ends_only_channel() => self.drain(Then::Fail(fault), shared),
            handled => handled,
        }
    }

    /// Everything but the closing handshake is dropped. A client that opens the channel again would wait for ever, so
    /// that ends the connection.
    fn handle_while_closing(&mut self, frame: Frame, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        let method = (frame.kind == FrameKind::Method).then(|| Method::decode(frame.payload).ok()).flatten();
        match (method, &mut self.state) {
            (Some(Method::ChannelClose { .. }), State::Draining { client_closed }) => *client_closed = true,
            (Some(Method::ChannelClose { .. }), State::AwaitingCloseOk { client_closed }) => {
                *client_closed = true;
                shared.output.method(self.number, &Method::ChannelCloseOk);
            }
            (Some(Method::ChannelCloseOk), State::AwaitingCloseOk { .. }) => self.state = State::Closed,
            (Some(open @ Method::ChannelOpen { .. }), _) => return Err(opened_twice().during(open.id())),
            _ => {}
        }
        Ok(())
    }

    fn handle_method(&mut self, method: Method, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        let id = method.id();
        let (request, no_wait, then) = match method {
            Method::BasicPublish { exchange, routing_key, mandatory, immediate, .. } => {
                return self.begin_publish(exchange.into(), routing_key.0, mandatory, immediate);
            }
            Method::BasicAck { tag, multiple } => return self.settle(tag, multiple, Settlement::Ack, shared),
            Method::BasicNack { tag, multiple, requeue } => {
                return self.settle(tag, multiple, Settlement::Nack { requeue }, shared);
            }
            Method::BasicReject { tag, requeue } => {
                return self.settle(tag, false, Settlement::Reject { requeue }, shared);
            }
            Method::ChannelClose { .. } => return self.drain(Then::CloseOk, shared),
            Method::ChannelOpen { .. } => return Err(opened_twice()),
            Method::ChannelFlow { active: false } => return Err(Code::NOT_IMPLEMENTED.because("active=false")),
            Method::ChannelFlow { active } => (Request::Barrier, false, Then::Send(Method::ChannelFlowOk { active })),
            Method::AccessRequest { .. } => {
                (Request::Barrier, false, Then::Send(Method::AccessRequestOk { ticket: 1 }))
            }
            _ => match id.0 {
                40 | 50 => self.topology_call(method, shared)?,
                60 => self.consumer_call(method, shared)?,
                85 | 90 => self.mode_call(method, shared)?,
                _ => return Err(unimplemented()),
            },
        };
        self.call(request, PendingCall { method: id, no_wait, then }, shared)
    }

    fn call(&mut self, request: Request, call: PendingCall, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        shared.session.request(self.serial, request)?;
        shared.load.calls += 1;
        shared.load.gets += usize::from(matches!(call.then, Then::Got(_)));
        self.calls.push_back(call);
        Ok(())
    }

    fn next_call(&mut self, load: &mut Load) -> Option<PendingCall> {
        let call = self.calls.pop_front()?;
        load.calls -= 1;
        load.gets -= usize::from(matches!(call.then, Then::Got(_)));
        Some(call)
    }

    /// Closes the channel in the machine, and does `then` once that is done.
    fn drain(&mut self, then: Then, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        self.state = State::Draining { client_closed: matches!(then, Then::CloseOk) };
        self.drop_unfinished(&mut shared.load);
        self.call(Request::Close, PendingCall { method: MethodId::default(), no_wait: false, then }, shared)
    }

    fn drop_unfinished(&mut self, load: &mut Load) {
        load.unfinished_bytes -= self.assembly.take().map_or(0, |assembly| assembly.reserved_bytes());
        if let Mode::Transaction(transaction) = &mut self.mode {
            transaction.take(load);
        }
    }

    /// Handles an event from the broker. An error is one that ends the connection.
    pub fn handle_event(&mut self, event: ChannelEvent, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        match event {
            ChannelEvent::Delivered { consumer, delivery } => self.deliver(consumer, &delivery, shared),
            ChannelEvent::Published { outcome, count } => self.confirm(outcome, count, shared),
            ChannelEvent::Returned(content) => self.give_back(&content, shared),
            ChannelEvent::Cancelled(consumer) => self.cancelled_by_broker(consumer, shared),
            // Only AMQP 1.0 asks for these.
            ChannelEvent::Credit { .. } | ChannelEvent::Rejected(_) | ChannelEvent::QueueDeleted => {}
            ChannelEvent::Replied(reply) => {
                let call = self
                    .next_call(&mut shared.load)
                    .ok_or_else(|| Code::INTERNAL_ERROR.because("a reply to nothing"))?;
                self.finish_call(call, reply, shared)?;
            }
            ChannelEvent::Failed { error, during } => {
                let fault = Fault::from(error).during(match during {
                    During::Publish => MethodId::PUBLISH,
                    During::Settle(Settlement::Ack) => MethodId::ACK,
                    During::Settle(Settlement::Nack { .. }) => MethodId::NACK,
                    During::Settle(Settlement::Reject { .. }) => MethodId::REJECT,
                    During::Call => self.calls.front().map(|call| call.method).unwrap_or_default(),
                });
                if !fault.ends_only_channel() {
                    return Err(fault);
                }
                self.fail(&fault, shared);
            }
        }
        Ok(())
    }

    /// Answers the client's oldest call. An error is one that ends the connection.
    fn finish_call(&mut self, call: PendingCall, reply: Reply, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        let method = match call.then {
            Then::Send(method) => method,
            Then::Declared(reader) => {
                let QueueStatus { name, ready, consumers } = reader.read(reply)?;
                Method::QueueDeclareOk { queue: name.into(), messages: count(ready), consumers: count(consumers) }
            }
            Then::Purged(reader) => Method::QueuePurgeOk { messages: count(reader.read(reply)?) },
            Then::Deleted(reader) => Method::QueueDeleteOk { messages: count(reader.read(reply)?) },
            Then::Got(reader) => match reader.read(reply)? {
                Some(Got { delivery, remaining }) => {
                    self.got(&delivery, count(remaining), shared);
                    return Ok(());
                }
                None => Method::BasicGetEmpty { reserved: Name::default() },
            },
            Then::Consuming(consumer, consumer_tag) => {
                self.consumers.log(consumer, "consumer started");
                Method::BasicConsumeOk { consumer_tag }
            }
            Then::Cancelled(consumer, consumer_tag) => {
                self.consumers.forget(consumer);
                Method::BasicCancelOk { consumer_tag }
            }
            Then::StartConfirms => {
                self.confirmed.get_or_insert(0);
                Method::ConfirmSelectOk
            }
            Then::CloseOk => {
                self.state = State::Closed;
                Method::ChannelCloseOk
            }
            Then::Fail(fault) => {
                self.fail(&fault, shared);
                return Ok(());
            }
        };
        if !call.no_wait {
            shared.output.method(self.number, &method);
        }
        Ok(())
    }

    /// The machine has ended the channel, and will answer nothing more.
    fn fail(&mut self, fault: &Fault, shared: &mut Shared<impl Backend>) {
        tracing::info!(channel = self.number, reason = fault.to_string(), "closing a channel");
        while self.next_call(&mut shared.load).is_some() {}
        self.drop_unfinished(&mut shared.load);
        shared.output.method(self.number, &fault.channel_close());
        let client_closed = self.state == State::Draining { client_closed: true };
        if client_closed {
            shared.output.method(self.number, &Method::ChannelCloseOk);
        }
        self.state = State::AwaitingCloseOk { client_closed };
    }
}

/// A request, whether the client wants no reply, and what to do with the machine's.
type Planned = (Request, bool, Then);

/// Plans an operation, whose reader is kept until the reply comes.
fn plan<T>(operation: Operation<T>, no_wait: bool, then: fn(ReplyReader<T>) -> Then) -> Planned {
    (operation.request, no_wait, then(operation.reader))
}

fn opened_twice() -> Fault {
    Code::CHANNEL_ERROR.because("second 'channel.open' seen")
}

fn unimplemented() -> Fault {
    Code::COMMAND_INVALID.because("unimplemented method")
}
