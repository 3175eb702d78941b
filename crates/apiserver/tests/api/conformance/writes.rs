use futures::future::join_all;
use serde_json::{Value, json};

use super::Lab;
use crate::support::{Endpoint, merged, named, names, version, widget};

#[tokio::test]
async fn a_name_is_taken_once_and_a_missing_one_is_not_found() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let created = widgets.create(widget("a")).await;
    assert_eq!(widgets.get("/a").await.ok(), created);

    let again = widgets.post("", widget("a")).await;
    assert_eq!((again.code, again.message()), (409, r#"widgets.test.regatta.dev "a" already exists"#));
    let missing = widgets.get("/b").await;
    assert_eq!((missing.code, missing.message()), (404, r#"widgets.test.regatta.dev "b" not found"#));
}

#[tokio::test]
async fn nothing_is_created_in_a_missing_namespace() {
    let lab = Lab::new().await;
    let answer = Endpoint::core(&lab.client, "missing", "configmaps").post("", named("a")).await;
    assert_eq!((answer.code, answer.message()), (404, r#"namespaces "missing" not found"#));
}

#[tokio::test]
async fn a_write_that_changes_nothing_keeps_the_version() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let created = widgets.create(widget("a")).await;
    let patch = json!({"metadata": {"labels": {}}, "spec": {"size": 1, "unknown": 1}});
    assert_eq!(version(&widgets.patch("/a", patch).await.ok()), version(&created));
    assert_eq!(version(&widgets.put("/a", created.clone()).await.ok()), version(&created));
}

#[tokio::test]
async fn a_stale_version_conflicts_in_an_update_and_in_a_patch() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let stale = widgets.create(widget("a")).await;
    widgets.patch("/a", json!({"spec": {"size": 2}})).await.ok();

    let patch = json!({"metadata": {"resourceVersion": version(&stale).to_string()}});
    assert_eq!(widgets.patch("/a", patch).await.body["reason"], "Conflict");
    assert_eq!(widgets.put("/a", stale).await.body["reason"], "Conflict");
    assert_eq!(widgets.put("/a", widget("a")).await.code, 422, "an update needs a version");
}

#[tokio::test]
async fn concurrent_patches_without_a_version_all_land() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    maps.create(named("a")).await;
    let patches = (0..30).map(|n| maps.patch("/a", json!({"data": {n.to_string(): ""}})));
    assert!(join_all(patches).await.iter().all(|answer| answer.code == 200));
    assert_eq!(maps.get("/a").await.ok()["data"].as_object().unwrap().len(), 30);
}

#[tokio::test]
async fn of_concurrent_patches_of_one_version_exactly_one_lands() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let metadata = json!({"resourceVersion": version(&maps.create(named("a")).await).to_string()});
    let patch = |n: u8| maps.patch("/a", json!({"metadata": metadata, "data": {"n": n.to_string()}}));
    let mut codes: Vec<_> = join_all((0..4).map(patch)).await.iter().map(|a| a.code).collect();
    codes.sort_unstable();
    assert_eq!(codes, [200, 409, 409, 409]);
}

#[tokio::test]
async fn a_json_patch_may_test_an_absent_field_against_null() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    widgets.create(widget("a")).await;
    let patch = json!([
        {"op": "test", "path": "/metadata/finalizers", "value": null},
        {"op": "add", "path": "/metadata/finalizers", "value": ["regatta.dev/hold"]},
    ]);
    let send = || widgets.send("PATCH", "/a", "application/json-patch+json", patch.to_string());
    assert_eq!(send().await.code, 200);
    assert_eq!(send().await.code, 422);
}

#[tokio::test]
async fn a_dry_run_answers_in_full_and_changes_nothing() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let stored = widgets.create(widget("a")).await;
    assert_eq!(widgets.post("?dryRun=All", widget("b")).await.ok()["spec"]["colour"], "red");
    assert_eq!(widgets.post("?dryRun=All", widget("a")).await.code, 409);
    let patched = widgets.patch("/a?dryRun=All", json!({"spec": {"size": 2}})).await.ok();
    assert_eq!(patched["spec"]["size"], 2);
    widgets.delete_with("/a", json!({"dryRun": ["All"]})).await.ok();

    assert_eq!(names(&widgets.get("").await.ok()), ["a"]);
    assert_eq!(widgets.get("/a").await.ok(), stored);
}

#[tokio::test]
async fn bad_metadata_is_refused_field_by_field() {
    let lab = Lab::new().await;
    let metadata = json!({"name": "A_", "labels": {"a": "b c"}, "annotations": {"a b": ""}});
    let answer = lab.core("configmaps").post("", json!({"metadata": metadata})).await;
    let fields = ["annotations", "labels", "name"];
    assert_eq!(answer.faults(), fields.map(|field| format!("metadata.{field} FieldValueInvalid")));
}

#[tokio::test]
async fn the_server_keeps_its_own_metadata() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let claims = json!({"metadata": {"generation": 7, "creationTimestamp": "2001-01-01T00:00:00Z"}});
    let created = widgets.create(merged(widget("a"), claims.clone())).await;
    assert_eq!(created["metadata"]["generation"], 1);
    assert_ne!(created["metadata"]["creationTimestamp"], claims["metadata"]["creationTimestamp"]);
    assert_eq!(widgets.patch("/a", claims).await.ok(), created);
    assert_ne!(created["metadata"]["uid"], Value::Null);
}
