//! The limits on a port's connections: those in which ports differ, and those that all share.

use std::time::Duration;

use hyper_util::{
    rt::{TokioExecutor, TokioTimer},
    server::conn::auto,
};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Clients drop an idle connection after 90 seconds. They must be first, or a request could cross our close.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a connection that was told to close may take to finish its requests.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that vanishes in the middle of a watch would otherwise never be noticed.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// For a request's line and headers.
const MAX_HEAD_BYTES: u32 = 64 << 10;
/// Beyond this many requests that were cancelled before they were read, hyper takes the client for an
/// attacker and drops its other requests too. Its own 20 are reached by a short stall under load.
const MAX_EARLY_CANCELLATIONS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Limits {
    /// The port takes at most one in so many of the process's descriptors. The rest are for files and other ports.
    pub descriptor_divisor: u64,
    /// The most requests at once on an HTTP/2 connection. `None` serves only HTTP/1, which needs a port without TLS.
    pub max_streams: Option<u32>,
    /// How long to go on accepting once told to stop, until load balancers and callers have heard of it.
    pub shutdown_delay: Duration,
    /// How long after that the requests in progress may take.
    pub shutdown_timeout: Duration,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        descriptor_divisor: 2,
        max_streams: Some(1000),
        shutdown_delay: Duration::ZERO,
        shutdown_timeout: DRAIN_TIMEOUT,
    };

    /// With one request at a time on a connection, a client that needs no credential can tie up little.
    pub const HTTP1_ONLY: Self = Self { max_streams: None, ..Self::DEFAULT };

    /// Allocations that wait for a server must leave streams for those that do not.
    pub const ALLOCATIONS: Self = Self { max_streams: Some(20_000), ..Self::DEFAULT };

    pub(crate) fn protocols(&self) -> auto::Builder<TokioExecutor> {
        let mut http = auto::Builder::new(TokioExecutor::new());
        // `IDLE_TIMEOUT` covers a head that never ends.
        http.http1().max_buf_size(MAX_HEAD_BYTES as usize).header_read_timeout(None);
        let Some(max_streams) = self.max_streams else { return http.http1_only() };
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_header_list_size(MAX_HEAD_BYTES)
            .max_concurrent_streams(max_streams)
            .max_pending_accept_reset_streams(MAX_EARLY_CANCELLATIONS);
        http
    }
}
