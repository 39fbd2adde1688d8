//! The `freshet` command.

mod address_space;
mod allocator;
mod flags;
mod serve;
mod worker;

use std::io::IsTerminal;
use std::num::NonZeroUsize;

use anyhow::{Result, anyhow};
use clap::{Args, Parser};
use tracing_subscriber::EnvFilter;

/// A streaming SQL server that speaks PostgreSQL.
#[derive(Parser)]
#[command(name = "freshet", version)]
enum Command {
    /// Run the server until SIGTERM or SIGINT.
    Serve(Box<flags::Flags>),
    /// Run workers for a server's cluster. FRESHET_CLUSTER_SECRET has that cluster's secret.
    Worker(worker::Flags),
}

#[derive(Args)]
pub struct Logging {
    /// What to log: a level, or directives such as `info,freshet_frontend=debug`.
    #[arg(long, env = "FRESHET_LOG", value_name = "FILTER", default_value = "info")]
    log: String,

    /// Lines of text, or one JSON object a line.
    #[arg(long, env = "FRESHET_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(value_parser = ["text", "json"])]
    log_format: String,
}

fn main() {
    allocator::start_reclaiming();
    freshet_session::install_detached_calls();
    let outcome = match Command::parse() {
        Command::Serve(flags) => flags.logging.start().and_then(|()| serve::run(*flags)),
        Command::Worker(flags) => flags.logging.start().and_then(|()| worker::run(&flags)),
    };
    if let Err(error) = &outcome {
        eprintln!("freshet: {error:#}");
    }
    exit(outcome.is_err().into())
}

/// The usual way out runs RocksDB's static destructors, which abort a thread that still uses it.
#[expect(unsafe_code, reason = "the standard library has no exit without them")]
fn exit(status: i32) -> ! {
    // SAFETY: it ends the process, and has no preconditions.
    unsafe { libc::_exit(status) }
}

impl Logging {
    fn start(&self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log).map_err(|error| anyhow!("--log: {error}"))?;
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        if self.log_format == "json" {
            logs.log_internal_errors(false).json().flatten_event(true).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
        } else {
            logs.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
        }
        Ok(())
    }
}

/// What `--workers` says, or else the number of cores.
fn worker_count(flag: Option<u16>) -> usize {
    let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    flag.map_or_else(cores, usize::from)
}
