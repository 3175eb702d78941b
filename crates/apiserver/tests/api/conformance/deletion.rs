use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use super::Lab;
use crate::support::{Endpoint, merged, named, owned};

fn finalizers(names: &[&str]) -> Value {
    json!({"metadata": {"finalizers": names}})
}

fn held(object: Value) -> Value {
    merged(object, finalizers(&["regatta.dev/hold"]))
}

async fn until_deleting(objects: &Endpoint, rest: &str) {
    until("the deletion begins", async || objects.get(rest).await.ok()["metadata"]["deletionTimestamp"].is_string())
        .await;
}

#[tokio::test]
async fn a_delete_honours_its_preconditions() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let metadata = maps.create(named("a")).await["metadata"].take();
    let delete = |preconditions| maps.delete_with("/a", json!({"preconditions": preconditions}));
    assert_eq!(delete(json!({"uid": "other"})).await.code, 409);
    assert_eq!(delete(json!({"resourceVersion": "1"})).await.code, 409);
    let right = json!({"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]});
    assert_eq!(delete(right).await.ok()["status"], "Success");
}

#[tokio::test]
async fn a_finalizer_holds_an_object_until_it_is_removed() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    maps.create(held(named("a"))).await;
    let marked = maps.delete("/a").await.ok();
    assert!(marked["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(maps.delete("/a").await.ok(), marked);

    let added = maps.patch("/a", finalizers(&["regatta.dev/hold", "regatta.dev/more"])).await;
    assert_eq!(added.faults(), ["metadata.finalizers FieldValueForbidden"]);
    maps.patch("/a", finalizers(&[])).await.ok();
    assert_eq!(maps.get("/a").await.code, 404);
}

#[tokio::test]
async fn dependents_follow_their_owner_even_if_they_are_created_after_it_has_gone() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let owner = maps.create(named("owner")).await;
    let child = maps.create(owned("child", &[&owner])).await;
    maps.create(owned("grandchild", &[&child])).await;
    maps.delete("/owner").await.ok();
    maps.until_gone("/grandchild").await;

    maps.create(named("owner")).await;
    maps.create(owned("late", &[&owner])).await;
    maps.until_gone("/late").await;
}

#[tokio::test]
async fn a_dependent_stays_while_one_owner_does() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let (a, b) = (maps.create(named("a")).await, maps.create(named("b")).await);
    maps.create(owned("child", &[&a, &b])).await;
    maps.delete("/a").await.ok();
    let owners = |mut object: Value| object["metadata"]["ownerReferences"].take();
    until("the child has one owner left", async || owners(maps.get("/child").await.ok()) == owners(owned("", &[&b])))
        .await;
}

#[tokio::test]
async fn a_foreground_delete_waits_for_the_whole_tree() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let owner = maps.create(named("owner")).await;
    let child = maps.create(owned("child", &[&owner])).await;
    maps.create(held(owned("grandchild", &[&child]))).await;
    maps.delete_with("/owner", json!({"propagationPolicy": "Foreground"})).await.ok();

    until_deleting(&maps, "/grandchild").await;
    for rest in ["/owner", "/child"] {
        assert_eq!(maps.get(rest).await.ok()["metadata"]["finalizers"], json!(["foregroundDeletion"]));
    }
    maps.patch("/grandchild", finalizers(&[])).await.ok();
    maps.until_gone("/owner").await;
}

#[tokio::test]
async fn a_foreground_delete_gets_through_a_cycle_of_owners() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let a = maps.create(named("a")).await;
    let b = maps.create(owned("b", &[&a])).await;
    maps.patch("/a", owned("a", &[&b])).await.ok();
    maps.delete_with("/a", json!({"propagationPolicy": "Foreground"})).await.ok();
    maps.until_gone("/a").await;
    maps.until_gone("/b").await;
}

#[tokio::test]
async fn an_orphaning_delete_frees_the_dependents() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    let owner = maps.create(named("owner")).await;
    maps.create(owned("child", &[&owner])).await;
    maps.delete_with("/owner", json!({"propagationPolicy": "Orphan"})).await.ok();
    maps.until_gone("/owner").await;
    assert_eq!(maps.get("/child").await.ok()["metadata"]["ownerReferences"], Value::Null);
}

#[tokio::test]
async fn a_namespace_goes_though_others_write_to_its_objects_meanwhile() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    maps.create(named("busy")).await;
    let namespaces = Endpoint::new(&lab.client, "/api/v1/namespaces/");
    let keep_writing = async |writer: &str| {
        for count in 0.. {
            if maps.patch("/busy", json!({"data": {writer: count.to_string()}})).await.code == 404 {
                break;
            }
        }
    };
    let delete = async {
        namespaces.delete(&lab.namespace).await.ok();
        namespaces.until_gone(&lab.namespace).await;
    };

    tokio::join!(keep_writing("a"), keep_writing("b"), delete);
}

#[tokio::test]
async fn a_deleted_namespace_takes_nothing_new_and_goes_once_it_is_empty() {
    let lab = Lab::new().await;
    let maps = lab.core("configmaps");
    maps.create(held(named("a"))).await;
    let namespaces = Endpoint::new(&lab.client, "/api/v1/namespaces/");
    assert_eq!(namespaces.delete(&lab.namespace).await.ok()["status"]["phase"], "Terminating");

    until_deleting(&maps, "/a").await;
    let refused = maps.post("", named("b")).await;
    assert_eq!(refused.body["details"]["causes"][0]["reason"], "NamespaceTerminating");
    maps.patch("/a", finalizers(&[])).await.ok();
    namespaces.until_gone(&lab.namespace).await;
    assert_eq!(namespaces.delete("default").await.code, 403);
}
