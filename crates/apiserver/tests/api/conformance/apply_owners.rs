//! How fields pass between managers.

use serde_json::json;

use super::{Lab, with_data};
use crate::support::{merged, owners};

#[tokio::test]
async fn changing_anothers_field_is_a_conflict_unless_forced() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    maps.apply("/a", "first", with_data(json!({"x": "1", "y": "1"}))).await.ok();
    let before = maps.patch("/a?fieldManager=second", json!({"data": {"z": "1"}})).await.ok();

    let one = maps.apply("/a", "m", with_data(json!({"z": "2"}))).await;
    assert_eq!((one.code, &one.body["reason"]), (409, &json!("Conflict")));
    assert_eq!(one.message(), r#"Apply failed with 1 conflict: conflict with "second" using v1: .data.z"#);
    assert_eq!(
        one.body["details"]["causes"],
        json!([{"reason": "FieldManagerConflict", "message": r#"conflict with "second" using v1"#, "field": ".data.z"}])
    );
    assert_eq!(
        maps.apply("/a", "m", with_data(json!({"x": "2", "y": "2", "z": "2"}))).await.message(),
        "Apply failed with 3 conflicts: conflicts with \"first\":\n- .data.x\n- .data.y\n\
         conflicts with \"second\" using v1:\n- .data.z"
    );
    assert_eq!(maps.get("/a").await.ok(), before);

    let forced = maps.apply("/a", "m&force=true", with_data(json!({"y": "2", "z": "2"}))).await.ok();
    assert_eq!(forced["data"], json!({"x": "1", "y": "2", "z": "2"}));
    assert_eq!(
        owners(&forced),
        json!({"first Apply": {"f:data": {"f:x": {}}}, "m Apply": {"f:data": {"f:y": {}, "f:z": {}}}})
    );
}

#[tokio::test]
async fn a_shared_field_stays_until_its_last_owner_gives_it_up() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let labelled = merged(with_data(json!({"shared": "1", "own": "1"})), json!({"metadata": {"labels": {"l": ""}}}));
    maps.apply("/a", "first", labelled).await.ok();
    maps.apply("/a", "second", with_data(json!({"shared": "1"}))).await.ok();
    assert_eq!(maps.apply("/a", "first", with_data(json!({"shared": "2"}))).await.code, 409);

    let nothing = merged(with_data(json!({})), json!({"data": null}));
    let left = maps.apply("/a", "first", nothing.clone()).await.ok();
    assert_eq!((&left["data"], &left["metadata"]["labels"]), (&json!({"shared": "1"}), &json!(null)));
    let empty = maps.apply("/a", "second", nothing).await.ok();
    assert_eq!((&empty["data"], owners(&empty)), (&json!(null), json!({})));
}

#[tokio::test]
async fn an_update_takes_what_it_changes_and_frees_what_it_removes() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    maps.apply("/a", "m", with_data(json!({"same": "1", "changed": "1", "removed": "1"}))).await.ok();
    let replacement =
        merged(with_data(json!({"same": "1", "changed": "2"})), json!({"metadata": {"labels": {"l": ""}}}));
    assert_eq!(
        owners(&maps.put("/a?fieldManager=editor", replacement).await.ok()),
        json!({
            "m Apply": {"f:data": {"f:same": {}}},
            "editor Update": {"f:data": {"f:changed": {}}, "f:metadata": {"f:labels": {".": {}, "f:l": {}}}},
        })
    );
}

#[tokio::test]
async fn owners_can_be_cleared_and_the_next_apply_credits_what_it_finds() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let entries = |entries| json!({"metadata": {"managedFields": entries}});
    for clearing in [json!([{}]), json!([])] {
        let applied = maps.apply("/a", "m&force=true", with_data(json!({"x": "1"}))).await.ok();
        for ignored in [json!(null), json!([{"manager": "garbled"}])] {
            assert_eq!(owners(&maps.patch("/a", entries(ignored)).await.ok()), owners(&applied));
        }
        assert_eq!(owners(&maps.patch("/a", entries(clearing)).await.ok()), json!({}));
    }
    assert_eq!(owners(&maps.patch("/a", json!({"data": {"x": "2"}})).await.ok()), json!({}));
    assert_eq!(
        maps.apply("/a", "m", with_data(json!({"x": "3"}))).await.message(),
        r#"Apply failed with 1 conflict: conflict with "before-first-apply" using v1: .data.x"#
    );
    assert_eq!(
        owners(&maps.apply("/a", "m", with_data(json!({"y": "1"}))).await.ok()),
        json!({"m Apply": {"f:data": {"f:y": {}}}, "before-first-apply Update": {"f:data": {".": {}, "f:x": {}}}})
    );
}

#[tokio::test]
async fn kubectl_may_change_what_it_last_applied_on_the_client() {
    const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let file = with_data(json!({"x": "1", "y": "1"}));
    let annotated = merged(file.clone(), json!({"metadata": {"annotations": {LAST_APPLIED: file.to_string()}}}));
    maps.post("?fieldManager=kubectl-client-side-apply", annotated).await.ok();
    maps.patch("/a?fieldManager=editor", json!({"data": {"y": "edited"}})).await.ok();

    assert_eq!(maps.apply("/a", "kubectl", with_data(json!({"y": "2"}))).await.code, 409);
    assert_eq!(maps.apply("/a", "other", with_data(json!({"x": "2"}))).await.code, 409);
    let moved = maps.apply("/a", "kubectl", with_data(json!({"x": "2"}))).await.ok();
    let remembered = moved["metadata"]["annotations"][LAST_APPLIED].as_str().unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(remembered).unwrap()["data"], json!({"x": "2"}));
    assert_eq!(owners(&moved)["kubectl-client-side-apply Update"]["f:data"], json!({}), "y is not kubectl's");
}
