//! Encoding deliveries into responses, without a copy of a large body for each consumer.
//!
//! `ConsumeResponse` and `PullResponse` are both a list of deliveries, so one encoded delivery after another is either.
//! `ReadStreamResponse` has its list in the same place.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len};
use warren_broker::memory::Memory;
use warren_core::effect::Delivery;

use crate::chunks::{CHUNK_BYTES, Chunks};
use crate::convert::properties_to;

/// Well under the 4 MiB that clients take by default. A larger message goes by itself.
const RESPONSE_BYTES: u64 = 512 << 10;
/// A smaller body is copied, which costs less than sharing it.
const SHARED_BODY_BYTES: usize = 32 << 10;

// The numbers of the list in a response, of `Delivery.message`, of `StreamMessage.message` and of `Message`'s fields.
const LIST_FIELD: u32 = 1;
const DELIVERY_MESSAGE_FIELD: u32 = 3;
const STREAM_MESSAGE_FIELD: u32 = 2;
const EXCHANGE_FIELD: u32 = 1;
const ROUTING_KEY_FIELD: u32 = 2;
const BODY_FIELD: u32 = 3;
const PROPERTIES_FIELD: u32 = 4;

/// Adds a delivery to an encoded response. One from a stream goes as a `StreamMessage`.
pub(crate) fn encode_delivery(response: &mut Chunks, delivery: &Delivery, ack_id: String) {
    if let Some(offset) = delivery.offset {
        // The offset is a field here, and so not among the headers as it is over AMQP.
        let properties = delivery.content.encoded_amqp091_properties(None);
        let item = warren_proto::StreamMessage { offset, message: None };
        encode_item(response, &item, STREAM_MESSAGE_FIELD, delivery, properties);
    } else {
        let attempt = delivery.returns.saturating_add(1);
        let item = warren_proto::Delivery { ack_id, redelivered: delivery.returns > 0, message: None, attempt };
        encode_item(response, &item, DELIVERY_MESSAGE_FIELD, delivery, delivery.encoded_amqp091_properties());
    }
}

/// Adds an item to a response's list, with the delivery's message as its `message_field`.
///
/// The message is written straight from its content. Fields may come in any order, and with the body last at every
/// depth, all else is a head that goes before it.
fn encode_item(response: &mut Chunks, item: &impl Message, message_field: u32, delivery: &Delivery, properties: Bytes) {
    let content = &delivery.content;
    let routing_key = String::from_utf8_lossy(&content.routing_key);
    let names = [(EXCHANGE_FIELD, content.exchange.as_bytes()), (ROUTING_KEY_FIELD, routing_key.as_bytes())];
    let names = names.into_iter().filter(|(_, name)| !name.is_empty());
    let properties = properties_to(properties);
    let properties_len = properties.encoded_len();
    let message_len = names.clone().map(|(field, name)| field_len(field, name.len())).sum::<usize>()
        + field_len(PROPERTIES_FIELD, properties_len)
        + field_len(BODY_FIELD, content.body.len());
    let item_len = item.encoded_len() + field_len(message_field, message_len);
    let is_shared = content.body.len() >= SHARED_BODY_BYTES;
    let is_first = response.is_empty();
    response.write(|out| {
        let len = field_len(LIST_FIELD, item_len);
        if !is_shared && out.capacity() - out.len() < len {
            // A response that has a second item is likely to fill a chunk, which is then not grown step by step.
            out.reserve_exact(if is_first { len } else { CHUNK_BYTES.saturating_sub(out.len()) + len });
        }
        begin_field(out, LIST_FIELD, item_len);
        item.encode_raw(out);
        begin_field(out, message_field, message_len);
        for (field, name) in names {
            begin_field(out, field, name.len());
            out.extend_from_slice(name);
        }
        begin_field(out, PROPERTIES_FIELD, properties_len);
        properties.encode_raw(out);
        begin_field(out, BODY_FIELD, content.body.len());
        if !is_shared {
            out.extend_from_slice(&content.body);
        }
    });
    if is_shared {
        response.push_body(delivery.message, content.body.clone());
    }
}

/// Writes what comes before the `len` bytes of a field.
fn begin_field(out: &mut Vec<u8>, field: u32, len: usize) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(len as u64, out);
}

/// The size of a field of `len` bytes, with what comes before them.
fn field_len(field: u32, len: usize) -> usize {
    key_len(field) + encoded_len_varint(len as u64) + len
}

/// An encoded `ConsumeResponse` or `ReadStreamResponse`, and what its subscription must learn when it is sent.
pub(crate) struct Unsent {
    pub encoded: Chunks,
    pub cost: u64,
    pub last_auto_ack_tag: Option<u64>,
}

/// The responses that a consumer has yet to be sent. The delivery window bounds them.
pub(crate) struct Outbox {
    memory: Arc<Memory>,
    responses: VecDeque<Unsent>,
}

impl Outbox {
    pub fn new(memory: &Arc<Memory>) -> Self {
        Self { memory: memory.clone(), responses: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.responses.is_empty()
    }

    /// Adds a delivery to the last response, or to a new one if that is full.
    pub fn push(&mut self, delivery: &Delivery, ack_id: String) {
        let has_room = self.responses.back().is_some_and(|last| last.cost + delivery.cost <= RESPONSE_BYTES);
        if !has_room {
            if let Some(full) = self.responses.back_mut() {
                full.encoded.hold_tail();
            }
            self.responses.push_back(Unsent { encoded: Chunks::new(&self.memory), cost: 0, last_auto_ack_tag: None });
        }
        if let Some(last) = self.responses.back_mut() {
            encode_delivery(&mut last.encoded, delivery, ack_id);
            last.cost += delivery.cost;
            last.last_auto_ack_tag = delivery.auto_ack.then_some(delivery.tag);
        }
    }

    pub fn pop(&mut self) -> Option<Unsent> {
        self.responses.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use warren_core::MessageId;
    use warren_core::message::{Content, Properties};
    use warren_proto::{ConsumeResponse, PullResponse};

    use super::*;
    use crate::chunks::test_memory;
    use crate::convert::message_to;

    fn delivery(tag: u64, body_bytes: usize) -> Delivery {
        let is_plain = tag.is_multiple_of(2);
        let message_id = (!is_plain).then(|| "m".repeat(200).into());
        let content = Content {
            exchange: if is_plain { "" } else { "orders" }.into(),
            routing_key: Bytes::from_static(if is_plain { b"" } else { b"key \xff" }),
            properties: Properties { message_id, ..Properties::default() }.encode(),
            body: vec![tag as u8; body_bytes].into(),
            ..Content::default()
        };
        Delivery {
            tag,
            message: MessageId(tag),
            content: Arc::new(content),
            returns: 1,
            show_returns: true,
            auto_ack: true,
            spare_credit: false,
            cost: body_bytes as u64,
            waited_ms: 0,
            failures: 0,
            offset: None,
            attempt: None,
        }
    }

    #[tokio::test]
    async fn copied_and_shared_bodies_decode_to_the_same_deliveries() {
        let deliveries =
            [delivery(1, 10), delivery(2, SHARED_BODY_BYTES), delivery(3, 0), delivery(4, 1), delivery(5, 99_000)];
        let mut response = Chunks::new(&test_memory());
        for delivery in &deliveries {
            encode_delivery(&mut response, delivery, "id".into());
        }
        let encoded = response.join().await.unwrap();
        let expected = Vec::from_iter(deliveries.iter().map(|delivery| warren_proto::Delivery {
            ack_id: "id".into(),
            redelivered: true,
            message: message_to(&delivery.content, delivery.encoded_amqp091_properties()),
            attempt: 2,
        }));
        assert!(ConsumeResponse::decode(encoded.clone()).unwrap().deliveries == expected);
        assert!(PullResponse::decode(encoded).unwrap().deliveries == expected);
    }

    #[test]
    fn a_large_body_is_held_once_for_all_of_its_consumers() {
        let memory = test_memory();
        let mut outboxes = Vec::from_iter((0..50).map(|_| Outbox::new(&memory)));
        for outbox in &mut outboxes {
            outbox.push(&delivery(1, 1 << 20), String::new());
        }
        assert_eq!(memory.usage().held_bytes >> 20, 1);
    }

    #[test]
    fn a_response_stops_growing_at_its_limit_and_a_larger_message_goes_alone() {
        let mut outbox = Outbox::new(&test_memory());
        for (tag, kibibytes) in [(1, 256), (2, 256), (3, 1), (4, 1024), (5, 1)] {
            outbox.push(&delivery(tag, kibibytes << 10), String::new());
        }
        let responses = std::iter::from_fn(|| outbox.pop()).map(|one| (one.cost >> 10, one.last_auto_ack_tag));
        assert_eq!(Vec::from_iter(responses), [(512, Some(2)), (1, Some(3)), (1024, Some(4)), (1, Some(5))]);
    }
}
