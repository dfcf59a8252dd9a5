//! Keeps other users of the machine, and other sites in the browser, away from the page.
//!
//! The token is in the path and not in a cookie, which the browser would also send to every other port of this machine.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, StatusCode};
use subtle::ConstantTimeEq;

use super::Site;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&site.token, &request) {
        Some(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
        None => next.run(request).await,
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn refusal<B>(token: &str, request: &http::Request<B>) -> Option<&'static str> {
    let header = |name| request.headers().get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
    let host = header(HOST).unwrap_or_default();
    // Any port will do, since a tunnel may have another. A name that someone has pointed at this machine will not.
    let authority = host.parse::<http::uri::Authority>().ok().filter(|_| !host.contains('@'));
    if !authority.is_some_and(|it| ["127.0.0.1", "localhost", "[::1]"].contains(&it.host())) {
        return Some("This page answers only as 127.0.0.1 or localhost.\n");
    }
    let is_own = header(ORIGIN).map(|origin| origin.strip_prefix("http://") == Some(host));
    if !is_own.unwrap_or([Method::GET, Method::HEAD].contains(request.method())) {
        return Some("This request has not come from the page itself.\n");
    }
    let given = request.uri().path().split('/').nth(1).unwrap_or_default();
    let is_known = bool::from(given.as_bytes().ct_eq(token.as_bytes()));
    (!is_known).then_some("Open the address that `argosy ui` has printed. It is new at each start.\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_let_in(method: &str, path: &str, host: &str, origin: Option<&str>) -> bool {
        let request = http::Request::builder().method(method).uri(path).header(HOST, host);
        refusal("secret", &origin.into_iter().fold(request, |it, origin| it.header(ORIGIN, origin)).body(()).unwrap())
            .is_none()
    }

    #[test]
    fn a_request_needs_the_token_a_loopback_host_and_no_other_origin() {
        assert!(is_let_in("GET", "/secret/", "127.0.0.1:80", None));
        assert!(is_let_in("POST", "/secret/runs", "localhost:9", Some("http://localhost:9")));
        for path in ["/", "/secre/", "/secrets/", "//secret"] {
            assert!(!is_let_in("GET", path, "127.0.0.1:80", None), "{path}");
        }
        for host in ["", "example.com", "localhost.example.com:80", "example.com@localhost"] {
            assert!(!is_let_in("GET", "/secret/", host, None), "{host}");
        }
        for origin in [None, Some("null"), Some("http://localhost:10"), Some("https://example.com")] {
            assert!(!is_let_in("POST", "/secret/runs", "localhost:9", origin), "{origin:?}");
        }
    }
}
