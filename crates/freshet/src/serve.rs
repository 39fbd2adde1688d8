//! `freshet serve`: wiring and shutdown.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use freshet_frontend::{Gate, Server, ShapeRoute, SqlRoute, Tls};
use freshet_repr::stack;
use freshet_session::{Config, Coordinator};
use freshet_shapes::ShapeConfig;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, lookup_host};
use tokio::signal::unix::{SignalKind, signal};

use crate::address_space;
use crate::flags::Flags;

pub fn run(flags: Flags) -> Result<()> {
    allow_more_open_files();
    flags
        .memory
        .inspect(|megabytes| freshet_repr::memory::set_available(u64::from(*megabytes) << 20));
    address_space::adapt();
    freshet_compute::set_state_memory(
        flags.state_memory.map(|megabytes| u64::from(megabytes) << 20),
    );
    // Opening the data folder reads stored plans, which are as deep as any statement.
    let thread = std::thread::Builder::new().name("server".into()).stack_size(stack::FULL_SIZE);
    let server = thread.spawn(|| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        // The blocking threads bind and read shapes.
        runtime.thread_name("http").thread_stack_size(stack::size()).max_blocking_threads(64);
        runtime.enable_all().build()?.block_on(serve(flags))
    })?;
    server.join().map_err(|_| anyhow!("the server panicked"))?
}

async fn serve(flags: Flags) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    for (flag, folder) in [("--file-root", &flags.file_root), ("--backup-dir", &flags.backup_dir)] {
        if let Some(folder) = folder {
            folder.read_dir().with_context(|| format!("{flag} {}", folder.display()))?;
        }
    }
    let (gate, password, shapes) = (gate(&flags)?, password(&flags)?, shape_route(&flags)?);
    let coordinator = freshet_session::open(Config {
        data_dir: flags.data_dir.clone(),
        workers: crate::worker_count(flags.workers),
        dataflow_memory: flags.dataflow_memory.map(|megabytes| u64::from(megabytes.get()) << 20),
        save_interval: Duration::from_millis(flags.save_interval.into()),
        file_root: flags.file_root.clone(),
        backup_dir: flags.backup_dir.clone(),
        key_file: flags.key_file.clone(),
        accepts_log_damage: flags.accept_log_damage,
        segment_rows: flags.segment_rows,
        history_limit: flags.history_limit.map(|megabytes| u64::from(megabytes.get()) << 20),
    })
    .with_context(|| format!("cannot open {}", flags.data_dir.display()))?;
    let listeners = open_doors(&coordinator, &flags, &gate, password).await;
    let (sql, http) = listeners.inspect_err(|_| coordinator.shut_down())?;
    let (sql_address, http_address) = (sql.local_addr()?, http.local_addr()?);
    tracing::info!(sql = %sql_address, http = %http_address, "listening");
    let http_sql = sql_route(&flags);
    if http_sql.is_some() {
        tracing::info!("the console is at {}", console_url(http_address, gate.tls.is_some()));
        if shapes.is_some() && !freshet_session::has_password(&coordinator) {
            tracing::warn!(
                "with shapes on, the console and /v1/sql need a password or --trust-network"
            );
        }
    }

    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
    };
    let max_connections = flags.max_connections.get().min(address_space::room_for_sessions());
    if max_connections < flags.max_connections.get() {
        tracing::warn!(max_connections, "the limit on address space leaves room for no more");
    }
    let server = Server {
        coordinator: Arc::clone(&coordinator),
        sql,
        http,
        max_connections,
        gate,
        shapes,
        http_sql,
    };
    server.run(stop).await;
    coordinator.shut_down();
    tracing::info!("stopped");
    Ok(())
}

/// For SQL and for HTTP.
async fn open_doors(
    coordinator: &Arc<Coordinator>,
    flags: &Flags,
    gate: &Gate,
    password: Option<String>,
) -> Result<(TcpListener, TcpListener)> {
    if let Some(password) = password {
        freshet_session::set_password(coordinator, &password).context("cannot set the password")?;
    }
    let address = &flags.listen;
    let mut all =
        lookup_host(address).await.with_context(|| format!("cannot listen on {address}"))?;
    if all.any(|address| !address.ip().to_canonical().is_loopback()) {
        if !freshet_session::has_password(coordinator) {
            ensure!(
                gate.trusts_network,
                "refusing to listen on {address} without a password: \
                 set FRESHET_PASSWORD or --password-file, or else pass --trust-network"
            );
            tracing::warn!("there is no password: whoever reaches {address} is a superuser");
        } else if gate.tls.is_none() {
            tracing::warn!("there is no --tls-cert: data travels in the clear");
        }
    }
    let (sql, http) = (listen(address).await?, listen(&flags.http_listen).await?);
    if gate.tls.is_none() && !http.local_addr()?.ip().to_canonical().is_loopback() {
        tracing::warn!("there is no --tls-cert: HTTP travels in the clear, passwords included");
    }
    Ok((sql, http))
}

fn gate(flags: &Flags) -> Result<Gate> {
    let files = flags.tls_cert.as_ref().zip(flags.tls_key.as_ref());
    let tls = files.map(|(certificate, key)| Tls::load(certificate, key)).transpose();
    Ok(Gate {
        tls: tls.context("cannot use --tls-cert and --tls-key")?,
        trusts_network: flags.trust_network,
        login_time: Duration::from_secs(flags.login_timeout.get().into()),
    })
}

fn password(flags: &Flags) -> Result<Option<String>> {
    let Some(path) = &flags.password_file else { return Ok(flags.password.clone()) };
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("--password-file {}", path.display()))?;
    let password =
        text.trim_start_matches('\u{feff}').split(['\r', '\n']).next().unwrap_or_default();
    ensure!(!password.is_empty(), "the first line of --password-file {} is empty", path.display());
    Ok(Some(password.to_owned()))
}

fn shape_route(flags: &Flags) -> Result<Option<ShapeRoute>> {
    if !flags.shape_open && flags.shape_secret.is_none() {
        return Ok(None);
    }
    let role = flags.shape_role.clone().context(
        "shapes need --shape-role: name a role that may read only what their clients may see",
    )?;
    let expiry = Duration::from_secs(flags.shape_expiry.get().into());
    let config = ShapeConfig { database: flags.shape_database.clone(), role, expiry };
    Ok(Some(ShapeRoute { secret: flags.shape_secret.clone(), config }))
}

fn sql_route(flags: &Flags) -> Option<SqlRoute> {
    let own_name = flags.http_listen.rsplit_once(':').map(|(host, _)| host.to_owned());
    let host_names = flags.http_host.iter().cloned().chain(own_name).collect();
    (!flags.no_http_sql).then_some(SqlRoute { host_names })
}

fn console_url(address: SocketAddr, has_tls: bool) -> String {
    let scheme = if has_tls { "https" } else { "http" };
    match address.ip().is_unspecified() {
        true => format!("{scheme}://localhost:{}/", address.port()),
        false => format!("{scheme}://{address}/"),
    }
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
