//! Load from PostgreSQL's own `pgbench`, with prepared statements.

use std::process::Command;

use anyhow::{Context, Result};

use super::Bench;
use crate::{Endpoint, peer};

const CLIENTS: usize = 8;

/// Runs the script for ten seconds at scale 1, and returns how often it succeeded.
pub fn run(bench: &Bench, endpoint: Endpoint, script: &str) -> Result<usize> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, script)?;
    let mut command = Command::new(peer::programs()?.join("pgbench"));
    let limit = format!("-c statement_timeout={}", bench.time_limit().as_millis());
    command.env_clear().env("PGOPTIONS", limit);
    command.args(["--no-vacuum", "--protocol=prepared", "--random-seed=12", "--jobs=2"]);
    command.arg(format!("--client={CLIENTS}")).arg("--file").arg(file.path());
    command.arg(match bench.seconds(10.0).as_secs() {
        // It takes whole seconds only.
        0 => format!("--transactions={}", bench.size(2000, 10)),
        seconds => format!("--time={seconds}"),
    });
    command.args(["-h", &endpoint.address.ip().to_string()]);
    command.args(["-p", &endpoint.address.port().to_string(), "-U", "freshet", "freshet"]);

    let output = peer::output(&mut command)?;
    let count = output.lines().find_map(|line| {
        line.strip_prefix("number of transactions actually processed: ")?.split('/').next()
    });
    Ok(count.with_context(|| format!("pgbench printed no count:\n{output}"))?.parse()?)
}
