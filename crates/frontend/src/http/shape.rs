//! `GET /v1/shape`: Electric's protocol, by long polling or server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::header::{self, HeaderName};
use axum::http::response::Builder;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use freshet_repr::{Error, Interrupt, Result, SqlState, Time, TimeZone, datetime};
use freshet_session::Coordinator;
use freshet_shapes::{Answer, Offset, Page, ShapeConfig, ShapeRequest, Shapes, Start};
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::time::{Instant, timeout_at};

use super::shape_query::ShapeQuery;

const LONG_POLL: Duration = Duration::from_secs(20);
const EVENT_STREAM: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct ShapeRoute {
    /// `None` lets everybody in.
    pub secret: Option<String>,
    pub config: ShapeConfig,
}

struct Service {
    secret: Option<String>,
    shapes: Shapes,
}

pub fn routes(coordinator: &Arc<Coordinator>, route: Option<ShapeRoute>) -> Router {
    let handler = match route {
        None => {
            if let Err(error) = coordinator.forget_bookmarks() {
                tracing::warn!(%error, "the shapes of the last run were not forgotten");
            }
            get(|| async {
                refusal(
                    StatusCode::NOT_FOUND,
                    "shapes are off; --shape-role and --shape-secret turn them on",
                    None,
                )
            })
        }
        Some(ShapeRoute { secret, config }) => {
            let service = Arc::new(Service { secret, shapes: Shapes::new(coordinator, config) });
            tokio::spawn(tidy(Arc::clone(&service)));
            get(shape).post(shape).options(preflight).with_state(service)
        }
    };
    Router::new().route("/v1/shape", handler).layer(map_response(allow_any_origin))
}

async fn tidy(service: Arc<Service>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let service = Arc::clone(&service);
        if let Err(error) = tokio::task::spawn_blocking(move || service.shapes.tidy()).await {
            tracing::error!(%error, "idle shapes were not removed");
        }
    }
}

async fn allow_any_origin(mut response: Response) -> Response {
    for name in [header::ACCESS_CONTROL_ALLOW_ORIGIN, header::ACCESS_CONTROL_EXPOSE_HEADERS] {
        response.headers_mut().insert(name, HeaderValue::from_static("*"));
    }
    response
}

async fn preflight(headers: HeaderMap) -> Response {
    let mut response = Response::builder()
        .status(StatusCode::NO_CONTENT)
        .header(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, HEAD, POST, OPTIONS")
        .header(header::ACCESS_CONTROL_MAX_AGE, "86400");
    if let Some(asked) = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response = response.header(header::ACCESS_CONTROL_ALLOW_HEADERS, asked);
    }
    finish(response, Body::empty())
}

async fn shape(
    State(service): State<Arc<Service>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: bytes::Bytes,
) -> Response {
    let query = ShapeQuery::parse(&query.unwrap_or_default());
    let given = query.get("secret").ok().flatten().unwrap_or_default().as_bytes();
    if service.secret.as_ref().is_some_and(|it| !bool::from(it.as_bytes().ct_eq(given))) {
        return refusal(StatusCode::UNAUTHORIZED, "the secret is missing or wrong", None);
    }
    answer(service, query, &headers, &body).await.unwrap_or_else(|error| {
        // Clients try again after a 5xx, and tell their user of a 4xx.
        let status = match &error.state.code()[..2] {
            _ if error.state == SqlState::INSUFFICIENT_PRIVILEGE => StatusCode::FORBIDDEN,
            "40" | "53" | "55" | "57" | "72" => StatusCode::SERVICE_UNAVAILABLE,
            "58" | "XX" => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        refusal(status, &error.message, Some(error.state.code()))
    })
}

async fn answer(
    service: Arc<Service>,
    mut query: ShapeQuery,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Response> {
    if !body.is_empty() {
        query.add_body(body)?;
    }
    let (request, wants_events) = (query.request()?, query.wants_events()?);
    let deadline = Instant::now() + if wants_events { Duration::ZERO } else { LONG_POLL };
    let page = match await_page(&service, &request, deadline).await? {
        Answer::Page(page) => page,
        Answer::Refetch(handle) => {
            let response = json_response("no-store").status(StatusCode::CONFLICT);
            let body = json!([{"headers": {"control": "must-refetch"}}]).to_string();
            return Ok(finish(response.header(electric("handle"), handle), body.into()));
        }
    };
    if request.subset.is_some() {
        return Ok(subset(&page));
    }
    // Only an answer that says "up to date" to a client that has just come must never be stale.
    let mut response = json_response(match (wants_events, request.is_live, &page.news) {
        (true, ..) | (_, false, Some(_)) => "no-cache",
        (_, true, _) => "public, max-age=5, stale-while-revalidate=5",
        (_, false, None) => "public, max-age=60, stale-while-revalidate=300",
    });
    response = response.header(electric("handle"), &page.handle);
    if let Some(since) = page.stale_since {
        let mut text = String::new();
        datetime::write_timestamp(since, Some(&TimeZone::UTC), datetime::Style::Json, &mut text);
        response = response.header("freshet-stale-since", text);
    }
    response = match request.is_live {
        true => response.header(
            electric("cursor"),
            next_cursor(query.get("cursor")?, page.messages.is_empty()),
        ),
        false => response.header(electric("schema"), &*page.schema),
    };
    let from = match &request.start {
        Start::After { offset, .. } => *offset,
        Start::Snapshot => Offset::START,
        Start::Now => page.offset,
    };
    if wants_events {
        // A client that loses the stream in the middle of a commit comes back to this offset.
        response = response.header(electric("offset"), from.to_string());
        let kind = HeaderValue::from_static("text/event-stream");
        response.headers_mut().map(|headers| headers.insert(header::CONTENT_TYPE, kind));
        return Ok(finish(response, events(service, request, page)));
    }
    let is_end = page.news.is_some();
    let until = if is_end { page.complete_until } else { 0 };
    let tag = format!("\"{}:{from}:{}:{until}\"", page.handle, page.offset);
    response = response.header(electric("offset"), page.offset.to_string());
    response = response.header(header::ETAG, &tag);
    if is_end {
        response = response.header(electric("up-to-date"), "");
    }
    let mut known = headers.get_all(header::IF_NONE_MATCH).iter().flat_map(HeaderValue::to_str);
    if known.any(|list| list.split(',').any(|it| it.trim().trim_start_matches("W/") == tag)) {
        return Ok(finish(response.status(StatusCode::NOT_MODIFIED), Body::empty()));
    }
    let control = if is_end { up_to_date(page.complete_until) } else { String::new() };
    let messages = page.messages.strip_suffix(b",\n").filter(|_| !is_end).unwrap_or(&page.messages);
    Ok(finish(response, [b"[", messages, control.as_bytes(), b"]"].concat().into()))
}

/// Its metadata is that of a snapshot of PostgreSQL's. No message has a transaction id to test against it.
fn subset(page: &Page) -> Response {
    let time = page.offset.time;
    let metadata = json!({"snapshot_mark": time, "database_lsn": time.to_string(), "xmin": "0", "xmax": "0", "xip_list": []});
    let (start, messages) = (
        format!("{{\"metadata\":{metadata},\"data\":["),
        page.messages.strip_suffix(b",\n").unwrap_or_default(),
    );
    let response = json_response("no-store")
        .header(electric("handle"), &page.handle)
        .header(electric("offset"), page.offset.to_string());
    finish(
        response.header(electric("schema"), &*page.schema).header(electric("snapshot"), "true"),
        [start.as_bytes(), messages, b"]}"].concat().into(),
    )
}

/// A live request waits for messages until the deadline.
async fn await_page(
    service: &Arc<Service>,
    request: &ShapeRequest,
    deadline: Instant,
) -> Result<Answer> {
    loop {
        let mut answer = read(service, request).await?;
        let Answer::Page(Page { messages, news: Some(news), .. }) = &mut answer else {
            return Ok(answer);
        };
        if !request.is_live || !messages.is_empty() || Instant::now() >= deadline {
            return Ok(answer);
        }
        // Without news it is read once more, since the server has got further meanwhile.
        let _ = timeout_at(deadline, news.changed()).await;
    }
}

async fn read(service: &Arc<Service>, request: &ShapeRequest) -> Result<Answer> {
    /// Stops the work when the client has gone.
    struct Guard(Interrupt);
    impl Drop for Guard {
        fn drop(&mut self) {
            self.0.disconnect();
        }
    }
    let guard = Guard(Interrupt::default());
    let (service, request, interrupt) = (Arc::clone(service), request.clone(), guard.0.clone());
    let work = tokio::task::spawn_blocking(move || service.shapes.read(&request, &interrupt));
    work.await.map_err(Error::internal)?
}

/// The stream just ends on any trouble, of which the client learns when it connects again.
fn events(service: Arc<Service>, request: ShapeRequest, first: Page) -> Body {
    let end = Instant::now() + EVENT_STREAM;
    let next = move |(mut request, page): (ShapeRequest, Option<Page>)| {
        let service = Arc::clone(&service);
        async move {
            let page = match page {
                Some(page) => page,
                None if Instant::now() >= end => return None,
                None => {
                    let deadline = end.min(Instant::now() + LONG_POLL);
                    let Ok(Answer::Page(page)) = await_page(&service, &request, deadline).await
                    else {
                        return None;
                    };
                    page
                }
            };
            let control = page.news.map(|_| up_to_date(page.complete_until));
            let lines = page.messages.split(|byte| *byte == b'\n');
            let messages = lines.filter_map(|line| line.strip_suffix(b","));
            let messages = messages.chain(control.as_deref().map(str::as_bytes));
            let text = Vec::from_iter(messages.flat_map(|it| [b"data: ", it, b"\n\n"])).concat();
            request.start = Start::After { handle: page.handle, offset: page.offset };
            Some((Ok::<_, Infallible>(text), (request, None)))
        }
    };
    Body::from_stream(futures_util::stream::unfold((request, Some(first)), next))
}

/// A client of several shapes applies their changes up to the least of these times.
fn up_to_date(time: Time) -> String {
    let time = time.to_string();
    json!({"headers": {"control": "up-to-date", "global_last_seen_lsn": time}}).to_string()
}

/// Clients that poll together get the same one, so a cache can join their requests. It grows, so
/// that no cache gives a client the same empty answer twice.
fn next_cursor(last: Option<&str>, is_empty: bool) -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let period = now.as_secs() / LONG_POLL.as_secs();
    match last.and_then(|last| last.parse::<u64>().ok()) {
        Some(last) if last >= period => last.saturating_add(is_empty.into()),
        _ => period,
    }
}

fn electric(name: &str) -> String {
    format!("electric-{name}")
}

fn json_response(caching: &'static str) -> Builder {
    let headers: [(HeaderName, &str); 2] =
        [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, caching)];
    headers.into_iter().fold(Response::builder(), |it, (name, value)| it.header(name, value))
}

fn refusal(status: StatusCode, message: &str, code: Option<&str>) -> Response {
    let body = json!({"message": message, "code": code}).to_string();
    finish(json_response("no-store").status(status), body.into())
}

fn finish(response: Builder, body: Body) -> Response {
    response.body(body).unwrap_or_else(|_| StatusCode::BAD_REQUEST.into_response())
}
