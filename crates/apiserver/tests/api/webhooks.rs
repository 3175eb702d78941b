use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use regatta_apiserver::{ApiServer, Builder};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::{Endpoint, GROUP, merged, widget, with_widgets};

/// Allows the request, unless `response` says otherwise.
fn answer(review: &Value, response: Value) -> Value {
    let response = merged(json!({"uid": review["request"]["uid"], "allowed": true}), response);
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

fn patch(operation: Value) -> Value {
    json!({"patchType": "JSONPatch", "patch": BASE64.encode(json!([operation]).to_string())})
}

async fn start(builder: Builder) -> (ApiServer, Endpoint) {
    let server = builder.start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    (server, widgets)
}

#[tokio::test]
async fn a_patch_is_applied_before_validation_and_a_denial_reaches_the_caller() {
    let builder = with_widgets()
        .mutating_webhook(GROUP, "widgets", async |review| {
            let size = &review["request"]["object"]["spec"]["size"];
            answer(&review, patch(json!({"op": "add", "path": "/spec/weight", "value": size})))
        })
        .validating_webhook(GROUP, "widgets", async |review| {
            let allowed = review["request"]["object"]["spec"]["weight"] == 1;
            answer(&review, json!({"allowed": allowed, "status": {"message": "too heavy"}, "warnings": ["weighed"]}))
        });
    let (_server, widgets) = start(builder).await;
    assert_eq!(widgets.create(widget("a")).await["spec"]["weight"], 1);
    let denied = widgets.patch("/a", json!({"spec": {"size": 2}})).await;
    assert_eq!(denied.code, 400);
    assert_eq!(denied.message(), r#"admission webhook "widgets.test.regatta.dev" denied the request: too heavy"#);
    assert_eq!(denied.warnings, [r#"299 - "weighed""#]);
}

#[tokio::test]
async fn a_webhook_sees_valid_creates_and_updates_and_no_subresource() {
    let (sender, mut seen) = mpsc::unbounded_channel();
    let record = move |review: Value| {
        sender.send(review["request"].clone()).unwrap();
        std::future::ready(answer(&review, json!({})))
    };
    let (_server, widgets) = start(with_widgets().validating_webhook(GROUP, "widgets", record)).await;
    let created = widgets.create(widget("a")).await;
    widgets.patch("/a?dryRun=All", json!({"spec": {"size": 2}})).await.ok();
    assert_eq!(widgets.patch("/a", json!({"spec": {"weight": -1}})).await.code, 422);
    widgets.patch("/a/scale", json!({"spec": {"replicas": 3}})).await.ok();
    widgets.patch("/a/status", json!({"status": {"size": 3}})).await.ok();

    let summary = |r: Value| json!([r["operation"], r["name"], r["resource"]["resource"], r["dryRun"], r["oldObject"]]);
    let seen: Vec<_> = std::iter::from_fn(|| seen.try_recv().ok()).map(summary).collect();
    assert_eq!(
        seen,
        [json!(["CREATE", "a", "widgets", false, null]), json!(["UPDATE", "a", "widgets", true, created])]
    );
}

#[tokio::test]
async fn an_answer_that_a_cluster_would_reject_fails_the_write() {
    let removal = patch(json!({"op": "remove", "path": "/absent"}));
    for (response, complaint) in [
        (json!({"uid": "other"}), "response.uid"),
        (json!({"allowed": "yes"}), "allowed"),
        (merged(removal.clone(), json!({"patchType": null})), "patchType"),
        (removal, "/absent"),
    ] {
        let handler = move |review| std::future::ready(answer(&review, response.clone()));
        let (_server, widgets) = start(with_widgets().mutating_webhook(GROUP, "widgets", handler)).await;
        let refusal = widgets.post("", widget("a")).await;
        assert!(refusal.code == 500 && refusal.message().contains(complaint), "{refusal:?}");
    }
}
