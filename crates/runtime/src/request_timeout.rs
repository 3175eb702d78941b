//! How long the API server may say nothing.
//!
//! A connection whose other end has vanished reports no error, and would be waited on for ever.

use std::{io, time::Duration};

use tokio::time::timeout;

/// Kubernetes ends any other request after this long, and watches ask for the same.
pub(crate) const SERVER_TIMEOUT_SECONDS: u32 = 60;
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(SERVER_TIMEOUT_SECONDS as u64 + 5);

/// The answer to `request`, or an error once none can come.
pub(crate) async fn with_request_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    timeout(REQUEST_TIMEOUT, request).await.unwrap_or_else(|_| {
        let cause = format!("the connection was silent for {REQUEST_TIMEOUT:?}");
        Err(kube::Error::Service(io::Error::new(io::ErrorKind::TimedOut, cause).into()))
    })
}
