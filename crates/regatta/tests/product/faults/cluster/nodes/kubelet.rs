//! What the kubelet, the sidecar and the game of each Pod would write.

use std::{sync::Arc, time::Duration};

use futures::channel::mpsc;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{ResourceExt, api::DeleteParams};
use parking_lot::Mutex;
use regatta_api::{GameServer, GameServerState};
use regatta_runtime::{
    Cache, Client, Controller, Error, IgnoreNotFound, Key, Manager, Outcome, ReconcileError, Reconciler,
};
use serde_json::json;

use super::{Ending, Game, Host, NodeState};

type OnStop = Box<dyn Fn(&str) + Send + Sync>;

pub(super) fn install(
    manager: &mut Manager,
    node_state: Arc<Mutex<NodeState>>,
    woken: mpsc::UnboundedReceiver<Key>,
    on_stop: OnStop,
) {
    let pods = manager.cache::<Pod>();
    let servers = manager.cache::<GameServer>();
    let nodes = manager.cache::<Node>();
    let pods_by_node = pods.index(|pod| node_of(pod).map(str::to_owned));
    let controller = Controller::new("kubelet", &pods)
        .watches(&servers, |server| [Key::of(server)])
        .watches(&nodes, move |node| pods_by_node.get(&node.name_any()).into_iter().map(|pod| Key::of(&*pod)))
        .triggered_by(woken)
        .backoff(Duration::from_millis(10), Duration::from_secs(1))
        .workers(16);
    manager.add(controller, Kubelet { pods, servers, node_state, on_stop });
}

struct Kubelet {
    pods: Cache<Pod>,
    servers: Cache<GameServer>,
    node_state: Arc<Mutex<NodeState>>,
    on_stop: OnStop,
}

enum PodAction {
    Play,
    Exit,
    Crash,
    RemovePod,
}

impl Reconciler for Kubelet {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let pod = self.pods.get(&key);
        if let Some((action, pod)) = self.follow(key.name(), pod.as_deref()).zip(pod) {
            self.carry_out(action, &pod, &client).await.ignore_not_found()?;
        }
        Ok(Outcome::Done)
    }
}

impl Kubelet {
    /// Starts or stops the game as its Pod demands, and says what there is to report.
    fn follow(&self, name: &str, pod: Option<&Pod>) -> Option<PodAction> {
        let mut node_state = self.node_state.lock();
        let pod_uid = pod.and_then(Pod::uid);
        let is_deleted = pod.is_some_and(|pod| pod.metadata.deletion_timestamp.is_some());
        if let Some(game) = node_state.games.get_mut(name) {
            let is_gone = game.pod_uid != pod_uid;
            if game.ending.is_none() && (is_gone || is_deleted) {
                game.ending = Some(Ending::Stopped);
                (self.on_stop)(name);
            }
            if is_gone {
                node_state.games.remove(name);
            }
        }
        let node = node_of(pod?)?;
        match node_state.hosts.get(node)? {
            Host::Down => return None,
            Host::Removed => return Some(PodAction::RemovePod),
            Host::Up if is_deleted => return Some(PodAction::RemovePod),
            Host::Up => {}
        }
        let game = node_state.games.entry(name.into()).or_insert(Game { pod_uid, node: node.into(), ending: None });
        Some(match game.ending {
            None => PodAction::Play,
            Some(Ending::Crashed) => PodAction::Crash,
            Some(_) => PodAction::Exit,
        })
    }

    async fn carry_out(&self, action: PodAction, pod: &Pod, client: &Client) -> Result<(), Error> {
        let server = self.servers.get(&Key::of(pod));
        let (phase, state) = match action {
            PodAction::RemovePod => return client.delete_with(pod, DeleteParams::default().grace_period(0)).await,
            // Like the demo game, it waits for its address before it calls `Ready`.
            PodAction::Play => (
                "Running",
                server.filter(|it| it.state() == GameServerState::Scheduled).zip(Some(GameServerState::RequestReady)),
            ),
            PodAction::Exit => (
                "Succeeded",
                server.filter(|it| !it.state().is_final() && !it.is_leaving()).zip(Some(GameServerState::Shutdown)),
            ),
            PodAction::Crash => ("Failed", None),
        };
        if let Some((server, state)) = state {
            client.patch(&*server, json!({"status": {"state": state}})).await?;
        }
        let mut status = pod.status.clone().unwrap_or_default();
        if matches!(action, PodAction::Crash) {
            let game = json!({"name": "game", "state": {"terminated": {"exitCode": 1, "reason": "Error"}}});
            status.container_statuses = Some(vec![serde_json::from_value(game).unwrap()]);
        }
        if status.phase.replace(phase.into()).as_deref() != Some(phase) {
            client.set_status(pod, &status).await?;
        }
        Ok(())
    }
}

fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}
