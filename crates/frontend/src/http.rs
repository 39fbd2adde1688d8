//! The HTTP endpoints, and the limits on their connections.

mod shape;
mod shape_query;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use freshet_session::Coordinator;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub use self::shape::ShapeRoute;
use crate::server::ACCEPT_PAUSE;

/// Further ones wait to be accepted.
const MAX_CONNECTIONS: usize = 16_384;
/// For the head of a request, and so also for a connection that is idle.
const HEAD_TIME: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;

pub async fn serve(
    listener: TcpListener,
    coordinator: Arc<Coordinator>,
    shapes: Option<ShapeRoute>,
) {
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .with_state(Arc::clone(&coordinator))
        .merge(shape::routes(&coordinator, shapes));
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&room).acquire_owned().await {
        let accepted =
            listener.accept().await.and_then(|(it, _)| it.set_nodelay(true).map(|()| it));
        let Ok(socket) = accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept"))
        else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "an HTTP connection ended early");
            }
            drop(place);
        });
    }
}

async fn health(State(coordinator): State<Arc<Coordinator>>) -> (StatusCode, &'static str) {
    match coordinator.is_healthy() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "storage has failed\n"),
    }
}

async fn metrics(State(coordinator): State<Arc<Coordinator>>) -> Response {
    match tokio::task::spawn_blocking(move || freshet_session::metrics(&coordinator)).await {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
            .into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
