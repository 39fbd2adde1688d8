//! `GET /metrics`. It shows names from the catalog, so other machines must log in.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshet_session::Coordinator;

use crate::authenticate::{Gate, is_local};

/// By these a proxy says that it asks for somebody else.
const FORWARDING_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];

pub async fn metrics(
    State((coordinator, gate)): State<(Arc<Coordinator>, Arc<Gate>)>,
    Extension(peer): Extension<SocketAddr>,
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
        if needs_login(peer, &headers) && !basic_login(&headers).is_some_and(is_admitted) {
            let challenge =
                [(header::WWW_AUTHENTICATE, "Basic realm=\"Freshet\", charset=\"UTF-8\"")];
            let advice = "log in with the name and password of a role\n";
            return (StatusCode::UNAUTHORIZED, challenge, advice).into_response();
        }
        let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
        (kind, freshet_system::metrics(&coordinator)).into_response()
    };
    let answered = tokio::task::spawn_blocking(answer).await;
    answered.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn needs_login(peer: SocketAddr, headers: &HeaderMap) -> bool {
    !is_local(peer) || FORWARDING_HEADERS.iter().any(|name| headers.contains_key(*name))
}

/// The user and the password (RFC 7617).
fn basic_login(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = STANDARD.decode(encoded.trim()).ok();
    let pair = pair.filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    Some((str::from_utf8(&pair[..colon]).ok()?.to_owned(), pair[colon + 1..].to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_does_without_a_login() {
        for (peer, needs) in [
            ("127.0.0.1:1", false),
            ("[::1]:1", false),
            ("192.0.2.1:1", true),
            ("[::ffff:192.0.2.1]:1", true),
        ] {
            assert_eq!(needs_login(peer.parse().unwrap(), &HeaderMap::new()), needs, "{peer}");
        }
    }
}
