//! Runs real nodes and a real gateway spool under partitions, loss, delay, power cuts, full disks, wrong
//! clocks and changes of layout, and checks every answer. One seed replays one run exactly.

mod chaos;
mod clients;
mod edge;
mod faults;
mod history;
mod operator;
mod replicas;
#[cfg(test)]
mod scenarios;
mod world;

use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use chaos::Tally;
use clap::Parser;
use parking_lot::Mutex;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulates clusters under faults.
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run. One alone prints all that happens
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// Stop once this many seeds have failed
    #[arg(long, default_value_t = 10)]
    failures: usize,
}

fn main() -> ExitCode {
    let Args { seed, count, failures } = Args::parse();
    let (Tally { acknowledged, charters, recoveries, .. }, failures) = run(seed..seed + count, failures);
    failures.iter().for_each(|failure| println!("{failure}"));
    if !failures.is_empty() {
        return ExitCode::FAILURE;
    }
    println!(
        "{count} seeds passed: {acknowledged} acknowledged writes, {charters} changes of charter, {recoveries} recoveries"
    );
    ExitCode::SUCCESS
}

/// Each seed has a thread of its own, whose name shows in a panic.
fn run(seeds: Range<u64>, most_failures: usize) -> (Tally, Vec<String>) {
    let (next, results) = (AtomicU64::new(seeds.start), Mutex::new((Tally::default(), Vec::new())));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seeds.contains(&seed)
            && results.lock().1.len() < most_failures
        {
            let is_verbose = seeds.end - seeds.start == 1;
            let thread = std::thread::Builder::new()
                .name(format!("seed {seed}"))
                .spawn(move || chaos::run(seed, is_verbose));
            let result = thread.expect("a thread").join().unwrap_or_else(|_| Err("it panicked".into()));
            let (total, failures) = &mut *results.lock();
            match result {
                Ok(tally) => {
                    total.acknowledged += tally.acknowledged;
                    total.charters += tally.charters;
                    total.recoveries += tally.recoveries;
                }
                Err(failure) => failures.push(format!("seed {seed}: {failure}")),
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| drop(scope.spawn(work)))
    });
    results.into_inner()
}
