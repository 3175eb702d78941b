//! Allocation: picks a server, and makes it the caller's with one conditional write.
//!
//! The [`Scheduler`] decides, and this module carries its decisions out. The scheduler keeps this process's
//! requests off each other's servers and seats. Safety does not rest on it: a write succeeds only if
//! nobody has changed the server since it was seen.

mod actions;
mod clock;
mod demand;
mod driver;
mod idempotency;
mod pool;
mod request;
mod scheduler;
mod selector;
mod send;
mod server_cache;
#[cfg(test)]
mod simulation;
mod typos;
mod write;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::channel::mpsc;
use kube::core::Status;
use regatta_api::{
    Fleet, GameServerAllocation,
    allocation::{AllocationState, GameServerAllocationStatus},
};
use regatta_runtime::{Leadership, Manager, Shutdown};
use serde_json::Value;
use tokio::{sync::watch, time::timeout};
use tracing::warn;

pub(crate) use self::demand::Demand;
pub use self::typos::UnknownFields;
use self::{
    driver::Driver,
    request::AllocationRequest,
    scheduler::{MAX_WAITING, ScheduleResult, Scheduler},
};
use crate::{AllocationSample, Caches, admission::AdmissionResult, metrics::SharedRecorder, outage::OutageDetector};

/// With the longest wait, this stays within the API server's 60 seconds for a request.
const TIMEOUT_AFTER_WAIT: Duration = Duration::from_secs(8);
const MIN_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// Answers GameServerAllocations. Clones share one allocator.
#[derive(Clone)]
pub struct Allocator {
    driver: Arc<Driver>,
    caches: Caches,
    leadership: Leadership,
    recorder: SharedRecorder,
    /// This process leads, and has seen every id that earlier leaders stored.
    knows_all_ids: watch::Sender<bool>,
}

impl Allocator {
    /// The stream names a namespace whenever its waiting requests have changed.
    pub(crate) fn install(
        manager: &mut Manager,
        caches: &Caches,
        recorder: SharedRecorder,
        outages: OutageDetector,
    ) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (driver, demand) = Driver::start(manager, caches, outages);
        let (caches, leadership) = (caches.clone(), manager.leadership());
        let allocator =
            Self { driver: driver.clone(), caches, leadership, recorder, knows_all_ids: watch::Sender::new(false) };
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

    /// A version condition cannot keep one id off two servers, so only one process at a time takes ids.
    async fn lead(self, shutdown: Shutdown) -> Result<(), Infallible> {
        let catch_up = async {
            while let Err(error) = self.caches.servers.catch_up(&self.driver.client).await {
                warn!(%error, "requests with an id must wait until the servers can be listed");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            self.knows_all_ids.send_replace(true);
            std::future::pending().await
        };
        tokio::select! {
            () = catch_up => {}
            () = shutdown.requested() => {}
        }
        self.driver.with_scheduler(Scheduler::close);
        _ = timeout(HANDOVER_TIMEOUT, self.driver.writes_ended()).await;
        Ok(())
    }

    /// Answers the GameServerAllocation in `body` from this cluster, with warnings for the caller.
    ///
    /// A dry run gives what a real request would get, and neither takes nor waits. A request that is
    /// dropped before its write begins takes nothing either. Nor does one that fails with 503, which
    /// another replica may be able to answer.
    pub async fn allocate(
        &self,
        namespace: &str,
        body: &Value,
        dry_run: bool,
    ) -> Result<(GameServerAllocation, Vec<String>), Box<Status>> {
        let request = Arc::new(AllocationRequest::parse(namespace, body)?);
        if self.is_starting() && !dry_run {
            return reply(&request, ScheduleResult::Closed);
        }
        let mut submission = None;
        let answer = timeout(MIN_REQUEST_TIMEOUT.max(request.wait + TIMEOUT_AFTER_WAIT), async {
            tokio::join!(self.caches.servers.synced(), self.caches.pods.synced(), self.caches.nodes.synced());
            // These say which servers are draining.
            tokio::join!(self.caches.sets.synced(), self.caches.fleets.synced());
            if dry_run {
                return self.driver.with_scheduler(|scheduler| scheduler.preview(&request));
            }
            if request.idempotency_key.is_some() {
                if !self.leadership.is_leader() {
                    return ScheduleResult::Closed;
                }
                _ = self.knows_all_ids.subscribe().wait_for(|knows| *knows).await;
            }
            submission.insert(self.driver.submit(request.clone())).answer(request.wait).await
        });
        match answer.await {
            Ok(answer) => reply(&request, answer),
            Err(_) if submission.is_none_or(|submission| submission.withdraw()) => {
                Err(failure(503, "ServiceUnavailable", "the API server is too slow; nothing was allocated"))
            }
            Err(_) => Err(failure(500, "InternalError", "the API server is too slow; a server may yet be allocated")),
        }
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
    pub fn record(&self, mut answer: AllocationSample) {
        let mut recorder = self.recorder.lock();
        // Any name can be a server's label, and only a Fleet's deletion removes a series.
        answer.fleet.take_if(|fleet| self.caches.fleets.get(fleet).is_none());
        recorder.count_allocation(&answer);
    }

    pub(crate) fn waiting_by_namespace(&self) -> HashMap<String, i64> {
        let mut counts = HashMap::new();
        self.driver.with_scheduler(|scheduler| {
            scheduler.waiting().for_each(|request| *counts.entry(request.namespace.clone()).or_default() += 1);
        });
        counts
    }

    pub(crate) fn demand(&self, fleet: &Fleet) -> Demand {
        let mut servers = self.caches.servers_of(fleet);
        // A draining set no longer counts towards the Fleet's size.
        servers.retain(|server| !self.caches.has_draining_owner(server));
        self.driver.with_scheduler(|scheduler| Demand {
            servers: servers.into_iter().map(|server| scheduler.with_assumed(server)).collect(),
            wanted: demand::wanted_servers(fleet, scheduler.waiting()),
        })
    }
}

/// Checks a GameServerAllocation as the allocator would, without one.
pub fn validate(namespace: &str, body: &Value) -> AdmissionResult {
    AllocationRequest::parse(namespace, body).map(|request| request.warnings)
}

fn reply(
    request: &AllocationRequest,
    answer: ScheduleResult,
) -> Result<(GameServerAllocation, Vec<String>), Box<Status>> {
    let (mut status, mut warnings) = (GameServerAllocationStatus::default(), request.warnings.clone());
    match answer {
        ScheduleResult::Allocated(grant) => {
            status = grant.status;
            warnings.extend(grant.skipped);
        }
        ScheduleResult::NoMatch => status.state = AllocationState::UnAllocated,
        ScheduleResult::Contention => status.state = AllocationState::Contention,
        ScheduleResult::ReusedId => return Err(request.refuse_reused_id()),
        ScheduleResult::QueueFull => {
            return Err(failure(429, "TooManyRequests", &format!("{MAX_WAITING} requests are waiting already")));
        }
        ScheduleResult::Closed => {
            return Err(failure(
                503,
                "ServiceUnavailable",
                "Regatta is starting, stopping or changing its leader; try again",
            ));
        }
        ScheduleResult::Failed(why) => return Err(failure(500, "InternalError", &why)),
    }
    Ok((request.answered(status), warnings))
}

fn failure(code: u16, reason: &str, why: &str) -> Box<Status> {
    Status::failure(&format!("cannot allocate a server: {why}"), reason).with_code(code).boxed()
}
