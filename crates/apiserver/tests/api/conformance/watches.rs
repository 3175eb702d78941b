use serde_json::json;

use super::Lab;
use crate::support::{merged, version, widget};

#[tokio::test]
async fn a_watch_resumes_after_a_version_and_a_delete_has_a_version_of_its_own() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let created = widgets.create(widget("a")).await;
    let patched = widgets.patch("/a", json!({"spec": {"size": 2}})).await.ok();

    let mut watch = widgets.watch(&format!("resourceVersion={}", version(&created))).await;
    widgets.delete("/a").await.ok();
    assert_eq!(watch.expect("MODIFIED").await, patched);
    assert!(version(&watch.expect("DELETED").await) > version(&patched));
}

#[tokio::test]
async fn leaving_a_selector_is_a_delete_and_entering_it_is_an_add() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let tier = |tier| json!({"metadata": {"labels": {"tier": tier}}});
    widgets.create(merged(widget("a"), tier("web"))).await;
    let mut watch = widgets.watch("resourceVersion=0&labelSelector=tier%3Dweb").await;
    watch.expect("ADDED").await;

    let left = widgets.patch("/a", tier("db")).await.ok();
    let deleted = watch.expect("DELETED").await;
    assert_eq!(version(&deleted), version(&left));
    assert_eq!(deleted["metadata"]["labels"]["tier"], "web");
    let entered = widgets.patch("/a", tier("web")).await.ok();
    assert_eq!(watch.expect("ADDED").await, entered);
}

#[tokio::test]
async fn a_watch_by_name_sees_no_other_object() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    let mut watch = widgets.watch("resourceVersion=0&fieldSelector=metadata.name%3Db").await;
    widgets.create(widget("a")).await;
    let wanted = widgets.create(widget("b")).await;
    assert_eq!(watch.expect("ADDED").await, wanted);
}

#[tokio::test]
async fn a_watch_ends_at_its_timeout() {
    let lab = Lab::new().await;
    assert_eq!(lab.core("secrets").watch("resourceVersion=0&timeoutSeconds=1").await.next().await, None);
}
