//! Checking a message as a client gave it, and reading from it what the machine needs.

use bytes::Bytes;
use warren_core::command::Publish;
use warren_core::error::{Cause, Problem};
use warren_core::message::{Content, Format, Properties, Value, amqp10};
use warren_core::spec::{REPLY_TO, ReplyAddress};
use warren_core::{Error, ErrorKind, ExchangeName, QueueName, limits};

use crate::Session;
use crate::exported::Exported;

const DELAY_HEADER: &str = "x-deliver-after";

/// A message on its way in.
pub struct Incoming {
    pub exchange: ExchangeName,
    pub routing_key: Bytes,
    pub properties: Properties,
    /// The properties as they came. They are stored as these bytes, unless one of them has to change.
    pub encoded_properties: Bytes,
    pub body: Bytes,
    pub mandatory: bool,
}

fn invalid(text: String) -> Error {
    ErrorKind::Invalid.because(text)
}

fn ttl_ms(expiration: &[u8]) -> Result<u64, Error> {
    let text = String::from_utf8_lossy(expiration);
    let problem = match text.parse::<i128>() {
        Ok(value) if value < 0 => Problem::TooSmall { value, min: 0 },
        Ok(value) if value > i128::from(limits::DURATION_MS) => {
            Problem::TooLarge { value, max: limits::DURATION_MS as i64 }
        }
        Ok(value) => return Ok(value as u64),
        Err(_) => Problem::NotDigits,
    };
    Err(Cause::InvalidExpiration { text: text.into_owned(), problem }.into())
}

/// The routing keys in the `CC` and `BCC` headers.
fn other_keys(properties: &Properties) -> Result<Vec<Bytes>, Error> {
    let mut keys = Vec::new();
    for header in ["CC", "BCC"] {
        match properties.headers.as_ref().and_then(|headers| headers.get(header)) {
            None => {}
            Some(Value::Array(items)) => {
                keys.extend(
                    items.iter().filter(|item| matches!(item, Value::String(_))).filter_map(Value::as_bytes).cloned(),
                );
            }
            Some(other) => return Err(Cause::RoutingKeysNotList { header, value: other.clone() }.into()),
        }
    }
    if keys.len() > limits::OTHER_ROUTING_KEYS {
        return Err(invalid(format!("invalid message: more than {} keys in CC and BCC", limits::OTHER_ROUTING_KEYS)));
    }
    Ok(keys)
}

impl Session {
    /// Checks the size of a body, which a front may know before it has the body.
    pub fn check_size(&self, bytes: u64) -> Result<(), Error> {
        let max = self.broker().max_message_bytes();
        if bytes > max {
            return Err(invalid(format!("message size {bytes} is larger than configured max size {max}")));
        }
        Ok(())
    }

    /// Checks a message, and reads from its properties what the machine needs.
    ///
    /// `replies` is the address of the channel's direct reply consumer, if it has one.
    pub fn prepare(&mut self, message: Incoming, replies: Option<ReplyAddress>) -> Result<Publish, Error> {
        let Incoming { exchange, routing_key, mut properties, encoded_properties, body, mandatory } = message;
        self.check_size(body.len() as u64)?;
        if let Some(claimed) = &properties.user_id {
            self.check_user_id(claimed)?;
        }
        let ttl_ms = properties.expiration.as_deref().map(ttl_ms).transpose()?;
        let persistent = properties.delivery_mode == Some(Properties::PERSISTENT);
        let priority = properties.priority.unwrap_or(0);
        if let Some(queue) = self.login().link.as_ref().and_then(|link| link.verbatim_into.clone()) {
            let mut content =
                Content { exchange, routing_key, properties: encoded_properties, body, ..Content::default() };
            content.adopt_deaths(&properties.headers.unwrap_or_default());
            let queue = Some(queue);
            return Ok(Publish { content, mandatory, persistent, priority, ttl_ms, queue, ..Publish::default() });
        }
        let other_keys = other_keys(&properties)?;
        let mut changed = false;
        let mut delay_ms = 0;
        if let Some(headers) = &mut properties.headers
            && let Some(delay) = headers.get(DELAY_HEADER)
        {
            delay_ms = warren_core::delay_ms(DELAY_HEADER, delay)?;
            headers.remove(DELAY_HEADER);
            properties.headers.take_if(|headers| headers.0.is_empty());
            changed = true;
        }
        if let Some(headers) = properties.headers.as_mut().filter(|headers| headers.get("BCC").is_some()) {
            headers.remove("BCC");
            changed = true;
        }
        if let Some(reply_to) = properties.reply_to.as_mut().filter(|reply_to| **reply_to == REPLY_TO) {
            let address = replies.ok_or_else(|| ErrorKind::Conflict.because("fast reply consumer does not exist"))?;
            *reply_to = address.to_string().into();
            changed = true;
        }
        let properties = if changed { properties.encode() } else { encoded_properties };
        let content = Content { exchange, routing_key, properties, body, other_keys, ..Content::default() };
        Ok(Publish { content, mandatory, persistent, priority, ttl_ms, delay_ms, ..Publish::default() })
    }

    /// The same for a message of AMQP 1.0, whose bytes never change. An error in routing it is only its own.
    pub fn prepare_amqp10(
        &mut self,
        exchange: ExchangeName,
        routing_key: Bytes,
        message: amqp10::Message,
    ) -> Result<Publish, Error> {
        let amqp10::Message { properties, body, copies: other_keys, .. } = message;
        self.check_size(body.len() as u64)?;
        if let Some(claimed) = &message.user_id {
            self.check_user_id(claimed).map_err(|error| ErrorKind::AccessRefused.because(error.to_string()))?;
        }
        if other_keys.len() > limits::OTHER_ROUTING_KEYS {
            return Err(invalid(format!("invalid message: more than {} keys in x-cc", limits::OTHER_ROUTING_KEYS)));
        }
        let delay_ms = message.delay.map_or(Ok(0), |delay| warren_core::delay_ms(DELAY_HEADER, &delay))?;
        let format = Format::Amqp10;
        Ok(Publish {
            content: Content { format, exchange, routing_key, properties, body, other_keys, ..Content::default() },
            persistent: message.durable,
            priority: message.priority.unwrap_or(0),
            ttl_ms: message.ttl_ms.map(u64::from),
            delay_ms,
            rejectable: true,
            ..Publish::default()
        })
    }

    /// The same for a message that was exported, and is to enter a queue just as it was.
    pub(crate) fn prepare_exported(&mut self, message: Exported, queue: QueueName) -> Result<Publish, Error> {
        let Exported { content, persistent, priority, expiration, user_id, due_at_ms } = message;
        self.check_size(content.body.len() as u64)?;
        if let Some(claimed) = &user_id {
            self.check_user_id(claimed)?;
        }
        let ttl_ms = expiration.as_deref().map(ttl_ms).transpose()?;
        let delay_ms = due_at_ms.unwrap_or(0).saturating_sub(self.broker().now_ms());
        if delay_ms > limits::DURATION_MS {
            return Err(invalid(format!("due_at: is more than {} milliseconds from now", limits::DURATION_MS)));
        }
        Ok(Publish { content, persistent, priority, ttl_ms, delay_ms, queue: Some(queue), ..Publish::default() })
    }

    fn check_user_id(&mut self, claimed: &[u8]) -> Result<(), Error> {
        let permissions = self.current_permissions();
        let user = permissions.user();
        if claimed == user.as_bytes() || permissions.may_impersonate() {
            return Ok(());
        }
        let claimed = String::from_utf8_lossy(claimed);
        Err(invalid(format!("user_id property set to '{claimed}' but authenticated user was '{user}'")))
    }
}
