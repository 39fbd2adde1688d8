//! The HTTP endpoints.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use freshet_session::Coordinator;
use tokio::net::TcpListener;

pub async fn serve(listener: TcpListener, coordinator: Arc<Coordinator>) {
    let routes = Router::new().route("/healthz", get(health)).with_state(coordinator);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "the HTTP server failed");
    }
}

async fn health(State(coordinator): State<Arc<Coordinator>>) -> (StatusCode, &'static str) {
    match coordinator.is_healthy() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "storage has failed\n"),
    }
}
