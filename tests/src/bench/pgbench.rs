//! Load from PostgreSQL's own `pgbench`, which retries nothing.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Bench;
use crate::{Endpoint, peer};

pub const CLIENTS: usize = 8;

/// Runs the script as prepared statements for ten seconds at scale 1, and returns how often.
pub fn run(bench: &Bench, endpoint: Endpoint, script: &str, clients: usize) -> Result<usize> {
    count(with_script(
        bench,
        endpoint,
        script,
        &[&duration(bench), &format!("--client={clients}")],
    )?)
}

/// Runs the script `times` on each of the usual clients.
pub fn repeat(bench: &Bench, endpoint: Endpoint, script: &str, times: usize) -> Result<usize> {
    let options = [format!("--transactions={times}"), format!("--client={CLIENTS}")];
    count(with_script(bench, endpoint, script, &[&options[0], &options[1]])?)
}

/// Makes the tables of its default script.
pub fn initialize(bench: &Bench, endpoint: Endpoint, scale: usize) -> Result<()> {
    let mut command = command(bench, endpoint)?;
    peer::output(command.arg("--initialize").arg(format!("--scale={scale}"))).map(drop)
}

/// As `run`, for its default script and protocol.
pub fn run_default(bench: &Bench, endpoint: Endpoint) -> Result<usize> {
    let mut command = command(bench, endpoint)?;
    command.args(LOAD).args([duration(bench), format!("--client={CLIENTS}")]);
    count(peer::output(&mut command)?)
}

const LOAD: [&str; 3] = ["--no-vacuum", "--random-seed=12", "--jobs=2"];

fn duration(bench: &Bench) -> String {
    match bench.seconds(10.0).as_secs() {
        // It takes whole seconds only.
        0 => format!("--transactions={}", bench.size(2000, 10)),
        seconds => format!("--time={seconds}"),
    }
}

fn with_script(
    bench: &Bench,
    endpoint: Endpoint,
    script: &str,
    options: &[&str],
) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, script)?;
    let mut command = command(bench, endpoint)?;
    peer::output(
        command.args(LOAD).args(options).args(["--protocol=prepared", "--file"]).arg(file.path()),
    )
}

fn command(bench: &Bench, endpoint: Endpoint) -> Result<Command> {
    let mut command = endpoint.client_command(peer::programs()?.join("pgbench"));
    command.env("PGOPTIONS", format!("-c statement_timeout={}", bench.time_limit().as_millis()));
    Ok(command)
}

fn count(output: String) -> Result<usize> {
    ensure!(output.contains("number of failed transactions: 0 "), "transactions failed:\n{output}");
    let count = output.lines().find_map(|line| {
        line.strip_prefix("number of transactions actually processed: ")?.split('/').next()
    });
    Ok(count.with_context(|| format!("pgbench printed no count:\n{output}"))?.parse()?)
}
