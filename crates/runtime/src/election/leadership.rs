//! What the rest of the process can know of the election.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use regatta_determinism::Watched;
use tokio::time::Instant;

use super::{
    Election,
    candidate::{holder, holders_contact},
};
use crate::Cache;

/// Says who leads. Clones share it.
#[derive(Clone)]
pub struct Leadership(pub(super) Option<SharedElection>);

#[derive(Clone)]
pub(super) struct SharedElection {
    pub(super) election: Election,
    pub(super) leases: Cache<Lease>,
    pub(super) leads_until: Watched<Option<Instant>>,
}

impl Leadership {
    pub(crate) fn without_election() -> Self {
        Self(None)
    }

    /// Whether this process leads at this moment.
    pub fn is_leader(&self) -> bool {
        self.0.as_ref().is_none_or(|shared| shared.leads_until.read(|until| Some(Instant::now()) < *until))
    }

    /// How long ago this process sent the last renewal that was stored. `None` unless it leads by an election.
    pub fn lease_age(&self) -> Option<Duration> {
        let SharedElection { election, leads_until, .. } = self.0.as_ref()?;
        let left = leads_until.read(|until| *until)?.checked_duration_since(Instant::now())?;
        Some(election.renew_deadline().saturating_sub(left))
    }

    /// The [contact](Election::contact) of the other process that holds the Lease. It may have died.
    pub fn other_leader(&self) -> Option<String> {
        let SharedElection { election, leases, .. } = self.0.as_ref().filter(|_| !self.is_leader())?;
        let lease = leases.get(&election.lease)?;
        holder(&lease).filter(|holder| *holder != election.identity)?;
        holders_contact(&lease).map(str::to_owned)
    }

    pub(crate) async fn acquired(&self) {
        if let Some(shared) = &self.0 {
            shared.leads_until.until(Option::is_some).await;
        }
    }
}
