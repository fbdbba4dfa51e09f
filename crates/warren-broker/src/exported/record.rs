//! One line of an export: its fields, and how they come from a message and become one again.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_core::browse::Browsed;
use warren_core::limits;
use warren_core::message::{self, Annotation, Content, DeathReason, DeathSite, Format, History, amqp10};

use super::values::{Base64, Headers, Short, ShortName, as_text, is_readable};
use super::{Exported, VERSION};

/// A message. A misspelt field is refused, since it would otherwise be lost.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Record {
    version: u64,

    // These say where the message was, and a load ignores them.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    enqueued_at: u64,
    deliveries: u64,

    #[serde(skip_serializing_if = "Option::is_none")]
    due_at: Option<u64>,
    exchange: ShortName,
    routing_key: Short,
    /// The other keys that consumers are shown. Those from `BCC` are a secret of the publisher's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cc: Vec<Short>,
    /// It is left out if the properties say the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    persistent: Option<bool>,

    // A message has at most one of these three.
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<Properties>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoded_properties: Option<Base64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    amqp10_sections: Option<Base64>,
    /// What a 0-9-1 consumer would see of `amqp10_sections`, for people to read. A load ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    shown_as: Option<Properties>,

    #[serde(skip_serializing_if = "Vec::is_empty")]
    deaths: Vec<Death>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    annotations: Vec<Note>,

    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<Base64>,
}

/// Declares the properties of AMQP 0-9-1, with each field's name in a record and in a message.
macro_rules! properties {
    (short: $($short:ident as $name:literal),*; plain: $($plain:ident: $type:ty),*) => {
        #[derive(Default, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        struct Properties {
            $(#[serde(rename = $name, skip_serializing_if = "Option::is_none")] $short: Option<Short>,)*
            $(#[serde(skip_serializing_if = "Option::is_none")] $plain: Option<$type>,)*
            #[serde(skip_serializing_if = "Option::is_none")]
            headers: Option<Headers>,
        }

        impl Properties {
            /// `None` if JSON cannot hold them exactly.
            fn of(message::Properties { $($short,)* $($plain,)* headers }: message::Properties) -> Option<Self> {
                let is_exact = headers.as_ref().is_none_or(is_readable);
                is_exact.then(|| Self { $($short: $short.map(Short),)* $($plain,)* headers: headers.map(Headers) })
            }

            fn encode(self) -> Bytes {
                let Self { $($short,)* $($plain,)* headers } = self;
                let headers = headers.map(|headers| headers.0);
                message::Properties { $($short: $short.map(|short| short.0),)* $($plain,)* headers }.encode()
            }
        }
    };
}

properties! {
    short: content_type as "content_type", content_encoding as "content_encoding", message_id as "message_id",
        correlation_id as "correlation_id", reply_to as "reply_to", expiration as "expiration", kind as "type",
        user_id as "user_id", app_id as "app_id", cluster_id as "cluster_id";
    plain: delivery_mode: u8, priority: u8, timestamp: u64
}

/// The deaths in one queue for one reason, as in an entry of `x-death`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Death {
    queue: ShortName,
    reason: Reason,
    count: u64,
    time: u64,
    exchange: ShortName,
    routing_keys: Vec<Short>,
    #[serde(skip_serializing_if = "Option::is_none")]
    original_expiration: Option<Short>,
}

/// An [`Annotation`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Note {
    DelayedMs(u64),
    FirstDeath(Site),
    LastDeath(Site),
    Modified(Base64),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Site {
    queue: ShortName,
    reason: Reason,
    exchange: ShortName,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Reason(DeathReason);

impl From<Reason> for String {
    fn from(Reason(reason): Reason) -> Self {
        reason.name().into()
    }
}

impl TryFrom<String> for Reason {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        DeathReason::named(&name).map(Self).ok_or("it is not one of rejected, expired, maxlen and delivery_limit")
    }
}

fn name_of(name: &str) -> ShortName {
    ShortName(name.into())
}

impl Death {
    fn of(death: &message::Death) -> Self {
        Self {
            queue: name_of(&death.queue),
            reason: Reason(death.reason),
            count: death.count,
            time: death.time_s,
            exchange: name_of(&death.exchange),
            routing_keys: death.routing_keys.iter().cloned().map(Short).collect(),
            original_expiration: death.original_expiration.clone().map(Short),
        }
    }

    /// As after a redrive, it is no sign of a loop.
    fn into_death(self) -> message::Death {
        message::Death {
            queue: self.queue.0.into(),
            reason: self.reason.0,
            // Consumers get it as a signed number, and the next death adds to it.
            count: self.count.min(i64::MAX.unsigned_abs()),
            time_s: self.time,
            exchange: self.exchange.0.into(),
            routing_keys: self.routing_keys.into_iter().map(|key| key.0).collect(),
            original_expiration: self.original_expiration.map(|text| text.0),
            redriven: true,
        }
    }
}

impl Site {
    fn of(DeathSite { queue, reason, exchange }: &DeathSite) -> Self {
        Self { queue: name_of(queue), reason: Reason(*reason), exchange: name_of(exchange) }
    }

    fn into_site(self) -> DeathSite {
        DeathSite { queue: self.queue.0.into(), reason: self.reason.0, exchange: self.exchange.0.into() }
    }
}

impl Note {
    fn of(annotation: &Annotation) -> Self {
        match annotation {
            Annotation::Delayed(ms) => Self::DelayedMs(*ms),
            Annotation::FirstDeath(site) => Self::FirstDeath(Site::of(site)),
            Annotation::LastDeath(site) => Self::LastDeath(Site::of(site)),
            Annotation::Modified(map) => Self::Modified(Base64(map.clone())),
        }
    }

    fn add_to(self, content: &mut Content) -> Result<(), String> {
        match self {
            Self::DelayedMs(ms) if ms > limits::DURATION_MS => {
                return Err(format!("annotations: delayed_ms may be at most {}", limits::DURATION_MS));
            }
            Self::DelayedMs(ms) => content.annotate(Annotation::Delayed(ms)),
            Self::FirstDeath(site) => content.annotate(Annotation::FirstDeath(site.into_site())),
            Self::LastDeath(site) => content.annotate(Annotation::LastDeath(site.into_site())),
            Self::Modified(Base64(map)) => {
                content.merge_annotations(&map);
                if !matches!(content.annotations.last(), Some(Annotation::Modified(_))) {
                    return Err(
                        "annotations: modified is not an AMQP 1.0 map of annotations that fits the message".into()
                    );
                }
            }
        }
        Ok(())
    }
}

impl Record {
    /// One of each kind.
    const MOST_ANNOTATIONS: usize = 4;

    pub fn of(message: &Browsed) -> Self {
        let content = &*message.content;
        let seen = content.amqp091_properties();
        let says_persistent = seen.delivery_mode == Some(message::Properties::PERSISTENT);
        let body = as_text(&content.body).map(str::to_owned);
        let mut record = Self {
            version: VERSION,
            id: Some(message.id.to_string()),
            offset: message.offset,
            enqueued_at: message.enqueued_at_ms,
            deliveries: message.deliveries(),
            due_at: message.due_at_ms(),
            exchange: name_of(&content.exchange),
            routing_key: Short(content.routing_key.clone()),
            cc: content.visible_routing_keys(&seen).into_iter().skip(1).map(Short).collect(),
            persistent: (message.persistent != says_persistent).then_some(message.persistent),
            deaths: content.history.iter().flat_map(|history| history.deaths()).map(Death::of).collect(),
            annotations: content.annotations.iter().map(Note::of).collect(),
            body_base64: body.is_none().then(|| Base64(content.body.clone())),
            body,
            ..Self::default()
        };
        let encoded = Base64(content.properties.clone());
        match content.format {
            Format::Amqp091 => {
                let decoded = message::Properties::decode(content.properties.clone()).ok();
                record.properties = decoded.filter(|decoded| decoded.encode() == encoded.0).and_then(Properties::of);
                record.encoded_properties = record.properties.is_none().then_some(encoded);
            }
            Format::Amqp10 => {
                record.amqp10_sections = Some(encoded);
                record.shown_as = Properties::of(seen);
            }
        }
        record
    }

    /// Checks all that a front would check of a message from a client, and all that the broker has added to it.
    pub fn into_message(self) -> Result<Exported, String> {
        let at_most = |field: &str, count: usize, most: usize| {
            if count > most { Err(format!("{field}: may have at most {most} items")) } else { Ok(()) }
        };
        at_most("cc", self.cc.len(), limits::OTHER_ROUTING_KEYS)?;
        at_most("deaths", self.deaths.len(), History::MAX_DEATHS)?;
        at_most("annotations", self.annotations.len(), Self::MOST_ANNOTATIONS)?;
        for death in &self.deaths {
            at_most("deaths: routing_keys", death.routing_keys.len(), 1 + limits::OTHER_ROUTING_KEYS)?;
        }
        let death_key_bytes: usize =
            self.deaths.iter().flat_map(|death| &death.routing_keys).map(|key| 1 + key.0.len()).sum();
        let body = match (self.body, self.body_base64) {
            (Some(text), None) => text.into(),
            (None, Some(Base64(bytes))) => bytes,
            _ => return Err("it must have either body or body_base64".into()),
        };
        let mut content = Content {
            exchange: self.exchange.0.into(),
            routing_key: self.routing_key.0,
            other_keys: self.cc.into_iter().map(|key| key.0).collect(),
            body,
            ..Content::default()
        };
        let user_id = match (self.properties, self.encoded_properties, self.amqp10_sections) {
            (plain, None, None) => set_properties(&mut content, plain.unwrap_or_default().encode())?,
            (None, Some(Base64(encoded)), None) => set_properties(&mut content, encoded)?,
            (None, None, Some(Base64(sections))) => set_sections(&mut content, &sections)?,
            _ => return Err("it may have only one of properties, encoded_properties and amqp10_sections".into()),
        };
        if !self.deaths.is_empty() {
            content.history = Some(Box::new(History::of(self.deaths.into_iter().map(Death::into_death).collect())));
        }
        for note in self.annotations {
            note.add_to(&mut content)?;
        }

        let seen = content.amqp091_properties();
        let size = seen.encode().len();
        if size > limits::PROPERTIES_BYTES {
            return Err(format!("its properties take {size} bytes, and may take at most {}", limits::PROPERTIES_BYTES));
        }
        // Deaths that the properties do not show would count against no limit and no quota.
        if death_key_bytes > size {
            return Err("deaths: they need last_death among the annotations, or else their x-death header".into());
        }
        Ok(Exported {
            content,
            persistent: self.persistent.unwrap_or(seen.delivery_mode == Some(message::Properties::PERSISTENT)),
            priority: seen.priority.unwrap_or(0),
            expiration: seen.expiration,
            user_id,
            due_at_ms: self.due_at,
        })
    }
}

/// Makes it a message of AMQP 0-9-1. Returns the user that it claims to be from.
fn set_properties(content: &mut Content, encoded: Bytes) -> Result<Option<Bytes>, String> {
    let decoded = message::Properties::decode(encoded.clone()).map_err(|problem| format!("properties: {problem}"))?;
    content.properties = encoded;
    Ok(decoded.user_id)
}

/// The same for AMQP 1.0.
fn set_sections(content: &mut Content, sections: &[u8]) -> Result<Option<Bytes>, String> {
    let message = amqp10::Message::from_stored(sections, &content.body)
        .map_err(|problem| format!("amqp10_sections: {problem}"))?;
    content.format = Format::Amqp10;
    content.properties = message.properties;
    content.body = message.body;
    Ok(message.user_id)
}
