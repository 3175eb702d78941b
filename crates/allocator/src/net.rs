//! The parts of serving HTTP that Regatta's ports share.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tracing::warn;

/// For one HTTP/2 connection. Requests that wait for a server must leave streams for those that do not.
const MOST_STREAMS: u32 = 20_000;
/// Beyond this many requests that were cancelled before they were read, hyper takes the client for an
/// attacker and drops its other requests too. Its own 20 are reached by a short stall under load.
const MOST_EARLY_CANCELLATIONS: usize = 1000;
const LONGEST_BODY: Duration = Duration::from_secs(30);
/// The code for any other kind of warning, and no name for its sender.
const WARNING_PREFIX: &str = "299 - ";

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                _ = stream.set_nodelay(true);
                return stream;
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// HTTP/1.1 and HTTP/2, for a port that takes allocations.
pub fn http_server() -> auto::Builder<TokioExecutor> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(MOST_STREAMS)
        .max_pending_accept_reset_streams(MOST_EARLY_CANCELLATIONS);
    http
}

pub enum BodyError {
    TooLarge { mebibytes: usize },
    TooSlow,
    Broken(String),
}

impl fmt::Display for BodyError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TooLarge { mebibytes } => write!(formatter, "the body is larger than {mebibytes} MiB"),
            Self::TooSlow => write!(formatter, "the body did not arrive in time"),
            Self::Broken(cause) => write!(formatter, "cannot read the body: {cause}"),
        }
    }
}

pub async fn read_body(mut body: Incoming, mebibytes: usize) -> Result<Bytes, BodyError> {
    match timeout(LONGEST_BODY, Limited::new(&mut body, mebibytes << 20).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            // A client that is still sending would see a reset connection, and not the refusal.
            _ = timeout(LONGEST_BODY, async { while let Some(Ok(_)) = body.frame().await {} }).await;
            Err(BodyError::TooLarge { mebibytes })
        }
        Ok(Err(error)) => Err(BodyError::Broken(error.to_string())),
        Err(_) => Err(BodyError::TooSlow),
    }
}

/// Adds `Warning` headers, as Kubernetes writes them.
pub fn add_warnings(headers: &mut HeaderMap, warnings: &[String]) {
    // Proxies limit the size of headers, and a request can name any number of unknown fields.
    for warning in warnings.iter().take(16) {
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
