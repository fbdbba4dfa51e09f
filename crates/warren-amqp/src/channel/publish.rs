//! Putting a message together from its frames, and confirming or returning it.

use bytes::{Buf, Bytes};
use warren_broker::Incoming;
use warren_core::ExchangeName;
use warren_core::command::Request;
use warren_core::effect::Outcome;
use warren_core::message::wire::Malformed;
use warren_core::message::{Content, Properties};

use super::{Channel, Load, Mode, Shared};
use crate::backend::Backend;
use crate::codec::{BASIC_CLASS, Frame, FrameKind, Method, ShortBytes};
use crate::fault::{Code, Fault};
use crate::limits;

/// A message whose last frame has yet to come.
pub(super) struct Assembly {
    exchange: ExchangeName,
    routing_key: Bytes,
    mandatory: bool,
    /// The encoded properties and the size of the body, once the header has come.
    header: Option<(Bytes, usize)>,
    /// Grows as frames come, so an announced size alone takes no memory.
    body: Vec<u8>,
}

impl Assembly {
    pub fn reserved_bytes(&self) -> u64 {
        self.body.len() as u64
    }
}

impl Load {
    pub(super) fn reserve(&mut self, bytes: u64) -> Result<(), Fault> {
        if self.unfinished_bytes + bytes > limits::UNFINISHED_BYTES {
            let limit = limits::UNFINISHED_BYTES;
            let text =
                format!("half-sent messages and open transactions take more than {limit} bytes on this connection");
            return Err(Code::PRECONDITION_FAILED.because(text));
        }
        self.unfinished_bytes += bytes;
        Ok(())
    }
}

fn unexpected(expected: &str, got: FrameKind) -> Fault {
    Code::UNEXPECTED_FRAME.because(format!("expected {expected}, got a {got:?} frame instead"))
}

fn read_header(mut payload: Bytes) -> Result<(Bytes, u64), Fault> {
    let mut fixed = || Ok::<_, Malformed>((payload.try_get_u16()?, payload.try_get_u16()?, payload.try_get_u64()?));
    match fixed()? {
        (BASIC_CLASS, _, size) => Ok((payload, size)),
        (class, ..) => Err(Code::UNEXPECTED_FRAME
            .because(format!("expected content header for class 60, got one for class {class} instead"))),
    }
}

impl Channel {
    pub(super) fn begin_publish(
        &mut self,
        exchange: ExchangeName,
        routing_key: Bytes,
        mandatory: bool,
        immediate: bool,
    ) -> Result<(), Fault> {
        if immediate {
            return Err(Code::NOT_IMPLEMENTED.because("immediate=true"));
        }
        self.metrics.mark_publisher();
        self.assembly = Some(Assembly { exchange, routing_key, mandatory, header: None, body: Vec::new() });
        Ok(())
    }

    pub(super) fn handle_content(&mut self, frame: Frame, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        let assembly = self.assembly.as_mut().ok_or_else(|| unexpected("a method", frame.kind))?;
        let whole_body = match (&assembly.header, frame.kind) {
            (None, FrameKind::Header) => {
                let (properties, size) = read_header(frame.payload)?;
                shared.session.check_size(size)?;
                assembly.header = Some((properties, size as usize));
                (size == 0).then(Bytes::new)
            }
            (None, other) => return Err(unexpected("a content header", other)),
            (Some((_, size)), FrameKind::Body) if assembly.body.len() + frame.payload.len() > *size => {
                return Err(
                    Code::UNEXPECTED_FRAME.because(format!("the body is longer than the {size} bytes announced"))
                );
            }
            (Some((_, size)), FrameKind::Body) if frame.payload.len() == *size => Some(frame.payload),
            (Some((_, size)), FrameKind::Body) => {
                shared.load.reserve(frame.payload.len() as u64)?;
                assembly.body.extend_from_slice(&frame.payload);
                (assembly.body.len() == *size).then(|| {
                    shared.load.unfinished_bytes -= assembly.reserved_bytes();
                    std::mem::take(&mut assembly.body).into()
                })
            }
            (Some(_), other) => return Err(unexpected("a content body", other)),
        };
        if let Some(body) = whole_body
            && let Some(Assembly { exchange, routing_key, mandatory, header: Some((encoded_properties, _)), .. }) =
                self.assembly.take()
        {
            let properties = Properties::decode(encoded_properties.clone())?;
            let message = Incoming { exchange, routing_key, properties, encoded_properties, body, mandatory };
            let publish = shared.session.prepare(message, self.consumers.reply_address())?;
            match &mut self.mode {
                Mode::Transaction(transaction) => transaction.add_publish(publish, self.serial, shared)?,
                Mode::Plain | Mode::Confirm => shared.session.request(self.serial, Request::Publish(publish))?,
            }
        }
        Ok(())
    }

    /// Confirms the next `count` publishes. Outcomes come in order, so a run of them takes one frame.
    pub(super) fn confirm(&mut self, outcome: Outcome, count: u32, shared: &mut Shared<impl Backend>) {
        let Some(confirmed) = &mut self.confirmed else { return };
        *confirmed += u64::from(count);
        self.metrics.count_confirms(outcome, count);
        let tag = *confirmed;
        let multiple = count > 1;
        let method = match outcome {
            Outcome::Routed | Outcome::Unroutable => Method::BasicAck { tag, multiple },
            Outcome::Refused => Method::BasicNack { tag, multiple, requeue: false },
        };
        shared.output.method(self.number, &method);
    }

    pub(super) fn give_back(&self, content: &Content, shared: &mut Shared<impl Backend>) {
        let exchange = content.exchange.clone().into();
        let routing_key = ShortBytes(content.routing_key.clone());
        shared
            .output
            .method(self.number, &Method::BasicReturn { code: 312, text: "NO_ROUTE".into(), exchange, routing_key });
        shared.output.content(self.number, &content.encoded_amqp091_properties(None), &content.body);
    }
}
