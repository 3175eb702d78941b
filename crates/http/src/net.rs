//! The parts of serving HTTP that Regatta's ports share.

use http::{HeaderMap, HeaderValue, header};
use hyper_util::{
    rt::{TokioExecutor, TokioTimer},
    server::conn::auto,
};

use crate::MAX_HEAD_BYTES;

/// For one HTTP/2 connection. Requests that wait for a server must leave streams for those that do not.
const MAX_STREAMS: u32 = 20_000;
/// Beyond this many requests that were cancelled before they were read, hyper takes the client for an
/// attacker and drops its other requests too. Its own 20 are reached by a short stall under load.
const MAX_EARLY_CANCELLATIONS: usize = 1000;
/// Proxies limit the size of headers, and a request can name any number of unknown fields.
const MAX_WARNINGS: usize = 16;
/// The code for any other kind of warning, and no name for its sender.
const WARNING_PREFIX: &str = "299 - ";

/// HTTP/1.1 and HTTP/2, for a port that takes allocations.
pub fn http_server() -> auto::Builder<TokioExecutor> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(MAX_HEAD_BYTES as usize);
    http.http2()
        .max_header_list_size(MAX_HEAD_BYTES)
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_EARLY_CANCELLATIONS);
    http
}

/// Adds `Warning` headers, as Kubernetes writes them.
pub fn add_warnings(headers: &mut HeaderMap, warnings: &[String]) {
    for warning in warnings.iter().take(MAX_WARNINGS) {
        let text: String = warning.chars().filter(|c| !c.is_control()).take(256).collect();
        let value = HeaderValue::from_bytes(format!("{WARNING_PREFIX}{}", serde_json::json!(text)).as_bytes());
        headers.extend(value.ok().map(|value| (header::WARNING, value)));
    }
}

pub fn warnings_in(headers: &HeaderMap) -> Vec<String> {
    let values = headers.get_all(header::WARNING).iter();
    let quoted = values.filter_map(|value| value.as_bytes().strip_prefix(WARNING_PREFIX.as_bytes()));
    quoted.filter_map(|quoted| serde_json::from_slice(quoted).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_survive_a_hop() {
        let mut headers = HeaderMap::new();
        add_warnings(&mut headers, &[r#"unknown field "a\b""#.into(), "größe\n".into()]);
        assert_eq!(headers[header::WARNING], r#"299 - "unknown field \"a\\b\"""#);
        assert_eq!(warnings_in(&headers), [r#"unknown field "a\b""#, "größe"]);
    }
}
