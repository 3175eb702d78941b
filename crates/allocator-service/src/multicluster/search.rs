//! Whom to ask next, for how long, and what to tell the caller in the end.
//!
//! Every cluster is first asked without waiting. Only then does a request wait, and in one cluster
//! at a time, since two could each give it a server.

use std::{collections::VecDeque, time::Duration};

use kube::core::Status;
use regatta_api::allocation::{AllocationState, GameServerAllocationStatus};
use regatta_orchestrator::{AllocationResponse, AllocationResult};
use tokio::time::Instant;

use super::order::Cluster;

/// Kubernetes' API server gives up on a request after 60 seconds.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(55);
/// A cluster gets an equal share of the time that is left, within these bounds.
const MIN_ATTEMPT_TIME: Duration = Duration::from_secs(10);
const MAX_ATTEMPT_TIME: Duration = Duration::from_secs(30);
/// A call with less time than this is not made: cut off, it could leave a server behind.
pub(super) const MIN_CALL_TIME: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) enum ClusterReply {
    Allocated(Box<AllocationResponse>),
    /// UnAllocated or Contention.
    NoServer(AllocationState),
    /// It took nothing, and may do better in a moment.
    Unreachable(String),
    /// It took nothing, and would say the same again.
    Declined(String),
    /// It had the request, and gave no answer that says what became of it.
    Indeterminate(String),
    /// No other cluster may be asked either.
    Refused(Box<Status>),
    /// The service has no dry run.
    Skipped,
}

impl ClusterReply {
    pub(super) fn may_have_allocated(&self) -> bool {
        matches!(self, Self::Allocated(_) | Self::Indeterminate(_))
    }
}

impl From<AllocationResult> for ClusterReply {
    fn from(local: AllocationResult) -> Self {
        match local {
            Ok(response) if response.status.state == AllocationState::Allocated => Self::Allocated(response.into()),
            Ok(response) => Self::NoServer(response.status.state),
            Err(refusal) if refusal.code == 429 => Self::Declined(refusal.message),
            // After a 503 another replica starts over, so that this cluster keeps its place.
            Err(refusal) if matches!(refusal.code, 409 | 422 | 503) => Self::Refused(refusal),
            Err(refusal) => Self::Indeterminate(refusal.message),
        }
    }
}

pub(super) struct Attempt {
    pub(super) cluster: Cluster,
    /// `None` on the first pass.
    wait_until: Option<Instant>,
    pub(super) deadline: Instant,
}

impl Attempt {
    pub(super) fn wait_left(&self) -> Duration {
        self.wait_until.map(|until| until - Instant::now()).unwrap_or_default()
    }
}

pub(super) struct Search {
    unasked: VecDeque<Cluster>,
    /// Those that had no server at once, if the request may wait.
    to_wait_in: VecDeque<Cluster>,
    wait_until: Option<Instant>,
    deadline: Instant,
    /// The best answer so far.
    answer: Option<Result<GameServerAllocationStatus, Box<Status>>>,
    is_in_doubt: bool,
    warnings: Vec<String>,
}

impl Search {
    pub(super) fn new(clusters: Vec<Cluster>, arrived_at: Instant, wait: Duration) -> Self {
        Self {
            answer: clusters.is_empty().then(|| Ok(Default::default())),
            unasked: clusters.into(),
            to_wait_in: VecDeque::new(),
            wait_until: (!wait.is_zero()).then(|| arrived_at + wait),
            deadline: arrived_at + SEARCH_TIMEOUT,
            is_in_doubt: false,
            warnings: Vec::new(),
        }
    }

    pub(super) fn begin_with(&mut self, name: &str) {
        self.unasked.make_contiguous().sort_by_key(|cluster| cluster.name != name);
    }

    pub(super) fn next(&mut self, now: Instant) -> Option<Attempt> {
        let left = self.deadline - now;
        if left < MIN_CALL_TIME {
            self.warnings.extend(self.unasked.drain(..).map(|cluster| format!("no time was left for {cluster}")));
            return None;
        }
        let share = (left / self.unasked.len().max(1) as u32).clamp(MIN_ATTEMPT_TIME, MAX_ATTEMPT_TIME);
        let (cluster, wait_until) = match self.unasked.pop_front() {
            Some(cluster) => (cluster, None),
            None => (self.to_wait_in.pop_front()?, self.wait_until),
        };
        let deadline = self.deadline.min(wait_until.unwrap_or(now).max(now) + share);
        Some(Attempt { cluster, wait_until, deadline })
    }

    pub(super) fn record(&mut self, Attempt { cluster, wait_until, .. }: Attempt, reply: ClusterReply) {
        match reply {
            ClusterReply::Allocated(response) => {
                self.warnings.extend(response.warnings);
                self.end_with(Ok(response.status));
            }
            ClusterReply::Refused(refusal) => self.end_with(Err(refusal)),
            ClusterReply::NoServer(state) => {
                self.note_no_server(state);
                self.to_wait_in.extend((self.wait_until.is_some() && wait_until.is_none()).then_some(cluster));
            }
            ClusterReply::Skipped => {
                self.note_no_server(AllocationState::UnAllocated);
                self.warnings.push(format!("a dry run does not ask {cluster}"));
            }
            ClusterReply::Unreachable(why) | ClusterReply::Declined(why) => {
                self.warnings.push(format!("{cluster} took nothing: {why}"))
            }
            ClusterReply::Indeterminate(why) => {
                self.is_in_doubt = true;
                self.warnings.push(format!("{cluster} may have allocated a server, but did not say so: {why}"));
            }
        }
    }

    /// The status, with a warning about each cluster that failed.
    pub(super) fn finish(self) -> AllocationResult {
        let failure = |code, reason| Status::failure(&self.warnings.join("; "), reason).with_code(code).boxed();
        match self.answer {
            Some(Ok(status)) if status.state == AllocationState::Allocated => {
                Ok(AllocationResponse { status, warnings: self.warnings })
            }
            // Any other answer would say that nothing was taken.
            _ if self.is_in_doubt => Err(failure(504, "Timeout")),
            Some(answer) => answer.map(|status| AllocationResponse { status, warnings: self.warnings }),
            None => Err(failure(502, "BadGateway")),
        }
    }

    fn end_with(&mut self, answer: Result<GameServerAllocationStatus, Box<Status>>) {
        self.answer = Some(answer);
        self.unasked.clear();
        self.to_wait_in.clear();
    }

    /// Contention outranks UnAllocated, since it says that a retry may succeed.
    fn note_no_server(&mut self, state: AllocationState) {
        if let Ok(status) = self.answer.get_or_insert_with(|| Ok(Default::default()))
            && state == AllocationState::Contention
        {
            status.state = state;
        }
    }
}

#[cfg(test)]
mod tests;
