use std::{future::ready, time::Duration};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::Patch, client::Body};
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerState, allocation::GameServerAllocationStatus};
use regatta_apiserver::{ApiServer, Review, rbac::Rbac, wait::until};
use regatta_orchestrator::{AllocationRequest, Allocator, Settings, admission};
use regatta_runtime::{Election, Leadership, Manager, ManagerError, Metrics, Object};
use serde_json::{Value, json};
use tokio::{sync::oneshot, task::JoinHandle};

use crate::{chart, fakes};

pub(crate) const FLEET: &str = "arena";
pub(crate) const LEASE: &str = "agones-controller-lock";

pub(crate) trait Namespaced: Object + kube::Resource<Scope = k8s_openapi::NamespaceResourceScope> {}
impl<K: Object + kube::Resource<Scope = k8s_openapi::NamespaceResourceScope>> Namespaced for K {}

pub(crate) struct Rig(pub(crate) ApiServer);

/// It has the rights that the chart gives it, and fails its test if it needs another.
pub(crate) struct Orchestrator {
    pub(crate) allocator: Allocator,
    pub(crate) leadership: Leadership,
    pub(crate) metrics: Metrics,
    _rbac: Rbac,
    stop: oneshot::Sender<()>,
    run: JoinHandle<Result<(), ManagerError>>,
}

/// A build is trusted with its first Ready server, so that no test waits for that.
pub(crate) fn settings() -> Settings {
    Settings { min_ready: Duration::ZERO, ..Settings::default() }
}

pub(crate) fn request(spec: Value) -> AllocationRequest {
    AllocationRequest::parse("default", json!({"spec": spec})).unwrap().request
}

impl Orchestrator {
    pub(crate) fn start(client: kube::Client, settings: Settings) -> Self {
        Self::on(Manager::new, client, settings)
    }

    /// One of several, which elect a leader.
    pub(crate) fn replica(name: &str, client: kube::Client, settings: Settings) -> Self {
        Self::on(|client| Manager::with_election(client, Election::new("default", LEASE, name)), client, settings)
    }

    fn on(manager: impl FnOnce(kube::Client) -> Manager, client: kube::Client, settings: Settings) -> Self {
        let rbac = Rbac::new(chart::orchestrator());
        let mut manager = manager(rbac.client(client));
        let (leadership, metrics) = (manager.leadership(), manager.metrics());
        let (stop, stopped) = oneshot::channel();
        let allocator = regatta_orchestrator::install(&mut manager, settings);
        let run = tokio::spawn(async { manager.run(async { _ = stopped.await }).await });
        Self { allocator, leadership, metrics, _rbac: rbac, stop, run }
    }

    pub(crate) async fn allocate(&self, spec: Value) -> GameServerAllocationStatus {
        self.allocator.allocate(request(spec).into()).await.unwrap().status
    }

    /// What a request for any server would get. It also waits for the caches.
    pub(crate) async fn dry_run(&self) -> GameServerAllocationStatus {
        let mut request = request(json!({}));
        request.dry_run = true;
        self.allocator.allocate(request.into()).await.unwrap().status
    }

    /// Allocates this many servers. The allocator may learn of them a moment after the API does.
    pub(crate) async fn take(&self, count: usize, spec: Value) -> Vec<String> {
        let mut names = Vec::new();
        while names.len() < count {
            until("a server is allocated", async || {
                let name = self.allocate(spec.clone()).await.game_server_name;
                (!name.is_empty()).then(|| names.push(name)).is_some()
            })
            .await;
        }
        names
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        self.run.await.unwrap().unwrap();
    }
}

impl Rig {
    /// With the nodes `n1` and `n2`, at 192.0.2.1 and 192.0.2.2.
    pub(crate) async fn new() -> Self {
        let mut builder = ApiServer::builder().crds(regatta_api::crds());
        for rules in admission::rules() {
            builder = builder.mutate(&rules.group, &rules.plural, move |mut review: Review| {
                review.object =
                    (rules.mutate)(&review.object, review.old_object.as_deref()).map_or(review.object, Into::into);
                ready(Ok(review))
            });
        }
        let rig = Self(builder.start().await.unwrap());
        for number in 1..=2 {
            let node =
                json!({"metadata": {"name": format!("n{number}")}, "status": addresses(&format!("192.0.2.{number}"))});
            rig.nodes().create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
        }
        rig
    }

    /// With stand-ins that make servers Ready.
    pub(crate) async fn with_cast() -> Self {
        let rig = Self::new().await;
        fakes::start(rig.0.client());
        rig
    }

    /// An orchestrator whose every request goes through `relay`, which gets a direct client too.
    pub(crate) fn orchestrator_behind<Relayed, Reply>(
        &self,
        relay: impl Fn(kube::Client, http::Request<Body>) -> Relayed + Send + 'static,
    ) -> Orchestrator
    where
        Relayed: Future<Output = Result<http::Response<Reply>, tower::BoxError>> + Send + 'static,
        Reply: hyper::body::Body<Data = bytes::Bytes, Error = kube::Error> + Send + 'static,
    {
        let direct = self.0.client();
        let service = tower::service_fn(move |request| relay(direct.clone(), request));
        Orchestrator::start(kube::Client::new(service, "default"), settings())
    }

    pub(crate) fn orchestrator(&self) -> Orchestrator {
        Orchestrator::start(self.0.client(), settings())
    }

    pub(crate) fn nodes(&self) -> Api<Node> {
        Api::all(self.0.client())
    }

    pub(crate) fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.0.client(), "default")
    }

    pub(crate) async fn create<K: Namespaced>(&self, name: &str, spec: Value) {
        let object: K = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
        self.api().create(&Default::default(), &object).await.unwrap();
    }

    pub(crate) async fn patch<K: Namespaced>(&self, name: &str, patch: Value) -> K {
        self.api().patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap()
    }

    pub(crate) async fn list<K: Namespaced>(&self) -> Vec<K> {
        self.api().list(&Default::default()).await.unwrap().items
    }

    /// The Fleet `arena` of build 1, whose servers have a counter and a list of ten `seats`.
    pub(crate) async fn create_fleet(&self, replicas: usize) {
        let mut spec = server_spec("");
        let seats = json!({"seats": {"capacity": 10}});
        (spec["counters"], spec["lists"]) = (seats.clone(), seats);
        let template = json!({"metadata": {"labels": {"build": "1"}}, "spec": spec});
        self.create::<Fleet>(FLEET, json!({"replicas": replicas, "template": template})).await;
    }

    /// Its interval is an hour, so whatever it does in a test it does on a change.
    pub(crate) async fn create_autoscaler(&self, policy: Value) {
        let sync = json!({"type": "FixedInterval", "fixedInterval": {"seconds": 3600}});
        self.create::<FleetAutoscaler>(FLEET, json!({"fleetName": FLEET, "policy": policy, "sync": sync})).await;
    }

    pub(crate) async fn fleet(&self) -> Fleet {
        self.api().get(FLEET).await.unwrap()
    }

    /// Waits until the servers are just these, counted by build and state, and the Fleet has seen that.
    pub(crate) async fn settles(&self, expected: &[(&str, GameServerState, usize)]) -> Vec<GameServer> {
        let total: usize = expected.iter().map(|(.., count)| count).sum();
        let mut servers = Vec::new();
        until("the Fleet settles", async || {
            servers = self.list::<GameServer>().await;
            let is_there = |(build, state, count): &(&str, GameServerState, usize)| {
                let alike =
                    servers.iter().filter(|server| server.labels()["build"] == *build && server.state() == *state);
                alike.count() == *count
            };
            let fleet = self.fleet().await;
            let seen = fleet.status.map(|status| (status.observed_generation, status.replicas as usize));
            servers.len() == total && expected.iter().all(is_there) && seen == Some((fleet.metadata.generation, total))
        })
        .await;
        servers
    }

    pub(crate) async fn ready_server(&self, name: &str, node: &str) {
        self.create::<GameServer>(name, server_spec(node)).await;
        self.reaches(name, GameServerState::Scheduled).await;
        let ready = Patch::Merge(json!({"status": {"state": "RequestReady"}}));
        self.api::<GameServer>().patch(name, &Default::default(), &ready).await.unwrap();
        self.reaches(name, GameServerState::Ready).await;
    }

    pub(crate) async fn reaches(&self, name: &str, state: GameServerState) {
        until("the server has the state", async || self.api::<GameServer>().get(name).await.unwrap().state() == state)
            .await;
    }

    pub(crate) async fn server_names(&self) -> Vec<String> {
        self.list::<GameServer>().await.iter().map(GameServer::name_any).collect()
    }

    pub(crate) async fn set_pod_status(&self, name: &str, status: Value) {
        self.api::<Pod>()
            .patch_status(name, &Default::default(), &Patch::Merge(json!({"status": status})))
            .await
            .unwrap();
    }
}

pub(crate) fn is_watch(request: &http::Request<Body>) -> bool {
    request.uri().query().is_some_and(|query| query.contains("watch=true"))
}

pub(crate) fn addresses(address: &str) -> Value {
    json!({"addresses": [{"type": "ExternalIP", "address": address}]})
}

/// A Pod that names its node needs no scheduler.
pub(crate) fn server_spec(node: &str) -> Value {
    let node = Some(node).filter(|node| !node.is_empty());
    json!({"template": {"spec": {"nodeName": node, "containers": [{"name": "game", "image": "game:1"}]}}})
}

/// The reason and the message of an object's condition.
pub(crate) fn condition(object: &impl serde::Serialize, kind: &str) -> (String, String) {
    let object = json!(object);
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let found = conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null);
    ["reason", "message"].map(|field| found[field].as_str().unwrap_or_default().to_owned()).into()
}
