//! Server-side apply as a request: what it creates, leaves alone and refuses.

use serde_json::{Value, json};

use super::{Lab, with_data, with_spec};
use crate::support::{APPLY, merged, owners, version, widget};

#[tokio::test]
async fn an_apply_creates_from_yaml_and_owns_what_it_names() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let yaml = "apiVersion: test.regatta.dev/v1\nkind: Widget\n\
                metadata:\n  name: a\n  labels: {tier: web}\nspec:\n  size: 1\nstatus:\n  size: 1\n";
    let answer = widgets.send("PATCH", "/a?fieldManager=m", APPLY, yaml).await;
    assert_eq!(answer.code, 201, "{answer:?}");
    let mut created = answer.ok();
    assert_eq!((&created["spec"], &created["status"]), (&json!({"size": 1, "colour": "red"}), &Value::Null));
    assert!(created["metadata"]["managedFields"][0].as_object_mut().unwrap().remove("time").is_some());
    assert_eq!(
        created["metadata"]["managedFields"],
        json!([{
            "manager": "m", "operation": "Apply", "apiVersion": "test.regatta.dev/v1", "fieldsType": "FieldsV1",
            "fieldsV1": {"f:metadata": {"f:labels": {"f:tier": {}}}, "f:spec": {"f:size": {}}},
        }])
    );
}

#[tokio::test]
async fn an_apply_that_changes_nothing_keeps_the_version() {
    let lab = Lab::new().await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"k": "v"}});
    for (objects, configuration) in [(lab.widgets().await, widget("a")), (lab.core("secrets"), secret)] {
        objects.apply("/a", "m", configuration.clone()).await.ok();
        let backdate =
            json!([{"op": "add", "path": "/metadata/managedFields/0/time", "value": "2020-01-01T00:00:00Z"}]);
        let before = objects.send("PATCH", "/a", "application/json-patch+json", backdate.to_string()).await.ok();
        let again = objects.apply("/a", "m", configuration).await;
        assert_eq!((again.code, again.body), (200, before));
    }
}

#[tokio::test]
async fn a_dry_run_neither_creates_nor_changes() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    assert_eq!(widgets.apply("/a", "m&dryRun=All", widget("a")).await.code, 201);
    assert_eq!(widgets.get("/a").await.code, 404);
    let created = widgets.apply("/a", "m", widget("a")).await.ok();
    assert_eq!(widgets.apply("/a", "m&dryRun=All", with_spec(json!({"size": 2}))).await.ok()["spec"]["size"], 2);
    assert_eq!(widgets.get("/a").await.ok(), created);
}

#[tokio::test]
async fn a_version_or_a_uid_in_the_configuration_is_a_precondition() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let expecting = |metadata: Value| merged(with_data(json!({"k": "2"})), json!({"metadata": metadata}));
    assert_eq!(maps.apply("/a", "m", expecting(json!({"uid": "gone"}))).await.code, 409);
    let first = version(&maps.apply("/a", "m", with_data(json!({"k": "1"}))).await.ok());
    let at_first = expecting(json!({"resourceVersion": first.to_string()}));
    maps.apply("/a", "m", at_first.clone()).await.ok();
    assert_eq!(maps.apply("/a", "m", at_first.clone()).await.code, 409);
    maps.delete("/a").await.ok();
    assert_eq!(maps.apply("/a", "m", at_first).await.code, 201, "a version does not stop a create");
}

#[tokio::test]
async fn an_invalid_apply_is_refused() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    assert_eq!(widgets.apply("/a", "", widget("a")).await.code, 422);
    assert_eq!(widgets.apply("/a", &"m".repeat(129), widget("a")).await.code, 422);
    assert_eq!(widgets.apply("/a/status", "m", widget("a")).await.code, 404);
    assert_eq!(widgets.apply("/b", "m", widget("a")).await.code, 400);
    widgets.apply("/a", "m", widget("a")).await.ok();
    assert_eq!(widgets.patch("/a?force=true", json!({})).await.code, 422);
    assert_eq!(
        widgets.apply("/a", "m", with_spec(json!({"weight": 1}))).await.faults(),
        ["spec.size FieldValueRequired"]
    );
    for (fault, named) in [
        (json!({"kind": null}), "ind"),
        (json!({"metadata": {"managedFields": [{"manager": "x"}]}}), "managedFields must be nil"),
        (json!({"spec": {"typo": 1}}), "spec.typo"),
        (json!({"spec": {"tags": ["x", "x"]}}), r#".spec.tags: duplicate entries for key [="x"]"#),
        (json!({"spec": {"ports": [{"port": 1}, {"port": 1, "protocol": "UDP"}]}}), r#"[port=1,protocol="UDP"]"#),
    ] {
        let answer = widgets.apply("/a", "m", merged(widget("a"), fault)).await;
        assert!(answer.code >= 400 && answer.message().contains(named), "{answer:?}");
    }
}

#[tokio::test]
async fn status_has_owners_of_its_own() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    widgets.apply("/a", "m", widget("a")).await.ok();
    let report = |size| merged(with_spec(json!({"size": 9})), json!({"status": {"size": size}}));
    let reported = widgets.apply("/a/status", "m", report(2)).await.ok();
    assert_eq!(
        [&reported["spec"]["size"], &reported["status"]["size"], &reported["metadata"]["generation"]],
        [1, 2, 1]
    );
    assert_eq!(
        owners(&reported),
        json!({"m Apply": {"f:spec": {"f:size": {}}}, "m Apply status": {"f:status": {"f:size": {}}}})
    );
    assert_eq!(
        widgets.apply("/a/status", "other", report(3)).await.message(),
        r#"Apply failed with 1 conflict: conflict with "m" with subresource "status": .status.size"#
    );
    assert_eq!(widgets.apply("/a", "m", widget("a")).await.ok(), reported);

    let labelled = |tier| merged(report(2), json!({"metadata": {"labels": {"tier": tier}}}));
    widgets.apply("/a", "m", labelled("web")).await.ok();
    assert_eq!(widgets.apply("/a/status", "m", labelled("db")).await.code, 409, "though it would be ignored");
}

#[tokio::test]
async fn scaling_takes_the_count_and_nothing_else() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    widgets.apply("/a", "m", with_spec(json!({"size": 1, "weight": 1}))).await.ok();
    let scale =
        json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}, "spec": {"replicas": 2}});
    assert_eq!(
        widgets.apply("/a/scale", "scaler", scale).await.message(),
        r#"Apply failed with 1 conflict: conflict with "m": .spec.replicas"#
    );
    let (size, weight) = (json!({"f:spec": {"f:size": {}}}), json!({"f:spec": {"f:weight": {}}}));
    widgets.patch("/a/scale?fieldManager=hand", json!({"spec": {"replicas": 3}})).await.ok();
    assert_eq!(owners(&widgets.get("/a").await.ok()), json!({"m Apply": weight, "hand Update scale": size}));
}
