//! Benchmarks. Each runs on Freshet and its peers in turn, with fsync on, and checks its results.
//!
//! docs/performance.md has the method.

mod closure;
mod contention;
mod copy;
mod duckdb;
mod files;
mod growth;
mod handwritten;
mod items;
mod join_orders;
mod limits;
mod nexmark;
mod pgbench;
mod program;
mod publisher;
mod replication;
mod report;
mod resources;
mod routines;
mod scaling;
mod scans;
mod session;
mod shapes;
mod shop;
mod state;
mod statements;
mod tpch;
mod webhook;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use self::report::{Figure, Outcome, Report, Unfinished};
use self::session::Session;
use crate::{Endpoint, Postgres, Server};

struct Workload {
    name: &'static str,
    /// What can be chosen as `name/part`.
    parts: fn() -> Vec<String>,
    run: fn(&Bench) -> Result<()>,
}

const WORKLOADS: &[Workload] = &[
    Workload { name: "shop", parts: Vec::new, run: shop::writes },
    Workload { name: "reads", parts: Vec::new, run: shop::reads },
    Workload { name: "pgbench", parts: Vec::new, run: contention::accounts },
    Workload { name: "queue", parts: Vec::new, run: contention::queue },
    Workload { name: "loads", parts: Vec::new, run: contention::loads },
    Workload { name: "statements", parts: statements::parts, run: statements::run },
    Workload { name: "routines", parts: Vec::new, run: routines::run },
    Workload { name: "scans", parts: Vec::new, run: scans::run },
    Workload { name: "joins", parts: Vec::new, run: join_orders::run },
    Workload { name: "growth", parts: Vec::new, run: growth::run },
    Workload { name: "copy", parts: Vec::new, run: copy::run },
    Workload { name: "files", parts: Vec::new, run: files::run },
    Workload { name: "replication", parts: Vec::new, run: replication::run },
    Workload { name: "publisher", parts: Vec::new, run: publisher::run },
    Workload { name: "webhook", parts: Vec::new, run: webhook::run },
    Workload { name: "shapes", parts: Vec::new, run: shapes::run },
    Workload { name: "closure", parts: Vec::new, run: closure::run },
    Workload { name: "scaling", parts: scaling::parts, run: scaling::run },
    Workload { name: "limits", parts: Vec::new, run: limits::run },
    Workload { name: "memory", parts: Vec::new, run: resources::memory },
    Workload { name: "idle", parts: Vec::new, run: resources::idle },
    Workload { name: "restart", parts: Vec::new, run: resources::restart },
    Workload { name: "state", parts: state::parts, run: state::run },
    Workload { name: "workers", parts: Vec::new, run: resources::workers },
    Workload { name: "processes", parts: Vec::new, run: resources::processes },
    Workload { name: "tpch", parts: tpch::parts, run: tpch::run },
    Workload { name: "nexmark", parts: nexmark::parts, run: nexmark::run },
];

/// The data fits in memory and nothing spills. Durability is PostgreSQL's default.
const POSTGRES_SETTINGS: &[&str] = &[
    "shared_buffers=3GB",
    "effective_cache_size=8GB",
    "work_mem=1GB",
    "maintenance_work_mem=1GB",
    "max_wal_size=8GB",
    "random_page_cost=1.1",
    "jit=off",
    // A subscription starts no sooner than this after the last one.
    "wal_retrieve_retry_interval=10ms",
];

#[derive(clap::Args)]
pub struct Options {
    /// Multiplies sizes and durations.
    #[arg(long, default_value_t = 1.0)]
    pub scale: f64,
    /// The worker threads of Freshet and of its peers; by default, the number of cores.
    #[arg(long, default_value_t = std::thread::available_parallelism().map_or(1, usize::from))]
    pub workers: usize,
    /// The seconds that one step may take. Loading a table may take ten times as long.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    pub time_limit: u64,
    /// Leaves out the peers.
    #[arg(long)]
    pub alone: bool,
    /// Workloads such as `shop`, or parts such as `tpch/q3`; all, if there is none.
    pub workloads: Vec<String>,
}

/// Fails if a result is wrong. Returns the number of steps that ran out of time or memory.
pub fn run(options: &Options) -> Result<usize> {
    ensure!(options.scale > 0.0 && options.scale <= 100.0, "the scale is above 0, up to 100");
    ensure!(options.workers > 0, "there is at least one worker");
    options.workloads.iter().try_for_each(|name| check_name(name))?;
    println!("scale {}, {} workers", options.scale, options.workers);

    let (report, mut failed) = (Report::default(), Vec::new());
    for workload in WORKLOADS {
        let names = |wanted: &String| wanted.split('/').next() == Some(workload.name);
        if !options.workloads.is_empty() && !options.workloads.iter().any(names) {
            continue;
        }
        report.heading(workload.name);
        let bench = Bench { options, report: &report, workload: workload.name };
        match bench.attempt(|| (workload.run)(&bench)) {
            Ok(Ok(())) => {}
            Ok(Err(unfinished)) => report.figure("the rest of this workload", Err(unfinished)),
            Err(error) => {
                println!("FAILED: {error:#}");
                failed.push(workload.name);
            }
        }
    }
    report.close();
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(report.unfinished())
}

fn check_name(wanted: &str) -> Result<()> {
    let (name, part) = wanted.split_once('/').map_or((wanted, None), |(a, b)| (a, Some(b)));
    let Some(workload) = WORKLOADS.iter().find(|workload| workload.name == name) else {
        let names: Vec<_> = WORKLOADS.iter().map(|workload| workload.name).collect();
        bail!("there is no workload {name:?}, only {names:?}");
    };
    let parts = (workload.parts)();
    match part {
        Some(part) if !parts.iter().any(|known| known == part) => {
            bail!("{name} has no part {part:?}, only {parts:?}")
        }
        _ => Ok(()),
    }
}

/// What a workload runs with.
struct Bench<'a> {
    options: &'a Options,
    report: &'a Report,
    workload: &'static str,
}

impl Bench<'_> {
    fn wants(&self, part: &str) -> bool {
        let (wanted, name) = (&self.options.workloads, format!("{}/{part}", self.workload));
        wanted.is_empty() || wanted.iter().any(|it| it == self.workload || *it == name)
    }

    /// A size that is `full` at scale 1, and never below `least`.
    fn size(&self, full: usize, least: usize) -> usize {
        ((full as f64 * self.options.scale).round() as usize).max(least)
    }

    /// A duration that is `full` seconds from scale 1 up.
    fn seconds(&self, full: f64) -> Duration {
        Duration::from_secs_f64(full * self.options.scale.min(1.0))
    }

    fn time_limit(&self) -> Duration {
        Duration::from_secs(self.options.time_limit)
    }

    fn freshet(&self) -> Server {
        Server::for_long_run(self.options.workers)
    }

    fn postgres(&self) -> Option<Postgres> {
        (!self.options.alone).then(|| Postgres::with_settings(POSTGRES_SETTINGS))
    }

    fn connect(&self, endpoint: Endpoint) -> Result<Session> {
        Session::open(endpoint, self.time_limit())
    }

    /// Runs a step. Running out of time or memory is an outcome; any other error stays one.
    fn attempt<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<Outcome<T>> {
        match step() {
            Ok(value) => Ok(Ok(value)),
            Err(error) => Unfinished::behind(&error).map(Err).ok_or(error),
        }
    }

    fn report_footprint(&self, server: &Server) {
        if let Some(peak) = server.peak_memory() {
            self.report.figure("  peak memory", Ok(Figure::Bytes(peak)));
        }
        self.report.figure("  data folder", Ok(Figure::Bytes(server.disk_use())));
    }

    /// Waits until the server has done what earlier steps left it, so that the next starts level.
    fn settle(&self, server: &Server) {
        let (window, deadline) = (self.seconds(0.6), Instant::now() + self.seconds(30.0));
        while let Some(before) = server.cpu_time().filter(|_| Instant::now() < deadline) {
            std::thread::sleep(window);
            if server.cpu_time().is_none_or(|after| after - before <= window / 30) {
                return;
            }
        }
    }
}

fn timed<T>(step: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let started = Instant::now();
    let value = step()?;
    Ok((value, started.elapsed()))
}

/// The time that `percent` of `times` do not exceed.
fn percentile(times: &[Duration], percent: usize) -> Duration {
    let mut times = times.to_vec();
    times.sort_unstable();
    times[(times.len() * percent).div_ceil(100) - 1]
}

fn geometric_mean(times: &[Duration]) -> Option<Duration> {
    let logs: f64 = times.iter().map(|time| time.as_secs_f64().ln()).sum();
    (!times.is_empty()).then(|| Duration::from_secs_f64((logs / times.len() as f64).exp()))
}

/// Fails unless the rows are the expected ones, in any order.
fn check_rows(what: &str, rows: &[String], expected: &[String]) -> Result<()> {
    let mut expected = expected.to_vec();
    expected.sort_unstable();
    match crate::tpch::difference(rows.to_vec(), &expected) {
        Some(difference) => bail!("{what} is wrong: {difference}"),
        None => Ok(()),
    }
}
