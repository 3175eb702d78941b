//! Server-side apply, where it meets what only the embedded server has.

use futures::future::join_all;
use k8s_openapi::api::apps::v1::Deployment;
use regatta_apiserver::{ApiServer, Grant, Review};
use serde_json::{Value, json};

use crate::support::{DEFINITIONS, Endpoint, GROUP, connect, definition, merged, owners, pod, widget, with_widgets};

#[tokio::test]
async fn an_object_has_no_owners_until_it_is_applied_and_then_all_of_it_has() {
    let server = with_widgets().start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    widgets.post("?fieldManager=maker", widget("a")).await.ok();
    let updated = widgets.patch("/a/status?fieldManager=reporter", json!({"status": {"size": 1}})).await.ok();
    assert_eq!(updated["metadata"].get("managedFields"), None);
    assert_eq!(
        owners(&widgets.apply("/a", "m", widget("a")).await.ok()),
        json!({
            "m Apply": {"f:spec": {"f:size": {}}},
            "before-first-apply Update": {"f:spec": {".": {}, "f:colour": {}, "f:size": {}}},
            "before-first-apply Update status": {"f:status": {".": {}, "f:size": {}}},
        })
    );
}

/// Kubernetes 1.34 answers this with a 500, so it is not among the conformance tests.
#[tokio::test]
async fn a_forced_apply_of_a_scale_takes_the_count() {
    let server = with_widgets().start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    widgets.apply("/a", "m", widget("a")).await.ok();
    let scale = |spec| json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": spec});
    assert_eq!(
        widgets.apply("/a/scale", "s&force=true", scale(json!({"replicas": 2}))).await.ok()["spec"]["replicas"],
        2
    );
    assert_eq!(owners(&widgets.get("/a").await.ok()), json!({"s Apply scale": {"f:spec": {"f:size": {}}}}));
    widgets.apply("/a/scale", "s", scale(json!({}))).await.ok();
    assert_eq!(widgets.get("/a").await.ok()["spec"], json!({"size": 0, "colour": "red"}));
}

#[tokio::test]
async fn appliers_that_race_to_create_all_land() {
    let dawdle = async |review: Review| {
        tokio::task::yield_now().await;
        Ok(review)
    };
    let server = with_widgets().mutate(GROUP, "widgets", dawdle).start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    let apply = async |n: u8| {
        let tagged = merged(widget("a"), json!({"spec": {"tags": [n.to_string()]}}));
        widgets.apply("/a", &format!("m{n}"), tagged).await.code
    };
    let mut codes = join_all((0..8).map(apply)).await;
    codes.sort();
    assert_eq!(codes, [200, 200, 200, 200, 200, 200, 200, 201]);
    assert_eq!(widgets.get("/a").await.ok()["spec"]["tags"].as_array().unwrap().len(), 8);
}

#[tokio::test]
async fn the_right_to_patch_is_not_a_right_to_create() {
    let server = with_widgets().start().await.unwrap();
    let holder = Endpoint::core(&server.client(), "default", "pods").create(pod("p")).await;
    let grant = Grant::for_pod("default", "p", holder["metadata"]["uid"].as_str().unwrap());
    let token = server.tokens().issue(&grant.allow(GROUP, "widgets", &["patch"]));
    let kubeconfig = server.kubeconfig();
    let (head, _) = kubeconfig.split_once("token: ").unwrap();
    let limited = Endpoint::custom(&connect(&format!("{head}token: {token}")).await, "default", "widgets");

    assert_eq!(limited.apply("/a", "m", widget("a")).await.code, 403);
    Endpoint::custom(&server.client(), "default", "widgets").create(widget("a")).await;
    assert_eq!(limited.apply("/a", "m", widget("a")).await.code, 200);
}

#[tokio::test]
async fn a_repeated_key_in_a_stored_list_is_left_alone() {
    let server = ApiServer::builder().inert::<Deployment>().start().await.unwrap();
    let deployments = Endpoint::new(&server.client(), "/apis/apps/v1/namespaces/default/deployments");
    let with_env = |env: &[&Value]| {
        let spec = json!({"template": {"spec": {"containers": [{"name": "main", "env": env}]}}});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec})
    };
    let (one, two, new) =
        (json!({"name": "K", "value": "1"}), json!({"name": "K", "value": "2"}), json!({"name": "N"}));
    deployments.create(with_env(&[&one, &two])).await;
    let applied = deployments.apply("/a", "m", with_env(&[&new])).await.ok();
    assert_eq!(applied["spec"]["template"], with_env(&[&one, &two, &new])["spec"]["template"]);
    assert_eq!(deployments.apply("/a", "m", with_env(&[&two])).await.code, 409);
    let keyless = deployments.apply("/a", "m", with_env(&[&json!({"value": "1"})])).await;
    assert!(
        keyless.message().ends_with(r#"[name="main"].env: an item has none of the list's key fields"#),
        "{keyless:?}"
    );
}

#[tokio::test]
async fn a_definition_can_be_applied_and_is_served_at_once() {
    let server = ApiServer::builder().start().await.unwrap();
    let definitions = Endpoint::new(&server.client(), DEFINITIONS);
    definitions.apply("/widgets.test.regatta.dev", "m", json!(definition("Widget"))).await.ok();
    assert_eq!(Endpoint::custom(&server.client(), "default", "widgets").apply("/a", "m", widget("a")).await.code, 201);
}
