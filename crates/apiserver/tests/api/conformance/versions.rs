//! Several versions, with the conversion strategy `None`.

use regatta_apiserver::wait::{eventually, until};
use serde_json::{Value, json};

use super::{Lab, defined::Defined};
use crate::{
    shapes::{self, version},
    support::{Endpoint, merged, names},
};

fn numbers(name: &str, storage: bool, fields: &[&str]) -> Value {
    version(name, storage, fields.iter().map(|field| (*field, json!({"type": "integer"}))).collect())
}

#[tokio::test]
async fn each_version_has_its_own_schema_subresources_columns_and_description() {
    let v1 = version("v1", true, json!({"width": {"type": "integer"}, "old": {"type": "integer", "default": 7}}));
    let mut v2 = version("v2", false, json!({"width": {"type": "integer", "maximum": 9}, "new": {"type": "integer"}}));
    v2["subresources"] = json!({"status": {}});
    v2["additionalPrinterColumns"] = json!([{"name": "Width", "type": "integer", "jsonPath": ".spec.width"}]);
    let beta = merged(numbers("v1beta1", false, &[]), json!({"deprecated": true}));
    let alpha = merged(numbers("v1alpha1", false, &[]), json!({"served": false}));
    let kind = Defined::new(json!({"versions": [alpha, beta, v1, v2]})).await;
    let (group, v1, v2) = (&kind.group, kind.at("v1"), kind.at("v2"));

    let mut watch = v2.watch("resourceVersion=0").await;
    kind.apply("v1", "a", "m", json!({"width": 10})).await.ok();
    let seen = watch.expect("ADDED").await;
    assert_eq!((&seen["apiVersion"], &seen["spec"]), (&json!(format!("{group}/v2")), &json!({"width": 10})));
    assert_eq!(v2.get("/a").await.ok(), seen);
    assert_eq!(v2.get("").await.ok()["items"], json!([seen]));

    assert_eq!(kind.apply("v2", "b", "m", json!({"width": 10})).await.faults(), ["spec.width FieldValueInvalid"]);
    // The storage version has no place for `new`, and adds its own default.
    assert_eq!(kind.apply("v2", "b", "m", json!({"width": 1, "new": 2})).await.ok()["spec"], json!({"width": 1}));
    assert_eq!(v1.get("/b").await.ok()["spec"], json!({"width": 1, "old": 7}));
    assert_eq!(v2.put("/b", v1.get("/b").await.ok()).await.code, 400);

    assert_eq!([v1.get("/b/status").await.code, v2.get("/b/status").await.code], [404, 200]);
    let table = v2.accepting("application/json;as=Table;v=v1;g=meta.k8s.io").get("/b").await.ok();
    assert_eq!(table["rows"][0]["cells"], json!(["b", 1]));
    assert_eq!(kind.at("v1alpha1").get("").await.code, 404);
    let warning = format!(r#"299 - "{group}/v1beta1 Shape is deprecated; use {group}/v2 Shape""#);
    assert_eq!(kind.at("v1beta1").get("/b").await.warnings, [warning]);

    let root = Endpoint::new(&kind.lab.client, "");
    let describe = async |path: String| {
        eventually("it is described", async || Some(root.get(&path).await).filter(|answer| answer.code == 200))
            .await
            .body
    };
    let described = describe(format!("/apis/{group}")).await;
    let served: Vec<_> = described["versions"].as_array().unwrap().iter().map(|entry| &entry["version"]).collect();
    assert_eq!(json!([served, described["preferredVersion"]["version"]]), json!([["v2", "v1", "v1beta1"], "v2"]));
    assert_eq!(describe(format!("/apis/{group}/v2")).await["resources"][1]["name"], "shapes/status");
    let schemas = &describe(format!("/openapi/v3/apis/{group}/v2")).await["components"]["schemas"];
    let schema = &schemas[format!("dev.regatta.{}.v2.Shape", kind.lab.namespace)];
    assert_eq!(schema["properties"]["spec"]["properties"]["width"]["maximum"], 9.0);
    kind.remove().await;
}

#[tokio::test]
async fn a_version_can_go_once_its_objects_are_written_again_and_the_status_says_so() {
    let kind = Defined::new(json!({"versions": [numbers("v1", true, &["width"])]})).await;
    let (v1, v2) = (kind.at("v1"), kind.at("v2"));
    let created = kind.apply("v1", "a", "m", json!({"width": 1})).await.ok();
    let stored = numbers("v2", true, &["width"]);

    let both = kind.set_versions(json!([numbers("v1", false, &["width"]), stored])).await.ok();
    assert_eq!(both["status"]["storedVersions"], json!(["v1", "v2"]));
    until("v2 is served", async || v2.get("/a").await.code == 200).await;
    assert_eq!(v1.get("/a").await.ok(), created);
    let refused = kind.set_versions(json!([stored])).await.faults();
    assert!(refused.contains(&"status.storedVersions[0] FieldValueInvalid".into()), "{refused:?}");

    let rewritten = v2.patch("/a", json!({})).await.ok()["metadata"].take();
    assert_ne!(rewritten["resourceVersion"], created["metadata"]["resourceVersion"]);
    assert_eq!(rewritten["generation"], 1);
    assert_eq!(v2.patch("/a", json!({})).await.ok()["metadata"], rewritten);

    let mut watch = v1.watch(&format!("resourceVersion={}", rewritten["resourceVersion"].as_str().unwrap())).await;
    kind.definition.patch("/status", json!({"status": {"storedVersions": ["v2"]}})).await.ok();
    kind.set_versions(json!([stored])).await.ok();
    assert_eq!(watch.next().await, None);
    v1.until_gone("").await;
    assert_eq!(names(&v2.get("").await.ok()), ["a"]);
    v2.patch("/a", json!({"spec": {"width": 2}})).await.ok();
    kind.remove().await;
}

#[tokio::test]
async fn a_definition_needs_one_storage_version_and_a_webhook_that_could_be_called() {
    let lab = Lab::new().await;
    let webhook = |config| shapes::with_webhook("v1", config);
    let good = webhook(json!({"url": "https://127.0.0.1/convert"}));
    assert_eq!(lab.try_definition(good.clone()).await.code, 201);
    let versions = |a, b| json!({"versions": [a, b]});
    for (spec, cause) in [
        (versions(numbers("v1", true, &[]), numbers("v2", true, &[])), "exactly one version marked as storage"),
        (versions(numbers("v1", false, &[]), numbers("v2", false, &[])), "exactly one version marked as storage"),
        (versions(numbers("v1", true, &[]), numbers("v1", false, &[])), "must contain unique version names"),
        (versions(numbers("v1", true, &[]), numbers("V2", false, &[])), "spec.versions[1].name"),
        (webhook(json!({})), "exactly one of url or service is required"),
        (webhook(json!({"url": "http://127.0.0.1/convert"})), "'https' is the only allowed URL scheme"),
        (merged(good.clone(), json!({"conversion": {"strategy": "None"}})), "should not be set when strategy"),
        (
            merged(good.clone(), json!({"conversion": {"webhook": {"conversionReviewVersions": ["v9"]}}})),
            "at least one of",
        ),
    ] {
        let answer = lab.try_definition(spec).await;
        assert!(answer.code == 422 && answer.message().contains(cause), "{cause}: {answer:?}");
    }
}
