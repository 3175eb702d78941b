//! Multi-cluster allocation: asks the clusters that a namespace's policies name, one at a time.
//!
//! `order` ranks the clusters and `search` decides which to ask next, both without I/O. `remote` makes the calls, over
//! an `endpoint`'s `connection`, and `sticky_routes` remembers where each request id went.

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
    GameServerAllocationPolicy,
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};
use regatta_orchestrator::{AllocationRequest, AllocationResult, AllocationSample, Allocator};
use regatta_runtime::{Cache, Index, Key, Manager};
use tokio::time::Instant;
use tracing::warn;

use self::{
    endpoint::Endpoints,
    search::{Attempt, ClusterReply, Search},
    sticky_routes::StickyRoutes,
};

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
    pub async fn allocate(&self, request: Arc<AllocationRequest>) -> AllocationResult {
        let arrived_at = Instant::now();
        let result = self.route(&request).await;
        self.record(&request, &result, arrived_at);
        result
    }

    /// One attempt without waiting, for a caller that goes on asking. So the metrics count it only if it succeeds.
    pub async fn try_allocate(&self, request: &Arc<AllocationRequest>) -> AllocationResult {
        let arrived_at = Instant::now();
        let result = self.route(&request.waiting_at_most(Duration::ZERO)).await;
        if result.as_ref().is_ok_and(|response| response.status.state == AllocationState::Allocated) {
            self.record(request, &result, arrived_at);
        }
        result
    }

    /// Enters a request that its route found invalid into the metrics, as an error.
    pub fn record_invalid(&self) {
        self.local.record(AllocationSample::default());
    }

    fn record(&self, request: &AllocationRequest, result: &AllocationResult, arrived_at: Instant) {
        // After a 503 another replica is asked, which counts the request.
        if request.dry_run || result.as_ref().is_err_and(|status| status.code == 503) {
            return;
        }
        let status = result.as_ref().ok().map(|response| &response.status);
        self.local.record(AllocationSample {
            state: status.map(|status| status.state),
            fleet: status.and_then(local_fleet).map(|name| Key::new(request.namespace(), name)),
            scheduling: request.spec().scheduling,
            is_multicluster: request.spec().multi_cluster_setting.enabled,
            took: arrived_at.elapsed(),
        });
    }

    async fn route(&self, request: &Arc<AllocationRequest>) -> AllocationResult {
        if !request.spec().multi_cluster_setting.enabled {
            return self.local.allocate(request.clone()).await;
        }
        let arrived_at = Instant::now();
        if request.id().is_some() {
            // An id that a different request has used here must not get a server elsewhere.
            let mut preview = AllocationRequest::clone(request);
            preview.dry_run = true;
            self.local.allocate(preview.into()).await?;
        }
        let seed = match request.id() {
            Some(id) => order::hash(request.namespace().as_bytes(), id),
            None => fastrand::u64(..),
        };
        let clusters = order::order(&self.selected_policies(request).await?, seed);
        let search = Search::new(clusters, arrived_at, request.wait());
        if request.id().is_some() && !request.dry_run {
            self.run(search, request, &mut *self.sticky_routes.lock(seed).await).await
        } else {
            self.run(search, request, &mut None).await
        }
    }

    async fn selected_policies(
        &self,
        request: &AllocationRequest,
    ) -> Result<Vec<Arc<GameServerAllocationPolicy>>, Box<Status>> {
        let failure = |message: String| Status::failure(&message, "InternalError").with_code(500).boxed();
        let selector = Selector::try_from(request.spec().multi_cluster_setting.policy_selector.clone())
            .map_err(|error| failure(format!("cannot use the policySelector: {error}")))?;
        let namespace = request.namespace();

        self.policies.synced().await;
        let mut policies = self.policies_by_namespace.get(namespace);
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
        request: &Arc<AllocationRequest>,
        holder: &mut Option<String>,
    ) -> AllocationResult {
        if let Some(name) = holder {
            search.begin_with(name);
        }
        while let Some(attempt) = search.next(Instant::now()) {
            // Noted beforehand, since the caller may leave while the cluster is allocating.
            let former_holder = holder.replace(attempt.cluster.name.clone());
            let reply = self.ask(request, &attempt).await;
            if !reply.may_have_allocated() {
                *holder = former_holder;
            }
            if let ClusterReply::Indeterminate(why) = &reply {
                warn!("{} may have allocated a server that nobody was told of: {why}", attempt.cluster);
            }
            search.record(attempt, reply);
        }
        search.finish()
    }

    async fn ask(&self, request: &Arc<AllocationRequest>, attempt: &Attempt) -> ClusterReply {
        let connection = &attempt.cluster.connection;
        match self.endpoints.to(request.namespace(), connection).as_slice() {
            [] => {
                let request = Arc::new(request.in_namespace(&connection.namespace));
                self.local.allocate(request.waiting_at_most(attempt.wait_left())).await.into()
            }
            _ if request.dry_run => ClusterReply::Skipped,
            endpoints => remote::ask(endpoints, request, attempt).await,
        }
    }
}

fn local_fleet(status: &GameServerAllocationStatus) -> Option<&String> {
    status.metadata.as_ref().filter(|_| status.source == "local")?.labels.get(keys::FLEET)
}
