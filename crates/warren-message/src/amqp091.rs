//! A message as an AMQP 0-9-1 client sees it: with its annotations as the headers that RabbitMQ would set.

use bytes::Bytes;

use crate::wire::SHORT_MAX;
use crate::{
    Annotation, Content, Death, DeathReason, DeathSite, Format, History, Properties, Table, Value, amqp10, in_place,
};

/// The header by which a publisher asks an exchange to delay a message.
pub const DELAY_HEADER: &str = "x-delay";

/// The header or message annotation that tells a stream's reader a message's offset. The consumer argument that says
/// where to start has the same name.
pub const STREAM_OFFSET: &str = "x-stream-offset";

impl Content {
    /// The properties, with the annotations among the headers.
    pub fn amqp091_properties(&self) -> Properties {
        let mut properties = match self.format {
            // The fronts let only well-formed properties in.
            Format::Amqp091 => Properties::decode(self.properties.clone()).unwrap_or_default(),
            Format::Amqp10 => amqp10::amqp091_properties(&self.properties, &self.body),
        };
        for annotation in &self.annotations {
            let headers = properties.headers.get_or_insert_default();
            match annotation {
                // Negative, as in RabbitMQ's plugin, so that the message is not delayed again when it is passed on.
                Annotation::Delayed(ms) => headers.set(DELAY_HEADER, Value::I64(-ms.cast_signed())),
                Annotation::FirstDeath(site) => set_death_site(headers, "first", site),
                Annotation::LastDeath(site) => {
                    set_death_site(headers, "last", site);
                    let deaths = self.history.iter().flat_map(|history| history.deaths());
                    headers.set("x-death", Value::Array(deaths.map(death_header).collect()));
                    properties.expiration = None;
                }
                Annotation::Modified(map) => amqp10::set_modified_headers(headers, map),
            }
        }
        properties
    }

    /// The properties as they go on the wire, with an `x-delivery-count` if one is given. Those of a message with
    /// nothing to add are the very bytes that came in.
    pub fn encoded_amqp091_properties(&self, delivery_count: Option<u32>) -> Bytes {
        if self.format == Format::Amqp091 && self.annotations.is_empty() && delivery_count.is_none() {
            return self.properties.clone();
        }
        let mut properties = self.amqp091_properties();
        if let Some(count) = delivery_count {
            properties.headers.get_or_insert_default().set("x-delivery-count", Value::I64(count.into()));
        }
        properties.encode()
    }

    /// The properties as they go on the wire to a stream's reader, with the message's offset in place of any that its
    /// publisher gave. A replay does this for every message, so the usual one is not decoded.
    pub fn encoded_amqp091_properties_at(&self, offset: u64) -> Bytes {
        let offset = Value::I64(offset.cast_signed());
        if self.format == Format::Amqp091
            && self.annotations.is_empty()
            && let Some(encoded) = in_place::with_header(&self.properties, STREAM_OFFSET, &offset)
        {
            return encoded;
        }
        let mut properties = self.amqp091_properties();
        properties.headers.get_or_insert_default().set(STREAM_OFFSET, offset);
        properties.encode()
    }

    /// Takes the deaths in the `x-death` header for the message's own history, so that one which has died in another
    /// broker can be redriven. An entry that is not as RabbitMQ writes it ends the history.
    pub fn adopt_deaths(&mut self, headers: &Table) {
        let Some(Value::Array(entries)) = headers.get("x-death") else { return };
        let deaths: Vec<Death> = entries.iter().take(History::MAX_DEATHS).map_while(death_in).collect();
        self.history = (!deaths.is_empty()).then(|| Box::new(History::of(deaths)));
    }

    /// The routing key and those in `CC`. The keys from `BCC` are hidden from consumers.
    pub fn visible_routing_keys(&self, properties: &Properties) -> Vec<Bytes> {
        let mut keys = vec![self.routing_key.clone()];
        if let Some(Value::Array(copies)) = properties.headers.as_ref().and_then(|headers| headers.get("CC")) {
            keys.extend(copies.iter().filter_map(Value::as_bytes).filter(|key| self.other_keys.contains(key)).cloned());
        }
        keys
    }
}

/// Reads one entry of `x-death`. Its names and keys must fit in the short strings in which a redrive delivers them.
fn death_in(entry: &Value) -> Option<Death> {
    let Value::Table(entry) = entry else { return None };
    let short = |value: &Value| value.as_bytes().filter(|bytes| bytes.len() <= SHORT_MAX).cloned();
    let name = |key| entry.get(key)?.as_str().filter(|name| name.len() <= SHORT_MAX);
    let Value::Array(keys) = entry.get("routing-keys")? else { return None };
    Some(Death {
        queue: name("queue")?.into(),
        reason: DeathReason::named(name("reason")?)?,
        count: entry.get("count").and_then(Value::as_integer).and_then(|count| count.try_into().ok()).unwrap_or(1),
        time_s: if let Some(Value::Timestamp(time_s)) = entry.get("time") { *time_s } else { 0 },
        exchange: name("exchange")?.into(),
        routing_keys: keys.iter().map(short).collect::<Option<_>>()?,
        original_expiration: entry.get("original-expiration").and_then(short),
        redriven: false,
    })
}

/// The names and values of the headers for the `first` or the `last` death.
pub(crate) fn death_site_headers<'a>(occasion: &str, site: &'a DeathSite) -> [(String, &'a str); 3] {
    [("reason", site.reason.name()), ("queue", site.queue.as_str()), ("exchange", site.exchange.as_str())]
        .map(|(part, text)| (format!("x-{occasion}-death-{part}"), text))
}

fn set_death_site(headers: &mut Table, occasion: &str, site: &DeathSite) {
    for (name, text) in death_site_headers(occasion, site) {
        headers.set(&name, text.into());
    }
}

pub(crate) fn death_header(death: &Death) -> Value {
    let always = [
        ("count", Value::I64(death.count.cast_signed())),
        ("reason", death.reason.name().into()),
        ("queue", death.queue.as_str().into()),
        ("time", Value::Timestamp(death.time_s)),
        ("exchange", death.exchange.as_str().into()),
        ("routing-keys", Value::Array(death.routing_keys.iter().cloned().map(Value::String).collect())),
    ];
    let expiration = death.original_expiration.clone().map(|text| ("original-expiration", Value::String(text)));
    Value::Table(always.into_iter().chain(expiration).collect())
}
