use kube::Client;
use regatta_apiserver::{ApiServer, Grant};
use serde_json::json;

use crate::support::{Endpoint, GROUP, connect, named, pod, widget, with_widgets};

async fn connect_with(server: &ApiServer, token: Option<&str>) -> Client {
    let kubeconfig = server.kubeconfig();
    let (shared, _) = kubeconfig.split_once("  user:\n").unwrap();
    connect(&format!("{shared}  user: {}", json!({"token": token}))).await
}

#[tokio::test]
async fn every_path_needs_a_good_credential() {
    let server = ApiServer::builder().start().await.unwrap();
    let stranger = ApiServer::builder().start().await.unwrap();
    let foreign = stranger.kubeconfig().split_whitespace().last().unwrap().to_owned();
    for token in [None, Some("nonsense"), Some(&foreign)] {
        let root = Endpoint::new(&connect_with(&server, token).await, "");
        for path in ["/healthz", "/version", "/api/v1/pods", "/nowhere"] {
            assert_eq!(root.get(path).await.code, 401, "{path}");
        }
    }
    assert_eq!(Endpoint::new(&connect(&server.kubeconfig()).await, "/healthz").get("").await.ok(), "ok");
}

#[tokio::test]
async fn a_grant_allows_only_what_it_names_and_only_while_its_pod_exists() {
    let server = with_widgets().start().await.unwrap();
    let pods = Endpoint::core(&server.client(), "default", "pods");
    let uid = pods.create(pod("game")).await["metadata"]["uid"].take();
    Endpoint::custom(&server.client(), "default", "widgets").create(widget("mine")).await;
    let grant = Grant::for_pod("default", "game", uid.as_str().unwrap())
        .allow_named(GROUP, "widgets", "mine", &["list", "watch", "patch", "create"])
        .allow("", "events", &["create"]);
    let client = connect_with(&server, Some(&server.tokens().issue(&grant))).await;

    let widgets = Endpoint::custom(&client, "default", "widgets");
    let mine = "?fieldSelector=metadata.name%3Dmine";
    widgets.get(mine).await.ok();
    widgets.watch(&mine[1..]).await.expect("ADDED").await;
    widgets.patch("/mine", json!({"spec": {"size": 2}})).await.ok();
    Endpoint::core(&client, "default", "events").create(named("a")).await;

    for refused in [
        widgets.get("").await,
        widgets.get("/mine").await,
        widgets.get("?fieldSelector=metadata.name!%3Dmine").await,
        widgets.get(&format!("/other{mine}&watch=true")).await,
        widgets.post(mine, widget("other")).await,
        widgets.patch("/other", json!({})).await,
        widgets.patch("/mine/status", json!({})).await,
        widgets.delete("/mine").await,
        Endpoint::custom(&client, "other", "widgets").get(mine).await,
        Endpoint::new(&client, &format!("/apis/{GROUP}/v1/widgets")).get(mine).await,
        Endpoint::core(&client, "default", "secrets").get("").await,
        Endpoint::new(&client, "/apis").get("").await,
    ] {
        assert_eq!(refused.code, 403, "{refused:?}");
    }
    assert_eq!(widgets.post("/mine", widget("other")).await.code, 405);

    pods.delete("/game").await.ok();
    pods.create(pod("game")).await;
    assert_eq!(widgets.get(mine).await.code, 401);
}
