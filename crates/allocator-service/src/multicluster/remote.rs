//! One attempt at another cluster: its endpoints in order, in rounds, until one answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use regatta_api::{allocation::AllocationState, keys};
use regatta_conventions::flow_control::Backoff;
use regatta_orchestrator::{AllocationRequest, AllocationResponse};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Code, Response, Status};

use super::{
    endpoint::Endpoint,
    search::{Attempt, ClusterReply, MIN_CALL_TIME},
};
use crate::{proto, wire};

const ROUNDS: u32 = 7;
const BETWEEN_ROUNDS: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::MAX };
/// Beyond the time for which the request may wait.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn ask(
    endpoints: &[Arc<Endpoint>],
    request: &Arc<AllocationRequest>,
    attempt: &Attempt,
) -> ClusterReply {
    // While a cluster is down, only the first requests pay for finding that out.
    let rounds = if endpoints.iter().all(|endpoint| endpoint.is_down()) { 1 } else { ROUNDS };
    let mut unreachable = ClusterReply::Unreachable("no time was left for it".into());
    // By endpoint. Each may lead to other servers, so only its own answer tells that its lost one was no grant.
    let mut lost = BTreeMap::new();
    for round in 1..=rounds {
        let mut answer = None;
        for (place, endpoint) in endpoints.iter().enumerate() {
            match call(endpoint, request, attempt).await {
                failure @ ClusterReply::Unreachable(_) => unreachable = failure,
                // Only an id makes it safe to send again.
                failure @ ClusterReply::Indeterminate(_) if request.id().is_some() => _ = lost.insert(place, failure),
                reply @ ClusterReply::NoServer(_) => {
                    lost.remove(&place);
                    answer = Some(reply);
                }
                reply @ ClusterReply::Declined(_) => answer = answer.or(Some(reply)),
                reply => return reply,
            }
        }
        let pause = BETWEEN_ROUNDS.delay(round - 1);
        match answer {
            Some(answer) if lost.is_empty() => return answer,
            Some(ClusterReply::Declined(_)) => break,
            _ if round == rounds || Instant::now() + pause + MIN_CALL_TIME > attempt.deadline => break,
            _ => sleep(pause).await,
        }
    }
    lost.into_values().next().unwrap_or(unreachable)
}

async fn call(endpoint: &Endpoint, request: &Arc<AllocationRequest>, attempt: &Attempt) -> ClusterReply {
    let address = endpoint.address();
    let connection = match timeout_at(attempt.deadline - MIN_CALL_TIME, endpoint.connection()).await {
        Ok(Err(why)) => return ClusterReply::Unreachable(format!("{address}: {why}")),
        Ok(Ok(connection)) if Instant::now() + MIN_CALL_TIME <= attempt.deadline => connection,
        _ => return ClusterReply::Unreachable(format!("{address}: no time was left for it")),
    };
    let wait = attempt.wait_left();
    let message = wire::to_message(&attempt.cluster.connection.namespace, request.waiting_at_most(wait).spec());
    let limit = (wait + CALL_TIMEOUT).min(attempt.deadline - Instant::now());

    let reply = read(connection.allocate(message, limit).await, address);
    if matches!(reply, ClusterReply::Unreachable(_) | ClusterReply::Indeterminate(_)) {
        // A new connection may lead to another replica.
        endpoint.disconnect();
    }
    reply
}

fn read(answer: Result<Response<proto::AllocationResponse>, Status>, address: &str) -> ClusterReply {
    let error = match answer.map(Response::into_inner) {
        // A cluster may be set to answer OK when it has no server.
        Ok(response) if response.game_server_name.is_empty() => {
            return ClusterReply::NoServer(AllocationState::UnAllocated);
        }
        Ok(response) => {
            let status = proto::AllocationResponse { source: address.into(), ..response }.into();
            return ClusterReply::Allocated(AllocationResponse { status, warnings: Vec::new() }.into());
        }
        Err(error) => error,
    };
    let why = format!("{address}: {}", error.message());
    match error.code() {
        _ if error.metadata().contains_key(wire::UNALLOCATED) => ClusterReply::NoServer(AllocationState::UnAllocated),
        Code::ResourceExhausted => ClusterReply::NoServer(AllocationState::UnAllocated),
        Code::Aborted => ClusterReply::NoServer(AllocationState::Contention),
        Code::Unavailable => ClusterReply::Unreachable(why),
        // The id belongs to another request, and must not be given a server elsewhere.
        Code::InvalidArgument if error.message().contains(keys::REQUEST_ID) => {
            ClusterReply::Refused(kube::core::Status::failure(&why, "Invalid").with_code(422).boxed())
        }
        // Some of the party has seats there.
        _ if error.metadata().contains_key(wire::PARTY_CONFLICT) => {
            ClusterReply::Refused(kube::core::Status::failure(&why, "Conflict").with_code(409).boxed())
        }
        Code::Unknown | Code::Internal | Code::DeadlineExceeded | Code::Cancelled | Code::DataLoss => {
            ClusterReply::Indeterminate(why)
        }
        _ => ClusterReply::Declined(why),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failing(code: Code, message: &str) -> ClusterReply {
        read(Err(Status::new(code, message)), "west:443")
    }

    #[test]
    fn only_a_code_that_rules_an_allocation_out_is_taken_for_a_no() {
        for code in [Code::Unknown, Code::Internal, Code::DeadlineExceeded, Code::Cancelled] {
            assert!(failing(code, "").may_have_allocated(), "{code:?}");
        }
        assert!(matches!(failing(Code::Unavailable, ""), ClusterReply::Unreachable(_)));
        assert!(matches!(failing(Code::ResourceExhausted, ""), ClusterReply::NoServer(AllocationState::UnAllocated)));
        assert!(matches!(failing(Code::InvalidArgument, "spec.lists"), ClusterReply::Declined(_)));
        assert!(matches!(failing(Code::InvalidArgument, keys::REQUEST_ID), ClusterReply::Refused(_)));
        assert!(matches!(read(Ok(Response::new(Default::default())), "west:443"), ClusterReply::NoServer(_)));
    }

    #[test]
    fn a_partys_conflict_is_known_by_its_mark_and_not_by_its_words() {
        assert!(matches!(failing(Code::AlreadyExists, "no server for the party"), ClusterReply::Declined(_)));
        let mut marked = Status::already_exists("");
        marked.metadata_mut().insert(wire::PARTY_CONFLICT, "true".parse().unwrap());
        assert!(matches!(read(Err(marked), "west:443"), ClusterReply::Refused(refusal) if refusal.code == 409));
    }
}
