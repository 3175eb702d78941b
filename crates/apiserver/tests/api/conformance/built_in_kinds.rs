use serde_json::{Value, json};

use super::Lab;
use crate::support::{Endpoint, merged, named, names, pod};

/// A Pod that a cluster's own scheduler leaves alone.
fn unscheduled(name: &str) -> Value {
    merged(pod(name), json!({"spec": {"schedulerName": "nobody"}}))
}

fn containers(containers: Value) -> Value {
    json!({"spec": {"containers": containers}})
}

#[tokio::test]
async fn a_pod_gets_its_defaults_and_its_quantities_as_strings() {
    let lab = Lab::new().await;
    let main = json!({"name": "main", "image": "image", "resources": {"limits": {"cpu": 4}}});
    let created = lab.pods().await.create(merged(unscheduled("a"), containers(json!([main])))).await;
    assert_eq!(created["spec"]["restartPolicy"], "Always");
    assert_eq!(created["spec"]["terminationGracePeriodSeconds"], 30);
    assert_eq!(created["spec"]["containers"][0]["resources"]["limits"]["cpu"], "4");
    assert_eq!(created["status"]["phase"], "Pending");
}

#[tokio::test]
async fn a_malformed_pod_is_refused() {
    let lab = Lab::new().await;
    let pods = lab.pods().await;
    let post = |list| pods.post("", merged(pod("a"), containers(list)));
    assert_eq!(post(json!("main")).await.code, 400);
    assert_eq!(post(json!([])).await.faults(), ["spec.containers FieldValueRequired"]);
    assert_eq!(
        post(json!([{"name": "a", "image": "i", "ports": [{"containerPort": 70000}]}, {"name": "a"}])).await.faults(),
        [
            "spec.containers[0].ports[0].containerPort FieldValueInvalid",
            "spec.containers[1].image FieldValueRequired",
            "spec.containers[1].name FieldValueDuplicate",
        ]
    );
}

#[tokio::test]
async fn a_strategic_patch_changes_one_image_and_the_rest_of_the_spec_is_fixed() {
    let lab = Lab::new().await;
    let pods = lab.pods().await;
    let two = json!([{"name": "a", "image": "1"}, {"name": "b", "image": "1"}]);
    pods.create(merged(unscheduled("a"), containers(two))).await;
    let patch = |container| {
        let patch = containers(json!([container])).to_string();
        pods.send("PATCH", "/a", "application/strategic-merge-patch+json", patch)
    };
    let spec = patch(json!({"name": "b", "image": "2"})).await.ok()["spec"].take();
    assert_eq!([&spec["containers"][0]["image"], &spec["containers"][1]["image"]], ["1", "2"]);
    assert_eq!(patch(json!({"name": "b", "args": ["x"]})).await.faults(), ["spec FieldValueForbidden"]);
}

#[tokio::test]
async fn a_pod_is_bound_once_and_then_deleted_gracefully() {
    let lab = Lab::new().await;
    let pods = lab.pods().await;
    pods.create(unscheduled("a")).await;
    let binding = merged(named("a"), json!({"target": {"name": "node"}}));
    let of_another_pod = merged(binding.clone(), json!({"metadata": {"uid": "other"}}));
    assert_eq!(pods.post("/a/binding", of_another_pod).await.code, 409);
    assert_eq!(pods.post("/a/binding", binding.clone()).await.code, 201);
    assert_eq!(pods.post("/a/binding", binding).await.code, 409);
    let bound = pods.get("?fieldSelector=spec.nodeName%3Dnode").await.ok();
    assert_eq!(bound["items"][0]["status"]["conditions"][0]["type"], "PodScheduled");

    let grace =
        async |options| pods.delete_with("/a", options).await.ok()["metadata"]["deletionGracePeriodSeconds"].take();
    assert_eq!(grace(json!({})).await, 30);
    assert_eq!(grace(json!({"gracePeriodSeconds": 60})).await, 30);
    assert_eq!(grace(json!({"gracePeriodSeconds": 5})).await, 5);
    pods.patch("/a", json!({"metadata": {"labels": {"still": "here"}}})).await.ok();
    assert_eq!(grace(json!({"gracePeriodSeconds": 0})).await, 0);
    assert_eq!(pods.get("/a").await.code, 404);
}

#[tokio::test]
async fn a_pod_that_is_unbound_or_finished_is_deleted_at_once() {
    let lab = Lab::new().await;
    let pods = lab.pods().await;
    pods.create(unscheduled("unbound")).await;
    pods.create(merged(pod("finished"), json!({"spec": {"nodeName": "node"}}))).await;
    pods.patch("/finished/status", json!({"status": {"phase": "Succeeded"}})).await.ok();
    pods.delete("").await.ok();
    assert!(names(&pods.get("").await.ok()).is_empty());
}

#[tokio::test]
async fn a_node_keeps_the_status_that_it_is_created_with() {
    let lab = Lab::new().await;
    let nodes = Endpoint::new(&lab.client, "/api/v1/nodes");
    let addresses = json!([{"type": "InternalIP", "address": "192.0.2.1"}]);
    let node = merged(named(&lab.namespace), json!({"status": {"addresses": addresses}}));
    assert_eq!(nodes.post("?dryRun=All", node).await.ok()["status"]["addresses"], addresses);
}

#[tokio::test]
async fn a_secret_folds_its_string_data_in_and_can_be_made_immutable() {
    let lab = Lab::new().await;
    let secrets = lab.core("secrets");
    let content = json!({"stringData": {"a": "hi"}, "immutable": true});
    let created = secrets.create(merged(named("a"), content)).await;
    assert_eq!((&created["data"], &created["type"]), (&json!({"a": "aGk="}), &json!("Opaque")));
    let change = secrets.patch("/a", json!({"stringData": {"a": "ho"}})).await;
    assert_eq!(change.faults(), ["data FieldValueForbidden"]);
}

#[tokio::test]
async fn a_config_map_may_arrive_as_protobuf() {
    let lab = Lab::new().await;
    let body = b"k8s\0\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x0d\x0a\x03\x0a\x01a\x12\x06\x0a\x01k\x12\x01v";
    let answer = lab.core("configmaps").send("POST", "", "application/vnd.kubernetes.protobuf", body).await;
    assert_eq!(answer.ok()["data"], json!({"k": "v"}));
}
