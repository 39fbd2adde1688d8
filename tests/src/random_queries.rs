//! Random schemas, queries and writes. After every commit, each query's materialized view, its
//! one-shot result and PostgreSQL must agree. A failure is shrunk and printed as a script.

mod check;
mod generate;
mod oracle;
mod scenario;
mod shrink;
mod tree;
mod types;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::check::{Checker, Coverage};
use crate::Postgres;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Family {
    /// PostgreSQL's SQL.
    Standard,
    /// `WITH MUTUALLY RECURSIVE`, against rounds that PostgreSQL evaluates one by one.
    Recursive,
}

#[derive(Clone, Debug, clap::Parser)]
pub struct Options {
    #[arg(long, value_enum, default_value = "standard")]
    pub family: Family,
    /// How many queries to compare.
    #[arg(long, env = "FRESHET_QUERIES", default_value_t = 200)]
    pub queries: u64,
    /// The seed of the first scenario; each further one takes the next number.
    #[arg(long, env = "FRESHET_SEED", default_value_t = 1)]
    pub seed: u64,
    /// How many servers to test side by side.
    #[arg(long, default_value_t = 1)]
    pub jobs: usize,
    /// Maintains the views on two worker processes.
    #[arg(long)]
    pub processes: bool,
    /// Gives even tiny tables segments, and so reads them in batches.
    #[arg(long)]
    pub segments: bool,
    /// Keeps all state on disk in tiny pages, and restarts the server from what it has saved.
    #[arg(long)]
    pub spilling: bool,
    /// Stops after this many different failures.
    #[arg(long, default_value_t = 1)]
    pub failures: usize,
    /// The most seconds to spend on shrinking one failure.
    #[arg(long, default_value_t = 60)]
    pub shrink_seconds: u64,
}

#[derive(Default)]
struct Progress {
    coverage: Coverage,
    /// The kinds of failure that have been reported.
    failures: BTreeSet<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let (postgres, started) = (Postgres::start(), Instant::now());
    let (next_seed, progress) = (AtomicU64::new(options.seed), Mutex::default());
    std::thread::scope(|scope| {
        for job in 0..options.jobs {
            let (postgres, next_seed, progress) = (&postgres, &next_seed, &progress);
            scope.spawn(move || {
                work(Checker::new(postgres, job, options), options, next_seed, progress)
            });
        }
    });
    let Progress { coverage, failures } = progress.into_inner()?;
    let (first, end) = (options.seed, next_seed.into_inner());
    println!("seeds {first}..{end}, {:.0?}: {coverage}", started.elapsed());
    ensure!(failures.is_empty(), "{} failed: {failures:#?}", failures.len());
    ensure!(coverage.is_sound(), "too many queries were left out or had no rows: {coverage}");
    Ok(())
}

fn work(mut checker: Checker, options: &Options, next_seed: &AtomicU64, shared: &Mutex<Progress>) {
    let progress = || shared.lock().expect("no job panics");
    let is_done = |progress: &Progress| {
        let Coverage { compared, left_out, .. } = progress.coverage;
        compared.max(left_out) >= options.queries || progress.failures.len() >= options.failures
    };
    while !is_done(&progress()) {
        let seed = next_seed.fetch_add(1, Ordering::Relaxed);
        let scenario = generate::scenario(seed, options.family);
        let (faults, coverage) = checker.check(&scenario);
        progress().coverage += coverage;
        for fault in faults {
            let is_new = {
                let failures = &mut progress().failures;
                failures.len() < options.failures && failures.insert(fault.identity(seed))
            };
            if is_new {
                let deadline = Instant::now() + Duration::from_secs(options.shrink_seconds);
                let (scenario, fault) = shrink::shrink(&mut checker, &scenario, fault, deadline);
                println!("-- seed {seed}: {fault}\n{scenario}");
            }
        }
    }
}
