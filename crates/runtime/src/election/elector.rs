//! Takes, renews and releases the Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, api::PostParams};
use regatta_determinism::Watched;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tracing::{info, warn};

use super::{
    Election, Leadership,
    candidate::{Candidate, ElectionAction, holder},
    leadership::SharedElection,
};
use crate::{Cache, Client, Error};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// Drives a [`Candidate`].
pub(crate) struct Elector {
    shared: SharedElection,
    client: Client,
}

impl Elector {
    pub(crate) fn new(election: Election, leases: Cache<Lease>, client: Client) -> (Self, Leadership) {
        let shared = SharedElection { election, leases, leads_until: Watched::default() };
        (Self { shared: shared.clone(), client }, Leadership(Some(shared)))
    }

    /// Takes the Lease when it can, and renews it. Completes only if it is then lost.
    pub(crate) async fn run_until_lost(&mut self) {
        let SharedElection { election, leases, leads_until } = &self.shared;
        let (changed, mut changes) = watch::channel(());
        leases.observe(move |_| changed.send_replace(()));
        let mut candidate = Candidate::new(election.clone(), Instant::now());
        candidate.observe(leases.get(&election.lease).as_deref(), Instant::now());

        loop {
            let now = Instant::now();
            match candidate.step(now, regatta_determinism::now()) {
                ElectionAction::Lost => return,
                ElectionAction::WaitUntil(due) => tokio::select! {
                    biased;
                    Ok(()) = changes.changed() => candidate.observe(leases.get(&election.lease).as_deref(), Instant::now()),
                    () = sleep_until(due) => {}
                },
                ElectionAction::Write { lease, give_up_at } => match timeout_at(give_up_at, self.write(*lease)).await {
                    Ok(Ok(written)) => {
                        if leads_until.modify(|until| until.replace(candidate.won(&written, now))).is_none() {
                            info!("leading as {}", election.identity);
                        }
                    }
                    Ok(Err(error)) if error.status().is_some_and(|status| matches!(status.code, 404 | 409)) => {
                        if error.is_not_found() {
                            warn!(%error, "cannot write the Lease {}", election.lease);
                        }
                        // The watch may be behind.
                        if let Ok(Ok(live)) = timeout_at(give_up_at, self.client.get_live(&election.lease)).await {
                            candidate.observe_live(live.as_ref(), Instant::now());
                        }
                    }
                    Ok(Err(error)) => warn!(%error, "cannot write the Lease {}", election.lease),
                    Err(_) => warn!("the API server did not answer a write of the Lease {} in time", election.lease),
                },
            }
        }
    }

    /// Frees the Lease if it is this process's, so that nobody has to wait for it to run out.
    pub(crate) async fn release(self) {
        let SharedElection { election, leads_until, .. } = &self.shared;
        leads_until.modify(|until| *until = None);
        let release = async {
            // Live, and again after a conflict: a renewal may still have been under way.
            while let Some(mut lease) = self.client.get_live::<Lease>(&election.lease).await?
                && holder(&lease) == Some(&election.identity)
            {
                lease.spec.get_or_insert_default().holder_identity = None;
                match self.write(lease).await {
                    Err(error) if error.is_conflict() => {}
                    other => return other.map(|_| info!("handed the Lease over")),
                }
            }
            Ok(())
        };
        if !matches!(timeout(RELEASE_TIMEOUT, release).await, Ok(Ok(()))) {
            warn!("cannot free the Lease {}; if it is ours, it will run out", election.lease);
        }
    }

    async fn write(&self, lease: Lease) -> Result<Lease, Error> {
        let leases = Api::namespaced(self.client.kube().clone(), &lease.namespace().unwrap_or_default());
        Ok(match lease.metadata.resource_version {
            None => leases.create(&PostParams::default(), &lease).await?,
            Some(_) => leases.replace(&lease.name_any(), &PostParams::default(), &lease).await?,
        })
    }
}
