//! What clients were told and what they did, and whether the promises held.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes};
use warren_core::MessageId;

/// The queues that are consumed. `DEAD` takes what the others reject, and what expires.
pub const LEFT: &str = "left";
pub const RIGHT: &str = "right";
pub const DEAD: &str = "dead";
/// Nobody consumes it, and its messages expire.
pub const EXPIRING: &str = "expiring";

/// Names a message: the channel that published it, and its place there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub channel: u64,
    pub sequence: u64,
}

impl Label {
    /// A body of so many bytes that starts with the label.
    pub fn body(self, bytes: usize) -> Bytes {
        let mut body = Vec::new();
        body.put_u64(self.channel);
        body.put_u64(self.sequence);
        body.resize(bytes, 0);
        body.into()
    }

    pub fn of(mut body: &[u8]) -> Self {
        Self { channel: body.get_u64(), sequence: body.get_u64() }
    }
}

/// A message in one of the queues that it was published to.
pub type Copy = (&'static str, Label);

#[derive(Default)]
struct Fate {
    message: Option<MessageId>,
    unmarked_deliveries: u32,
    acked: bool,
    rejected: bool,
    /// The most returns that a consumer has seen, and the fewest that one must see because of an operator.
    returns_seen: u32,
    returns_owed: u32,
}

#[derive(Default)]
pub struct Ledger {
    /// Each was published in one atomic step, and may or may not have been confirmed.
    sent: BTreeMap<Label, Vec<&'static str>>,
    pub confirmed: BTreeSet<Label>,
    fates: BTreeMap<Copy, Fate>,
    /// By the queue that they died in.
    dead: BTreeMap<Copy, Fate>,
    pub deliveries: u64,
    pub redeliveries: u64,
    /// The drains of AMQP 1.0 links that have ended.
    pub drains: u64,
    /// The messages that an operator has taken from their consumers.
    pub take_backs: u64,
    pub broken: Option<String>,
}

impl Ledger {
    pub fn break_promise(&mut self, how: String) {
        self.broken.get_or_insert(how);
    }

    pub fn sent(&mut self, label: Label, queues: Vec<&'static str>) {
        self.sent.insert(label, queues);
    }

    fn fate(&mut self, copy: Copy, dead: bool) -> &mut Fate {
        if dead { &mut self.dead } else { &mut self.fates }.entry(copy).or_default()
    }

    pub fn delivered(&mut self, copy: Copy, dead: bool, message: MessageId, returns: u32) {
        let redelivered = returns > 0;
        self.deliveries += 1;
        self.redeliveries += u64::from(redelivered);
        let fate = self.fate(copy, dead);
        fate.returns_seen = fate.returns_seen.max(returns);
        fate.unmarked_deliveries += u32::from(!redelivered);
        if *fate.message.get_or_insert(message) != message {
            self.break_promise(format!("{copy:?} was enqueued twice"));
        } else if fate.unmarked_deliveries > 1 {
            self.break_promise(format!("{copy:?} was delivered again without the mark"));
        }
    }

    /// The message, which had come back so often, must be delivered again, even if its consumer goes on to ack it.
    pub fn taken_back(&mut self, copy: Copy, returns: u32) {
        let fate = self.fate(copy, false);
        fate.returns_owed = fate.returns_owed.max(returns + 1);
    }

    pub fn settled(&mut self, copy: Copy, dead: bool, acked: bool) {
        let fate = self.fate(copy, dead);
        if acked { fate.acked = true } else { fate.rejected = true }
    }

    /// Whether a message has been seen to come out of a queue.
    pub fn has_arrived(&self, queue: &'static str, label: Label) -> bool {
        self.fates.contains_key(&(queue, label)) || self.dead.contains_key(&(queue, label))
    }

    /// To be called once every queue is empty.
    pub fn audit(&self) -> Result<(), String> {
        self.broken.clone().map_or(Ok(()), Err)?;
        for (label, queues) in &self.sent {
            let arrived = |queue: &&'static str| self.has_arrived(queue, *label);
            if self.confirmed.contains(label) && !queues.iter().all(arrived) {
                return Err(format!("{label:?} was confirmed for {queues:?}, and is lost"));
            }
            if queues.iter().any(arrived) && !queues.iter().all(arrived) {
                return Err(format!("{label:?} reached only some of {queues:?}"));
            }
        }
        let mut previous: Option<(Copy, MessageId)> = None;
        for (&copy, fate) in &self.fates {
            if !fate.acked && !self.dead.contains_key(&copy) {
                return Err(format!("{copy:?} was delivered, never acked, and is lost"));
            }
            if fate.returns_seen < fate.returns_owed {
                return Err(format!("{copy:?} was taken from its consumer, and is lost"));
            }
            let Some(message) = fate.message else { continue };
            if let Some((earlier, id)) = previous.replace((copy, message))
                && (earlier.0, earlier.1.channel) == (copy.0, copy.1.channel)
                && id > message
            {
                return Err(format!("{copy:?} was enqueued before {earlier:?}"));
            }
        }
        for (copy, fate) in &self.dead {
            if !fate.acked {
                return Err(format!("the dead letter of {copy:?} was never acked, and is lost"));
            }
            if copy.0 != EXPIRING && !self.fates.get(copy).is_some_and(|fate| fate.rejected) {
                return Err(format!("{copy:?} was dead-lettered, but never rejected"));
            }
        }
        Ok(())
    }
}
