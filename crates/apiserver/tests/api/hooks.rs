use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use kube::core::Status;
use regatta_apiserver::{ActionReply, ApiServer, Review};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::{Endpoint, GROUP, connect, definition, merged, pod, widget, with_timeout, with_widgets};

fn invalid(fields: &[&str]) -> Box<Status> {
    let cause = |field| json!({"field": field, "reason": "FieldValueForbidden", "message": "no"});
    let causes: Value = fields.iter().map(cause).collect();
    serde_json::from_value(json!({"code": 422, "details": {"causes": causes}})).unwrap()
}

#[tokio::test]
async fn a_mutation_sees_defaults_and_is_pruned_and_a_validation_changes_nothing() {
    let builder = with_widgets()
        .mutate(GROUP, "widgets", async |mut review: Review| {
            let spec = &mut Arc::make_mut(&mut review.object)["spec"];
            spec["note"] = spec["colour"].clone();
            spec["unknown"] = 1.into();
            Ok(review)
        })
        .validate(GROUP, "widgets", async |mut review: Review| {
            Arc::make_mut(&mut review.object)["spec"]["size"] = 9.into();
            review.warnings.push("a \"warning\"\non two lines".into());
            Ok(review)
        });
    let server = builder.start().await.unwrap();
    let answer = Endpoint::custom(&server.client(), "default", "widgets").post("", widget("a")).await;
    assert_eq!(answer.warnings, [r#"299 - "a \"warning\" on two lines""#]);
    assert_eq!(answer.ok()["spec"], json!({"size": 1, "colour": "red", "note": "red"}));
}

#[tokio::test]
async fn hooks_see_a_scale_as_the_whole_object_and_never_see_a_status() {
    let refuse_updates = async |review: Review| match &review.old_object {
        None => Ok(review),
        Some(old) => {
            let message = format!("{} to {}", old["spec"]["size"], review.object["spec"]["size"]);
            Err(Status::failure(&message, "Forbidden").with_code(403).boxed())
        }
    };
    let server = with_widgets().validate(GROUP, "widgets", refuse_updates).start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    widgets.create(widget("a")).await;
    widgets.patch("/a/status", json!({"status": {"size": 1}})).await.ok();
    let scaled = widgets.patch("/a/scale", json!({"spec": {"replicas": 5}})).await;
    assert_eq!((scaled.code, scaled.message()), (403, "1 to 5"));
}

#[tokio::test]
async fn one_refusal_names_the_errors_of_the_schema_and_of_the_hooks() {
    let refuse = async |_| Err(invalid(&["spec.size", "spec.note"]));
    let server = with_widgets().validate(GROUP, "widgets", refuse).start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    let answer = widgets.post("", merged(widget("a"), json!({"spec": {"size": -1}}))).await;
    assert_eq!(answer.faults(), ["spec.note FieldValueForbidden", "spec.size FieldValueInvalid"]);
}

#[tokio::test]
async fn a_patch_that_is_overtaken_during_a_hook_is_applied_again() {
    let gate = Arc::new(tokio::sync::Barrier::new(2));
    let hook_gate = gate.clone();
    let pause_first_attempt = move |review: Review| {
        let gate = hook_gate.clone();
        async move {
            if review.old_object.as_ref().is_some_and(|old| old["status"].is_null()) {
                gate.wait().await;
                gate.wait().await;
            }
            Ok(review)
        }
    };
    let server = with_widgets().mutate(GROUP, "widgets", pause_first_attempt).start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    widgets.create(widget("a")).await;
    let overtake = async {
        gate.wait().await;
        widgets.patch("/a/status", json!({"status": {"size": 7}})).await.ok();
        gate.wait().await;
    };
    let (patched, ()) = tokio::join!(widgets.patch("/a", json!({"spec": {"size": 2}})), overtake);
    let patched = patched.ok();
    assert_eq!([&patched["spec"]["size"], &patched["status"]["size"]], [2, 7]);
}

#[tokio::test]
async fn an_action_gets_the_raw_body_and_takes_only_create() {
    let echo = async |mut review: Review| {
        Arc::make_mut(&mut review.object)["status"] = json!([review.namespace, review.dry_run]);
        ActionReply::new(&review.object, Vec::new())
    };
    let server = ApiServer::builder().action(definition("Order"), echo).start().await.unwrap();
    let orders = Endpoint::custom(&server.client(), "games", "orders");
    let query = "?fieldValidation=Strict&dryRun=All";
    let answer = orders.send("POST", query, "application/yaml; charset=utf-8", "typo: 1").await;
    assert_eq!((answer.code, answer.body), (201, json!({"typo": 1, "status": ["games", true]})));
    for rest in ["", "/a"] {
        assert_eq!(orders.get(rest).await.code, if rest.starts_with('/') { 404 } else { 405 });
    }
}

#[tokio::test]
async fn an_action_is_dropped_when_its_caller_leaves() {
    let (calls, mut called) = mpsc::unbounded_channel();
    let wait_forever = move |_| {
        let (alive, dropped) = tokio::sync::oneshot::channel::<()>();
        calls.send(dropped).unwrap();
        async move {
            let _alive = alive;
            std::future::pending().await
        }
    };
    let server = ApiServer::builder().action(definition("Order"), wait_forever).start().await.unwrap();
    for client in [server.client(), connect(&server.kubeconfig()).await] {
        let orders = Endpoint::custom(&client, "default", "orders");
        let dropped = tokio::select! {
            answer = orders.post("", json!({})) => panic!("{answer:?}"),
            dropped = called.recv() => dropped.unwrap(),
        };
        with_timeout(dropped).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_log_request_names_a_real_container_and_stops_at_its_byte_limit() {
    let builder = ApiServer::builder().pod_logs(async |request| {
        let line = format!("{} {:?} and more", request.container, request.tail_lines);
        Ok(stream::iter([Ok(Bytes::from(line))]).chain(stream::pending()).boxed())
    });
    let server = builder.start().await.unwrap();
    let pods = Endpoint::core(&server.client(), "default", "pods");
    pods.create(pod("a")).await;
    assert_eq!(pods.get("/a/log?follow=true&tailLines=3&limitBytes=12").await.ok(), "main Some(3)");
    assert_eq!(pods.get("/a/log?container=other").await.message(), "container other is not valid for pod a");
}
