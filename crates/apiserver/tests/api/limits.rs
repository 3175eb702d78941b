//! What is too large, too deep, too slow or too much is refused, and harms nobody else.

use regatta_apiserver::ApiServer;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpStream, time::Instant};

use crate::support::{APPLY, Endpoint, connect, merged, named, names, version, widget, with_widgets};

#[tokio::test]
async fn an_object_that_was_patched_to_the_limits_is_readable_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let start = async || with_widgets().data_dir(folder.path()).start().await.unwrap();
    let server = start().await;
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    // The YAML parser reaches floats that JSON's does not.
    let extremes = format!("{{extra: {{floats: [{:e}, {:e}, 5e-324]}}, size: 1}}", f64::MAX, f64::MIN);
    let yaml = format!("metadata: {{name: a}}\nspec: {extremes}");
    widgets.send("POST", "", "application/yaml", yaml).await.ok();

    let mut path = "/spec/extra".to_owned();
    let refusal = loop {
        path.push_str("/a");
        let deepen = json!([{"op": "add", "path": path, "value": {}}]).to_string();
        match widgets.send("PATCH", "/a", "application/json-patch+json", deepen).await {
            answer if answer.code == 200 => {}
            refusal => break refusal,
        }
    };
    assert!(refusal.message().contains("at most 100 deep") && path.matches('/').count() == 101, "{refusal:?}");
    let stored = widgets.get("/a").await.ok();
    server.shutdown().await;

    let server = start().await;
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    assert_eq!(widgets.get("").await.ok()["items"][0], stored);
    assert_eq!(widgets.watch("").await.expect("ADDED").await, stored);
    let table = widgets.accepting("application/json;as=Table;v=v1;g=meta.k8s.io");
    assert_eq!(table.watch("includeObject=Object").await.expect("ADDED").await["rows"][0]["object"], stored);
    widgets.delete("/a").await.ok();
}

#[tokio::test]
async fn neither_a_body_nor_patches_nor_aliases_can_pile_up_values() {
    let server = with_widgets().start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    let zeros = |key: &str, count| json!({"spec": {"extra": {key: vec![0; count]}}});
    widgets.create(merged(widget("a"), zeros("a", 250_000))).await;
    let aliases = format!("a: &a [{}]\nb: [{}]", "0,".repeat(1000), "*a,".repeat(1000));

    for answer in [
        widgets.post("", merged(widget("b"), zeros("a", 500_000))).await,
        widgets.patch("/a", zeros("b", 250_000)).await,
        widgets.send("PATCH", "/a?fieldManager=m", APPLY, aliases).await,
    ] {
        assert!(answer.code >= 400 && answer.message().contains(" keys and values"), "{}", answer.code);
    }
}

#[tokio::test]
async fn a_refusal_stays_small_however_much_is_wrong() {
    let server = with_widgets().start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    let unknown = Value::from_iter((0..10_000).map(|n| (format!("f{n}"), 1)));
    let long_key = json!({"selector": {"k".repeat(1 << 20): unknown}});
    for (query, spec) in [("", json!({"steps": vec![1; 100_000]})), ("?fieldValidation=Strict", long_key)] {
        let answer = widgets.post(query, merged(widget("a"), json!({"spec": spec}))).await;
        assert!(matches!(answer.code, 400 | 422) && answer.body.to_string().len() < 64 << 10, "{}", answer.code);
    }
}

#[tokio::test]
async fn a_stalled_watcher_keeps_nothing_that_the_history_has_dropped() {
    let server = ApiServer::builder().start().await.unwrap();
    let maps = Endpoint::core(&server.client(), "default", "configmaps");
    let created = maps.create(merged(named("a"), json!({"data": {"a": "x".repeat(2 << 20)}}))).await;
    let since = format!("resourceVersion={}", version(&created));
    let mut stalled = maps.watch(&since).await;
    for round in 0..9 {
        maps.patch("/a", json!({"data": {"round": round.to_string()}})).await.ok();
    }
    assert!(stalled.next().await.is_none());
    assert_eq!(maps.watch(&since).await.expect("ERROR").await["code"], 410);
}

#[tokio::test]
async fn a_long_query_is_served_and_an_endless_head_is_not() {
    let server = ApiServer::builder().start().await.unwrap();
    let client = connect(&server.kubeconfig()).await;
    let maps = Endpoint::core(&client, "default", "configmaps");
    maps.create(merged(named("a"), json!({"metadata": {"labels": {"n": "9999"}}}))).await;
    let values = Vec::from_iter((0..10_000).map(|n| n.to_string())).join(",");
    assert_eq!(names(&maps.get(&format!("?labelSelector=n+in+({values})")).await.ok()), ["a"]);

    let request = http::Request::get("/version").header("padding", "x".repeat(200 << 10));
    // The connection may close before the client has sent it all.
    let outcome = client.send(request.body(Vec::new().into()).unwrap()).await;
    assert!(outcome.ok().is_none_or(|reply| reply.status() == 431));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_shakes_hands_is_let_go() {
    let server = ApiServer::builder().start().await.unwrap();
    let start = Instant::now();
    let mut silent = TcpStream::connect(server.url().trim_start_matches("https://")).await.unwrap();
    assert_eq!(silent.read(&mut [0]).await.unwrap(), 0);
    assert!(start.elapsed().as_secs() >= 10);
}
