//! Accepting connections, each onto a thread of its own, and ending them.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_repr::Result;
use freshet_session::{Client, Coordinator, Response, STACK_SIZE, Severity};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::time::{interval, sleep, timeout};

use crate::authenticate::Gate;
use crate::connection::Connection;
use crate::http::ShapeRoute;
use crate::registry::{Registration, Registry};
use crate::startup::{Opening, read_opening};

const HANG_UP_POLL: Duration = Duration::from_millis(200);
/// Lets connections close when `accept` has run out of file descriptors.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Connections that may wait to be accepted, as when a pool opens all of its own at once.
const BACKLOG: u32 = 1024;
/// How long a shutdown waits for sessions to end.
const GRACE: Duration = Duration::from_secs(10);

pub struct Server {
    pub coordinator: Arc<Coordinator>,
    pub sql: TcpListener,
    pub http: TcpListener,
    pub max_connections: usize,
    pub gate: Gate,
    /// `None` leaves `/v1/shape` off.
    pub shapes: Option<ShapeRoute>,
}

impl Server {
    /// Serves until `stop` completes, then ends every session.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Server { coordinator, sql, http, max_connections, gate, shapes } = self;
        let gate = Arc::new(gate);
        let registry = Arc::new(Registry::new(max_connections));
        let watch = async {
            let mut ticks = interval(HANG_UP_POLL);
            loop {
                ticks.tick().await;
                registry.notice_hang_ups();
            }
        };
        tokio::select! {
            () = stop => {}
            () = watch => {}
            () = accept(sql, &coordinator, &registry, &gate) => {}
            () = crate::http::serve(http, Arc::clone(&coordinator), shapes) => {}
        }
        registry.shut_down();
        if timeout(GRACE, registry.emptied()).await.is_err() {
            tracing::warn!("some sessions did not end in time");
        }
    }
}

/// Listens on the first address of `host:port` that can be bound.
pub async fn listen(address: &str) -> io::Result<TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        // Connections inherit this, which ends the sessions of machines that have vanished.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let none = Err(io::ErrorKind::AddrNotAvailable.into());
    lookup_host(address).await?.fold(none, |bound, address| bound.or_else(|_| bind(address)))
}

async fn accept(
    listener: TcpListener,
    coordinator: &Arc<Coordinator>,
    registry: &Arc<Registry>,
    gate: &Arc<Gate>,
) {
    loop {
        let accepted = listener.accept().await.and_then(|(socket, _)| socket.into_std());
        if let Err(error) = accepted.and_then(|socket| spawn(socket, coordinator, registry, gate)) {
            tracing::warn!(%error, "cannot accept a connection");
            sleep(ACCEPT_PAUSE).await;
        }
    }
}

fn spawn(
    socket: TcpStream,
    coordinator: &Arc<Coordinator>,
    registry: &Arc<Registry>,
    gate: &Arc<Gate>,
) -> io::Result<()> {
    let Some(registration) = registry.register(socket) else { return Ok(()) };
    let (coordinator, gate) = (Arc::clone(coordinator), Arc::clone(gate));
    let thread = std::thread::Builder::new().name("session".into()).stack_size(STACK_SIZE);
    thread.spawn(move || {
        let Ok(mut connection) = Connection::new(&registration) else { return };
        if let Err(error) = converse(&mut connection, &registration, coordinator, &gate) {
            tracing::debug!(%error, "a session ended early");
            connection.send(Response::Report(Severity::Fatal, &error));
        }
        // One that does not read must not keep the thread.
        registration.interrupt.disconnect();
        // The client may be gone, and there is nobody else to tell.
        let _ = connection.flush();
    })?;
    Ok(())
}

fn converse(
    connection: &mut Connection<'_>,
    registration: &Registration,
    coordinator: Arc<Coordinator>,
    gate: &Gate,
) -> Result<()> {
    let deadline = Instant::now() + gate.login_time;
    match read_opening(connection, registration.key.process_id, gate.tls.as_ref(), deadline)? {
        Opening::Nothing => Ok(()),
        Opening::Cancel(key) => {
            registration.registry.cancel(key);
            Ok(())
        }
        Opening::Login(mut login) => {
            gate.authenticate(connection, &coordinator, &mut login, deadline)?;
            registration.admit()?;
            freshet_session::serve(&coordinator, login, &registration.interrupt, connection)
        }
    }
}
