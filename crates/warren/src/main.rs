//! The `warren` binary: settings, wiring and the command line.

mod cli;
mod issuers;
mod ports;
mod serve;
mod settings;
mod welcome;

use std::io::Write;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    let code = match cli::Cli::parse().run() {
        Ok(()) => 0,
        Err(error) => {
            eprintln!(
                "warren: {}",
                cli::printable(&format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" "))
            );
            cli::exit_code(&error)
        }
    };
    std::io::stdout().flush().ok();
    warren_store::exit(code)
}
