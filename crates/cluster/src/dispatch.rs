//! Which replica answers an allocation, on whichever route it came.
//!
//! The leader does. While none answers, a replica allocates by itself, which conditional writes
//! make safe. They cannot keep a request id off two servers, so such a request waits for a leader.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use regatta_allocator_service::Clusters;
use regatta_api::allocation::AllocationState;
use regatta_orchestrator::{AllocationRequest, AllocationResult};
use regatta_runtime::Leadership;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    forward::{Forwarded, Forwarder},
    response::{StatusError, status_error},
    tls::CurrentCredentials,
};

/// For a replica that will allocate. A killed leader's Lease runs out after 15 seconds.
const LEADER_TIMEOUT: Duration = Duration::from_secs(25);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The API server gives up after 60 seconds, with an error that explains nothing.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(58);

pub(crate) struct Dispatcher {
    pub(crate) clusters: Clusters,
    leadership: Leadership,
    credentials: CurrentCredentials,
    forwarder: Forwarder,
}

impl Dispatcher {
    pub(crate) fn new(clusters: Clusters, leadership: Leadership, credentials: CurrentCredentials) -> Self {
        Self { clusters, leadership, credentials, forwarder: Forwarder::default() }
    }

    pub(crate) async fn allocate(&self, request: Arc<AllocationRequest>) -> AllocationResult {
        dispatch(&request, |request| self.ask_leader(request), |request| self.allocate_here(request)).await
    }

    pub(crate) async fn allocate_here(&self, request: Arc<AllocationRequest>) -> AllocationResult {
        // The allocator would say so too, but only after other clusters had been asked.
        if request.id().is_some() && !request.dry_run && !self.leadership.is_leader() {
            let message = "a request with an id needs the leader, and none answers; nothing was taken";
            return Err(status_error(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message));
        }
        if request.wait().is_zero() || request.dry_run || self.leadership.is_leader() {
            return self.clusters.allocate(request).await;
        }
        // Only the leader's queue keeps the order, and wakes a Fleet. So this looks once, and sends it back.
        let response = self.clusters.try_allocate(&request).await?;
        if response.status.state == AllocationState::UnAllocated {
            let message = "no server is free, and no leader answers to wait for one; nothing was taken";
            return Err(status_error(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message));
        }
        Ok(response)
    }

    async fn ask_leader(&self, request: Arc<AllocationRequest>) -> Forwarded {
        let leader = self.leadership.other_leader().and_then(|contact| contact.parse().ok());
        let credentials = self.credentials.borrow().clone();
        match leader.zip(credentials) {
            Some((leader, credentials)) => self.forwarder.send(leader, &credentials, &request).await,
            None => Forwarded::NotSent,
        }
    }
}

/// Asks the leader and this replica in turn, until one gives any answer but 503.
async fn dispatch<Asked: Future<Output = Forwarded>, Allocated: Future<Output = AllocationResult>>(
    request: &Arc<AllocationRequest>,
    ask_leader: impl Fn(Arc<AllocationRequest>) -> Asked,
    allocate_here: impl Fn(Arc<AllocationRequest>) -> Allocated,
) -> AllocationResult {
    let arrived_at = Instant::now();
    // Whole seconds, so that a request that is sent at once goes as it was written.
    let remainder =
        || request.waiting_at_most(request.wait().saturating_sub(Duration::from_secs(arrived_at.elapsed().as_secs())));
    let attempts = async {
        let mut lost_reply = None;
        loop {
            let mut leaders_refusal = None;
            match ask_leader(remainder()).await {
                Forwarded::Answered(result) if !is_unavailable(&result) => return *result,
                Forwarded::Answered(refusal) => leaders_refusal = Some(*refusal),
                Forwarded::NotSent => {}
                Forwarded::Unanswered(_) if request.dry_run => {}
                Forwarded::Unanswered(why) if request.id().is_some() => lost_reply = Some(why),
                // Allocating again could take a second server without the caller's knowledge.
                Forwarded::Unanswered(why) => return Err(leader_lost(&why)),
            }
            let is_last_attempt = arrived_at.elapsed() >= LEADER_TIMEOUT.max(request.wait());
            let result = allocate_here(remainder()).await;
            if !is_unavailable(&result) {
                return result;
            }
            if is_last_attempt {
                return lost_reply.map_or(leaders_refusal.unwrap_or(result), |why| Err(leader_lost(&why)));
            }
            sleep(RETRY_INTERVAL).await;
        }
    };
    timeout(REQUEST_TIMEOUT, attempts).await.unwrap_or_else(|_| {
        Err(status_error(StatusCode::GATEWAY_TIMEOUT, "Timeout", "time ran out, and a server may have been allocated"))
    })
}

fn is_unavailable(result: &AllocationResult) -> bool {
    result.as_ref().is_err_and(|refusal| refusal.code == StatusCode::SERVICE_UNAVAILABLE)
}

fn leader_lost(why: &str) -> StatusError {
    let message = format!("the leader went away during this request, and may have allocated a server for it: {why}");
    status_error(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
}

#[cfg(test)]
mod tests;
