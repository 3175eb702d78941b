//! A replica's probes.

use std::future::ready;

use http::{Response, StatusCode};
use regatta_orchestrator::Allocator;
use regatta_runtime::{Endpoints, Leadership};
use tokio::net::TcpListener;

use crate::{peers::Peers, tls::CurrentCredentials};

/// With Agones' paths.
pub(crate) fn endpoints(
    listener: TcpListener,
    credentials: CurrentCredentials,
    allocator: Allocator,
    leadership: Leadership,
    peers: Option<Peers>,
    serves_metrics: bool,
) -> Endpoints {
    let answer = |status| {
        let mut response = Response::default();
        *response.status_mut() = status;
        ready(response)
    };
    let endpoints =
        Endpoints::new(listener).route("/live", move |_| answer(StatusCode::OK)).route("/ready", move |_| {
            let replica = Replica {
                is_trusted: credentials.borrow().is_some(),
                is_starting: allocator.is_starting(),
                is_leader: leadership.is_leader(),
                is_alone: peers.as_ref().is_some_and(|peers| !peers.any_serves()),
                is_stopping: credentials.has_changed().is_err(),
            };
            answer(if replica.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
        });
    if serves_metrics { endpoints } else { endpoints.route("/metrics", move |_| answer(StatusCode::NOT_FOUND)) }
}

#[derive(Clone, Copy, Debug)]
struct Replica {
    /// Its caches are filled, and the API server trusts its certificate.
    is_trusted: bool,
    /// It cannot allocate yet, so it holds the requests that no other replica answers.
    is_starting: bool,
    is_leader: bool,
    /// The Services lead to no other replica.
    is_alone: bool,
    is_stopping: bool,
}

impl Replica {
    /// A starting replica would hold up requests that another could answer. If there is no other, the webhooks need one.
    /// Only the leader steps in, since two that did would each step back for the other.
    fn is_ready(self) -> bool {
        self.is_trusted && !self.is_stopping && (!self.is_starting || (self.is_leader && self.is_alone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leader_that_is_alone_is_ready_before_it_can_allocate() {
        let standby =
            Replica { is_trusted: true, is_starting: false, is_leader: false, is_alone: true, is_stopping: false };
        let leader = Replica { is_leader: true, ..standby };
        for (replica, is_ready) in [
            (standby, true),
            (Replica { is_starting: true, ..standby }, false),
            (Replica { is_starting: true, ..leader }, true),
            (Replica { is_starting: true, is_alone: false, ..leader }, false),
            (Replica { is_trusted: false, ..leader }, false),
            (Replica { is_stopping: true, ..leader }, false),
        ] {
            assert_eq!(replica.is_ready(), is_ready, "{replica:?}");
        }
    }
}
