use std::{io, time::Duration};

use futures::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    api::ObjectMeta,
    core::{Expression, PartialObjectMeta},
};
use regatta_apiserver::{Verb, wait::until};
use regatta_runtime::{Cache, Change, Client, Controller, Key, Manager, Object, Outcome, Scope};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::rig::{Journal, Rig, key, start, with_data};

#[tokio::test]
async fn readers_of_one_kind_share_one_watch_and_one_copy() {
    let rig = Rig::new().await;
    let mut manager = rig.manager();
    let (first, second) = (manager.cache::<ConfigMap>(), manager.cache::<ConfigMap>());
    start(manager);
    first.synced().await;

    rig.create("a", json!({})).await;

    until("a is cached", async || first.get(&key("a")).is_some()).await;
    assert!(std::sync::Arc::ptr_eq(&first.get(&key("a")).unwrap(), &second.get(&key("a")).unwrap()));
    assert_eq!(rig.faults.requests::<ConfigMap>(Verb::Watch).count(), 1);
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
    until("none is red", async || by_colour.count("red") == 0).await;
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

fn names<K: Object>(cache: &Cache<K>) -> Vec<String> {
    let mut names: Vec<_> = cache.list().iter().map(|object| object.name_any()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_relist_reports_what_vanished_meanwhile_and_leaves_other_namespaces_alone() {
    let rig = Rig::new().await;
    for name in ["a", "b", "elsewhere"] {
        rig.create_namespace(name).await;
    }
    let mut manager = rig.manager().namespaces(["a", "b", "default"]);
    let (maps, (note, mut deleted)) = (manager.cache::<ConfigMap>(), Journal::new());
    maps.observe(move |change| _ = change.after().is_none().then(|| note.send(change.before().unwrap().name_any())));
    rig.create("vanishes", json!({})).await;
    start(manager);
    rig.faults.requests::<ConfigMap>(Verb::Watch).wait_for_count(3).await;
    assert_eq!(names(&maps), ["a", "b", "vanishes"]);

    rig.faults.watches::<ConfigMap>().hold();
    rig.api::<ConfigMap>().delete("vanishes", &Default::default()).await.unwrap();
    rig.faults.watches::<ConfigMap>().expire();

    assert_eq!(deleted.next().await, "vanishes");
    assert_eq!(names(&maps), ["a", "b"]);

    rig.faults.requests::<ConfigMap>(Verb::Watch).wait_for_count(6).await;
    rig.faults.watches::<ConfigMap>().release();
    rig.faults.watches::<ConfigMap>().disconnect();
    rig.create("later", json!({})).await;
    until("all are cached", async || names(&maps) == ["a", "b", "later"]).await;
}

#[tokio::test]
async fn a_cache_can_hold_only_some_fields_values_only_metadata_or_trimmed_objects() {
    let rig = Rig::new().await;
    for name in ["a", "b"] {
        rig.create(name, json!({"metadata": {"finalizers": ["other.dev/keep"]}, "data": {"large": ""}})).await;
    }
    let mut manager = rig.manager();
    let not_a = manager.scoped_cache::<ConfigMap>(Scope::all().field_not("metadata.name", "a"));
    let (bare, trimmed) = (manager.cache::<PartialObjectMeta<ConfigMap>>(), manager.cache::<ConfigMap>());
    trimmed.transform(|map| *map = ConfigMap::default());
    start(manager);
    tokio::join!(not_a.synced(), bare.synced(), trimmed.synced());

    assert_eq!(names(&not_a), ["b"]);
    assert!(not_a.get(&key("b")).unwrap().data.is_some());
    assert_eq!(bare.get(&key("a")).unwrap().types.as_ref().unwrap().kind, "PartialObjectMetadata");
    let trimmed = trimmed.get(&key("a")).unwrap();
    assert_eq!(trimmed.finalizers(), ["other.dev/keep"]);
    assert_eq!((&trimmed.data, trimmed.resource_version()), (&None, bare.get(&key("a")).unwrap().resource_version()));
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
    let (maps, metrics) = (manager.cache::<Filled>(), manager.metrics());
    start(manager);

    maps.synced().await;

    assert_eq!(maps.list().iter().map(|map| map.name_any()).collect::<Vec<_>>(), ["filled"]);
    assert!(metrics.encode().contains(r#"regatta_cache_undecodable_objects_total{kind="ConfigMap"} 1"#));
}

#[tokio::test]
async fn a_watch_that_is_refused_with_410_leads_to_a_new_list() {
    let rig = Rig::new().await;
    rig.faults.requests::<ConfigMap>(Verb::Watch).fail(usize::MAX, 410);
    let mut manager = rig.manager();
    let maps = manager.cache::<ConfigMap>();
    start(manager);
    maps.synced().await;

    rig.create("a", json!({})).await;

    until("a is cached", async || maps.get(&key("a")).is_some()).await;
}

/// For tests on a paused clock, which count a cache's requests.
async fn run_cache_for(span: Duration, mut manager: Manager) {
    manager.cache::<ConfigMap>();
    start(manager);
    tokio::time::sleep(span).await;
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_may_list_but_not_watch_backs_off() {
    let rig = Rig::new().await;
    rig.faults.requests::<ConfigMap>(Verb::Watch).fail(usize::MAX, 403);

    run_cache_for(Duration::from_secs(60), rig.manager()).await;

    let lists = rig.faults.requests::<ConfigMap>(Verb::List).count();
    assert!((12..32).contains(&lists), "{lists} lists in a minute");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_at_once_is_opened_again_with_a_back_off() {
    let rig = Rig::new().await;
    let direct = rig.client();
    let proxy = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let (direct, is_watch) = (direct.clone(), request.uri().to_string().contains("watch=true"));
        async move {
            // Takes time, or a loop with no back-off would never let the paused clock advance.
            tokio::time::sleep(Duration::from_millis(10)).await;
            let response = direct.send(request).await;
            response.map(|response| response.map(|body| if is_watch { kube::client::Body::empty() } else { body }))
        }
    });

    run_cache_for(Duration::from_secs(60), Manager::new(kube::Client::new(proxy, "default"))).await;

    let watches = rig.faults.requests::<ConfigMap>(Verb::Watch).count();
    assert!((12..32).contains(&watches), "{watches} watches in a minute");
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_that_a_proxy_keeps_cutting_resumes_at_once_with_no_list() {
    let rig = Rig::new().await;
    let direct = rig.client();
    let proxy = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let direct = direct.clone();
        async move {
            let response = direct.send(request).await?;
            Ok::<_, kube::Error>(response.map(|body| {
                let frames = BodyStream::new(body).map(|frame| frame.map_err(io::Error::other));
                StreamBody::new(stream::unfold(frames, async |mut frames| {
                    let frame = tokio::time::timeout(Duration::from_secs(10), frames.next()).await;
                    Some((frame.unwrap_or(Some(Err(io::ErrorKind::UnexpectedEof.into())))?, frames))
                }))
            }))
        }
    });

    run_cache_for(Duration::from_secs(205), Manager::new(kube::Client::new(proxy, "default"))).await;

    assert_eq!([Verb::List, Verb::Watch].map(|verb| rig.faults.requests::<ConfigMap>(verb).count()), [1, 21]);
}

/// The second API stands for the first after a restore of etcd. Its watches are silent until they are released.
#[tokio::test]
async fn after_an_outage_a_list_replaces_higher_versions_and_writes_are_awaited_again() {
    let (before, after) = (Rig::new().await, Rig::new().await);
    for number in 0..30 {
        before.create(&format!("lost-{number}"), json!({})).await;
    }
    after.create("restored", json!({})).await;
    let (api, chosen) = tokio::sync::watch::channel(before.client());
    let relay = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let client = chosen.borrow().clone();
        async move { client.send(request).await }
    });
    let mut manager = Manager::new(kube::Client::new(relay, "default"));
    let (maps, (note, mut runs)) = (manager.cache::<ConfigMap>(), Journal::new());
    let cached = maps.clone();
    manager.add(Controller::new("writer", &maps), move |key: Key, client: Client| {
        let (map, note) = (cached.get(&key).filter(|_| key.name() == "restored"), note.clone());
        async move {
            let Some(map) = map else { return Ok(Outcome::Done) };
            _ = note.send(map.data.is_some());
            client.patch(&*map, with_data("written", "")).await?;
            Ok(Outcome::RequeueAfter(std::time::Duration::ZERO))
        }
    });
    start(manager);
    before.faults.requests::<ConfigMap>(Verb::Watch).wait_for_count(1).await;

    after.faults.watches::<ConfigMap>().hold();
    after.faults.requests::<ConfigMap>(Verb::Watch).fail(1, 503);
    api.send_replace(after.client());
    before.faults.watches::<ConfigMap>().disconnect();

    assert!(!runs.next().await);
    assert_eq!(names(&maps), ["restored"]);
    after.faults.requests::<ConfigMap>(Verb::Patch).wait_for_count(1).await;
    after.create("later", json!({})).await;
    after.faults.watches::<ConfigMap>().release();
    assert!(runs.next().await, "the second run came before the cache showed the first one's write");
}
