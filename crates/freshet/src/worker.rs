//! `freshet worker`.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use freshet_repr::memory;

const SECRET: &str = "FRESHET_CLUSTER_SECRET";

#[derive(Args)]
pub struct Flags {
    /// The address for the server and the other workers; port 0 picks a free one.
    #[arg(long, env = "FRESHET_LISTEN", value_name = "ADDR")]
    listen: String,

    /// Threads, unless the cluster says how many [default: the number of cores]
    #[arg(long, env = "FRESHET_WORKERS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,

    /// The memory that the process may use [default: the machine's, or its control group's]
    #[arg(long, env = "FRESHET_MEMORY", value_name = "MEGABYTES")]
    #[arg(value_parser = clap::value_parser!(u32).range(128..))]
    memory: Option<u32>,

    /// How much of the state of views stays in memory; the rest goes to disk [default: 40% of --memory]
    #[arg(long, env = "FRESHET_STATE_MEMORY", value_name = "MEGABYTES")]
    state_memory: Option<u32>,

    /// A folder of its own for that state; created when needed [default: ./freshet-state/ADDR]
    #[arg(long, env = "FRESHET_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,

    #[command(flatten)]
    pub logging: crate::Logging,
}

/// A worker holds nothing that cannot be built again, so any signal may end it.
pub fn run(flags: &Flags) -> Result<()> {
    let secret = std::env::var(SECRET).ok().filter(|secret| !secret.is_empty());
    let secret = secret.with_context(|| format!("set {SECRET} to the secret of the cluster"))?;
    flags.memory.inspect(|megabytes| memory::set_available(u64::from(*megabytes) << 20));
    freshet_compute::set_state_memory(
        flags.state_memory.map(|megabytes| u64::from(megabytes) << 20),
    );
    // Running the program again has given the process the name of the link to it.
    let _ = std::fs::write("/proc/self/comm", "freshet");
    let listener = TcpListener::bind(&flags.listen);
    let listener = listener.with_context(|| format!("cannot listen on {}", flags.listen))?;
    let (address, workers) = (listener.local_addr()?, crate::worker_count(flags.workers));
    tracing::info!(worker = %address, "listening");
    let folder = flags
        .state_dir
        .clone()
        .unwrap_or_else(|| Path::new("freshet-state").join(address.to_string()));
    let cause = freshet_compute::remote::host(listener, secret, workers, folder)?;
    tracing::warn!("starting anew, having lost {cause}");
    start_anew(address, workers, flags)
}

/// Replaces the process under its id, which ends its threads and frees all that they held.
fn start_anew(address: SocketAddr, workers: usize, flags: &Flags) -> Result<()> {
    // This is the running program, even if an upgrade has replaced its file.
    let running = Some(Path::new("/proc/self/exe")).filter(|link| link.exists());
    let program = running.map_or_else(std::env::current_exe, |link| Ok(PathBuf::from(link)))?;
    let mut command = std::process::Command::new(program);
    command.arg0(std::env::args_os().next().unwrap_or_default()).arg("worker");
    command.args(["--log", &flags.logging.log, "--log-format", &flags.logging.log_format]);
    command.args(["--listen", &address.to_string(), "--workers", &workers.to_string()]);
    command.args(flags.memory.map(|megabytes| format!("--memory={megabytes}")));
    command.args(flags.state_memory.map(|megabytes| format!("--state-memory={megabytes}")));
    command.args(
        flags.state_dir.iter().flat_map(|folder| ["--state-dir".as_ref(), folder.as_os_str()]),
    );
    Err(command.exec()).context("cannot start anew")
}
