//! What the broker notes about a message: where it has died, whether it has been delayed, and what its consumers
//! have added.

use bytes::Bytes;
use warren_format::{convert, message};
use warren_ids::{ExchangeName, QueueName};

use crate::Content;

/// Something that has happened to a message, and that its consumers are told.
#[derive(Clone, Debug, PartialEq)]
pub enum Annotation {
    /// An exchange has held it back for this many milliseconds.
    Delayed(u64),
    FirstDeath(DeathSite),
    /// Consumers are shown the whole [`History`] with it.
    LastDeath(DeathSite),
    /// The message annotations that AMQP 1.0 consumers have added, as one encoded map.
    Modified(Bytes),
}

/// Where and why a message has died.
#[derive(Clone, Debug, PartialEq)]
pub struct DeathSite {
    pub queue: QueueName,
    pub reason: DeathReason,
    /// The exchange through which it had come.
    pub exchange: ExchangeName,
}

/// Why a queue has turned a message out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeathReason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

/// Every place where a message has died. It is kept beside the headers, because `x-death` from a client means nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    deaths: Vec<Death>,
    /// How often the message has doubled since it was last rejected.
    pub doublings: u32,
}

/// The deaths of a message in one queue, for one reason. The details are those of the first.
#[derive(Clone, Debug, PartialEq)]
pub struct Death {
    pub queue: QueueName,
    pub reason: DeathReason,
    pub count: u64,
    pub time_s: u64,
    pub exchange: ExchangeName,
    pub routing_keys: Vec<Bytes>,
    pub original_expiration: Option<Bytes>,
    /// Somebody has moved the message since.
    pub redriven: bool,
}

convert! {
    enum Annotation as message::Annotation { Delayed(ms), FirstDeath(site), LastDeath(site), Modified(map) }
    struct DeathSite as message::DeathSite { queue, reason, exchange }
    enum DeathReason as message::Reason { Rejected, Expired, MaxLength, DeliveryLimit }
    struct History as message::History { deaths, doublings }
    struct Death as message::Death {
        queue, reason, count, time_s, exchange, routing_keys, original_expiration, redriven,
    }
}

impl DeathReason {
    /// What consumers are told, in RabbitMQ's words.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit].into_iter().find(|one| one.name() == name)
    }
}

impl Annotation {
    /// What the names and numbers of one annotation or death take, beside its text.
    const OVERHEAD_BYTES: usize = 128;

    /// Roughly what it adds to the message when that is delivered.
    pub(crate) fn size(&self, content: &Content) -> usize {
        let of_site = |site: &DeathSite| Self::OVERHEAD_BYTES + site.queue.len() + site.exchange.len();
        let of_death = |death: &Death| {
            let keys: usize = death.routing_keys.iter().map(Bytes::len).sum();
            Self::OVERHEAD_BYTES + death.queue.len() + death.exchange.len() + keys
        };
        match self {
            Self::Delayed(_) => Self::OVERHEAD_BYTES,
            Self::Modified(map) => Self::OVERHEAD_BYTES + map.len(),
            Self::FirstDeath(site) => of_site(site),
            Self::LastDeath(site) => {
                of_site(site) + content.history.iter().flat_map(|history| &history.deaths).map(of_death).sum::<usize>()
            }
        }
    }
}

impl History {
    /// The most deaths that are kept. The oldest give way.
    pub const MAX_DEATHS: usize = 100;

    /// The latest death comes first.
    pub fn of(deaths: Vec<Death>) -> Self {
        Self { deaths, doublings: 0 }
    }

    /// The latest first.
    pub fn deaths(&self) -> &[Death] {
        &self.deaths
    }

    pub(crate) fn record(&mut self, death: Death) {
        if death.reason == DeathReason::Rejected {
            self.doublings = 0;
        }
        let earlier = self.deaths.iter().position(|other| other.queue == death.queue && other.reason == death.reason);
        let mut death = match earlier {
            Some(index) => self.deaths.remove(index),
            None => death,
        };
        death.count += 1;
        death.redriven = false;
        self.deaths.insert(0, death);
        self.deaths.truncate(Self::MAX_DEATHS);
    }

    /// Notes that somebody has moved the message, so its earlier deaths are no sign of a loop.
    pub fn mark_redriven(&mut self) {
        self.doublings = 0;
        for death in &mut self.deaths {
            death.redriven = true;
        }
    }

    /// The deaths since the message was last rejected or redriven. A loop among those would never end.
    pub fn unattended(&self) -> impl Iterator<Item = &Death> {
        self.deaths.iter().take_while(|death| death.reason != DeathReason::Rejected && !death.redriven)
    }
}
