//! `POST /v1/sql`. Each request is a session of its own, on a thread of its own.
//!
//! `statement` turns the body into the requests that a PostgreSQL client would send. The `exchange` hands
//! those to the session, and makes an `event` of each response. Events leave as lines of a stream, or
//! are gathered into one `document`.

mod document;
mod event;
mod exchange;
mod statement;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use freshet_repr::{Error, Interrupt, ObjectId, Result, SqlState, error, stack};
use freshet_session::{Coordinator, Login, Peer, Severity};
use futures_util::stream::{self, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use self::exchange::{Exchange, Outlet, Piece};
use self::statement::Statement;
use super::login::{CHALLENGE, basic_login, is_remote};
use crate::authenticate::Gate;
use crate::registry::Registry;

const JSON: &str = "application/json";
const JSON_LINES: &str = "application/x-ndjson";
const DEFAULT_USER: &str = "freshet";
const MAX_BODY_BYTES: usize = 16 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);
/// Pieces of a stream that wait for the client. Beyond these, the session waits.
const QUEUED_PIECES: usize = 4;

pub struct SqlRoute {
    /// What `Host` may name, beside `localhost` and IP addresses.
    pub host_names: Vec<String>,
}

struct Service {
    coordinator: Arc<Coordinator>,
    gate: Arc<Gate>,
    registry: Arc<Registry>,
    /// A port that serves shapes is likely behind a proxy, which makes anybody come from loopback.
    has_shapes: bool,
}

/// A client that has proved who it is.
struct Caller {
    user: String,
    role: Option<ObjectId>,
    peer: Peer,
}

/// The pieces of an answer. Dropping it, as happens when the client leaves, stops the statement.
struct Answer {
    pieces: mpsc::Receiver<Piece>,
    interrupt: Interrupt,
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.interrupt.disconnect();
    }
}

pub fn routes(
    coordinator: &Arc<Coordinator>,
    gate: &Arc<Gate>,
    registry: &Arc<Registry>,
    has_shapes: bool,
) -> Router {
    let (coordinator, gate, registry) = (coordinator.clone(), gate.clone(), registry.clone());
    let service = Arc::new(Service { coordinator, gate, registry, has_shapes });
    Router::new().route("/v1/sql", post(sql)).with_state(service)
}

async fn sql(
    State(service): State<Arc<Service>>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    // A page of another site cannot send this type without asking first, which is never granted.
    if !names_type(&headers, header::CONTENT_TYPE, JSON) {
        let error = error!(PROTOCOL_VIOLATION, "the request needs \"Content-Type: {JSON}\"");
        return refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, &error);
    }
    let wants_stream = names_type(&headers, header::ACCEPT, JSON_LINES);
    let answer = async {
        // Only a client that has logged in gets memory for its body.
        let caller = log_in(&service, peer, &headers).await?;
        let body = match read_body(&headers, body).await {
            Ok(body) => body,
            Err((status, error)) => return Ok(refusal(status, &error)),
        };
        respond(start_session(&service, caller, body, wants_stream)?).await
    };
    answer.await.unwrap_or_else(|error: Error| refusal(status_of(error.state), &error))
}

fn names_type(headers: &HeaderMap, header: HeaderName, kind: &str) -> bool {
    let listed = headers.get(&header).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let limit = if header == header::ACCEPT { usize::MAX } else { 1 };
    let mut kinds = listed.splitn(limit, ',').filter_map(|it| it.split(';').next());
    kinds.any(|it| it.trim().eq_ignore_ascii_case(kind))
}

async fn log_in(service: &Arc<Service>, peer: Peer, headers: &HeaderMap) -> Result<Caller> {
    let (user, password) = match headers.contains_key(header::AUTHORIZATION) {
        false => (DEFAULT_USER.to_owned(), Vec::new()),
        true => basic_login(headers).ok_or_else(|| {
            error!(INVALID_AUTHORIZATION_SPECIFICATION, "only Basic authentication is supported")
        })?,
    };
    let (service, is_local) =
        (Arc::clone(service), !service.has_shapes && !is_remote(peer.address, headers));
    let check = move || {
        let Service { coordinator, gate, .. } = &*service;
        let role = gate.check_password(coordinator, (&user, &password), peer.address, is_local)?;
        Ok(Caller { user, role, peer })
    };
    tokio::task::spawn_blocking(check).await.map_err(Error::internal)?
}

async fn read_body(headers: &HeaderMap, body: Body) -> Result<Bytes, (StatusCode, Error)> {
    let too_large = || {
        let error = error!(PROGRAM_LIMIT_EXCEEDED, "a request may have {MAX_BODY_BYTES} bytes");
        (StatusCode::PAYLOAD_TOO_LARGE, error)
    };
    let announced =
        headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    if announced.is_some_and(|length: usize| length > MAX_BODY_BYTES) {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIME, to_bytes(body, MAX_BODY_BYTES)).await;
    let too_slow = || error!(CONNECTION_FAILURE, "the request's body did not arrive in time");
    read.map_err(|_| (StatusCode::REQUEST_TIMEOUT, too_slow()))?.map_err(|_| too_large())
}

fn start_session(
    service: &Service,
    caller: Caller,
    body: Bytes,
    wants_stream: bool,
) -> Result<Answer> {
    let registration = service.registry.admit_request(caller.peer.address.ip())?;
    let (sender, pieces) = mpsc::channel(QUEUED_PIECES);
    let answer = Answer { pieces, interrupt: registration.interrupt.clone() };
    let outlet = Outlet { sender, runtime: Handle::current(), interrupt: answer.interrupt.clone() };
    let coordinator = Arc::clone(&service.coordinator);
    let serve = move || {
        let (interrupt, process_id) = (&registration.interrupt, registration.key.process_id);
        let mut exchange = Exchange::new(outlet, process_id, wants_stream);
        let outcome =
            Statement::parse(body).and_then(|Statement { requests, database, settings }| {
                let Caller { user, role, peer } = caller;
                let max_connections = registration.registry.max_sessions;
                let login = Login {
                    user,
                    role,
                    peer,
                    database,
                    settings,
                    process_id,
                    max_connections,
                    is_replication: false,
                };
                exchange.requests = requests.into();
                freshet_session::serve(&coordinator, login, interrupt, &mut exchange)
            });
        // A client that has its answer finds its place free.
        drop(registration);
        exchange.finish(outcome);
    };
    let thread = std::thread::Builder::new().name("session".into()).stack_size(stack::size());
    let refused = |cause| error!(TOO_MANY_CONNECTIONS, "could not start a session: {cause}");
    thread.spawn(serve).map(|_| answer).map_err(refused)
}

async fn respond(mut answer: Answer) -> Result<Response> {
    match answer.pieces.recv().await.ok_or_else(|| Error::internal("the session has panicked"))? {
        Piece::Document(failure, text) => Ok(json(failure.map_or(StatusCode::OK, status_of), text)),
        Piece::Lines(first) => {
            let rest =
                stream::unfold(answer, async |mut answer| match answer.pieces.recv().await? {
                    Piece::Lines(text) | Piece::Document(_, text) => Some((text, answer)),
                });
            let body =
                Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
            // The second keeps nginx from holding changes back.
            let headers = [("content-type", JSON_LINES), ("x-accel-buffering", "no")];
            Ok((headers, body).into_response())
        }
    }
}

fn status_of(state: SqlState) -> StatusCode {
    match &state.code()[..2] {
        _ if state == SqlState::INSUFFICIENT_PRIVILEGE => StatusCode::FORBIDDEN,
        _ if state == SqlState::ADMIN_SHUTDOWN => StatusCode::SERVICE_UNAVAILABLE,
        "28" => StatusCode::UNAUTHORIZED,
        "40" => StatusCode::CONFLICT,
        "53" => StatusCode::SERVICE_UNAVAILABLE,
        "58" | "XX" => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    }
}

/// The answer to a request of which no statement has run.
pub fn refusal(status: StatusCode, error: &Error) -> Response {
    let mut document = document::Document::default();
    document.add(event::Event::report(Severity::Fatal, error));
    json(status, document.into_json())
}

fn json(status: StatusCode, text: String) -> Response {
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some([CHALLENGE]);
    (status, challenge, [(header::CONTENT_TYPE, JSON)], text).into_response()
}
