//! The history of depths and totals, which each node keeps of its own replicas, in memory and outside the log.
//!
//! | Module | Job |
//! | --- | --- |
//! | `counts`, `range` | What a sample holds, what is asked for, and the answer |
//! | `series` | One object's samples, packed |
//! | `store` | All series of one replica, and what gives way when memory is short |
//! | `sampler` | The task that takes the samples |
//! | `reading` | Answering from this node's replica, or from one with a longer history |

mod counts;
mod range;
mod reading;
mod sampler;
mod series;
mod store;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use counts::{Counts, Sample};
pub use range::{History, HistoryRange};
pub use sampler::record;

pub(crate) use range::Times;
pub(crate) use reading::{HistoryQuery, Subject};
pub(crate) use store::{Key, Store};

/// The time between samples, unless there are so many objects that taking them is slower.
pub const INTERVAL: Duration = Duration::from_secs(5);
/// How long every sample is kept.
pub const DETAIL: Duration = Duration::from_hours(1);
/// The time between the samples that are kept for longer.
pub const COARSE_INTERVAL: Duration = Duration::from_mins(5);
/// How long those are kept.
pub const SPAN: Duration = Duration::from_hours(24);
/// The same two for connections and channels, of which there may be very many.
pub const CLIENT_DETAIL: Duration = Duration::from_mins(10);
pub const CLIENT_SPAN: Duration = Duration::from_hours(1);

/// The most that a range's age may be, divided by its increment.
pub const MOST_STEPS: u64 = 1000;
/// The most samples that one call returns, over all of its objects.
pub const MOST_SAMPLES: usize = 100_000;

pub(crate) const fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
