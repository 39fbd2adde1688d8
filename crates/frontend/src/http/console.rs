//! The files of the console. `make console` builds the script from `console/src`.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// The path, the media type and the contents.
const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    ("/console.css", "text/css; charset=utf-8", include_str!("../../console/built/console.css")),
    (
        "/console.js",
        "text/javascript; charset=utf-8",
        include_str!("../../console/built/console.js"),
    ),
    ("/icon.svg", "image/svg+xml", include_str!("../../console/icon.svg")),
];

pub fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, contents)| {
        routes.route(path, get(([(header::CONTENT_TYPE, kind)], contents)))
    })
}
