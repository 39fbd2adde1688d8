//! Benchmarks. Each runs on Freshet and its peers in turn, with fsync on, and checks its results.

mod closure;

use std::time::Duration;

use anyhow::{Result, ensure};

/// A workload measures each system, Freshet first. It measures none when its data is missing.
type Workload = fn(&Options) -> Result<Vec<Measured>>;

const WORKLOADS: &[(&str, Workload)] = &[("closure", closure::run)];

#[derive(clap::Args)]
pub struct Options {
    /// Freshet's worker threads; by default, the number of cores.
    #[arg(long, default_value_t = std::thread::available_parallelism().map_or(1, usize::from))]
    workers: usize,
    /// Leaves out the peers.
    #[arg(long)]
    alone: bool,
    /// The workloads to run; all, if there is none.
    workloads: Vec<String>,
}

/// One system's figures. The systems of a workload have the same ones, in the same order.
struct Measured {
    system: String,
    figures: Vec<(&'static str, Option<Figure>)>,
}

#[derive(Clone, Copy)]
enum Figure {
    Time(Duration),
    Bytes(u64),
}

impl Figure {
    fn value(self) -> f64 {
        match self {
            Figure::Time(time) => time.as_secs_f64(),
            Figure::Bytes(bytes) => bytes as f64,
        }
    }

    fn text(self) -> String {
        match self {
            Figure::Time(time) => format!("{time:.2?}"),
            Figure::Bytes(bytes) => format!("{} MB", bytes / 1_000_000),
        }
    }
}

/// The time that `percent` of `times` do not exceed.
fn percentile(times: &mut [Duration], percent: usize) -> Option<Figure> {
    times.sort_unstable();
    let rank = (times.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(Figure::Time(times[rank]))
}

pub fn run(options: &Options) -> Result<()> {
    let names: Vec<_> = WORKLOADS.iter().map(|(name, _)| *name).collect();
    for wanted in &options.workloads {
        ensure!(names.contains(&wanted.as_str()), "no workload {wanted:?}; there are {names:?}");
    }
    for (name, workload) in WORKLOADS {
        if options.workloads.is_empty() || options.workloads.iter().any(|wanted| wanted == name) {
            print_table(name, &workload(options)?);
        }
    }
    Ok(())
}

fn print_table(workload: &str, systems: &[Measured]) {
    let Some((freshet, peers)) = systems.split_first() else { return };
    print!("\n{workload:<32}{:>22}", freshet.system);
    peers.iter().for_each(|peer| print!("{:>22}{:>16}", peer.system, "peer / Freshet"));
    for (index, (label, ours)) in freshet.figures.iter().enumerate() {
        let text = |figure: Option<Figure>| figure.map_or("-".to_owned(), Figure::text);
        print!("\n{label:<32}{:>22}", text(*ours));
        for peer in peers {
            let theirs = peer.figures[index].1;
            let ratio = theirs.zip(*ours).map(|(a, b)| format!("{:.2}", a.value() / b.value()));
            print!("{:>22}{:>16}", text(theirs), ratio.as_deref().unwrap_or("-"));
        }
    }
    println!();
}
