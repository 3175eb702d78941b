//! How lists and maps divide between managers.

use serde_json::{Value, json};

use super::{Lab, with_data, with_spec};
use crate::support::{Answer, merged, owners};

fn contested(answer: &Answer) -> Vec<&Value> {
    assert_eq!(answer.code, 409, "{answer:?}");
    answer.body["details"]["causes"].as_array().unwrap().iter().map(|cause| &cause["field"]).collect()
}

#[tokio::test]
async fn a_schema_says_what_merges_and_what_is_atomic() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let first = json!({
        "size": 1, "steps": ["a"], "selector": {"a": ""}, "tags": ["a"], "ports": [{"port": 1, "name": "a"}],
        "extra": {"deep": {"a": [1]}},
    });
    assert_eq!(
        owners(&widgets.apply("/a", "first", with_spec(first)).await.ok())["first Apply"]["f:spec"],
        json!({
            "f:size": {}, "f:steps": {}, "f:selector": {}, "f:tags": {r#"v:"a""#: {}},
            "f:ports": {r#"k:{"port":1,"protocol":"UDP"}"#: {".": {}, "f:name": {}, "f:port": {}}},
            "f:extra": {"f:deep": {".": {}, "f:a": {}}},
        })
    );
    let clashing = json!({"steps": ["b"], "selector": {"b": ""}, "ports": [{"port": 1, "name": "b"}]});
    assert_eq!(
        contested(&widgets.apply("/a", "second", with_spec(clashing)).await),
        [".spec.selector", ".spec.steps", r#".spec.ports[port=1,protocol="UDP"].name"#]
    );

    let second = json!({"tags": ["b"], "ports": [{"port": 1, "protocol": "TCP"}], "extra": {"deep": {"b": 2}}});
    let both = widgets.apply("/a", "second", with_spec(second.clone())).await.ok();
    assert_eq!(both["spec"]["tags"], json!(["a", "b"]));
    assert_eq!(both["spec"]["ports"], json!([{"port": 1, "protocol": "UDP", "name": "a"}, second["ports"][0]]));
    assert_eq!(both["spec"]["extra"], json!({"deep": {"a": [1], "b": 2}}));
    let left = widgets.apply("/a", "first", with_spec(json!({"size": 1}))).await.ok();
    assert_eq!(left["spec"], merged(second, json!({"size": 1, "colour": "red"})));
}

#[tokio::test]
async fn applied_items_take_the_applied_order_among_the_others() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    for (manager, applied, expected) in
        [("m", "ab", "ab"), ("other", "axb", "axb"), ("other", "x", "axb"), ("m", "nacb", "naxcb"), ("m", "bn", "xbn")]
    {
        let tags = |letters: &str| letters.chars().map(String::from).collect::<Value>();
        let widget = widgets.apply("/a", manager, with_spec(json!({"size": 1, "tags": tags(applied)}))).await.ok();
        assert_eq!(widget["spec"]["tags"], tags(expected), "after {applied}");
    }
}

#[tokio::test]
async fn an_item_goes_with_its_owner_even_if_an_update_wrote_inside_it() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    widgets.apply("/a", "m", with_spec(json!({"size": 1, "ports": [{"port": 1}, {"port": 2}]}))).await.ok();
    let renamed = json!({"spec": {"ports": [{"port": 1, "name": "x"}, {"port": 2}]}});
    widgets.patch("/a?fieldManager=editor", renamed).await.ok();
    let left = widgets.apply("/a", "m", with_spec(json!({"size": 1, "ports": [{"port": 2}]}))).await.ok();
    assert_eq!(left["spec"]["ports"], json!([{"port": 2, "protocol": "UDP"}]));
    assert_eq!(owners(&left).get("editor Update"), None);
}

#[tokio::test]
async fn finalizers_and_owner_references_merge() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let uid = maps.create(json!({"metadata": {"name": "owner"}})).await["metadata"]["uid"].take();
    let holding = |finalizers| merged(with_data(json!({"k": ""})), json!({"metadata": {"finalizers": finalizers}}));
    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid});
    let first = merged(holding(json!(["x.dev/a"])), json!({"metadata": {"ownerReferences": [reference]}}));
    assert_eq!(
        owners(&maps.apply("/a", "first", first).await.ok())["first Apply"]["f:metadata"],
        json!({"f:finalizers": {r#"v:"x.dev/a""#: {}}, "f:ownerReferences": {format!(r#"k:{{"uid":{uid}}}"#): {}}})
    );
    maps.apply("/a", "second", holding(json!(["x.dev/b"]))).await.ok();
    maps.delete("/a").await.ok();
    assert_eq!(maps.apply("/a", "first", holding(json!([]))).await.ok()["metadata"]["finalizers"], json!(["x.dev/b"]));
    maps.apply("/a", "second", holding(json!([]))).await.ok();
    maps.until_gone("/a").await;
}

#[tokio::test]
async fn built_in_kinds_have_their_own_keys() {
    let lab = Lab::new().await;
    let object = |kind, spec| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
    let container = json!({
        "name": "main", "image": "image", "args": ["x"], "env": [{"name": "K"}], "ports": [{"containerPort": 80}],
    });
    let pod = object("Pod", json!({"containers": [container], "nodeSelector": {"k": "v"}}));
    assert_eq!(
        owners(&lab.pods().await.apply("/a", "m", pod).await.ok())["m Apply"]["f:spec"],
        json!({"f:nodeSelector": {}, "f:containers": {r#"k:{"name":"main"}"#: {
            ".": {}, "f:name": {}, "f:image": {}, "f:args": {},
            "f:env": {r#"k:{"name":"K"}"#: {".": {}, "f:name": {}}},
            "f:ports": {r#"k:{"containerPort":80,"protocol":"TCP"}"#: {".": {}, "f:containerPort": {}}},
        }}})
    );
    let service = object("Service", json!({"selector": {"k": "v"}, "ports": [{"port": 80}]}));
    assert_eq!(
        owners(&lab.core("services").apply("/a", "m", service).await.ok())["m Apply"]["f:spec"],
        json!({"f:selector": {}, "f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}}}})
    );
}
