//! The HTTP endpoints, and the limits on their connections.

mod console;
mod login;
mod metrics;
mod same_origin;
mod shape;
mod shape_query;
mod sql;
mod webhook;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::routing::get;
use freshet_repr::SqlState;
use freshet_session::{Coordinator, Peer};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

pub use self::shape::ShapeRoute;
pub use self::sql::SqlRoute;
use crate::authenticate::Gate;
use crate::registry::Registry;
use crate::server::ACCEPT_PAUSE;

/// Further ones wait to be accepted.
const MAX_CONNECTIONS: usize = 16_384;
/// For the TLS handshake and for the head of a request, and so also for a connection that is idle.
const HEAD_TIME: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;

pub fn routes(
    coordinator: &Arc<Coordinator>,
    gate: &Arc<Gate>,
    registry: &Arc<Registry>,
    shapes: Option<ShapeRoute>,
    sql: Option<SqlRoute>,
) -> Router {
    let has_shapes = shapes.is_some();
    let routes = Router::new()
        .route("/healthz", get(health))
        .with_state(Arc::clone(coordinator))
        .route("/metrics", get(metrics::metrics))
        .with_state((Arc::clone(coordinator), Arc::clone(gate)))
        .merge(shape::routes(coordinator, shapes))
        .merge(webhook::routes(coordinator));
    let Some(SqlRoute { host_names }) = sql else { return routes };
    let guarded = console::routes().merge(sql::routes(coordinator, gate, registry, has_shapes));
    routes.merge(same_origin::guard(guarded, host_names, gate.tls.is_some()))
}

pub async fn serve(listener: TcpListener, gate: Arc<Gate>, routes: Router) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&room).acquire_owned().await {
        let accepted = listener.accept().await.and_then(|it| it.0.set_nodelay(true).map(|()| it));
        let Ok((socket, peer)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept"))
        else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (gate, routes) = (Arc::clone(&gate), routes.clone());
        tokio::spawn(async move {
            if let Err(error) = connect(socket, peer, &gate, routes).await {
                tracing::debug!(%error, "an HTTP connection ended early");
            }
            drop(place);
        });
    }
}

async fn connect(
    socket: TcpStream,
    address: SocketAddr,
    gate: &Gate,
    routes: Router,
) -> io::Result<()> {
    let Some(tls) = &gate.tls else {
        return answer(socket, Peer { address, tls: None }, routes).await;
    };
    let handshake = TlsAcceptor::from(Arc::clone(&tls.certificate().config)).accept(socket);
    let stream = tokio::time::timeout(HEAD_TIME, handshake).await??;
    let peer = Peer { address, tls: crate::tls::describe(stream.get_ref().1) };
    answer(stream, peer, routes).await
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    routes: Router,
) -> io::Result<()> {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        routes.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    connection.await.map_err(io::Error::other)
}

async fn health(State(coordinator): State<Arc<Coordinator>>) -> (StatusCode, &'static str) {
    // Anybody may ask, so the cause stays in the log.
    match coordinator.check_health().map_err(|error| error.state) {
        Ok(()) => (StatusCode::OK, "ok\n"),
        Err(SqlState::DISK_FULL) => (StatusCode::SERVICE_UNAVAILABLE, "the disk is full\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "storage has failed\n"),
    }
}
