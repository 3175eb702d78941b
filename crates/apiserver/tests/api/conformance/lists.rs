use serde_json::json;

use super::Lab;
use crate::support::{merged, names, version, widget};

#[tokio::test]
async fn pages_show_the_moment_of_the_first_one() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    for name in ["a", "b", "c", "d"] {
        widgets.create(widget(name)).await;
    }
    let first = widgets.get("?limit=2").await.ok();
    widgets.delete("/c").await.ok();
    widgets.create(widget("e")).await;

    let token = first["metadata"]["continue"].as_str().unwrap();
    let second = widgets.get(&format!("?limit=2&continue={token}")).await.ok();
    assert_eq!((names(&first), names(&second)), (vec!["a", "b"], vec!["c", "d"]));
    assert_eq!(version(&second), version(&first));
    assert_eq!(second["metadata"]["continue"].as_str().unwrap_or_default(), "");
}

#[tokio::test]
async fn selectors_narrow_a_list_and_a_collection_delete() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    widgets.create(merged(widget("a"), json!({"metadata": {"labels": {"tier": "web"}}}))).await;
    widgets.create(merged(widget("b"), json!({"spec": {"colour": "blue"}}))).await;
    for (query, expected) in [
        ("?labelSelector=tier+in+(web,db)", "a"),
        ("?labelSelector=tier!%3Dweb", "b"),
        ("?fieldSelector=spec.colour%3Dblue", "b"),
        ("?fieldSelector=metadata.name%3Da", "a"),
    ] {
        assert_eq!(names(&widgets.get(query).await.ok()), [expected], "{query}");
    }
    let unknown = widgets.get("?fieldSelector=spec.size%3D1").await;
    assert_eq!((unknown.code, unknown.message()), (400, "field label not supported: spec.size"));

    widgets.delete("?labelSelector=tier").await.ok();
    assert_eq!(names(&widgets.get("").await.ok()), ["b"]);
}

#[tokio::test]
async fn a_table_has_the_printer_columns() {
    let lab = Lab::new().await;
    let widgets = lab.widgets().await;
    widgets.create(widget("a")).await;
    let tables = widgets.accepting("application/json;as=Table;v=v1;g=meta.k8s.io,application/json");
    for rest in ["", "/a"] {
        let table = tables.get(rest).await.ok();
        assert_eq!(table["columnDefinitions"][1]["name"], "Size");
        assert_eq!(table["rows"][0]["cells"], json!(["a", 1]));
        assert_eq!(table["rows"][0]["object"]["kind"], "PartialObjectMetadata");
    }
}
