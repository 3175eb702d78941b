use serde_json::{Value, json};

use super::Lab;
use crate::support::{merged, widget};

/// As client-go asks.
const ONE: &str = "application/vnd.kubernetes.protobuf;as=Unknown;g=meta.k8s.io;v=v1,\
                   application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
/// As kube asks.
const MANY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

fn partial(object: &Value) -> Value {
    json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
}

#[tokio::test]
async fn reads_can_ask_for_metadata_alone() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let created = widgets.create(widget("a")).await;
    assert_eq!(widgets.accepting(ONE).get("/a").await.ok(), partial(&created));
    let list = widgets.accepting(MANY).get("").await.ok();
    assert_eq!((&list["kind"], &list["items"]), (&json!("PartialObjectMetadataList"), &json!([partial(&created)])));
    assert!(widgets.accepting(MANY).get("/a").await.code >= 400, "one object is not a list");

    let mut watch = widgets.accepting(ONE).watch("resourceVersion=0").await;
    assert_eq!(watch.expect("ADDED").await, partial(&created));
    let patched = widgets.patch("/a", json!({"spec": {"size": 2}})).await.ok();
    assert_eq!(watch.expect("MODIFIED").await, partial(&patched));
}

#[tokio::test]
async fn writes_can_ask_for_metadata_alone() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let brief = widgets.accepting(ONE);
    let stored = async || partial(&widgets.get("/a").await.ok());
    let held = merged(widget("a"), json!({"metadata": {"finalizers": ["test.regatta.dev/hold"]}}));
    assert_eq!(brief.create(held).await, stored().await);
    assert_eq!(brief.patch("/a", json!({"spec": {"size": 2}})).await.ok(), stored().await);
    assert_eq!(brief.delete("/a").await.ok(), stored().await);
}
