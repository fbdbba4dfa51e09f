//! When something counts as wrong. Each rule is a pure function of what was observed.
//!
//! A healthy cluster must have no finding, so a rule waits until its cause has lasted, and asks for signs that it still
//! does.

pub(crate) mod nodes;
pub(crate) mod queues;
#[cfg(test)]
mod tests;
pub(crate) mod workers;

use std::time::Duration;

/// How much of an object's history a rule is given.
pub const RECENT: Duration = Duration::from_mins(1);

/// A queue is growing fast if it gets so many messages a second,
pub const FLOOD_RATE: u64 = 20;
/// which is so many times what is consumed,
pub const FLOOD_FACTOR: u64 = 2;
/// and has for this long, which its oldest message has waited too.
pub const FLOOD_FOR: Duration = Duration::from_secs(10);
/// A publisher floods such a queue if it sends this percentage of its messages, or more.
pub const FLOOD_SHARE_PERCENT: u64 = 60;

/// A queue lacks consumers if its oldest message has waited this long, with no ack meanwhile, and it grew in the
/// [`RECENT`] time.
pub const NO_CONSUMERS_FOR: Duration = Duration::from_secs(20);
/// What comes this soon after the oldest message is one batch with it, and no growth.
pub const ONE_BATCH: Duration = Duration::from_secs(10);

/// Dead letters pile up from this many on,
pub const DEAD_LETTERS: u64 = 10;
/// once the oldest has waited this long.
pub const DEAD_LETTERS_FOR: Duration = Duration::from_secs(5);

/// A message loops if it has come back so often,
pub const LOOP_RETURNS: u32 = 10;
/// the last time within this.
pub const LOOP_WITHIN: Duration = Duration::from_secs(30);

/// A worker is outpaced if its peers have, on average, each acked so many messages since it last settled one.
pub const PEER_ACKS: u64 = 20;
/// It is then stuck after `doctor.stuck_after` divided by this,
pub const OUTPACED_DIVISOR: u32 = 10;
/// but no sooner than this, unless the setting itself is shorter.
pub const OUTPACED_AT_LEAST: Duration = Duration::from_secs(10);
/// A worker whose peers are busy and no quicker may have long jobs, and gets so many times `doctor.stuck_after`.
pub const LIKE_PEERS_FACTOR: u32 = 3;

/// An exchange is reported if so many publishes have found no queue in the [`RECENT`] time,
pub const UNROUTABLE_PUBLISHES: u64 = 5;
/// the last within this.
pub const UNROUTABLE_WITHIN: Duration = Duration::from_secs(30);

/// A connection is short-lived if it closes within this.
pub const SHORT_CONNECTION: Duration = Duration::from_secs(10);
/// A client churns if it has had so many of those, over all nodes,
pub const CHURN_CONNECTIONS: u64 = 60;
/// within this.
pub const CHURN_WITHIN: Duration = Duration::from_secs(30);

/// A disk is slow if the log's writes of the last 10 to 20 seconds have waited this long on average,
pub const SLOW_SYNC: Duration = Duration::from_millis(250);
/// and there were at least so many.
pub const SLOW_SYNC_WRITES: u64 = 5;
/// It hangs if one write has waited this long.
pub const HUNG_SYNC: Duration = Duration::from_secs(5);

/// A replica lags if it is behind by more entries than this.
pub const LAG_ENTRIES: u64 = 1000;
/// A lag, a missing replica or a missing leader is reported once it has been seen twice, this far apart.
pub const TROUBLE_FOR: Duration = Duration::from_secs(5);

/// A certificate is reported when it has this long left,
pub const CERTIFICATE_WARNING: Duration = Duration::from_hours(14 * 24);
/// and is critical from this on.
pub const CERTIFICATE_CRITICAL: Duration = Duration::from_hours(3 * 24);
