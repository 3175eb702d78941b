//! Multi-cluster allocation: asks the clusters that a namespace's policies name, one at a time.
//!
//! `order` ranks the clusters and `search` decides whom to ask next, both without I/O. `remote` makes
//! the calls, over a `endpoint`'s `connection`, and `sticky_routes` remembers where each request id went.

pub(crate) mod connection;
mod endpoint;
mod order;
mod remote;
mod search;
mod sticky_routes;

use std::{sync::Arc, time::Duration};

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt, Status},
};
use regatta_api::{
    GameServerAllocation, GameServerAllocationPolicy, Scheduling,
    allocation::{AllocationState, GameServerAllocationSpec},
    keys,
};
use regatta_orchestrator::{AllocationSample, Allocator};
use regatta_runtime::{Cache, Index, Key, Manager};
use serde::Deserialize;
use tokio::time::Instant;
use tracing::warn;

use self::{
    endpoint::Endpoints,
    search::{Attempt, ClusterReply, Search},
    sticky_routes::StickyRoutes,
};
use crate::{Outcome, Request};

/// This cluster, and those that its policies lead to. Clones share them.
#[derive(Clone)]
pub struct Clusters {
    local: Allocator,
    policies: Cache<GameServerAllocationPolicy>,
    policies_by_namespace: Index<GameServerAllocationPolicy, String>,
    endpoints: Arc<Endpoints>,
    sticky_routes: Arc<StickyRoutes>,
}

impl Clusters {
    pub fn new(manager: &mut Manager, local: Allocator) -> Self {
        let policies = manager.cache::<GameServerAllocationPolicy>();
        Self {
            local,
            policies_by_namespace: policies.index(ResourceExt::namespace),
            policies,
            endpoints: Arc::new(Endpoints::new(manager.client("multi-cluster"))),
            sticky_routes: Arc::default(),
        }
    }

    /// Answers a request from any route. Dropping the future withdraws the request wherever it is.
    pub async fn allocate(&self, request: Request) -> Outcome {
        self.timed(request, |_| true).await
    }

    /// One look without waiting, for a caller that goes on asking. Finding nothing is no answer to the metrics.
    pub async fn try_allocate(&self, request: &Request) -> Outcome {
        self.timed(request.waiting_at_most(Duration::ZERO), |state| state == Some(AllocationState::Allocated)).await
    }

    async fn timed(&self, request: Request, is_final: fn(Option<AllocationState>) -> bool) -> Outcome {
        let (arrived_at, spec, dry_run) = (Instant::now(), &request.body["spec"], request.dry_run);
        let is_multicluster = spec["multiClusterSetting"]["enabled"] == true;
        let scheduling = Scheduling::deserialize(&spec["scheduling"]).unwrap_or_default();
        let outcome = self.answer(request, arrived_at).await;
        let allocation = outcome.as_ref().ok().map(|(allocation, _)| allocation);
        let state = allocation.and_then(|allocation| Some(allocation.status.as_ref()?.state));
        // After a 503, another replica is asked.
        if !dry_run && is_final(state) && !outcome.as_ref().is_err_and(|status| status.code == 503) {
            let (fleet, took) = (allocation.and_then(local_fleet), arrived_at.elapsed());
            self.local.record(AllocationSample { state, fleet, scheduling, is_multicluster, took });
        }
        outcome
    }

    async fn answer(&self, mut request: Request, arrived_at: Instant) -> Outcome {
        match request.body.pointer_mut("/spec/multiClusterSetting/enabled") {
            Some(enabled) if *enabled == true => *enabled = false.into(),
            _ => return self.local.allocate(&request.namespace, &request.body, request.dry_run).await,
        }
        // A dry run validates it, before any other cluster sees it.
        let (mut allocation, mut warnings) = self.local.allocate(&request.namespace, &request.body, true).await?;
        let seed = request.id().map_or_else(|| fastrand::u64(..), |id| order::hash(request.namespace.as_bytes(), id));
        let clusters = order::order(&self.selected_policies(&allocation).await?, seed);
        let search = Search::new(clusters, arrived_at, request.wait());

        let (status, search_warnings) = if request.id().is_some() && !request.dry_run {
            self.run(search, &request, &allocation.spec, &mut *self.sticky_routes.lock(seed).await).await.finish()?
        } else {
            self.run(search, &request, &allocation.spec, &mut None).await.finish()?
        };
        warnings.extend(search_warnings);
        allocation.spec.multi_cluster_setting.enabled = true;
        allocation.metadata.name = match status.state {
            AllocationState::Allocated => Some(status.game_server_name.clone()),
            _ => request.body["metadata"]["name"].as_str().map(Into::into),
        };
        allocation.status = Some(status);
        Ok((allocation, warnings))
    }

    async fn selected_policies(
        &self,
        allocation: &GameServerAllocation,
    ) -> Result<Vec<Arc<GameServerAllocationPolicy>>, Box<Status>> {
        let failure = |message: String| Status::failure(&message, "InternalError").with_code(500).boxed();
        let selector = Selector::try_from(allocation.spec.multi_cluster_setting.policy_selector.clone())
            .map_err(|error| failure(format!("cannot use the policySelector: {error}")))?;
        let namespace = allocation.namespace().unwrap_or_default();

        self.policies.synced().await;
        let mut policies = self.policies_by_namespace.get(&namespace);
        policies.retain(|policy| selector.matches(policy.labels()));
        if policies.is_empty() {
            return Err(failure(format!("the request selects no GameServerAllocationPolicy in {namespace:?}")));
        }
        Ok(policies)
    }

    /// `holder` names the cluster that may have a server for this request. It is asked first, and kept up to date.
    async fn run(
        &self,
        mut search: Search,
        request: &Request,
        spec: &GameServerAllocationSpec,
        holder: &mut Option<String>,
    ) -> Search {
        if let Some(name) = holder {
            search.begin_with(name);
        }
        while let Some(attempt) = search.next(Instant::now()) {
            // Noted beforehand, since the caller may leave while the cluster is allocating.
            let former_holder = holder.replace(attempt.cluster.name.clone());
            let reply = self.ask(request, spec, &attempt).await;
            if !reply.may_have_allocated() {
                *holder = former_holder;
            }
            if let ClusterReply::Indeterminate(why) = &reply {
                warn!("{} may have allocated a server that nobody was told of: {why}", attempt.cluster);
            }
            search.record(attempt, reply);
        }
        search
    }

    async fn ask(&self, request: &Request, spec: &GameServerAllocationSpec, attempt: &Attempt) -> ClusterReply {
        let connection = &attempt.cluster.connection;
        match self.endpoints.to(&request.namespace, connection).as_slice() {
            [] => {
                let body = request.waiting_at_most(attempt.wait_left()).body;
                ClusterReply::from(self.local.allocate(&connection.namespace, &body, request.dry_run).await)
            }
            _ if request.dry_run => ClusterReply::Skipped,
            endpoints => remote::ask(endpoints, request, spec, attempt).await,
        }
    }
}

fn local_fleet(allocation: &GameServerAllocation) -> Option<Key> {
    let status = allocation.status.as_ref().filter(|status| status.source == "local")?;
    Some(Key::of(allocation).sibling(status.metadata.as_ref()?.labels.get(keys::FLEET)?))
}
