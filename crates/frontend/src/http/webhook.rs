//! `POST /v1/webhook/<database>/<schema>/<table>`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use freshet_repr::SqlState;
use freshet_session::Coordinator;
use freshet_session::webhook::{Delivery, Refusal, Webhooks};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

const MAX_BODY_BYTES: usize = 32 << 20;
/// Of all bodies that are arriving or waiting.
const MAX_HELD_BYTES: usize = 128 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);

struct Service {
    webhooks: Webhooks,
    room: Arc<Semaphore>,
}

pub fn routes(coordinator: &Arc<Coordinator>) -> Router {
    let service = Arc::new(Service {
        webhooks: Webhooks::new(coordinator),
        room: Arc::new(Semaphore::new(MAX_HELD_BYTES)),
    });
    let tidied = Arc::clone(&service);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            tidied.webhooks.tidy();
        }
    });
    Router::new()
        .route("/v1/webhook/{database}/{schema}/{table}", post(receive))
        .with_state(service)
}

fn refuse(status: StatusCode, message: &str) -> Response {
    let retry = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE]
        .contains(&status)
        .then_some([(header::RETRY_AFTER, "1")]);
    (status, retry, [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], format!("{message}\n"))
        .into_response()
}

fn respond(refusal: Refusal) -> Response {
    match refusal {
        Refusal::NoWebhook => refuse(StatusCode::NOT_FOUND, "there is no such webhook"),
        Refusal::Forbidden => {
            refuse(StatusCode::FORBIDDEN, "the request does not pass the check of the webhook")
        }
        Refusal::Busy => refuse(StatusCode::TOO_MANY_REQUESTS, "too many deliveries are waiting"),
        Refusal::Invalid(error) if error.state == SqlState::PROGRAM_LIMIT_EXCEEDED => {
            refuse(StatusCode::PAYLOAD_TOO_LARGE, &error.message)
        }
        Refusal::Invalid(error) if error.state != SqlState::OUT_OF_MEMORY => {
            refuse(StatusCode::BAD_REQUEST, &error.message)
        }
        Refusal::Invalid(error) | Refusal::Failed(error) => {
            tracing::warn!(%error, "a webhook could not store a delivery");
            refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                &format!("the delivery could not be stored ({})", error.state.code()),
            )
        }
    }
}

/// Room is taken as the bytes arrive, so announcing a large body reserves nothing.
async fn read(
    body: Body,
    room: &Arc<Semaphore>,
) -> Result<(Vec<u8>, Vec<OwnedSemaphorePermit>), Response> {
    let too_large = || {
        refuse(
            StatusCode::PAYLOAD_TOO_LARGE,
            &format!("a body may have {} MB at most", MAX_BODY_BYTES >> 20),
        )
    };
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes, mut permits) =
        (body.into_data_stream(), Vec::new(), Vec::<OwnedSemaphorePermit>::new());
    while let Some(chunk) = chunks.next().await {
        let chunk =
            chunk.map_err(|_| refuse(StatusCode::BAD_REQUEST, "the body has ended early"))?;
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        let permit = Arc::clone(room)
            .try_acquire_many_owned(chunk.len() as u32)
            .map_err(|_| respond(Refusal::Busy))?;
        match permits.first_mut() {
            Some(held) => held.merge(permit),
            None => permits.push(permit),
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, permits))
}

async fn receive(
    State(service): State<Arc<Service>>,
    Path((database, schema, table)): Path<(String, String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<(), Response> {
    let table = service
        .webhooks
        .find([&database, &schema, &table])
        .ok_or_else(|| respond(Refusal::NoWebhook))?;
    if headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
        return Err(refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "the body must not be compressed"));
    }
    let late = |_| refuse(StatusCode::REQUEST_TIMEOUT, "the body has taken too long");
    let (body, permits) =
        tokio::time::timeout(BODY_TIME, read(body, &service.room)).await.map_err(late)??;
    let mut joined = BTreeMap::<String, String>::new();
    for (name, value) in &headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        joined
            .entry(name.to_string())
            .and_modify(|known| *known += &format!(", {value}"))
            .or_insert_with(|| value.into());
    }
    let (tell, told) = oneshot::channel();
    let answer = Box::new(move |outcome| _ = (tell.send(outcome), permits));
    service.webhooks.deliver(
        table,
        Delivery { body: body.into(), headers: joined.into_iter().collect(), answer },
    );
    told.await.unwrap_or(Err(Refusal::Busy)).map_err(respond)
}
