//! Checking a message that a client has sent, and cutting it into what is stored.

use bytes::Bytes;

use super::read::{Decoder, Encoded};
use super::sections::{Header, Leading, PropertyFields, Section, Trailing, take_data_head};
use super::{Malformed, Value, amqp091_properties, annotation};
use crate::wire::SHORT_MAX;

const TOO_LARGE: Malformed =
    Malformed("a message has more than 120 KiB beside its body, as sent or as AMQP 0-9-1 properties");

/// A message that has been checked, and what a front needs to know of it. Usually it shares the payload's memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// For [`Content::properties`](crate::Content::properties).
    pub properties: Bytes,
    /// For [`Content::body`](crate::Content::body).
    pub body: Bytes,
    /// Whether it has a body section, as the specification demands. Management requests may come without.
    pub has_body: bool,
    /// The routing keys in `x-cc`, each of at most 255 bytes.
    pub copies: Vec<Bytes>,
    pub durable: bool,
    pub priority: Option<u8>,
    pub ttl_ms: Option<u32>,
    /// `x-deliver-after`, as an annotation or an application property. Exchanges find `x-delay` by themselves.
    pub delay: Option<crate::Value>,
    pub user_id: Option<Bytes>,
    pub to: Option<Bytes>,
    pub subject: Option<Bytes>,
    pub reply_to: Option<Bytes>,
    pub message_id: Option<Value>,
}

impl Message {
    /// The limit on all but the body, as sent and also once it is converted. A 0-9-1 consumer gets its properties in
    /// one frame of 128 KiB, which must have room for the record of a few deaths too.
    pub const MAX_PROPERTIES_BYTES: usize = 120 * 1024;

    /// Properties up to this size need no trial conversion. At worst, one byte of them becomes about ten.
    const SMALL_PROPERTIES_BYTES: usize = Self::MAX_PROPERTIES_BYTES / 16;

    /// Checks all that the conversions rely on. The inside of the body and of the delivery annotations is not read.
    pub fn parse(payload: Bytes) -> Result<Self, Malformed> {
        if payload.is_empty() {
            return Err(Malformed("a message has no sections"));
        }
        let leading = Leading::find(&payload)?;
        let trailing = Trailing::find(leading.rest)?;
        let body_bytes = if trailing.data_sections == 0 { trailing.body.len() } else { trailing.data_bytes };
        let properties_bytes = payload.len() - body_bytes - leading.delivery_annotations.len();
        if properties_bytes > Self::MAX_PROPERTIES_BYTES {
            return Err(TOO_LARGE);
        }
        let footer = Section::Footer.take(&mut &*trailing.footer)?.unwrap_or_default();
        let mut decoder = Decoder::for_part(&payload, properties_bytes);
        for section in [leading.header, leading.annotations, leading.properties, leading.application_properties, footer]
        {
            decoder.check_items(section)?;
        }
        check_keys(&leading)?;

        let (properties, body) = cut_out_body(&payload, &leading, &trailing);
        if properties.len() > Self::SMALL_PROPERTIES_BYTES
            && amqp091_properties(&properties, &body).encode().len() > Self::MAX_PROPERTIES_BYTES
        {
            return Err(TOO_LARGE);
        }

        let Header { durable, priority, ttl_ms } = Header::read(leading.header)?;
        let fields = PropertyFields::read(leading.properties);
        let decode = |value| Decoder::for_part(&payload, properties_bytes).decode(value);
        let text = |field: Encoded| field.as_text().map(|text| payload.slice_ref(text));
        let copies = leading.annotations.get(annotation::COPIES).map(decode).transpose()?;
        let delay = [leading.annotations, leading.application_properties]
            .into_iter()
            .find_map(|section| section.get(annotation::DELIVER_AFTER));
        Ok(Self {
            properties,
            body,
            has_body: !trailing.body.is_empty(),
            copies: copies.as_ref().map_or(Ok(Vec::new()), routing_keys)?,
            durable,
            priority,
            ttl_ms,
            // What has no field is no duration either, and is refused as a null is.
            delay: delay.map(decode).transpose()?.map(|delay| delay.to_header().unwrap_or(crate::Value::Void)),
            user_id: user_id(fields.user_id)?.map(|user| payload.slice_ref(user)),
            to: text(fields.to),
            subject: text(fields.subject),
            reply_to: text(fields.reply_to),
            message_id: Some(fields.message_id).filter(|id| !id.is_null()).map(decode).transpose()?,
        })
    }

    /// Puts a message together again from the two parts that are stored, and checks it as one that a client has sent.
    pub fn from_stored(properties: &[u8], mut body: &[u8]) -> Result<Self, Malformed> {
        const WRONG_LENGTH: Malformed = Malformed("the body does not have the length that the data sections give");
        // That is what is stored of a message that had only delivery annotations.
        if properties.is_empty() && body.is_empty() {
            return Ok(Self::default());
        }
        let mut rest = Leading::find(properties)?.rest;
        let mut payload = Vec::with_capacity(properties.len() + body.len());
        payload.extend_from_slice(&properties[..properties.len() - rest.len()]);
        let mut has_data = false;
        while let Some((head, length)) = take_data_head(&mut rest) {
            has_data = true;
            payload.extend_from_slice(head);
            payload.extend_from_slice(body.split_off(..length).ok_or(WRONG_LENGTH)?);
        }
        if has_data && !body.is_empty() {
            return Err(WRONG_LENGTH);
        }
        payload.extend_from_slice(body);
        payload.extend_from_slice(rest);
        Self::parse(payload.into())
    }

    /// Decodes the body, if that is an `amqp-value` section.
    pub fn value(&self) -> Result<Option<Value>, Malformed> {
        if take_data_head(&mut Leading::find(&self.properties)?.rest).is_some() {
            return Ok(None);
        }
        Section::Value.take(&mut &self.body[..])?.map(|value| Decoder::new(&self.body).decode(value)).transpose()
    }
}

fn check_keys(leading: &Leading) -> Result<(), Malformed> {
    if !leading.annotations.entries().all(|(key, _)| key.as_text().is_some() || key.as_unsigned().is_some()) {
        return Err(Malformed("the key of a message annotation is neither a symbol nor a ulong"));
    }
    if !leading.application_properties.entries().all(|(key, _)| key.as_text().is_some()) {
        return Err(Malformed("the key of an application property is not a string"));
    }
    Ok(())
}

/// The user that the message claims to be from. A claim that could not be checked must not reach a consumer.
fn user_id(field: Encoded<'_>) -> Result<Option<&[u8]>, Malformed> {
    match field.as_bytes() {
        None if !field.is_null() => Err(Malformed("a message's user-id is not a binary")),
        user => Ok(user.filter(|user| !user.is_empty())),
    }
}

fn routing_keys(copies: &Value) -> Result<Vec<Bytes>, Malformed> {
    let short = |key: &Value| key.as_text().filter(|key| key.len() <= SHORT_MAX).cloned();
    let keys = copies.as_items().and_then(|keys| keys.iter().map(short).collect());
    keys.ok_or(Malformed("x-cc is not a list of strings of at most 255 bytes"))
}

/// Returns the properties and the body to store. Each is copied only if it is in several pieces.
fn cut_out_body(payload: &Bytes, leading: &Leading, trailing: &Trailing) -> (Bytes, Bytes) {
    let body_start = payload.len() - leading.rest.len();
    let mut sections = trailing.body;
    let mut joined_heads = Vec::new();
    let (heads, body) = match trailing.data_sections {
        0 => (&[][..], payload.slice_ref(sections)),
        1 => {
            let (head, data) = sections.split_at(sections.len() - trailing.data_bytes);
            (head, payload.slice_ref(data))
        }
        _ => {
            let mut body = Vec::with_capacity(trailing.data_bytes);
            while let Some((head, length)) = take_data_head(&mut sections) {
                joined_heads.extend_from_slice(head);
                body.extend_from_slice(sections.split_off(..length).unwrap_or_default());
            }
            (&joined_heads[..], body.into())
        }
    };
    let dropped = &leading.delivery_annotations;
    if dropped.is_empty() && trailing.data_sections <= 1 && trailing.footer.is_empty() {
        return (payload.slice(..body_start + heads.len()), body);
    }
    ([&payload[..dropped.start], &payload[dropped.end..body_start], heads, trailing.footer].concat().into(), body)
}
