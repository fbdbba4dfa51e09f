//! Messages, and the formats in which they come.
//!
//! A message keeps the bytes that its publisher sent, under a [`Format`] tag. What happens to it in the broker is noted
//! beside them, as [`Annotation`]s, and is written into its headers only for a client that gets it. The machine asks
//! [`Content`] for the few properties that it routes by, and never looks into the bytes.
//!
//! This crate must not know about queues, sessions or sockets.

mod amqp091;
pub mod amqp10;
mod annotations;
pub mod filter;
mod in_place;
mod properties;
mod table;
#[cfg(test)]
mod tests;
pub mod wire;

use bytes::Bytes;
use warren_format::{convert, message};
use warren_ids::{ExchangeName, QueueName};

pub use amqp091::{DELAY_HEADER, STREAM_OFFSET};
pub use annotations::{Annotation, Death, DeathReason, DeathSite, History};
pub use properties::Properties;
#[cfg(feature = "record-lookups")]
pub use table::take_recorded_lookups;
pub use table::{Table, Value};

/// How a message's properties and body are encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// The properties are as in a content header, and the body is plain bytes. gRPC and HTTP publish in this too.
    #[default]
    Amqp091,
    /// The properties are the sections of an AMQP 1.0 message, with its body cut out. The body is what was in its data
    /// sections, or else its value or sequence sections, still encoded.
    Amqp10,
}

/// What is stored once for a message, however many queues hold it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub format: Format,
    pub exchange: ExchangeName,
    pub routing_key: Bytes,
    /// As they came, and so without the annotations.
    pub properties: Bytes,
    pub body: Bytes,
    /// More routing keys, from the `CC` and `BCC` headers.
    pub other_keys: Vec<Bytes>,
    /// Set once the message has been dead-lettered.
    pub history: Option<Box<History>>,
    /// Oldest first, and at most one of each kind.
    pub annotations: Vec<Annotation>,
}

convert! {
    enum Format as message::Format { Amqp091, Amqp10 }
    struct Content as message::Content {
        format, exchange, routing_key, properties, body, other_keys, history, annotations,
    }
}

/// The properties that exchanges and queues act on, whatever the message's format. They include its annotations.
#[derive(Debug, Default)]
pub struct RoutingProperties {
    pub headers: Table,
    pub message_id: Option<Bytes>,
    pub correlation_id: Option<Bytes>,
    pub timestamp: Option<u64>,
}

impl Content {
    pub fn routing_keys(&self) -> impl Iterator<Item = &Bytes> {
        std::iter::once(&self.routing_key).chain(&self.other_keys)
    }

    /// The size of all but the body.
    pub fn envelope_size(&self) -> usize {
        let keys: usize = self.routing_keys().map(Bytes::len).sum();
        let annotations: usize = self.annotations.iter().map(|annotation| annotation.size(self)).sum();
        self.exchange.len() + self.properties.len() + keys + annotations
    }

    pub fn routing_properties(&self) -> RoutingProperties {
        let Properties { headers, message_id, correlation_id, timestamp, .. } = self.amqp091_properties();
        let [message_id, correlation_id] = match self.format {
            Format::Amqp091 => [message_id, correlation_id],
            Format::Amqp10 => amqp10::identifiers(&self.properties),
        };
        RoutingProperties { headers: headers.unwrap_or_default(), message_id, correlation_id, timestamp }
    }

    /// The `timestamp` property. It is quicker to read than the [others](Self::routing_properties).
    pub fn timestamp(&self) -> Option<u64> {
        match self.format {
            Format::Amqp091 => in_place::timestamp(&self.properties),
            Format::Amqp10 => amqp10::timestamp(&self.properties),
        }
    }

    /// Notes that an exchange has delayed the message, so that no other delays it again.
    pub fn mark_delayed(&mut self, delay_ms: u64) {
        self.annotate(Annotation::Delayed(delay_ms));
    }

    /// Notes that the message has died in a queue. It has no expiration from then on.
    pub fn record_death(&mut self, queue: &QueueName, reason: DeathReason, now_ms: u64) {
        let properties = self.amqp091_properties();
        let site = DeathSite { queue: queue.clone(), reason, exchange: self.exchange.clone() };
        let death = Death {
            queue: queue.clone(),
            reason,
            count: 0,
            time_s: now_ms / 1000,
            exchange: self.exchange.clone(),
            routing_keys: self.visible_routing_keys(&properties),
            original_expiration: properties.expiration,
            redriven: false,
        };
        if self.history.is_none() {
            self.annotate(Annotation::FirstDeath(site.clone()));
        }
        self.annotate(Annotation::LastDeath(site));
        self.history.get_or_insert_default().record(death);
    }

    /// Where and why the message last died, if it is a dead letter.
    pub fn last_death(&self) -> Option<&Death> {
        self.history.as_ref()?.deaths().first()
    }

    /// Gives a dead letter the address that it had in the queue where it last died, and names that queue.
    pub fn return_to_last_death(&mut self) -> Option<QueueName> {
        let death = self.history.as_ref()?.deaths().first()?;
        self.routing_key = death.routing_keys.first()?.clone();
        self.exchange = death.exchange.clone();
        Some(death.queue.clone())
    }

    /// Writes the annotations into the properties for good. That is how version 1 stores a message, and it has
    /// none of AMQP 1.0.
    pub fn inline_annotations(&mut self) {
        if self.format == Format::Amqp091 {
            self.properties = self.encoded_amqp091_properties(None);
            self.annotations.clear();
        }
    }

    /// Adds an annotation, in place of any of its kind.
    pub fn annotate(&mut self, annotation: Annotation) {
        self.annotations.retain(|other| std::mem::discriminant(other) != std::mem::discriminant(&annotation));
        self.annotations.push(annotation);
    }
}
