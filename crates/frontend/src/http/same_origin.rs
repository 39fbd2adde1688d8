//! Keeps other sites from using the console or `/v1/sql` through a visitor's browser.
//!
//! A page of another site can send a request here, and the browser then names that site in `Origin`.
//! It can also point its own name at this address (DNS rebinding). The request then has the same
//! origin, but that name in `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use freshet_repr::{Result, bail, error};

use super::sql::refusal;

/// With Trusted Types and no policy for them, the browser refuses to turn any text into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const PROTECTIONS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

struct Site {
    host_names: Vec<String>,
    has_tls: bool,
}

pub fn guard(routes: Router, host_names: Vec<String>, has_tls: bool) -> Router {
    routes.route_layer(from_fn_with_state(Arc::new(Site { host_names, has_tls }), protect))
}

async fn protect(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match site.check(request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => refusal(StatusCode::FORBIDDEN, &error),
    };
    for (name, value) in PROTECTIONS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Site {
    fn check(&self, method: &Method, headers: &HeaderMap) -> Result<()> {
        let host = headers.get(header::HOST).and_then(|it| it.to_str().ok()).unwrap_or_default();
        if !self.is_named(host) {
            return Err(error!(INSUFFICIENT_PRIVILEGE, "\"{host}\" is not a name of this server")
                .with_hint("Use localhost or an IP address, or give the server --http-host."));
        }
        let is_foreign = headers.get(header::ORIGIN).is_some_and(|it| !self.is_origin(it, host));
        // A link from elsewhere may open the console.
        let is_cross_site = method != Method::GET
            && headers.get("sec-fetch-site").is_some_and(|it| it != "same-origin" && it != "none");
        if is_foreign || is_cross_site {
            bail!(INSUFFICIENT_PRIVILEGE, "a page of another origin may not use this server");
        }
        Ok(())
    }

    /// No other site can make an address, or `localhost`, its own name.
    fn is_named(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        let mut names = self.host_names.iter().map(String::as_str).chain(["localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.any(|it| it.eq_ignore_ascii_case(name))
    }

    /// A server without a certificate may stand behind a proxy that has one.
    fn is_origin(&self, origin: &HeaderValue, host: &str) -> bool {
        let parts = origin.to_str().ok().and_then(|it| it.split_once("://"));
        parts.is_some_and(|(scheme, authority)| {
            (scheme == "https" || (scheme == "http" && !self.has_tls))
                && authority.eq_ignore_ascii_case(host)
        })
    }
}
