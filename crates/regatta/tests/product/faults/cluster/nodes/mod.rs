//! Nodes that exist only in the API, with a kubelet and games that are simulated.
//!
//! The real scheduler binds Pods to them. They know by themselves which games run, whatever Regatta
//! says. The control plane must have no node controller, since they send no heartbeats.

mod kubelet;

use std::{collections::BTreeMap, future::pending, sync::Arc};

use futures::channel::mpsc;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{ListParams, Patch},
};
use parking_lot::Mutex;
use regatta_runtime::{Key, Manager};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::faults::stage::Exit;

const LABEL: &str = "regatta.dev/simulated";

pub(crate) struct Nodes {
    api: Api<Node>,
    namespace: String,
    pods_per_node: usize,
    state: Arc<Mutex<NodeState>>,
    /// Has the kubelet look at a Pod again.
    wake: mpsc::UnboundedSender<Key>,
    _kubelet: JoinSet<()>,
}

#[derive(Default)]
struct NodeState {
    hosts: BTreeMap<String, Host>,
    /// By the name of the Pod, which is also the server's. One stays until its Pod has gone.
    games: BTreeMap<String, Game>,
}

#[derive(Clone, Copy, PartialEq)]
enum Host {
    Up,
    Down,
    /// Its Node is deleted.
    Removed,
}

struct Game {
    pod_uid: Option<String>,
    node: String,
    ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    /// It called `Shutdown`, and exited.
    Finished,
    /// It exited with 1.
    Crashed,
    /// Somebody deleted its Pod.
    Stopped,
    /// Its node went down.
    Lost,
}

impl Nodes {
    /// Replaces any earlier simulated nodes with none. They will run the Pods of one namespace.
    ///
    /// `on_stop` hears of each game that ends because somebody deleted its Pod.
    pub(crate) async fn start(
        client: kube::Client,
        namespace: &str,
        pods_per_node: usize,
        on_stop: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        let api = Api::<Node>::all(client.clone());
        api.delete_collection(&Default::default(), &ListParams::default().labels(LABEL)).await.unwrap();
        let others = api.list(&ListParams::default()).await.unwrap();
        assert!(others.items.is_empty(), "simulated nodes need a control plane that has no real one");

        let (state, (wake, woken)) = (Arc::<Mutex<NodeState>>::default(), mpsc::unbounded());
        let mut manager = Manager::new(client).namespaces([namespace]);
        kubelet::install(&mut manager, state.clone(), woken, Box::new(on_stop));
        let kubelet = JoinSet::from_iter([async { manager.run(pending()).await.unwrap() }]);
        Self { api, namespace: namespace.into(), pods_per_node, state, wake, _kubelet: kubelet }
    }

    pub(crate) async fn add(&self) {
        let number = self.state.lock().hosts.len();
        let name = format!("{}-node-{number}", self.namespace);
        self.state.lock().hosts.insert(name.clone(), Host::Up);
        let room = json!({"cpu": "1000", "memory": "1Ti", "pods": self.pods_per_node.to_string()});
        let node = json!({
            "metadata": {"name": name, "labels": {LABEL: "", "kubernetes.io/hostname": name}},
            "status": {
                "capacity": room,
                "allocatable": room,
                "addresses": [{"type": "ExternalIP", "address": format!("2001:db8::{:x}", number + 1)}],
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        self.api.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
        // The API server taints a new Node as not ready.
        self.set_taints(&name, json!([])).await;
    }

    /// The servers whose games run, each with its node.
    pub(crate) fn running(&self) -> BTreeMap<String, String> {
        let state = self.state.lock();
        let running = state.games.iter().filter(|(_, game)| game.ending.is_none());
        running.map(|(server, game)| (server.clone(), game.node.clone())).collect()
    }

    /// The writes follow as soon as the API takes them.
    pub(super) fn end_match(&self, server: &str, exit: Exit) {
        if let Some(game) = self.state.lock().games.get_mut(server) {
            game.ending.get_or_insert(match exit {
                Exit::Shutdown => Ending::Finished,
                Exit::Crash => Ending::Crashed,
            });
        }
        self.wake.unbounded_send(Key::new(&self.namespace, server)).unwrap();
    }

    /// Cuts a node's power, and then marks it as the node controller would. `on_loss` hears of each game first.
    pub(crate) async fn take_down(&self, node: &str, on_loss: impl Fn(&str)) {
        {
            let mut state = self.state.lock();
            state.hosts.insert(node.into(), Host::Down);
            for (server, game) in state.games.iter_mut().filter(|(_, game)| game.node == node && game.ending.is_none())
            {
                on_loss(server);
                game.ending = Some(Ending::Lost);
            }
        }
        let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        self.api.patch_status(node, &Default::default(), &Patch::Merge(unknown)).await.unwrap();
        self.set_taints(node, json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}])).await;
    }

    /// Deletes the Nodes that are down, as a cloud does, and their Pods, as Kubernetes does a minute later.
    pub(crate) async fn remove_those_down(&self) {
        let hosts = self.state.lock().hosts.clone();
        for (node, _) in hosts.into_iter().filter(|(_, host)| *host == Host::Down) {
            self.state.lock().hosts.insert(node.clone(), Host::Removed);
            self.api.delete(&node, &Default::default()).await.unwrap();
        }
    }

    async fn set_taints(&self, node: &str, taints: Value) {
        let patch = Patch::Merge(json!({"spec": {"taints": taints}}));
        self.api.patch(node, &Default::default(), &patch).await.unwrap();
    }
}
