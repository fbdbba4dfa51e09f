//! Putting a message together from its frames, and confirming or returning it.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use warren_broker::memory::{Held, Memory, Reservation};
use warren_broker::{Flush, Incoming};
use warren_core::command::Request;
use warren_core::effect::Outcome;
use warren_core::message::wire::Malformed;
use warren_core::message::{Content, Properties};
use warren_core::{ExchangeName, MessageId};
use warren_socket::{Backend, Chunks};

use super::{Channel, Load, Mode, Shared, WholeBody};
use crate::codec::{BASIC_CLASS, Frame, FrameKind, Method, ShortBytes};
use crate::fault::{Code, Fault};
use crate::frames::WriteFrames;
use crate::limits;

/// A message that has begun to come, until it is published.
pub(super) struct Assembly {
    exchange: ExchangeName,
    routing_key: Bytes,
    mandatory: bool,
    /// The encoded properties and the size of the body, once the header has come.
    header: Option<(Bytes, usize)>,
    /// The body so far, if it takes several frames. An announced size alone takes no memory.
    chunks: Chunks,
    /// Whether the routing key or the properties are slices of a read buffer.
    keeps_input: bool,
}

impl Assembly {
    pub fn reserved_bytes(&self) -> u64 {
        self.chunks.received_bytes() as u64
    }

    /// Copies its slices, each of which would keep a whole read buffer alive while the client takes its time.
    fn release_input(&mut self) {
        if !std::mem::take(&mut self.keeps_input) {
            return;
        }
        self.routing_key = Bytes::copy_from_slice(&self.routing_key);
        if let Some((properties, _)) = &mut self.header {
            *properties = Bytes::copy_from_slice(properties);
        }
    }

    /// Adds a copy of one of several body frames, and returns all chunks if that was the last.
    fn add_to_body(&mut self, payload: &[u8], memory: &Arc<Memory>) -> Option<Vec<Held>> {
        self.release_input();
        let (_, size) = self.header.as_ref()?;
        self.chunks.add(payload, memory);
        (self.chunks.received_bytes() == *size).then(|| self.chunks.take(memory))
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
        self.assembly = Some(Assembly {
            exchange,
            routing_key,
            mandatory,
            header: None,
            chunks: Chunks::default(),
            keeps_input: true,
        });
        Ok(())
    }

    /// Lets go of the read buffers, if a message is half sent.
    pub fn release_input(&mut self) {
        if let Some(assembly) = &mut self.assembly {
            assembly.release_input();
        }
    }

    pub(super) fn handle_content(&mut self, frame: Frame, shared: &mut Shared<impl Backend>) -> Result<(), Fault> {
        let assembly = self.assembly.as_mut().ok_or_else(|| unexpected("a method", frame.kind))?;
        let whole_body = match (&assembly.header, frame.kind) {
            (None, FrameKind::Header) => {
                let (properties, size) = read_header(frame.payload)?;
                shared.session.check_size(size)?;
                assembly.header = Some((properties, size as usize));
                assembly.keeps_input = true;
                (size == 0).then(Bytes::new)
            }
            (None, other) => return Err(unexpected("a content header", other)),
            (Some((_, size)), FrameKind::Body) if assembly.chunks.received_bytes() + frame.payload.len() > *size => {
                return Err(
                    Code::UNEXPECTED_FRAME.because(format!("the body is longer than the {size} bytes announced"))
                );
            }
            (Some((_, size)), FrameKind::Body) if frame.payload.len() == *size => Some(frame.payload),
            (Some(_), FrameKind::Body) => {
                shared.load.reserve(frame.payload.len() as u64)?;
                if let Some(chunks) = assembly.add_to_body(&frame.payload, &shared.memory) {
                    shared.whole_body = Some(WholeBody { channel: self.number, chunks: Some(chunks) });
                }
                None
            }
            (Some(_), other) => return Err(unexpected("a content body", other)),
        };
        match whole_body {
            Some(body) => self.publish(body, None, shared),
            None => Ok(()),
        }
    }

    /// Publishes the message that is being put together, if there still is one. A body that was loaded has a
    /// `reservation`.
    pub(super) fn publish(
        &mut self,
        body: Bytes,
        reservation: Option<Reservation>,
        shared: &mut Shared<impl Backend>,
    ) -> Result<(), Fault> {
        let Some(assembly) = self.assembly.take() else { return Ok(()) };
        shared.load.unfinished_bytes -= assembly.reserved_bytes();
        let Assembly { exchange, routing_key, mandatory, header: Some((encoded_properties, _)), .. } = assembly else {
            return Ok(());
        };
        let properties = Properties::decode(encoded_properties.clone())?;
        let message = Incoming { exchange, routing_key, properties, encoded_properties, body, mandatory };
        let publish = shared.session.prepare(message, self.consumers.reply_address())?;
        let (flush, request) = match &mut self.mode {
            Mode::Plain | Mode::Confirm => (Flush::Now, Request::Publish(publish)),
            Mode::Transaction(transaction) => {
                transaction.count_publish(&publish, &mut shared.load)?;
                if transaction.gathers_here(&shared.session) {
                    // The reservation ends here, since the commit is up to the client.
                    return transaction.gather_publish(publish, self.serial, &mut shared.session);
                }
                (Flush::Deferred, Request::StagePublish(publish))
            }
        };
        if let Some(reservation) = reservation {
            shared.session.keep_until_applied(reservation);
        }
        Ok(shared.session.request_with(flush, self.serial, request)?)
    }

    /// Confirms the next `count` publishes. Outcomes come in order, so a run of them takes one frame.
    pub(super) fn confirm(&mut self, outcome: Outcome, count: u32, shared: &mut Shared<impl Backend>) {
        let Some(confirmed) = &mut self.confirmed else { return };
        *confirmed += u64::from(count);
        self.metrics.count_confirms(outcome, count);
        let tag = *confirmed;
        let multiple = count > 1;
        let method = match outcome {
            Outcome::Routed | Outcome::Duplicate | Outcome::Unroutable => Method::BasicAck { tag, multiple },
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
        let properties = content.encoded_amqp091_properties(None);
        let frame_max = shared.negotiated.frame_max;
        shared.output.content(self.number, &properties, MessageId::default(), &content.body, frame_max);
    }
}
