//! Stand-ins for the scheduler, the kubelet and the games.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::DeleteParams};
use regatta_api::{GameServer, GameServerState};
use regatta_runtime::{Client, Controller, Key, Manager, Outcome};
use serde_json::json;

/// A game of this build never calls Ready.
pub(crate) const HANGING_BUILD: &str = "hangs";

/// Binds each Pod to the first node that is not cordoned, and makes its game call Ready.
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
                Some(pod) if pod.spec.as_ref().unwrap().node_name.is_none() => bind(client.kube(), &pod).await?,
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

async fn bind(kube: &kube::Client, pod: &Pod) -> kube::Result<()> {
    let nodes = Api::<Node>::all(kube.clone()).list(&Default::default()).await?;
    let node = nodes.iter().find(|node| json!(node.spec)["unschedulable"] != true).unwrap();
    let binding = json!({"metadata": {"name": pod.name_any()}, "target": {"name": node.name_any()}});
    let request = http::Request::post(format!("/api/v1/namespaces/default/pods/{}/binding", pod.name_any()));
    let request = request.header("content-type", "application/json").body(binding.to_string().into_bytes());
    kube.request_text(request.unwrap()).await.map(drop)
}
