//! Allocation: picks a server, and makes it the caller's with one conditional write.
//!
//! The [`Desk`] decides, and this module carries its decisions out. The desk keeps this process's
//! requests off each other's servers and seats. Safety does not rest on it: a write succeeds only if
//! nobody has changed the server since it was seen.

mod actions;
mod clock;
mod demand;
mod desk;
mod driver;
mod filter;
mod known;
mod pool;
mod receipts;
mod request;
mod send;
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

pub(crate) use self::demand::Outlook;
pub use self::typos::UnknownFields;
use self::{
    desk::{Answer, Desk, MOST_WAITING},
    driver::Driver,
    request::Request,
};
use crate::{Answered, Caches, admission::Verdict, metrics::SharedTally, outage::OutageDetector};

/// With the longest wait, this stays within the API server's 60 seconds for a request.
const AFTER_WAIT: Duration = Duration::from_secs(8);
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_HANDOVER: Duration = Duration::from_secs(5);

/// Answers GameServerAllocations. Clones share one allocator.
#[derive(Clone)]
pub struct Allocator {
    driver: Arc<Driver>,
    caches: Caches,
    leadership: Leadership,
    tally: SharedTally,
    /// This process leads, and has seen every id that earlier leaders stored.
    knows_all_ids: watch::Sender<bool>,
}

impl Allocator {
    /// The stream names a namespace whenever its waiting requests have changed.
    pub(crate) fn install(
        manager: &mut Manager,
        caches: &Caches,
        tally: SharedTally,
        outages: OutageDetector,
    ) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (driver, demand) = Driver::start(manager, caches, outages);
        let (caches, leadership) = (caches.clone(), manager.leadership());
        let allocator =
            Self { driver: driver.clone(), caches, leadership, tally, knows_all_ids: watch::Sender::new(false) };
        manager.add_task("allocation", |shutdown| async move {
            // Not as one of the manager's tasks, since requests are still served while those stop.
            tokio::spawn(driver.clone().watch_for_outages());
            shutdown.requested().await;
            driver.with_desk(Desk::close);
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
        self.driver.with_desk(Desk::close);
        _ = timeout(LONGEST_HANDOVER, self.driver.writes_ended()).await;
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
        let request = Arc::new(Request::parse(namespace, body)?);
        if self.is_starting() && !dry_run {
            return reply(&request, Answer::Closed);
        }
        let mut call = None;
        let answer = timeout(LEAST_PATIENCE.max(request.wait + AFTER_WAIT), async {
            tokio::join!(self.caches.servers.synced(), self.caches.pods.synced(), self.caches.nodes.synced());
            // These say which servers are draining.
            tokio::join!(self.caches.sets.synced(), self.caches.fleets.synced());
            if dry_run {
                return self.driver.with_desk(|desk| desk.preview(&request));
            }
            if request.receipt.is_some() {
                if !self.leadership.is_leader() {
                    return Answer::Closed;
                }
                _ = self.knows_all_ids.subscribe().wait_for(|knows| *knows).await;
            }
            call.insert(self.driver.submit(request.clone())).answer(request.wait).await
        });
        match answer.await {
            Ok(answer) => reply(&request, answer),
            Err(_) if call.is_none_or(|call| call.withdraw()) => {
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
    pub fn record(&self, mut answer: Answered) {
        let mut tally = self.tally.lock();
        // Any name can be a server's label, and only a Fleet's deletion removes a series.
        answer.fleet.take_if(|fleet| self.caches.fleets.get(fleet).is_none());
        tally.count_answer(&answer);
    }

    pub(crate) fn waiting_by_namespace(&self) -> HashMap<String, i64> {
        let mut counts = HashMap::new();
        self.driver.with_desk(|desk| {
            desk.waiting().for_each(|request| *counts.entry(request.namespace.clone()).or_default() += 1);
        });
        counts
    }

    pub(crate) fn outlook(&self, fleet: &Fleet) -> Outlook {
        let mut servers = self.caches.servers_of(fleet);
        // A draining set no longer counts towards the Fleet's size.
        servers.retain(|server| !self.caches.has_draining_owner(server));
        self.driver.with_desk(|desk| Outlook {
            servers: servers.into_iter().map(|server| desk.foresee(server)).collect(),
            wanted: demand::wanted_servers(fleet, desk.waiting()),
        })
    }
}

/// Checks a GameServerAllocation as the allocator would, without one.
pub fn validate(namespace: &str, body: &Value) -> Verdict {
    Request::parse(namespace, body).map(|request| request.warnings)
}

fn reply(request: &Request, answer: Answer) -> Result<(GameServerAllocation, Vec<String>), Box<Status>> {
    let (mut status, mut warnings) = (GameServerAllocationStatus::default(), request.warnings.clone());
    match answer {
        Answer::Granted(grant) => {
            status = grant.status;
            warnings.extend(grant.skipped);
        }
        Answer::NoMatch => status.state = AllocationState::UnAllocated,
        Answer::Contention => status.state = AllocationState::Contention,
        Answer::ReusedId => return Err(request.refuse_reused_id()),
        Answer::QueueFull => {
            return Err(failure(429, "TooManyRequests", &format!("{MOST_WAITING} requests are waiting already")));
        }
        Answer::Closed => {
            return Err(failure(
                503,
                "ServiceUnavailable",
                "Regatta is starting, stopping or changing its leader; try again",
            ));
        }
        Answer::Failed(why) => return Err(failure(500, "InternalError", &why)),
    }
    Ok((request.answered(status), warnings))
}

fn failure(code: u16, reason: &str, why: &str) -> Box<Status> {
    Status::failure(&format!("cannot allocate a server: {why}"), reason).with_code(code).boxed()
}
