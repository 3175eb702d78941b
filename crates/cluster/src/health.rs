//! A replica's probes.

use std::future::ready;

use http::{Response, StatusCode};
use regatta_orchestrator::Allocator;
use regatta_runtime::Endpoints;
use tokio::net::TcpListener;

use crate::tls::CurrentCredentials;

/// With Agones' paths. Ready means that the caches are filled, the API server trusts this replica, and it is neither
/// starting nor stopping.
pub(crate) fn endpoints(
    listener: TcpListener,
    credentials: CurrentCredentials,
    allocator: Allocator,
    serves_metrics: bool,
) -> Endpoints {
    let answer = |status| {
        let mut response = Response::default();
        *response.status_mut() = status;
        ready(response)
    };
    let endpoints =
        Endpoints::new(listener).route("/live", move |_| answer(StatusCode::OK)).route("/ready", move |_| {
            let is_stopping = credentials.has_changed().is_err();
            let is_ready = credentials.borrow().is_some() && !allocator.is_starting() && !is_stopping;
            answer(if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
        });
    if serves_metrics { endpoints } else { endpoints.route("/metrics", move |_| answer(StatusCode::NOT_FOUND)) }
}
