//! Messages. Their properties stay in AMQP's encoding on every front, so that they arrive as they were sent.

mod properties;
mod table;
pub mod wire;

use bytes::Bytes;
use warren_format::{convert, message};

pub use properties::Properties;
pub use table::{Table, Value};

use crate::Name;
use crate::queue::dead_letter::History;

/// What is stored once for a message, however many queues hold it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub exchange: Name,
    pub routing_key: Bytes,
    /// Encoded [`Properties`].
    pub properties: Bytes,
    pub body: Bytes,
    /// More routing keys, from the `CC` and `BCC` headers.
    pub other_keys: Vec<Bytes>,
    /// Set once the message has been dead-lettered.
    pub history: Option<Box<History>>,
}

convert! {
    struct Content as message::Content { exchange, routing_key, properties, body, other_keys, history }
}

impl Content {
    pub fn routing_keys(&self) -> impl Iterator<Item = &Bytes> {
        std::iter::once(&self.routing_key).chain(&self.other_keys)
    }

    /// The size of all but the body.
    pub fn envelope_size(&self) -> usize {
        self.exchange.len() + self.properties.len() + self.routing_keys().map(Bytes::len).sum::<usize>()
    }

    /// The fronts let only well-formed properties in.
    pub fn decoded_properties(&self) -> Properties {
        Properties::decode(self.properties.clone()).unwrap_or_default()
    }
}
