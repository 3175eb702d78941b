use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ObjectMeta, core::Expression};
use regatta_runtime::{Change, Scope};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::rig::{Journal, Rig, key, start, until, with_data};

#[tokio::test]
async fn readers_of_one_kind_share_one_watch_and_one_copy() {
    let rig = Rig::new().await;
    let mut manager = rig.manager();
    let (first, second) = (manager.cache::<ConfigMap>(), manager.cache::<ConfigMap>());
    start(manager);
    first.synced().await;

    rig.create("a", json!({})).await;

    until(async || first.get(&key("a")).is_some()).await;
    assert!(std::sync::Arc::ptr_eq(&first.get(&key("a")).unwrap(), &second.get(&key("a")).unwrap()));
    assert_eq!(rig.watch_count(), 1);
}

#[tokio::test]
async fn an_index_follows_objects_with_none_one_or_many_values() {
    let rig = Rig::new().await;
    rig.create("none", json!({})).await;
    rig.create("one", with_data("red", "")).await;
    rig.create("many", json!({"data": {"red": "", "blue": ""}})).await;
    let mut manager = rig.manager();
    let maps = manager.cache::<ConfigMap>();
    start(manager);
    maps.synced().await;

    let by_colour = maps.index(|map| map.data.clone().unwrap_or_default().into_keys());
    assert_eq!((by_colour.count("red"), by_colour.get("blue")[0].name_any().as_str()), (2, "many"));

    rig.patch("many", json!({"data": {"red": null}})).await;
    rig.api::<ConfigMap>().delete("one", &Default::default()).await.unwrap();
    until(async || by_colour.count("red") == 0).await;
    assert_eq!(by_colour.count("blue"), 1);
}

#[tokio::test]
async fn an_object_that_leaves_the_scope_is_deleted_from_the_cache() {
    let rig = Rig::new().await;
    let mut manager = rig.manager();
    let (note, mut changes) = Journal::new();
    let maps = manager.scoped_cache::<ConfigMap>(Scope::all().labels(Expression::Exists("mine".into())));
    maps.observe(move |change: &Change<_>| {
        _ = note.send([change.before(), change.after()].map(|map| map.map(|map| map.name_any())))
    });
    start(manager);

    rig.create("theirs", json!({})).await;
    rig.create("mine", json!({"metadata": {"labels": {"mine": ""}}})).await;
    assert_eq!(changes.next().await, [None, Some("mine".into())]);
    rig.patch("mine", json!({"metadata": {"labels": null}})).await;
    assert_eq!(changes.next().await, [Some("mine".into()), None]);
}

/// A ConfigMap that must have data.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Filled {
    metadata: ObjectMeta,
    data: serde_json::Map<String, serde_json::Value>,
}

impl k8s_openapi::Resource for Filled {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "ConfigMap";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "configmaps";
    type Scope = k8s_openapi::NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Filled {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[tokio::test]
async fn an_object_that_cannot_be_decoded_hides_no_other() {
    let rig = Rig::new().await;
    rig.create("empty", json!({})).await;
    rig.create("filled", with_data("a", "b")).await;
    let mut manager = rig.manager();
    let maps = manager.cache::<Filled>();
    start(manager);

    maps.synced().await;

    assert_eq!(maps.list().iter().map(|map| map.name_any()).collect::<Vec<_>>(), ["filled"]);
}
