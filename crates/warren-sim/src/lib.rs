//! Whole clusters in one process: the real machine, proposer and openraft, on simulated time, network and disk.
//!
//! Everything follows from a seed, so `warren-sim --seed N` replays a failure.

mod attribution;
mod clients;
mod cluster;
mod credit;
mod dice;
mod disk;
#[cfg(test)]
mod failover_tests;
mod fences;
pub mod fuzz;
mod hazards;
mod incident;
mod key_ledger;
mod keyed;
mod ledger;
mod links;
#[cfg(test)]
mod message_tests;
mod neighbours;
mod network;
mod once;
mod operator;
mod platter;
mod replies;
mod scale;
mod scenario;
mod stale_reads;
mod stream_ledger;
mod streams;
mod upgrade;

use std::cell::Cell;
use std::panic;
use std::sync::Once;
use std::time::Duration;

use tokio::runtime::{Builder, RngSeed};

pub use keyed::WrongArgument;
pub use scale::Figure;
pub use scenario::Report;
pub use streams::StreamMistake;

/// In simulated time. A wait that has no limit of its own must fail its seed, and not hang it.
const LONGEST_RUN: Duration = Duration::from_secs(3600);

thread_local! {
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Runs on one thread, with a clock that jumps to the next timer whenever there is nothing to do.
/// `None` if any task has panicked, which tokio by itself would let pass.
fn run_seeded<T>(seed: u64, run: impl Future<Output = T>) -> Option<T> {
    static NOTICE_PANICS: Once = Once::new();
    NOTICE_PANICS.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICKED.set(true);
            report(info);
        }));
    });
    PANICKED.set(false);
    warren_raft::seed_thread(seed);
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()))
        .build();
    let runtime = runtime.expect("a runtime without I/O always builds");
    panic::catch_unwind(panic::AssertUnwindSafe(|| runtime.block_on(run))).ok().filter(|_| !PANICKED.get())
}

/// Runs one seed, of which one in three has data groups. The error says which promise was broken.
pub fn simulate(seed: u64) -> Result<Report, String> {
    simulate_with(seed, seed % 3 == 2)
}

/// Runs one seed, with data groups or without.
pub fn simulate_with(seed: u64, groups: bool) -> Result<Report, String> {
    // Heavy neighbours take several times as long to simulate, so only one seed in five has them.
    let features = scenario::Features { neighbours: seed % 10 < 2, groups };
    let run = async { tokio::time::timeout(LONGEST_RUN, scenario::run(features)).await };
    run_seeded(seed, async { run.await.unwrap_or_else(|_| Err("it waits for ever".into())) })
        .unwrap_or_else(|| Err("it panicked".into()))
        .map_err(|broken| format!("seed {seed}: {broken}"))
}

/// Runs only the keyed queues, on one calm node. With a wrong argument, it shows that a check can fail.
pub fn simulate_keys(seed: u64, wrong: Option<WrongArgument>) -> Result<(), String> {
    run_seeded(seed, scenario::run_keys(wrong)).unwrap_or_else(|| Err("it panicked".into()))
}

/// Runs only the streams and the queues beside them, on one calm node. With a mistake, it shows that a check can fail.
pub fn simulate_streams(seed: u64, mistake: Option<StreamMistake>) -> Result<(), String> {
    run_seeded(seed, scenario::run_streams(mistake)).unwrap_or_else(|| Err("it panicked".into()))
}

/// Runs only the check for stale reads, on three calm nodes. Without read barriers, it shows that the check can fail.
pub fn simulate_reads(seed: u64, skips_read_barriers: bool) -> Result<(), String> {
    run_seeded(seed, scenario::run_reads(skips_read_barriers)).unwrap_or_else(|| Err("it panicked".into()))
}

/// Stages incidents on three nodes, and checks what the doctor and the history say before, during and after each.
pub fn simulate_incidents(seed: u64) -> Result<(), String> {
    run_seeded(seed, incident::run()).unwrap_or_else(|| Err("it panicked".into()))
}

/// Checks what each of three nodes tells of who publishes and who consumes.
pub fn simulate_attribution(seed: u64) -> Result<(), String> {
    run_seeded(seed, attribution::run()).unwrap_or_else(|| Err("it panicked".into()))
}

/// Counts the traffic of a calm cluster with so many nodes.
pub fn simulate_size(seed: u64, nodes: u64) -> Result<Vec<Figure>, String> {
    run_seeded(seed, scale::run(nodes)).unwrap_or_else(|| Err("it panicked".into()))
}
