//! `GET /metrics`. It shows names from the catalog, so other machines must log in.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use freshet_session::{Coordinator, Peer};

use super::login::{CHALLENGE, basic_login, is_remote};
use crate::authenticate::Gate;

pub async fn metrics(
    State((coordinator, gate)): State<(Arc<Coordinator>, Arc<Gate>)>,
    Extension(Peer { address: peer, .. }): Extension<Peer>,
    headers: HeaderMap,
) -> Response {
    let answer = move || {
        let is_admitted = |(user, password): (String, Vec<u8>)| {
            let is_admitted = gate.admits(&coordinator, &user, &password);
            if !is_admitted {
                tracing::warn!(?user, client = %peer, "a password was refused");
            }
            is_admitted
        };
        if is_remote(peer, &headers) && !basic_login(&headers).is_some_and(is_admitted) {
            let advice = "log in with the name and password of a role\n";
            return (StatusCode::UNAUTHORIZED, [CHALLENGE], advice).into_response();
        }
        let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
        (kind, freshet_system::metrics(&coordinator)).into_response()
    };
    let answered = tokio::task::spawn_blocking(answer).await;
    answered.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
