//! Several versions, with a conversion webhook.

use serde_json::{Value, json};

use super::defined::Defined;
use crate::{
    shapes::{Webhook, with_webhook},
    support::{merged, names, owners},
};

fn size(x: i32) -> Value {
    json!({"size": {"x": x}})
}

#[tokio::test]
async fn every_verb_works_in_a_version_that_is_not_stored() {
    let webhook = Webhook::start().await;
    let kind = Defined::new(with_webhook("v2", webhook.client_config())).await;
    let (v1, v2) = (kind.at("v1"), kind.at("v2"));
    let stored = async || v2.get("/a").await.ok()["spec"].take();
    let mut watch = v1.watch("resourceVersion=0&fieldSelector=spec.width%3D2").await;

    let created = v1.create(kind.shape("v1", "a", json!({"width": 1}))).await;
    assert_eq!((&created["spec"], stored().await), (&json!({"width": 1}), size(1)));
    v1.put("/a", merged(created, json!({"spec": {"width": 2}}))).await.ok();
    assert_eq!((&watch.expect("ADDED").await["spec"], stored().await), (&json!({"width": 2}), size(2)));
    v1.patch("/a", json!({"spec": {"width": 3}})).await.ok();
    assert_eq!((&watch.expect("DELETED").await["spec"], stored().await), (&json!({"width": 2}), size(3)));
    let replace = json!([{"op": "replace", "path": "/spec/width", "value": 4}]).to_string();
    v1.send("PATCH", "/a", "application/json-patch+json", replace).await.ok();
    assert_eq!(stored().await, size(4));
    assert_eq!(v1.patch("/a/scale", json!({"spec": {"replicas": 5}})).await.ok()["spec"]["replicas"], 5);
    assert_eq!(v1.patch("/a?dryRun=All", json!({"spec": {"width": 9}})).await.ok()["spec"], json!({"width": 9}));
    let last = v1.patch("/a/status", json!({"status": {"area": 25}})).await.ok();
    assert_eq!(
        (&last["status"]["area"], &last["metadata"]["generation"], stored().await),
        (&json!(25), &json!(5), size(5))
    );
    assert_eq!(v1.patch("/a", json!({})).await.ok(), last);

    let refused = v1.patch("/a", json!({"spec": {"width": 13}})).await;
    assert!(refused.code == 500 && refused.message().contains("13 is unlucky"), "{refused:?}");
    assert_eq!(stored().await, size(5));

    for (name, x) in [("b", 6), ("c", 5)] {
        kind.apply("v2", name, "m", size(x)).await.ok();
    }
    let page = v1.get("?fieldSelector=spec.width%3D5&limit=1").await.ok();
    assert_eq!(page["items"], json!([last]));
    let token = page["metadata"]["continue"].as_str().unwrap();
    assert_eq!(names(&v1.get(&format!("?fieldSelector=spec.width%3D5&continue={token}")).await.ok()), ["c"]);
    assert_eq!(v2.get("?fieldSelector=spec.width%3D5").await.code, 400);

    v2.patch("/b", json!({"metadata": {"finalizers": ["test.regatta.dev/hold"]}})).await.ok();
    assert_eq!(v1.delete("/b").await.ok()["spec"], json!({"width": 6}));
    v1.patch("/b", json!({"metadata": {"finalizers": null}})).await.ok();
    assert_eq!(names(&v1.delete("?fieldSelector=spec.width%3D5").await.ok()), ["a", "c"]);
    assert_eq!(names(&v2.get("").await.ok()), [""; 0]);
    kind.remove().await;
}

#[tokio::test]
async fn a_field_keeps_its_owners_under_its_name_in_another_version() {
    let webhook = Webhook::start().await;
    let kind = Defined::new(with_webhook("v2", webhook.client_config())).await;
    let apply = async |version, manager, spec| kind.apply(version, "a", manager, spec).await;
    let (width, colour) = (json!({"f:spec": {"f:width": {}}}), json!({"f:spec": {"f:colour": {}}}));
    let x = json!({"f:spec": {"f:size": {"f:x": {}}}});

    apply("v1", "alice", json!({"width": 1})).await.ok();
    let conflict = apply("v2", "bob", size(2)).await;
    assert_eq!(conflict.message(), r#"Apply failed with 1 conflict: conflict with "alice": .spec.width"#);
    let shared = apply("v2", "bob", size(1)).await.ok();
    assert_eq!(owners(&shared), json!({"alice Apply": width, "bob Apply": x}));
    let alice =
        shared["metadata"]["managedFields"].as_array().unwrap().iter().find(|entry| entry["manager"] == "alice");
    assert_eq!(alice.unwrap()["apiVersion"], format!("{}/v1", kind.group));

    // Alice gives the field up, and it stays for Bob.
    assert_eq!(apply("v1", "alice", json!({"colour": "red"})).await.ok()["spec"], json!({"width": 1, "colour": "red"}));
    // Bob moves to v1, and what he had in v2 goes.
    let moved = apply("v1", "bob", json!({"colour": "red"})).await.ok();
    assert_eq!(moved["spec"], json!({"colour": "red"}));
    assert_eq!(owners(&moved), json!({"alice Apply": colour, "bob Apply": colour}));

    apply("v2", "carol", size(3)).await.ok();
    let forced = apply("v1", "dave&force=true", json!({"width": 4})).await.ok();
    assert_eq!((&owners(&forced)["carol Apply"], &owners(&forced)["dave Apply"]), (&Value::Null, &width));
    let updated = kind.at("v2").patch("/a?fieldManager=erin", json!({"spec": size(5)})).await.ok();
    assert_eq!(owners(&updated), json!({"alice Apply": colour, "bob Apply": colour, "erin Update": x}));
    kind.remove().await;
}
