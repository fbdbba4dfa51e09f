//! tokio as openraft's runtime, but with randomness that a simulation can seed, and longer limits on calls.

use std::cell::RefCell;
use std::time::Duration;

use openraft::{AsyncRuntime, TokioRuntime};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

thread_local! {
    static RNG: RefCell<StdRng> = RefCell::new(StdRng::from_rng(&mut rand::rng()));
}

/// Makes every random choice of the nodes on this thread follow from `seed`.
pub fn seed_thread(seed: u64) {
    RNG.set(StdRng::seed_from_u64(seed));
}

/// Returns a random number, which [`seed_thread`] makes repeatable.
pub fn random() -> u64 {
    RNG.with_borrow_mut(|rng| rng.random())
}

/// openraft gives up on a heartbeat after one heartbeat interval, and on a vote after one election timeout. A distant
/// node or a slow disk would then never answer in time, unless failovers were made slow too. So its limits are
/// stretched to this, and each call sets its own in [`crate::peer`].
const LEAST_CALL_LIMIT: Duration = Duration::from_secs(10);

/// openraft's tokio runtime, with seedable randomness and longer limits on calls.
#[derive(Debug)]
pub(crate) struct Runtime(TokioRuntime);

impl AsyncRuntime for Runtime {
    type JoinError = tokio::task::JoinError;
    type JoinHandle<T: openraft::OptionalSend + 'static> = tokio::task::JoinHandle<T>;
    type Sleep = tokio::time::Sleep;
    type Instant = openraft::TokioInstant;
    type TimeoutError = tokio::time::error::Elapsed;
    type Timeout<R, T: Future<Output = R> + openraft::OptionalSend> = tokio::time::Timeout<T>;
    type ThreadLocalRng = StdRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: openraft::OptionalSend + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn thread_rng() -> StdRng {
        StdRng::seed_from_u64(random())
    }

    fn spawn<T: Future<Output: Send + 'static> + Send + 'static>(future: T) -> Self::JoinHandle<T::Output> {
        tokio::spawn(future)
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        TokioRuntime::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(duration: Duration, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout(duration.max(LEAST_CALL_LIMIT), future)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: Self::Instant, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout_at(deadline, future)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        error.is_panic()
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
