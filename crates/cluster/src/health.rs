//! A replica's probes.

use std::future::ready;

use http::{Response, StatusCode};
use regatta_orchestrator::Allocator;
use regatta_runtime::Endpoints;
use tokio::net::TcpListener;

use crate::tls::CurrentCredentials;

/// With Agones' paths. Ready means that the caches are filled, the API server trusts this replica, and it is neither
/// starting nor stopping.
pub(crate) fn endpoints(listener: TcpListener, credentials: CurrentCredentials, allocator: Allocator) -> Endpoints {
    let answer = |is_fine| {
        let mut response = Response::default();
        *response.status_mut() = if is_fine { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        ready(response)
    };
    Endpoints::new(listener).route("/live", move |_| answer(true)).route("/ready", move |_| {
        let is_stopping = credentials.has_changed().is_err();
        answer(credentials.borrow().is_some() && !allocator.is_starting() && !is_stopping)
    })
}
