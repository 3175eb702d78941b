//! What a resource with several versions does here, beyond the conformance tests.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use regatta_apiserver::{ApiServer, Builder};
use serde_json::{Value, json};

use crate::{
    shapes::{self, Webhook, convert, with_webhook},
    support::{DEFINITIONS, Endpoint, GROUP, merged, names, version},
};

fn defining(spec: Value) -> Builder {
    ApiServer::builder().crd(serde_json::from_value(shapes::definition(GROUP, spec)).unwrap())
}

fn service() -> Value {
    json!({"service": {"namespace": "system", "name": "shapes"}})
}

fn with_handler(storage: &str) -> Builder {
    defining(with_webhook(storage, service())).conversion_webhook(GROUP, "shapes", convert)
}

fn endpoints(server: &ApiServer) -> [Endpoint; 2] {
    ["v1", "v2"].map(|name| Endpoint::new(&server.client(), &format!("/apis/{GROUP}/{name}/namespaces/default/shapes")))
}

fn wide(name: &str, width: usize) -> Value {
    shapes::shape(GROUP, "v1", name, json!({"width": width}))
}

#[tokio::test]
async fn a_webhook_that_cannot_be_used_gives_an_error_that_names_the_cause() {
    let (webhook, other) = (Webhook::start().await, Webhook::start().await);
    let config = |patch| defining(with_webhook("v1", merged(webhook.client_config(), patch)));
    // Bound, so that nobody else has the port, and not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let without_strategy = merged(with_webhook("v1", service()), json!({"conversion": null}));
    for (builder, cause) in [
        (defining(with_webhook("v1", service())), "cannot reach the Service system/shapes"),
        (config(json!({"url": format!("https://{}/", closed.local_addr().unwrap())})), "Connection refused"),
        (config(json!({"url": format!("{}/typo", webhook.client_config()["url"].as_str().unwrap())})), "404 Not Found"),
        (config(json!({"caBundle": other.client_config()["caBundle"]})), "invalid peer certificate"),
        (config(json!({"caBundle": null})), "caBundle holds no certificate"),
        (defining(without_strategy).conversion_webhook(GROUP, "shapes", convert), "strategy is None"),
    ] {
        let server = builder.start().await.unwrap();
        let [v1, v2] = endpoints(&server);
        v1.create(wide("a", 1)).await;
        for answer in [v2.get("/a").await, v2.get("").await, v2.patch("/a", json!({})).await] {
            assert!(answer.code == 500 && answer.message().contains(cause), "{cause}: {answer:?}");
        }
        let mut watch = v2.watch("").await;
        assert!(watch.expect("ERROR").await["message"].as_str().unwrap().contains(cause));
        assert_eq!(watch.next().await, None);
    }
}

#[tokio::test]
async fn admission_sees_the_storage_version_whichever_is_written() {
    let answer = |review: &Value, response| {
        let response = merged(json!({"uid": review["request"]["uid"], "allowed": true}), response);
        std::future::ready(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
    };
    let double = move |review: Value| {
        let doubled = review["request"]["object"]["spec"]["size"]["x"].as_i64().unwrap() * 2;
        let patch = json!([{"op": "replace", "path": "/spec/size/x", "value": doubled}]).to_string();
        answer(&review, json!({"patchType": "JSONPatch", "patch": BASE64.encode(patch)}))
    };
    let only_grow = move |review: Value| {
        let request = &review["request"];
        let [old, new] = ["oldObject", "object"].map(|side| request[side]["spec"]["size"]["x"].as_i64());
        let versions = ["kind", "requestKind"].map(|field| request[field]["version"].as_str().unwrap()).join(" for ");
        answer(&review, json!({"allowed": new > old, "warnings": [versions]}))
    };
    let builder = with_handler("v2").mutating_webhook(GROUP, "shapes", double);
    let server = builder.validating_webhook(GROUP, "shapes", only_grow).start().await.unwrap();
    let [v1, _] = endpoints(&server);
    let created = v1.post("", wide("a", 2)).await;
    assert_eq!(created.warnings, [r#"299 - "v2 for v1""#]);
    assert_eq!(created.ok()["spec"], json!({"width": 4}));
    assert!(v1.patch("/a", json!({"spec": {"width": 1}})).await.message().contains("denied the request"));
    assert_eq!(v1.patch("/a", json!({"spec": {"width": 3}})).await.ok()["spec"], json!({"width": 6}));
}

#[tokio::test]
async fn garbage_is_collected_whichever_version_names_its_owner() {
    let server = with_handler("v2").start().await.unwrap();
    let [v1, v2] = endpoints(&server);
    let uid = v1.create(wide("owner", 1)).await["metadata"]["uid"].take();
    let reference = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Shape", "name": "owner", "uid": uid});
    v1.create(merged(wide("dependent", 1), json!({"metadata": {"ownerReferences": [reference]}}))).await;
    v2.delete("/owner").await.ok();
    v1.until_gone("/dependent").await;
}

#[tokio::test]
async fn a_data_folder_with_one_version_moves_to_another() {
    let folder = tempfile::tempdir().unwrap();
    let only = |index: usize, storage| json!({"versions": [with_webhook(storage, service())["versions"][index]]});
    let server = defining(only(0, "v1")).data_dir(folder.path()).start().await.unwrap();
    let created = endpoints(&server)[0].create(wide("a", 1)).await;
    server.shutdown().await;

    let server = with_handler("v2").data_dir(folder.path()).start().await.unwrap();
    let [v1, v2] = endpoints(&server);
    v1.create(wide("b", 2)).await;
    assert_eq!(v1.get("/a").await.ok(), created);
    let listed = v2.get("").await.ok();
    assert_eq!([0, 1].map(|index| listed["items"][index]["spec"]["size"]["x"].clone()), [1, 2]);

    // Kubernetes would believe the status.
    let definition = Endpoint::new(&server.client(), &format!("{DEFINITIONS}/shapes.{GROUP}"));
    definition.patch("/status", json!({"status": {"storedVersions": ["v2"]}})).await.ok();
    let drop_v1 = async || definition.patch("", json!({"spec": only(1, "v2")})).await;
    assert!(drop_v1().await.message().contains(r#"the object "a" is still stored as v1"#));
    v2.patch("/a", json!({})).await.ok();
    drop_v1().await.ok();
    assert_eq!(names(&v2.get("").await.ok()), ["a", "b"]);
    let mut from_the_past = v2.watch(&format!("resourceVersion={}", version(&listed))).await;
    assert_eq!(from_the_past.expect("ERROR").await["code"], 410);
}

#[tokio::test]
async fn a_list_is_converted_in_few_reviews_of_bounded_size() {
    let reviews = Arc::new(AtomicUsize::new(0));
    let counter = reviews.clone();
    let counting = move |review: Value| {
        assert!(review.to_string().len() < 4 << 20);
        counter.fetch_add(1, SeqCst);
        convert(review)
    };
    let server = defining(with_webhook("v1", service())).conversion_webhook(GROUP, "shapes", counting);
    let server = server.start().await.unwrap();
    let [v1, v2] = endpoints(&server);
    for number in 100..250 {
        let colour = "x".repeat(if number < 248 { 1 } else { 2 << 20 });
        v1.create(merged(wide(&format!("s{number}"), number), json!({"spec": {"colour": colour}}))).await;
    }
    assert_eq!((names(&v1.get("").await.ok()).len(), reviews.load(SeqCst)), (150, 0));
    assert_eq!((names(&v2.get("?limit=1").await.ok()), reviews.swap(0, SeqCst)), (vec!["s100"], 1));
    assert_eq!(names(&v2.get("?fieldSelector=spec.size.x%3D230").await.ok()), ["s230"]);
    assert_eq!(reviews.load(SeqCst), 3);
}
