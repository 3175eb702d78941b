//! Plugs admission, allocation, logs and usage into the embedded API.

use std::{future::ready, sync::Arc, time::Duration};

use anyhow::{anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{CustomResourceExt, Resource, ResourceExt, core::Status};
use regatta_allocator_service::Clusters;
use regatta_api::{Fleet, GameServer, GameServerAllocation};
use regatta_apiserver::{ActionReply, ApiServer, Builder, Grant, LogRequest, Review, StartError};
use regatta_model::outage::OUTAGE_THRESHOLD;
use regatta_node::{Agent, LogOptions, LogStream, Machine};
use regatta_orchestrator::{AllocationRequest, AllocationResult, Allocator, Parsed, admission};
use regatta_runtime::Key;
use tokio::sync::watch;

use super::{data_dir::DataDir, definitions::OwnDefinitions, pod_review, programs, roles};
use crate::cli;

const STORAGE_POLL: Duration = Duration::from_millis(250);
const RECOVERY: &str = "Games that run go on running, but a start ends those that its database does not know. \
    Put the right database back, see `regatta restore --help`, or end the games with `regatta down --now`.";

/// The parts that answer for the API, but need it in order to start.
pub(super) struct Services {
    pub(super) clusters: Clusters,
    pub(super) agent: Agent,
}

#[derive(Clone, Default)]
pub(super) struct Backends(watch::Sender<Phase>);

#[derive(Default)]
enum Phase {
    #[default]
    Starting,
    /// The start waits for disk space, for this reason.
    WaitingForDisk(String),
    Serving(Arc<Services>),
    /// The agent, if there was one, still serves logs.
    Stopping(Option<Agent>),
}

impl Phase {
    fn agent(&self) -> Option<Agent> {
        match self {
            Self::Serving(services) => Some(services.agent.clone()),
            Self::Stopping(agent) => agent.clone(),
            Self::Starting | Self::WaitingForDisk(_) => None,
        }
    }
}

impl Backends {
    pub(super) fn serve(&self, services: Services) {
        self.0.send_replace(Phase::Serving(services.into()));
    }

    pub(super) fn wait_for_disk(&self, reason: String) {
        self.0.send_replace(Phase::WaitingForDisk(reason));
    }

    /// From now on the caches go stale and the games may be stopped, so nothing must be allocated.
    pub(super) fn stop_allocating(&self) {
        let agent = self.0.borrow().agent();
        self.0.send_replace(Phase::Stopping(agent));
    }

    pub(super) async fn allocate(self, request: Arc<AllocationRequest>) -> AllocationResult {
        self.services().await?.clusters.allocate(request).await
    }

    pub(super) fn record_invalid(&self) {
        if let Phase::Serving(services) = &*self.0.borrow() {
            services.clusters.record_invalid();
        }
    }

    async fn agent(self) -> Result<Agent, Box<Status>> {
        let agent = self.0.borrow().agent();
        match agent {
            Some(agent) => Ok(agent),
            None => Ok(self.services().await?.agent.clone()),
        }
    }

    async fn services(self) -> Result<Arc<Services>, Box<Status>> {
        let mut phases = self.0.subscribe();
        match phases.wait_for(|phase| !matches!(phase, Phase::Starting)).await.as_deref() {
            Ok(Phase::Serving(services)) => Ok(services.clone()),
            Ok(Phase::WaitingForDisk(reason)) => Err(Status::failure(reason, "InternalError").with_code(500).boxed()),
            _ => Err(Status::failure("Regatta is stopping", "ServiceUnavailable").with_code(503).boxed()),
        }
    }
}

/// An API with Regatta's kinds and their admission, which warns of what `machine` cannot do.
pub(crate) fn builder(machine: Machine) -> Builder {
    let review_pod = move |mut review: Review| {
        review.warnings.extend(pod_review::warnings(&review, &machine));
        review
    };
    let for_pods = review_pod.clone();
    let definitions = regatta_api::crds();
    let own = OwnDefinitions::of(&definitions);
    let mut builder = ApiServer::builder()
        .crds(definitions)
        .validate("apiextensions.k8s.io", "customresourcedefinitions", move |review| {
            ready(own.check(&review.object).map(|()| review))
        })
        .validate("", "pods", move |review| ready(Ok(for_pods(review))));
    for admission::Rules { group, plural, mutate, validate } in admission::rules() {
        let review_pod = review_pod.clone();
        builder = builder
            .mutate(&group, &plural, move |mut review: Review| {
                review.object = mutate(&review.object, review.old_object.as_deref()).map_or(review.object, Arc::new);
                ready(Ok(review))
            })
            .validate(&group, &plural, move |mut review: Review| {
                ready(validate(&review.object, review.old_object.as_deref()).map(|warnings| {
                    review.warnings.extend(warnings);
                    review_pod(review)
                }))
            });
    }
    builder
}

pub(super) async fn start(
    options: &cli::Up,
    machine: &Machine,
    data: &DataDir,
    backends: &Backends,
) -> anyhow::Result<ApiServer> {
    let storage = data.storage();
    // A new database would not know the games, and the agent would end them as leftovers.
    ensure!(
        storage.database().exists() || data.running_pods().await?.is_empty(),
        "the database {} is missing, but its games still run. Nothing was touched. {RECOVERY}",
        storage.database().display()
    );
    let for_allocations = backends.clone();
    let for_logs = backends.clone();
    let for_programs = backends.clone();
    let for_metrics = backends.clone();
    let builder = builder(machine.clone())
        .storage(storage)
        .listen((options.api_address, options.api_port).into())
        .also_known_as(options.address.to_string())
        .roles(roles::all())
        .action(GameServerAllocation::crd(), move |review| allocate(for_allocations.clone(), review))
        .validate(&Fleet::group(&()), &Fleet::plural(&()), move |review| {
            let agent = for_programs.clone().agent();
            async move { Ok(programs::keep(review, agent).await) }
        })
        .pod_metrics(move || {
            let agent = for_metrics.clone().agent();
            async move {
                let metrics = agent.await?.pod_metrics().await;
                metrics.map_err(|error| Status::failure(&error.to_string(), "InternalError").with_code(500).boxed())
            }
        })
        .pod_logs(move |request| logs(for_logs.clone(), request));
    builder.start().await.map_err(|error| match error {
        StartError::PortInUse { .. } | StartError::Listen { .. } => {
            anyhow!("{error}; choose another with --api-port or --api-address")
        }
        StartError::DamagedDatabase { .. } | StartError::StaleDatabase { .. } => anyhow!("{error}. {RECOVERY}"),
        other => other.into(),
    })
}

async fn logs(backends: Backends, request: LogRequest) -> Result<LogStream, Box<Status>> {
    let LogRequest { pod, container, follow, previous, timestamps, tail_lines, since, kept, .. } = request;
    let options = LogOptions { follow, previous, timestamps, tail_lines, since };
    let [namespace, name, uid] =
        ["namespace", "name", "uid"].map(|field| pod["metadata"][field].as_str().unwrap_or_default());
    let agent = backends.agent().await?;
    let log = match kept {
        None => agent.logs(uid, &container, options),
        Some(record) => {
            let log = agent.kept_logs(&Key::new(namespace, name), &record, &container, options).await.transpose();
            log.ok_or_else(|| Status::failure("no such log is kept", "NotFound").with_code(404).boxed())?
        }
    };
    log.map_err(|error| Status::failure(&error.to_string(), "BadRequest").with_code(400).boxed())
}

async fn allocate(backends: Backends, review: Review) -> Result<ActionReply, Box<Status>> {
    let namespace = review.namespace.as_deref().unwrap_or_default();
    let parsed = AllocationRequest::parse(namespace, Arc::unwrap_or_clone(review.object));
    if parsed.is_err() && !review.dry_run {
        backends.record_invalid();
    }
    let Parsed { mut request, warnings } = parsed?;
    request.dry_run = review.dry_run;
    let request = Arc::new(request);
    let response = backends.allocate(request.clone()).await?;
    ActionReply::new(&request.with_status(response.status), [warnings, response.warnings].concat())
}

/// A disk that is full or stalls keeps games' writes waiting, and the allocator must let them land first.
pub(super) fn report_storage(server: &ApiServer, allocator: Allocator) {
    let health = server.storage_health();
    tokio::spawn(async move {
        loop {
            allocator.note_storage(health.poll_failing(OUTAGE_THRESHOLD));
            tokio::time::sleep(STORAGE_POLL).await;
        }
    });
}

/// Makes tokens that reach one Pod's own GameServer, for as long as that Pod exists.
pub(super) fn sdk_tokens(server: &ApiServer) -> Box<dyn Fn(&Pod) -> String + Send + Sync> {
    let tokens = server.tokens();
    Box::new(move |pod| {
        let name = pod.name_any();
        let grant = Grant::for_pod(&pod.namespace().unwrap_or_default(), &name, &pod.uid().unwrap_or_default())
            .allow_named(&GameServer::group(&()), &GameServer::plural(&()), &name, &["list", "watch", "patch"])
            .allow("", "events", &["create"]);
        tokens.issue(&grant)
    })
}
