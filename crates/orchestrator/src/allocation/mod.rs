//! Allocation: picks a server, and makes it the caller's with one conditional write.
//!
//! 1. A route makes an [`AllocationRequest`] (`request`), and calls [`Allocator::allocate`].
//! 2. The `scheduler` picks a server from the `pool`: one that a `selector` accepts, of the build that the
//!    `routing` prefers, or the room in which the request's `party` has seats. It has no I/O.
//! 3. `write` applies the request's `actions` to that server, and `send` stores the result.
//!
//! The `driver` connects the scheduler to the caches and the API. The scheduler keeps this process's requests off each
//! other's servers and seats. Safety does not rest on it: a write succeeds only if nobody has changed the server since
//! it was seen.

mod actions;
mod clock;
mod condition;
mod difference;
mod driver;
mod idempotency;
mod no_fleet;
mod party;
mod pool;
mod request;
mod response;
pub(crate) mod routing;
mod scheduler;
mod selector;
mod send;
mod server_cache;
#[cfg(test)]
mod simulation;
mod typos;
mod wait;
mod write;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::channel::mpsc;
use kube::core::Status;
use regatta_api::{GameServer, allocation::AllocationState, keys};
use regatta_determinism::{HashMap, Watched};
use regatta_runtime::{Key, Leadership, Manager, Shutdown};
use tokio::time::timeout;
use tracing::warn;

pub(crate) use self::scheduler::{DemandChange, WaitQueue};
use self::{
    driver::Driver,
    scheduler::{MAX_WAITING, ScheduleResult, Scheduler},
    wait::Wait,
};
pub use self::{
    request::{AllocationRequest, Parsed},
    response::{AllocationResponse, AllocationResult},
};
use crate::{
    Caches, NodeMonitor,
    meter::{Attempt, Meter},
    metrics::recorder::{AllocationSample, SharedRecorder},
    outage::OutageDetector,
};

/// With the longest wait, this stays within the API server's 60 seconds for a request.
const TIMEOUT_AFTER_WAIT: Duration = Duration::from_secs(8);
const MIN_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// Answers GameServerAllocations. Clones share one allocator.
#[derive(Clone)]
pub struct Allocator {
    driver: Arc<Driver>,
    caches: Caches,
    nodes: NodeMonitor,
    meter: Meter,
    leadership: Leadership,
    recorder: SharedRecorder,
    /// This process leads, and has seen every id and seat that earlier leaders stored.
    is_caught_up: Watched<bool>,
}

impl Allocator {
    /// The stream tells whenever the waiting requests have changed.
    pub(crate) fn install(
        manager: &mut Manager,
        caches: &Caches,
        nodes: NodeMonitor,
        meter: Meter,
        recorder: SharedRecorder,
        outages: OutageDetector,
    ) -> (Self, mpsc::UnboundedReceiver<DemandChange>) {
        let (driver, demand) = Driver::start(manager, caches, nodes.clone(), outages);
        let allocator = Self {
            driver: driver.clone(),
            caches: caches.clone(),
            nodes,
            meter,
            leadership: manager.leadership(),
            recorder,
            is_caught_up: Watched::default(),
        };
        manager.add_task("allocation", |shutdown| async move {
            // Not as one of the manager's tasks, since requests are still served while those stop.
            tokio::spawn(driver.clone().watch_for_outages());
            shutdown.requested().await;
            driver.with_scheduler(Scheduler::close);
            Ok::<_, Infallible>(())
        });
        manager.add_leader_task("request ids", |shutdown| allocator.clone().lead(shutdown));
        (allocator, demand)
    }

    /// A version condition cannot keep one id or player off two servers, so only one process at a time takes them.
    async fn lead(self, shutdown: Shutdown) -> Result<(), Infallible> {
        let catch_up = async {
            while let Err(error) = self.caches.servers.catch_up(&self.driver.client).await {
                warn!(%error, "requests with an id or with players must wait until the servers can be listed");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            self.driver.with_scheduler(Scheduler::lead);
            self.is_caught_up.modify(|is_caught_up| *is_caught_up = true);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = catch_up => {}
            () = shutdown.requested() => {}
        }
        self.driver.with_scheduler(Scheduler::close);
        if timeout(HANDOVER_TIMEOUT, self.driver.writes_ended()).await.is_err() {
            warn!("giving up the lead while allocations are still being written");
        }
        Ok(())
    }

    /// Answers from this cluster. A request that is dropped before its write begins takes nothing.
    pub async fn allocate(&self, request: Arc<AllocationRequest>) -> AllocationResult {
        if self.is_starting() && !request.dry_run {
            return respond(&request, ScheduleResult::Closed);
        }
        let mut submission = None;
        let scheduling = timeout(MIN_REQUEST_TIMEOUT.max(request.wait() + TIMEOUT_AFTER_WAIT), async {
            tokio::join!(self.caches.servers.synced(), self.caches.pods.synced(), self.caches.nodes.synced());
            // These say which servers are draining.
            tokio::join!(self.caches.sets.synced(), self.caches.fleets.synced());
            if request.dry_run {
                return self.driver.with_scheduler(|scheduler| scheduler.preview(&request));
            }
            let (has_id, is_leader) = (request.idempotency_key.is_some(), self.leadership.is_leader());
            if has_id && !is_leader {
                return ScheduleResult::Closed;
            }
            if is_leader && (has_id || !request.parties.is_empty()) {
                self.is_caught_up.until(|is_caught_up| *is_caught_up).await;
            }
            let mut attempt = self.meter.attempt(&request, is_leader);
            let mut wait = Wait::begin(&request, &self.meter, &self.recorder, &self.leadership);
            let submission = submission.insert(self.driver.submit(request.clone()));
            if submission.must_wait {
                attempt.miss();
                wait.miss();
            }
            let result = submission.answer(request.wait()).await;
            note_result(attempt, wait, &result);
            result
        });
        match scheduling.await {
            Ok(ScheduleResult::NoMatch) => {
                let warnings = Vec::from_iter(self.no_fleet_warning(&request));
                respond(&request, ScheduleResult::NoMatch).map(|response| AllocationResponse { warnings, ..response })
            }
            Ok(result) => respond(&request, result),
            Err(_) if submission.is_none_or(|submission| submission.withdraw()) => {
                Err(failure(503, "ServiceUnavailable", "the API server is too slow; nothing was allocated"))
            }
            Err(_) => Err(failure(500, "InternalError", "the API server is too slow; a server may yet be allocated")),
        }
    }

    fn no_fleet_warning(&self, request: &AllocationRequest) -> Option<String> {
        let has_fleet = |name: &str| self.caches.fleets.get(&Key::new(request.namespace(), name)).is_some();
        no_fleet::warning(request, has_fleet, || !self.meter.fleets_for(request).is_empty())
    }

    /// The monitor that tells which nodes are overdue.
    pub fn nodes(&self) -> &NodeMonitor {
        &self.nodes
    }

    /// Tells of a storage whose commits fail or stall, or no longer do. No read of the API shows that.
    pub fn note_storage(&self, is_failing: bool) {
        self.driver.outages.note_storage(is_failing);
    }

    /// Whether it still waits for the writes that games may have kept through an outage before its start.
    pub fn is_starting(&self) -> bool {
        self.driver.outages.is_starting()
    }

    /// Enters a request into the metrics. It is apart from [`Self::allocate`], which one request may call many times.
    pub fn record(&self, mut sample: AllocationSample) {
        let mut recorder = self.recorder.lock();
        // Any name can be a server's label, and only a Fleet's deletion removes a series.
        sample.fleet.take_if(|fleet| self.caches.fleets.get(fleet).is_none());
        recorder.count_allocation(&sample);
    }

    pub(crate) fn waiting_by_namespace(&self) -> HashMap<String, i64> {
        let mut counts = HashMap::default();
        for (request, count) in self.driver.with_scheduler(|scheduler| scheduler.count_waiting()) {
            *counts.entry(request.namespace().to_owned()).or_default() += count as i64;
        }
        counts
    }

    pub(crate) fn waiting_by_fleet(&self) -> HashMap<Key, i64> {
        let mut counts = HashMap::default();
        for (request, count) in self.driver.with_scheduler(|scheduler| scheduler.count_waiting()) {
            for fleet in self.meter.fleets_for(&request) {
                *counts.entry(Key::of(&*fleet)).or_default() += count as i64;
            }
        }
        counts
    }

    /// Whether a request that names this Fleet waits for a server.
    pub(crate) fn is_awaited(&self, fleet: &Key) -> bool {
        self.driver.with_scheduler(|scheduler| scheduler.is_awaited(fleet))
    }

    /// A Fleet's servers as they will be once the assumed requests are written, and the requests that may still wait for it.
    /// Both are of one moment, so that no request is in both or in neither.
    pub(crate) fn snapshot(&self, fleet: &Key, cached: Vec<Arc<GameServer>>) -> (Vec<Arc<GameServer>>, Vec<WaitQueue>) {
        self.driver.with_scheduler(|scheduler| {
            let servers = cached.into_iter().map(|server| scheduler.with_assumed(server)).collect();
            (servers, scheduler.waiting_for(fleet))
        })
    }
}

fn note_result(mut attempt: Attempt, mut wait: Wait, result: &ScheduleResult) {
    match result {
        ScheduleResult::Allocated(response) => {
            let fleet = response.status.metadata.as_ref().and_then(|metadata| metadata.labels.get(keys::FLEET));
            attempt.succeed(fleet);
            wait.succeed(fleet);
        }
        ScheduleResult::NoMatch | ScheduleResult::QueueFull => {
            attempt.miss();
            wait.miss();
        }
        _ => {}
    }
}

fn respond(request: &AllocationRequest, result: ScheduleResult) -> AllocationResult {
    match result {
        ScheduleResult::Allocated(response) => Ok(*response),
        ScheduleResult::NoMatch => Ok(AllocationResponse::without_server(AllocationState::UnAllocated)),
        ScheduleResult::Contention => Ok(AllocationResponse::without_server(AllocationState::Contention)),
        ScheduleResult::ReusedId => Err(request.refuse_reused_id()),
        ScheduleResult::InvalidParty(fault) => Err(request.refuse(fault)),
        ScheduleResult::PartyConflict(why) => Err(failure(409, "Conflict", &why)),
        ScheduleResult::RoomUnreachable(room) => {
            let why = format!("the party has seats on {}, which is ending or has no address; try again", room.name());
            Err(failure(503, "ServiceUnavailable", &why))
        }
        ScheduleResult::QueueFull => {
            Err(failure(429, "TooManyRequests", &format!("{MAX_WAITING} requests are waiting already")))
        }
        ScheduleResult::Closed => {
            Err(failure(503, "ServiceUnavailable", "Regatta is starting, stopping or changing its leader; try again"))
        }
        ScheduleResult::Failed(why) => Err(failure(500, "InternalError", &why)),
    }
}

fn failure(code: u16, reason: &str, why: &str) -> Box<Status> {
    Status::failure(&format!("cannot allocate a server: {why}"), reason).with_code(code).boxed()
}
