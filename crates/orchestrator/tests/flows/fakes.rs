//! Stand-ins for the scheduler, the kubelet and the games.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::DeleteParams};
use regatta_api::{GameServer, GameServerState};
use regatta_manifest::items;
use regatta_runtime::{Client, Controller, Key, Manager, Outcome, ReconcileError};
use serde_json::json;

/// A game of this build never calls Ready.
pub(crate) const HANGING_BUILD: &str = "hangs";

/// A node's label: the most Pods that it takes.
pub(crate) const ROOM: &str = "room";

/// Binds each Pod to the first node that fits, and makes its game call Ready.
pub(crate) fn start(kube: kube::Client) {
    let mut manager = Manager::new(kube);
    let (pods, servers) = (manager.cache::<Pod>(), manager.cache::<GameServer>());
    manager.add(Controller::new("node", &pods), move |key: Key, client: Client| {
        let pod = pods.get(&key);
        async move {
            match pod {
                Some(pod) if pod.metadata.deletion_timestamp.is_some() => {
                    client.delete_with(&*pod, DeleteParams::default().grace_period(0)).await?;
                }
                Some(pod) if pod.spec.as_ref().unwrap().node_name.is_none() => bind(&client, &pod).await?,
                _ => {}
            }
            Ok(Outcome::Done)
        }
    });
    manager.add(Controller::new("game", &servers), move |key: Key, client: Client| {
        let hangs = |server: &GameServer| server.labels().get("build").is_some_and(|build| build == HANGING_BUILD);
        let server = servers.get(&key).filter(|server| server.state() == GameServerState::Scheduled && !hangs(server));
        async move {
            if let Some(server) = server {
                client.patch(&*server, json!({"status": {"state": "RequestReady"}})).await?;
            }
            Ok(Outcome::Done)
        }
    });
    tokio::spawn(manager.run(std::future::pending()));
}

/// It knows just those rules of the scheduler that Regatta relies on. Any toleration counts for any taint.
async fn fitting_node(kube: &kube::Client, pod: &Pod) -> kube::Result<Option<Node>> {
    let nodes = Api::<Node>::all(kube.clone()).list(&Default::default()).await?;
    let spec = json!(pod.spec);
    let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    for node in nodes {
        let name = node.name_any();
        let of_node = json!(node.spec);
        let repels =
            (of_node["unschedulable"] == true || of_node["taints"].is_array()) && spec["tolerations"].is_null();
        let is_avoided =
            items(&required["nodeSelectorTerms"][0]["matchFields"]).any(|other_than| other_than["values"][0] == name);
        let is_full = match node.labels().get(ROOM) {
            Some(room) => pods_on(kube, &name).await? >= room.parse().unwrap(),
            None => false,
        };
        let must_join = spec["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].is_array();
        let is_alone = must_join && pods_on(kube, &name).await? == 0;
        if !(repels || is_avoided || is_full || is_alone) {
            return Ok(Some(node));
        }
    }
    Ok(None)
}

async fn pods_on(kube: &kube::Client, node: &str) -> kube::Result<usize> {
    let pods = Api::<Pod>::all(kube.clone()).list(&Default::default()).await?;
    Ok(pods.iter().filter(|pod| json!(pod.spec)["nodeName"] == node).count())
}

async fn bind(client: &Client, pod: &Pod) -> Result<(), ReconcileError> {
    let kube = client.kube();
    let Some(node) = fitting_node(kube, pod).await? else {
        let refusal =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Too many pods"});
        client.set_status(pod, &json!({"conditions": [refusal]})).await?;
        return Ok(());
    };
    let binding = json!({"metadata": {"name": pod.name_any()}, "target": {"name": node.name_any()}});
    let request = http::Request::post(format!("/api/v1/namespaces/default/pods/{}/binding", pod.name_any()));
    let request = request.header("content-type", "application/json").body(binding.to_string().into_bytes());
    Ok(kube.request_text(request.unwrap()).await.map(drop)?)
}
