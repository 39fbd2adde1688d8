//! Who sends an HTTP request, and from where.

use std::net::SocketAddr;

use axum::http::{HeaderMap, HeaderName, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::authenticate::is_local;

pub const CHALLENGE: (HeaderName, &str) =
    (header::WWW_AUTHENTICATE, "Basic realm=\"Freshet\", charset=\"UTF-8\"");

/// By these a proxy says that it asks for somebody else.
const FORWARDING_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];

pub fn is_remote(peer: SocketAddr, headers: &HeaderMap) -> bool {
    !is_local(peer) || FORWARDING_HEADERS.iter().any(|name| headers.contains_key(*name))
}

/// The user and the password (RFC 7617).
pub fn basic_login(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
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
            assert_eq!(is_remote(peer.parse().unwrap(), &HeaderMap::new()), needs, "{peer}");
        }
    }
}
