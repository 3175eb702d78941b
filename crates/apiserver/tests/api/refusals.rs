//! Where the server stops short of Kubernetes, it says so.

use regatta_apiserver::ApiServer;
use serde_json::json;

use crate::support::{APPLY, DEFINITIONS, Endpoint, MERGE, definition, merged, named, widget, with_widgets};

#[tokio::test]
async fn features_that_are_not_implemented_are_refused_by_name() {
    let server = ApiServer::builder().start().await.unwrap();
    let pods = Endpoint::core(&server.client(), "default", "pods");
    for (answer, name) in [
        (pods.send("PATCH", "/a", "application/apply-patch+cbor", "{}").await, "apply-patch+cbor"),
        (pods.post("/a/exec", json!({})).await, "pods/exec"),
        (pods.accepting("application/cbor").get("").await, "application/cbor"),
    ] {
        assert!(answer.code >= 400 && answer.message().contains(name), "{answer:?}");
    }
}

#[tokio::test]
async fn a_definition_with_rules_that_would_not_be_enforced_stops_the_start() {
    let mut embedding = json!(definition("Widget"));
    embedding["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-embedded-resource"] = true.into();
    let builder = ApiServer::builder().crd(serde_json::from_value(embedding).unwrap());
    let error = builder.start().await.unwrap_err().to_string();
    assert!(error.contains("does not implement the keyword x-kubernetes-embedded-resource"), "{error}");
}

#[tokio::test]
async fn a_definition_cannot_take_the_place_of_an_action() {
    let builder = ApiServer::builder()
        .action(definition("Order"), async |_| regatta_apiserver::ActionReply::new(&json!({}), Vec::new()));
    let server = builder.start().await.unwrap();
    let answer = Endpoint::new(&server.client(), DEFINITIONS).post("", json!(definition("Order"))).await;
    assert_eq!(answer.faults(), ["spec.names.kind FieldValueInvalid"]);
}

#[tokio::test]
async fn another_uid_in_a_patch_is_a_conflict() {
    let server = with_widgets().start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    widgets.create(widget("a")).await;
    assert_eq!(widgets.patch("/a", json!({"metadata": {"uid": "other"}})).await.code, 409);
}

#[tokio::test]
async fn neither_a_body_nor_a_patched_object_may_pass_the_size_limit() {
    let server = ApiServer::builder().start().await.unwrap();
    let maps = Endpoint::core(&server.client(), "default", "configmaps");
    let data = |key: &str, megabytes: usize| json!({"data": {key: "x".repeat(megabytes << 20)}});
    assert_eq!(maps.post("", merged(named("a"), data("a", 3))).await.code, 413);
    maps.create(merged(named("a"), data("a", 2))).await;
    assert_eq!(maps.patch("/a", data("b", 2)).await.code, 413);
}

#[tokio::test]
async fn bodies_of_any_shape_get_a_refusal_and_never_a_crash() {
    let server = with_widgets().start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    widgets.create(widget("a")).await;
    let deep = format!("{}1{}", r#"{"spec":"#.repeat(110), "}".repeat(110));
    for body in ["", "{", "null", "[]", "1", r#"{"metadata":[]}"#, r#"{"kind":1}"#, &deep] {
        for (method, rest, media) in [
            ("POST", "", "application/json"),
            ("POST", "", "application/yaml"),
            ("POST", "", "application/vnd.kubernetes.protobuf"),
            ("PUT", "/a/scale", "application/json"),
            ("PUT", "/a/status", "application/json"),
            ("PATCH", "/a", MERGE),
            ("PATCH", "/a?fieldManager=m", APPLY),
            ("PATCH", "/a/scale?fieldManager=m", APPLY),
            ("PATCH", "/new?fieldManager=m", APPLY),
        ] {
            let answer = widgets.send(method, rest, media, body).await;
            assert!(matches!(answer.code, 400 | 422), "{method} {media} {body}: {answer:?}");
        }
    }
}
