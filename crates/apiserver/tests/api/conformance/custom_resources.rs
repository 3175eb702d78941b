use serde_json::{Value, json};

use super::Lab;
use crate::support::{DEFINITIONS, Endpoint, GROUP, merged, widget};

#[tokio::test]
async fn unknown_fields_draw_a_warning_a_refusal_or_nothing() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let typo = |name| merged(widget(name), json!({"spec": {"typo": 1}}));

    let warned = widgets.post("", typo("a")).await;
    assert_eq!(warned.warnings, [r#"299 - "unknown field \"spec.typo\"""#]);
    assert_eq!(warned.ok()["spec"], json!({"size": 1, "colour": "red"}));
    assert!(widgets.post("?fieldValidation=Ignore", typo("b")).await.warnings.is_empty());

    let strict = widgets.post("?fieldValidation=Strict", typo("c")).await;
    assert_eq!(strict.code, 400);
    assert!(strict.message().ends_with(r#"strict decoding error: unknown field "spec.typo""#));
    assert_eq!(widgets.patch("/a?fieldValidation=Strict", typo("a")).await.code, 422);
}

#[tokio::test]
async fn a_null_is_dropped_or_defaulted() {
    let lab = Lab::new().await;
    let mut object = widget("a");
    object["spec"] = json!({"size": 1, "colour": null, "note": null});
    let created = lab.widgets().await.create(object).await;
    assert_eq!(created["spec"], json!({"size": 1, "colour": "red"}));
}

#[tokio::test]
async fn every_schema_error_is_named() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let post = |spec| widgets.post("", merged(widget("a"), json!({"spec": spec})));
    assert_eq!(
        post(json!({"size": null, "colour": "green", "note": "far too long"})).await.faults(),
        ["spec.colour FieldValueNotSupported", "spec.note FieldValueTooLong", "spec.size FieldValueRequired"]
    );
    assert_eq!(post(json!({"weight": "1"})).await.faults(), ["spec.weight FieldValueTypeInvalid"]);
    assert_eq!(
        post(json!({"weight": -1})).await.message(),
        "Widget.test.regatta.dev \"a\" is invalid: spec.weight: Invalid value: -1: \
         spec.weight in body should be greater than or equal to 0"
    );
}

#[tokio::test]
async fn status_and_spec_are_written_apart_and_only_spec_raises_the_generation() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let both = |size| json!({"spec": {"size": size}, "status": {"size": size}});
    let sizes = |o: Value| json!([o["spec"]["size"], o["status"]["size"], o["metadata"]["generation"]]);
    assert_eq!(sizes(widgets.create(merged(widget("a"), both(1))).await), json!([1, null, 1]));
    assert_eq!(sizes(widgets.patch("/a/status", both(2)).await.ok()), json!([1, 2, 1]));
    assert_eq!(sizes(widgets.patch("/a", both(3)).await.ok()), json!([3, 2, 2]));
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    assert_eq!(sizes(widgets.patch("/a", label).await.ok()), json!([3, 2, 2]));
}

#[tokio::test]
async fn scale_reads_and_writes_the_replicas() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    widgets.create(widget("a")).await;
    let scale = widgets.get("/a/scale").await.ok();
    assert_eq!((&scale["kind"], &scale["spec"]["replicas"]), (&json!("Scale"), &json!(1)));

    let replicas = |count: i32| json!({"spec": {"replicas": count}});
    widgets.put("/a/scale", merged(scale.clone(), replicas(4))).await.ok();
    assert_eq!(widgets.put("/a/scale", scale).await.code, 409);
    widgets.patch("/a/scale", replicas(0)).await.ok();
    assert_eq!(widgets.patch("/a/scale", replicas(-1)).await.code, 422);
    assert_eq!(widgets.patch("/a/status", json!({"status": {"size": -1}})).await.code, 422);
    let object = widgets.get("/a").await.ok();
    assert_eq!((&object["spec"]["size"], &object["metadata"]["generation"]), (&json!(0), &json!(3)));
}

#[tokio::test]
async fn a_custom_kind_takes_no_strategic_patch() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    widgets.create(widget("a")).await;
    assert_eq!(widgets.send("PATCH", "/a", "application/strategic-merge-patch+json", "{}").await.code, 415);
}

#[tokio::test]
async fn deleting_a_definition_deletes_its_objects_and_ends_their_watches() {
    let lab = Lab::new().await;
    let gadgets = lab.custom("Gadget").await;
    gadgets.create(merged(widget("a"), json!({"kind": "Gadget"}))).await;
    let mut watch = gadgets.watch("resourceVersion=0").await;
    watch.expect("ADDED").await;

    let definition = Endpoint::new(&lab.client, &format!("{DEFINITIONS}/gadgets.{GROUP}"));
    definition.delete("").await.ok();
    watch.expect("DELETED").await;
    assert_eq!(watch.next().await, None);
    definition.until_gone("").await;
    gadgets.until_gone("").await;
}
