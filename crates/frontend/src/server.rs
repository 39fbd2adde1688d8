//! Accepting connections, each onto a thread of its own, and ending them.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use freshet_repr::{Result, error, stack};
use freshet_session::{Client, Coordinator, Login, Response, Severity};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::time::{interval, sleep, timeout};

use crate::authenticate::Gate;
use crate::connection::Connection;
use crate::http::{ShapeRoute, SqlRoute};
use crate::registry::{Registration, Registry};
use crate::startup::{Opening, read_opening};

const HANG_UP_POLL: Duration = Duration::from_millis(200);
/// Lets connections close when `accept` has run out of file descriptors.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Connections that may wait to be accepted, as when a pool opens all of its own at once.
const BACKLOG: u32 = 1024;
/// How long a shutdown waits for sessions to end.
const GRACE: Duration = Duration::from_secs(10);
/// Enough for TLS and SCRAM. Only a client that has logged in gets a stack for statements.
const LOGIN_STACK_SIZE: usize = 256 << 10;

pub struct Server {
    pub coordinator: Arc<Coordinator>,
    pub sql: TcpListener,
    pub http: TcpListener,
    pub max_connections: usize,
    pub gate: Gate,
    /// `None` leaves `/v1/shape` off.
    pub shapes: Option<ShapeRoute>,
    /// `None` leaves `/v1/sql` and the console off.
    pub http_sql: Option<SqlRoute>,
}

impl Server {
    /// Serves until `stop` completes, then ends every session.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Server { coordinator, sql, http, max_connections, gate, shapes, http_sql } = self;
        let gate = Arc::new(gate);
        let registry = Arc::new(Registry::new(max_connections));
        let routes = crate::http::routes(&coordinator, &gate, &registry, shapes, http_sql);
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
            () = crate::http::serve(http, Arc::clone(&gate), routes) => {}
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
        let accepted = listener.accept().await.and_then(|(socket, peer)| {
            let socket = Arc::new(socket.into_std()?);
            let registration = registry.register(Arc::clone(&socket), peer.ip());
            let (coordinator, gate) = (Arc::clone(coordinator), Arc::clone(gate));
            let thread = std::thread::Builder::new().name("login".into());
            thread
                .stack_size(LOGIN_STACK_SIZE)
                .spawn(move || greet(socket, registration, coordinator, &gate))
        });
        if let Err(error) = accepted {
            tracing::warn!(%error, "cannot accept a connection");
            sleep(ACCEPT_PAUSE).await;
        }
    }
}

fn greet(
    socket: Arc<TcpStream>,
    registration: Registration,
    coordinator: Arc<Coordinator>,
    gate: &Gate,
) {
    let Ok(mut connection) = Connection::new(socket, &registration) else { return };
    match log_in(&mut connection, &registration, &coordinator, gate) {
        Ok(Some(login)) => start_session(connection, registration, coordinator, login),
        outcome => part(connection, registration, outcome.map(drop)),
    }
}

/// `None` if the client wants no session.
fn log_in(
    connection: &mut Connection,
    registration: &Registration,
    coordinator: &Coordinator,
    gate: &Gate,
) -> Result<Option<Login>> {
    let deadline = Instant::now() + gate.login_time;
    match read_opening(connection, registration.key.process_id, gate.tls.as_ref(), deadline)? {
        Opening::Nothing => Ok(None),
        Opening::Cancel(key) => {
            registration.registry.cancel(key);
            Ok(None)
        }
        Opening::Login(mut login) => {
            gate.authenticate(connection, coordinator, &mut login, deadline)?;
            registration.admit().map(|()| Some(login))
        }
    }
}

fn start_session(
    connection: Connection,
    registration: Registration,
    coordinator: Arc<Coordinator>,
    login: Login,
) {
    // The connection follows once the thread exists, so that it can be told if there is none.
    let (hand_over, take_over) = mpsc::sync_channel::<(Connection, Registration)>(1);
    let serve = move || {
        let Ok((mut connection, registration)) = take_over.recv() else { return };
        let interrupt = &registration.interrupt;
        let outcome = freshet_session::serve(&coordinator, login, interrupt, &mut connection);
        part(connection, registration, outcome);
    };
    match std::thread::Builder::new().name("session".into()).stack_size(stack::size()).spawn(serve)
    {
        Ok(_) => drop(hand_over.send((connection, registration))),
        Err(cause) => {
            tracing::warn!(%cause, "cannot start a session");
            let error = error!(TOO_MANY_CONNECTIONS, "could not start a session: {cause}");
            part(connection, registration, Err(error));
        }
    }
}

fn part(mut connection: Connection, registration: Registration, outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::debug!(%error, "a session ended early");
        connection.send(Response::Report(Severity::Fatal, &error));
    }
    // One that does not read must not keep the thread.
    registration.interrupt.disconnect();
    // The client may be gone, and there is nobody else to tell.
    let _ = connection.flush();
    // A client that sees the socket close finds its place free.
    drop(registration);
}
