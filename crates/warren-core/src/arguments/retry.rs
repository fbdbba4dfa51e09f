//! How long a message that has come back waits before it is delivered again.

use warren_format::{convert, state};

/// Why a message comes back to its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Return {
    /// It was rejected, or its channel has ended.
    Failed,
    /// Anything else that requeues it.
    Returned,
}

/// A queue's backoff.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retry {
    /// After a `basic.reject`, or the end of the channel.
    pub after_failure: bool,
    /// After anything else that requeues.
    pub after_return: bool,
    pub min_ms: u64,
    pub max_ms: u64,
    /// Without one, the wait grows in even steps.
    pub multiplier: Option<f64>,
}

convert! {
    struct Retry as state::Retry { after_failure, after_return, min_ms, max_ms, multiplier }
}

impl Retry {
    pub fn delay_ms(self, cause: Return, deliveries: u32) -> u64 {
        let applies = match cause {
            Return::Failed => self.after_failure,
            Return::Returned => self.after_return,
        };
        let factor = self.multiplier.map_or(deliveries.into(), |base| power(base, deliveries.saturating_sub(1)));
        if applies { self.max_ms.min((self.min_ms as f64 * factor) as u64) } else { 0 }
    }
}

/// `powi` may round differently from one platform to the next, and a product may not.
fn power(base: f64, exponent: u32) -> f64 {
    (0..u32::BITS).rev().fold(1.0, |result, bit| result * result * if exponent >> bit & 1 == 1 { base } else { 1.0 })
}
