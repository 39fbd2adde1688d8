//! Runs the suites that take arguments or too long for `cargo test`.

use clap::Parser;
use freshet_tests::slt;

/// Freshet's test and benchmark runner.
#[derive(Parser)]
enum Suite {
    /// Runs the scripts in sqllogictest/.
    Slt {
        #[arg(long, value_enum, default_value = "plain")]
        mode: slt::Mode,
        /// Only the scripts whose path contains one of these.
        filters: Vec<String>,
    },
}

fn main() -> anyhow::Result<()> {
    match Suite::parse() {
        Suite::Slt { mode, filters } => slt::run(mode, &filters),
    }
}
