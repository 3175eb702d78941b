//! Leader election on a Lease.
//!
//! Leadership saves work and conflicts, but is no lock: a leader can be frozen between deciding on a
//! write and sending it. Safety comes from writes that are conditional on a version.

mod candidate;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tracing::{info, warn};

use self::candidate::{Action, Candidate, holder, holders_contact};
use crate::{Cache, Client, Error, Key};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// The settings of an election. Give them to [`Manager::with_election`](crate::Manager::with_election).
///
/// The process needs `create` on Leases, and `get`, `list`, `watch` and `update` on this one.
#[derive(Clone, Debug)]
pub struct Election {
    lease: Key,
    identity: String,
    contact: String,
    lease_duration: Duration,
}

impl Election {
    /// An election on the Lease `name`, which is made if need be.
    ///
    /// No two running processes may share an `identity`. A Pod's name is a good one: a container
    /// that restarts then takes its own lease back at once.
    pub fn new(namespace: &str, name: &str, identity: impl Into<String>) -> Self {
        let lease_duration = Duration::from_secs(15);
        Self { lease: Key::new(namespace, name), identity: identity.into(), contact: String::new(), lease_duration }
    }

    /// What the others learn of this process while it leads, such as its address.
    pub fn contact(mut self, contact: impl Into<String>) -> Self {
        self.contact = contact.into();
        self
    }

    /// How long the others wait for a silent leader, in whole seconds. The default is 15.
    ///
    /// The leader renews seven times in that span, and gives up after two thirds of it.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.lease_duration = Duration::from_secs(duration.as_secs().clamp(1, u16::MAX.into()));
        self
    }

    fn renew_deadline(&self) -> Duration {
        self.lease_duration * 2 / 3
    }

    pub(crate) fn lease(&self) -> &Key {
        &self.lease
    }
}

/// Says who leads. Clones share it.
#[derive(Clone)]
pub struct Leadership(Option<SharedElection>);

#[derive(Clone)]
struct SharedElection {
    election: Election,
    leases: Cache<Lease>,
    leads_until: watch::Sender<Option<Instant>>,
}

impl Leadership {
    pub(crate) fn without_election() -> Self {
        Self(None)
    }

    /// Whether this process leads at this moment.
    pub fn is_leader(&self) -> bool {
        self.0.as_ref().is_none_or(|shared| shared.leads_until.borrow().is_some_and(|until| Instant::now() < until))
    }

    /// How long ago this process sent the last renewal that was stored. `None` unless it leads by an election.
    pub fn lease_age(&self) -> Option<Duration> {
        let SharedElection { election, leads_until, .. } = self.0.as_ref()?;
        let left = leads_until.borrow().and_then(|until| until.checked_duration_since(Instant::now()))?;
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
            // The wait cannot fail: `shared` holds the sender.
            _ = shared.leads_until.subscribe().wait_for(Option::is_some).await;
        }
    }
}

/// Drives a [`Candidate`].
pub(crate) struct Elector {
    shared: SharedElection,
    client: Client,
}

impl Elector {
    pub(crate) fn new(election: Election, leases: Cache<Lease>, client: Client) -> (Self, Leadership) {
        let shared = SharedElection { election, leases, leads_until: watch::Sender::new(None) };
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
            match candidate.step(now, Timestamp::now()) {
                Action::Lost => return,
                Action::WaitUntil(due) => tokio::select! {
                    () = sleep_until(due) => {}
                    Ok(()) = changes.changed() => candidate.observe(leases.get(&election.lease).as_deref(), Instant::now()),
                },
                Action::Write { lease, give_up_at } => match timeout_at(give_up_at, self.write(*lease)).await {
                    Ok(Ok(written)) => {
                        if leads_until.send_replace(Some(candidate.won(&written, now))).is_none() {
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
        leads_until.send_replace(None);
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
