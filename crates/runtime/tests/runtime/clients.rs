use k8s_openapi::api::core::v1::{self, ConfigMap, Node};
use kube::{Resource, ResourceExt, core::PartialObjectMeta};
use regatta_apiserver::{Verb, wait::until};
use regatta_runtime::{Apply, Error, Event, IgnoreNotFound, Key, Scope};
use serde_json::{Value, json};

use crate::rig::{Rig, key, start, with_data};

#[tokio::test]
async fn a_change_to_an_object_that_has_moved_on_is_a_conflict() {
    let rig = Rig::new().await;
    let (seen, client) = (rig.create("a", json!({})).await, rig.manager().client("test"));
    let current = client.patch(&seen, with_data("first", "")).await.unwrap();

    assert!(client.patch(&seen, with_data("second", "")).await.unwrap_err().is_conflict());
    assert!(client.delete(&seen).await.unwrap_err().is_conflict());
    client.delete(&current).await.unwrap();
    assert_eq!(client.get_live::<ConfigMap>(&key("a")).await.unwrap(), None);
}

#[tokio::test]
async fn an_edit_sends_only_its_difference_and_only_to_the_version_that_was_seen() {
    let rig = Rig::new().await;
    let client = rig.manager().client("test");
    let mut seen =
        client.patch(&rig.create("a", json!({})).await, json!({"data": {"old": "", "unseen": ""}})).await.unwrap();
    // As a cache's `transform` may.
    seen.data.as_mut().unwrap().remove("unseen");
    let rename = |map: &mut ConfigMap| map.data = Some([("new".into(), String::new())].into());

    let edited = client.edit(&seen, rename).await.unwrap();

    assert_eq!(json!(edited.data), json!({"new": "", "unseen": ""}));
    assert!(client.edit(&seen, rename).await.unwrap_err().is_conflict());
    // It would conflict too, if it were sent.
    assert_eq!(client.edit(&seen, |_| {}).await.unwrap(), seen);
}

#[tokio::test]
async fn an_event_that_repeats_is_counted() {
    let rig = Rig::new().await;
    let (subject, manager) = (rig.create("a", json!({})).await, rig.manager());
    for _ in 0..3 {
        manager.client("tester").record(&subject, Event::warning("Stuck", "It is stuck"));
    }
    start(manager);

    let events = async || rig.api::<v1::Event>().list(&Default::default()).await.unwrap().items;
    until("the Event counts three", async || events().await.iter().any(|event| event.count == Some(3))).await;
    let [event] = &events().await[..] else { panic!("there should be one event") };
    assert_eq!((&event.involved_object.uid, event.type_.as_deref()), (&subject.uid(), Some("Warning")));
    assert_eq!(json!(event.source), json!({"component": "tester"}));
}

#[tokio::test]
async fn routine_events_past_a_burst_are_counted_on_the_owner() {
    let rig = Rig::new().await;
    let (owner, manager) = (rig.create("owner", json!({})).await, rig.manager());
    let (client, metrics) = (manager.client("tester"), manager.metrics());
    for number in 0..100 {
        let mut dependent = owner.clone();
        (dependent.metadata.name, dependent.metadata.uid) = (Some(format!("d{number}")), Some(number.to_string()));
        dependent.metadata.owner_references = Some(Vec::from_iter(owner.controller_owner_ref(&())));
        client.record(&dependent, Event::routine("Ready", "It is ready"));
    }
    start(manager);

    let events = async || rig.api::<v1::Event>().list(&Default::default()).await.unwrap().items;
    let total = async || events().await.iter().filter_map(|event| event.count).sum::<i32>();
    until("every Event is counted", async || total().await == 100).await;
    let (of_owner, others): (Vec<_>, Vec<_>) =
        events().await.into_iter().partition(|event| event.involved_object.uid == owner.uid());
    let [merged] = &of_owner[..] else { panic!("the owner should have one event") };
    assert!(others.len() >= 25 && others.iter().all(|event| event.count == Some(1)));
    let line = format!(r#"regatta_events_total{{type="Normal",outcome="merged"}} {}"#, merged.count.unwrap());
    until("the metric agrees", async || metrics.encode().contains(&line)).await;
}

#[tokio::test]
async fn an_event_that_repeats_stays_one_among_many_that_do_not() {
    let rig = Rig::new().await;
    let (subject, manager) = (rig.create("subject", json!({})).await, rig.manager());
    let client = manager.client("tester");
    let repeat = || client.record(&subject, Event::warning("Again", "It happened"));
    repeat();
    repeat();
    (0..1100).for_each(|number| client.record(&subject, Event::warning("Once", number.to_string())));
    repeat();
    start(manager);

    let again = kube::api::ListParams::default().fields("reason=Again");
    let counts = async || {
        Vec::from_iter(rig.api::<v1::Event>().list(&again).await.unwrap().iter().filter_map(|event| event.count))
    };
    until("all three are counted", async || counts().await.iter().sum::<i32>() == 3).await;
    assert_eq!(counts().await, [3]);
}

#[tokio::test]
async fn live_reads_see_what_a_stale_cache_does_not() {
    let rig = Rig::new().await;
    rig.faults.watches::<ConfigMap>().hold();
    let mut manager = rig.manager();
    let (maps, client) = (manager.cache::<ConfigMap>(), manager.client("test"));
    start(manager);
    maps.synced().await;
    for name in ["a", "b", "c"] {
        rig.create_namespace(name).await;
    }

    let listed = client.list_live::<ConfigMap>(Scope::all().namespaces(["a", "c"])).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(ResourceExt::name_any)), ["a", "c"]);
    let bare = client.get_live::<PartialObjectMeta<ConfigMap>>(&Key::new("b", "b")).await.unwrap().unwrap();
    assert_eq!((bare.types.unwrap().kind.as_str(), maps.list().len()), ("PartialObjectMetadata", 0));

    let (caught_up, ()) = tokio::join!(maps.catch_up(&client), async {
        rig.faults.requests::<ConfigMap>(Verb::List).wait_for_count(4).await;
        rig.faults.watches::<ConfigMap>().release();
    });
    assert_eq!((caught_up.unwrap(), maps.list().len()), ((), 3));
}

#[tokio::test]
async fn a_conflict_is_retried_on_a_live_read_five_times() {
    let rig = Rig::new().await;
    let (_, client) = (rig.create("a", json!({})).await, &rig.manager().client("test"));
    let edit = async |name| {
        client
            .retry_on_conflict(
                &key(name),
                |map: ConfigMap| async move { client.patch(&map, with_data("b", "c")).await },
            )
            .await
    };

    rig.faults.requests::<ConfigMap>(Verb::Patch).conflict(9);
    assert!(edit("a").await.unwrap_err().is_conflict());
    assert!(edit("a").await.unwrap().unwrap().data.is_some());
    assert_eq!(rig.faults.requests::<ConfigMap>(Verb::Get).count(), 10);
    assert_eq!(edit("missing").await.unwrap(), None);
}

#[tokio::test]
async fn a_finalizer_keeps_an_object_until_it_is_removed() {
    let rig = Rig::new().await;
    let (made, client) = (rig.create("a", json!({})).await, rig.manager().client("test"));
    let kept = client.add_finalizer(&made, "test.dev/keep").await.unwrap();
    assert_eq!(client.add_finalizer(&kept, "test.dev/keep").await.unwrap().finalizers(), ["test.dev/keep"]);

    client.delete(&kept).await.unwrap();
    let deleted = client.get_live::<ConfigMap>(&key("a")).await.unwrap().unwrap();
    client.remove_finalizer(&deleted, "test.dev/keep").await.unwrap();

    assert_eq!(client.delete(&deleted).await.ignore_not_found().unwrap(), None);
}

#[tokio::test]
async fn cleanup_runs_only_for_its_own_finalizer_of_a_deleted_object_which_stays_until_that_succeeds() {
    let rig = Rig::new().await;
    let (made, client) = (rig.create("a", json!({})).await, rig.manager().client("test"));
    let fails = async || Err(Error::MalformedPatch);
    let kept = client.add_finalizer(&made, "test.dev/keep").await.unwrap();
    client.finalize(&kept, "test.dev/keep", fails()).await.unwrap();

    client.delete(&kept).await.unwrap();
    let live = async || client.get_live::<ConfigMap>(&key("a")).await.unwrap();
    let deleted = live().await.unwrap();
    client.finalize(&deleted, "test.dev/other", fails()).await.unwrap();
    client.finalize(&deleted, "test.dev/keep", fails()).await.unwrap_err();
    assert_eq!(live().await.as_ref(), Some(&deleted));

    // The second time, the object is gone.
    for _ in 0..2 {
        client.finalize(&deleted, "test.dev/keep", async { Ok::<_, Error>(()) }).await.unwrap();
        assert_eq!(live().await, None);
    }
}

#[tokio::test]
async fn an_apply_owns_its_fields_and_takes_anothers_only_by_force() {
    let rig = Rig::new().await;
    let client = rig.manager().client("first");
    let apply = async |data: Value, options| {
        let map =
            serde_json::from_value(json!({"metadata": {"name": "a", "namespace": "default"}, "data": data})).unwrap();
        client.apply::<ConfigMap>(&map, options).await.map(|map| json!(map.data))
    };
    apply(json!({"shared": "1", "dropped": ""}), Apply::new()).await.unwrap();
    assert_eq!(apply(json!({"shared": "1"}), Apply::new()).await.unwrap(), json!({"shared": "1"}));

    let refusal = apply(json!({"shared": "2"}), Apply::new().manager("second")).await.unwrap_err();
    assert!(refusal.is_conflict() && refusal.to_string().contains("first"), "{refusal}");
    assert_eq!(
        apply(json!({"shared": "2"}), Apply::new().manager("second").force()).await.unwrap(),
        json!({"shared": "2"})
    );
}

#[tokio::test]
async fn a_status_is_set_or_applied_through_its_subresource() {
    let rig = Rig::new().await;
    let client = rig.manager().client("test");
    let node = |status| serde_json::from_value::<Node>(json!({"metadata": {"name": "n"}, "status": status})).unwrap();
    let made = client.create(node(json!({}))).await.unwrap();

    client.set_status(&made, &json!({"volumesInUse": ["v"]})).await.unwrap();
    let status = client.apply(&node(json!({"phase": "Running"})), Apply::new().status()).await.unwrap().status.unwrap();

    assert_eq!((json!(status.volumes_in_use), json!(status.phase)), (json!(["v"]), json!("Running")));
    assert!(client.set_status(&made, &json!({})).await.unwrap_err().is_conflict());
}

#[tokio::test]
async fn a_write_with_no_version_and_a_read_with_no_namespace_are_refused() {
    let rig = Rig::new().await;
    let (mut map, client) = (rig.create("a", json!({})).await, rig.manager().client("test"));
    map.metadata.resource_version = None;
    assert!(matches!(client.patch(&map, with_data("b", "c")).await, Err(Error::Unversioned)));
    assert!(matches!(client.delete(&map).await, Err(Error::Unversioned)));
    assert!(matches!(client.get_live::<ConfigMap>(&Key::cluster("a")).await, Err(Error::NoNamespace(_))));
}
