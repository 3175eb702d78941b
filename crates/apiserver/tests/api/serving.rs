use futures::future::join_all;
use kube::{Discovery, core::GroupVersionKind};
use regatta_apiserver::{ApiServer, StartError, wait::until};
use serde_json::json;

use crate::support::{Endpoint, GROUP, connect, merged, named, names, version, widget, with_widgets};

fn address(server: &ApiServer) -> std::net::SocketAddr {
    server.url().trim_start_matches("https://").parse().unwrap()
}

#[tokio::test]
async fn clients_discover_each_kind_and_its_schema() {
    let server = with_widgets().start().await.unwrap();
    server.client().apiserver_version().await.unwrap();
    let discovery = Discovery::new(server.client()).run().await.unwrap();
    let (_, widgets) = discovery.resolve_gvk(&GroupVersionKind::gvk(GROUP, "v1", "Widget")).unwrap();
    assert_eq!(widgets.subresources.len(), 2);

    let root = Endpoint::new(&server.client(), "");
    let index = root.get("/openapi/v3").await.ok();
    for (group, schema) in
        [("api/v1", "io.k8s.api.core.v1.Pod"), ("apis/test.regatta.dev/v1", "dev.regatta.test.v1.Widget")]
    {
        let document = root.get(index["paths"][group]["serverRelativeURL"].as_str().unwrap()).await.ok();
        assert!(document["components"]["schemas"][schema]["properties"]["spec"].is_object());
    }
}

#[tokio::test]
async fn a_port_in_use_is_named_and_a_dropped_server_frees_its_own() {
    let first = ApiServer::builder().start().await.unwrap();
    let address = address(&first);
    let second = async || ApiServer::builder().listen(address).start().await;
    assert!(matches!(second().await, Err(StartError::PortInUse { .. })));
    drop(first);
    until("the second server starts", async || second().await.is_ok()).await;
}

#[tokio::test]
async fn shutdown_ends_watches_and_refuses_clients_that_remain() {
    let server = ApiServer::builder().start().await.unwrap();
    let local = Endpoint::core(&server.client(), "default", "pods");
    let remote = Endpoint::core(&connect(&server.kubeconfig()).await, "default", "pods");
    let watches = [local.watch("").await, remote.watch("").await];
    server.shutdown().await;
    for mut watch in watches {
        assert_eq!(watch.next().await, None);
    }
    assert_eq!(local.get("").await.code, 503);
}

#[tokio::test]
async fn initial_events_end_with_a_marked_bookmark() {
    let server = with_widgets().start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    let created = widgets.create(widget("a")).await;
    let query = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut watch = widgets.watch(query).await;
    assert_eq!(watch.expect("ADDED").await, created);
    let bookmark = watch.expect("BOOKMARK").await;
    assert_eq!(bookmark["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");
    assert!(version(&bookmark) >= version(&created));
}

#[tokio::test(start_paused = true)]
async fn bookmarks_carry_a_quiet_watch_past_other_writes() {
    let server = ApiServer::builder().start().await.unwrap();
    let maps = Endpoint::core(&server.client(), "default", "configmaps");
    let mut watch = maps.watch("allowWatchBookmarks=true&labelSelector=absent").await;
    let created = maps.create(named("a")).await;
    assert_eq!(version(&watch.expect("BOOKMARK").await), version(&created));
}

#[tokio::test]
async fn a_stalled_watcher_holds_nobody_up_and_is_cut_off_without_a_gap() {
    let server = ApiServer::builder().start().await.unwrap();
    let maps = Endpoint::core(&server.client(), "default", "configmaps");
    let mut stalled = maps.watch("allowWatchBookmarks=true").await;
    let mut last = version(&maps.get("").await.ok());
    join_all((0..5000).map(|n| maps.create(named(&n.to_string())))).await;
    while let Some(event) = stalled.next().await {
        assert_eq!(version(&event["object"]), last + 1);
        last += 1;
    }
    let mut resumed = maps.watch(&format!("resourceVersion={last}")).await;
    assert_eq!(version(&resumed.expect("ADDED").await), last + 1);
}

#[tokio::test]
async fn the_oldest_events_make_room_for_new_ones() {
    let server = ApiServer::builder().start().await.unwrap();
    let events = Endpoint::core(&server.client(), "default", "events");
    for name in 0..8 {
        let message = json!({"message": "x".repeat(2 << 20)});
        events.create(merged(named(&name.to_string()), message)).await;
    }
    assert_eq!(events.get("/0").await.code, 404);
    assert_eq!(names(&events.get("?limit=1").await.ok()), ["1"]);
}
