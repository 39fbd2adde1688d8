//! The `freshet` command: flags, wiring and shutdown.

mod worker;

use std::io::IsTerminal;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser};
use freshet_frontend::{Server, ShapeRoute};
use freshet_session::{Config, STACK_SIZE, ShapeConfig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A streaming SQL server that speaks PostgreSQL.
#[derive(Parser)]
#[command(name = "freshet", version)]
enum Command {
    /// Run the server until SIGTERM or SIGINT.
    Serve(Serve),
    /// Run workers for a server's cluster. FRESHET_CLUSTER_SECRET has that cluster's secret.
    Worker(worker::Flags),
}

#[derive(Args)]
struct Serve {
    /// Where the data is kept; created when missing, locked while in use.
    #[arg(long, env = "FRESHET_DATA_DIR", value_name = "DIR", default_value = "./freshet-data")]
    data_dir: PathBuf,

    /// The address for PostgreSQL clients; port 0 picks a free one.
    #[arg(long, env = "FRESHET_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:6875")]
    listen: String,

    /// The address for HTTP.
    #[arg(long, env = "FRESHET_HTTP_LISTEN", value_name = "ADDR")]
    #[arg(default_value = "127.0.0.1:6876")]
    http_listen: String,

    /// Threads of a cluster that gives no number, such as `default` [default: the number of cores]
    #[arg(long, env = "FRESHET_WORKERS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,

    /// The memory of one view or index, past which it is suspended [default: a quarter of all]
    #[arg(long, env = "FRESHET_DATAFLOW_MEMORY", value_name = "MEGABYTES")]
    dataflow_memory: Option<NonZeroU32>,

    /// The most sessions at one time.
    #[arg(long, env = "FRESHET_MAX_CONNECTIONS", value_name = "N", default_value = "2000")]
    max_connections: NonZeroUsize,

    /// The only folder that file:// stages may read and write.
    #[arg(long, env = "FRESHET_FILE_ROOT", value_name = "DIR")]
    file_root: Option<PathBuf>,

    /// Turns /v1/shape on, for requests that carry this as `secret`.
    #[arg(long, env = "FRESHET_SHAPE_SECRET", value_name = "SECRET", hide_env_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    shape_secret: Option<String>,

    /// Turns /v1/shape on for everybody who can reach it.
    #[arg(long, env = "FRESHET_SHAPE_OPEN", conflicts_with = "shape_secret")]
    shape_open: bool,

    /// The role as which shapes are read.
    #[arg(long, env = "FRESHET_SHAPE_ROLE", value_name = "ROLE", default_value = "freshet")]
    shape_role: String,

    /// The database that has the relations of shapes.
    #[arg(long, env = "FRESHET_SHAPE_DATABASE", value_name = "NAME", default_value = "freshet")]
    shape_database: String,

    /// How long a shape outlasts its last request.
    #[arg(long, env = "FRESHET_SHAPE_EXPIRY", value_name = "SECONDS", default_value = "600")]
    shape_expiry: NonZeroU32,

    /// What to log: a level, or directives such as `info,freshet_frontend=debug`.
    #[arg(long, env = "FRESHET_LOG", value_name = "FILTER", default_value = "info")]
    log: String,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(flags) => start_logging(&flags.log).and_then(|()| run(flags)),
        Command::Worker(flags) => start_logging(&flags.log).and_then(|()| worker::run(&flags)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("freshet: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn start_logging(filter: &str) -> Result<()> {
    let filter = EnvFilter::try_new(filter).map_err(|error| anyhow!("--log: {error}"))?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    logs.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
    Ok(())
}

/// What `--workers` says, or else the number of cores.
fn worker_count(flag: Option<u16>) -> usize {
    let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    flag.map_or_else(cores, usize::from)
}

fn run(flags: Serve) -> Result<()> {
    allow_more_open_files();
    // Opening the data folder reads stored plans, which are as deep as any statement.
    let thread = std::thread::Builder::new().name("server".into()).stack_size(STACK_SIZE);
    let server = thread.spawn(|| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        // The blocking threads bind and read shapes.
        runtime.thread_name("http").thread_stack_size(STACK_SIZE).max_blocking_threads(64);
        runtime.enable_all().build()?.block_on(serve(flags))
    })?;
    server.join().map_err(|_| anyhow!("the server panicked"))?
}

async fn serve(flags: Serve) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    if let Some(root) = &flags.file_root {
        root.read_dir().with_context(|| format!("--file-root {}", root.display()))?;
    }
    let sql = listen(&flags.listen).await?;
    let http = listen(&flags.http_listen).await?;
    let (sql_address, http_address) = (sql.local_addr()?, http.local_addr()?);

    let workers = worker_count(flags.workers);
    let dataflow_memory = flags.dataflow_memory.map(|megabytes| u64::from(megabytes.get()) << 20);
    let coordinator = freshet_session::open(Config {
        data_dir: flags.data_dir.clone(),
        workers,
        dataflow_memory,
        file_root: flags.file_root.clone(),
    })
    .with_context(|| format!("cannot open {}", flags.data_dir.display()))?;

    if !sql_address.ip().is_loopback() {
        tracing::warn!("there are no passwords: whoever reaches {sql_address} is a superuser");
    }
    tracing::info!(sql = %sql_address, http = %http_address, "listening");

    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
    };
    let max_connections = flags.max_connections.get();
    let config = ShapeConfig {
        database: flags.shape_database,
        role: flags.shape_role,
        expiry: Duration::from_secs(flags.shape_expiry.get().into()),
    };
    let shapes = (flags.shape_open || flags.shape_secret.is_some())
        .then_some(ShapeRoute { secret: flags.shape_secret, config });
    Server { coordinator: Arc::clone(&coordinator), sql, http, max_connections, shapes }
        .run(stop)
        .await;
    coordinator.shut_down();
    tracing::info!("stopped");
    Ok(())
}

async fn listen(address: &str) -> Result<TcpListener> {
    freshet_frontend::listen(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// The usual soft limit of 1,024 is less than the connections and storage files need.
fn allow_more_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
