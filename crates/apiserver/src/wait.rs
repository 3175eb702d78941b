//! Waiting in a test for what a controller will do.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// How long a wait may take. It is generous, so that a busy machine fails no test.
pub const TIMEOUT: Duration = Duration::from_secs(300);

const MIN_INTERVAL: Duration = Duration::from_millis(5);
const MAX_INTERVAL: Duration = Duration::from_millis(500);

/// Polls `condition` until it holds.
///
/// # Panics
///
/// After [`TIMEOUT`] on tokio's clock, with the message "gave up waiting until `what`". At once, if an
/// [`Rbac`](crate::rbac::Rbac) of this test has forbidden a request.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}

/// Polls `probe` until it gives a value, and returns that. It panics as [`until`] does.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let poll = async {
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            crate::rbac::assert_nothing_denied();
            sleep((start.elapsed() / 10).clamp(MIN_INTERVAL, MAX_INTERVAL)).await;
        }
    };
    timeout(TIMEOUT, poll).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}
