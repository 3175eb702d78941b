use std::{future::ready, time::Duration};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::Patch};
use regatta_api::{GameServer, GameServerState};
use regatta_apiserver::{ApiServer, Review};
use regatta_orchestrator::{Allocator, Settings, admission};
use regatta_runtime::{Manager, Object};
use serde_json::{Value, json};
use tokio::{sync::oneshot, task::JoinHandle};

pub(crate) struct Rig(pub(crate) ApiServer);

pub(crate) struct Orchestrator {
    pub(crate) allocator: Allocator,
    stop: oneshot::Sender<()>,
    run: JoinHandle<()>,
}

impl Orchestrator {
    pub(crate) fn start(client: kube::Client, settings: Settings) -> Self {
        let (mut manager, (stop, stopped)) = (Manager::new(client), oneshot::channel());
        let allocator = regatta_orchestrator::install(&mut manager, settings);
        Self { allocator, stop, run: tokio::spawn(async { manager.run(async { _ = stopped.await }).await.unwrap() }) }
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        self.run.await.unwrap();
    }
}

impl Rig {
    /// With the nodes `n1` and `n2`, at 192.0.2.1 and 192.0.2.2.
    pub(crate) async fn new() -> Self {
        let mut builder = regatta_api::crds().into_iter().fold(ApiServer::builder(), |builder, crd| builder.crd(crd));
        for rules in admission::rules() {
            builder = builder.mutate(&rules.group, &rules.plural, move |mut review: Review| {
                (rules.mutate)(&mut review.object, review.old_object.as_ref());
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

    pub(crate) fn orchestrator(&self) -> Orchestrator {
        Orchestrator::start(self.0.client(), Settings::default())
    }

    pub(crate) fn nodes(&self) -> Api<Node> {
        Api::all(self.0.client())
    }

    pub(crate) fn api<K: Object + kube::Resource<Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.0.client(), "default")
    }

    pub(crate) async fn create<K: Object + kube::Resource<Scope = k8s_openapi::NamespaceResourceScope>>(
        &self,
        name: &str,
        spec: Value,
    ) {
        let object: K = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
        self.api().create(&Default::default(), &object).await.unwrap();
    }

    pub(crate) async fn ready_server(&self, name: &str, node: &str) {
        self.create::<GameServer>(name, server_spec(node)).await;
        self.reaches(name, GameServerState::Scheduled).await;
        let ready = Patch::Merge(json!({"status": {"state": "RequestReady"}}));
        self.api::<GameServer>().patch(name, &Default::default(), &ready).await.unwrap();
        self.reaches(name, GameServerState::Ready).await;
    }

    pub(crate) async fn reaches(&self, name: &str, state: GameServerState) {
        until(async || self.api::<GameServer>().get(name).await.unwrap().state() == state).await;
    }

    pub(crate) async fn server_names(&self) -> Vec<String> {
        self.api::<GameServer>().list(&Default::default()).await.unwrap().iter().map(GameServer::name_any).collect()
    }

    pub(crate) async fn set_pod_status(&self, name: &str, status: Value) {
        self.api::<Pod>()
            .patch_status(name, &Default::default(), &Patch::Merge(json!({"status": status})))
            .await
            .unwrap();
    }
}

pub(crate) fn addresses(address: &str) -> Value {
    json!({"addresses": [{"type": "ExternalIP", "address": address}]})
}

/// A Pod that names its node needs no scheduler.
pub(crate) fn server_spec(node: &str) -> Value {
    json!({"template": {"spec": {"nodeName": node, "containers": [{"name": "game", "image": "game:1"}]}}})
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("the condition never held");
}
