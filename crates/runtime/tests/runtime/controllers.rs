use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::channel::mpsc;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Resource, ResourceExt, api::DynamicObject};
use regatta_apiserver::wait::until;
use regatta_runtime::{Client, Controller, Key, Outcome, Predicate, ReconcileError, Source};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::rig::{Journal, Rig, key, note_runs, start, with_data};

fn secret(metadata: serde_json::Value) -> Secret {
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

#[tokio::test]
async fn a_dependent_wakes_its_controlling_owner_and_no_namesake() {
    let rig = Rig::new().await;
    let (a, b) = (rig.create("a", json!({})).await, rig.create("b", json!({})).await);
    let mut manager = rig.manager();
    let controller = Controller::new("test", &manager.cache::<ConfigMap>()).owns(&manager.cache::<Secret>());
    let mut runs = note_runs(&mut manager, controller);
    start(manager);
    for _ in [&a, &b] {
        runs.next().await;
    }

    let mut namesake = a.controller_owner_ref(&()).unwrap();
    namesake.uid = "of-an-earlier-a".into();
    for (name, owner) in
        [("x", namesake), ("y", a.owner_ref(&()).unwrap()), ("z", b.controller_owner_ref(&()).unwrap())]
    {
        rig.api()
            .create(&Default::default(), &secret(json!({"name": name, "ownerReferences": [owner]})))
            .await
            .unwrap();
    }

    assert_eq!(runs.next().await, "b");
}

#[tokio::test]
async fn a_map_function_sees_both_the_old_and_the_new_object() {
    let rig = Rig::new().await;
    rig.create("pointer", with_data("to", "first")).await;
    let mut manager = rig.manager();
    let controller = Controller::new("test", &manager.cache::<Secret>())
        .watches(&manager.cache::<ConfigMap>(), |map| map.data.as_ref().map(|data| key(&data["to"])));
    let mut runs = note_runs(&mut manager, controller);
    start(manager);
    assert_eq!(runs.next().await, "first");

    rig.patch("pointer", with_data("to", "second")).await;

    assert_eq!([runs.next().await, runs.next().await], ["first", "second"]);
}

#[tokio::test]
async fn a_predicate_drops_changes_and_a_stream_adds_keys() {
    let rig = Rig::new().await;
    rig.create("a", json!({})).await;
    let mut manager = rig.manager();
    let (outside, keys) = mpsc::unbounded();
    let relabelled = manager.cache::<ConfigMap>().filter(Predicate::labels_changed());
    let mut runs = note_runs(&mut manager, Controller::new("test", relabelled).triggered_by(keys));
    start(manager);
    assert_eq!(runs.next().await, "a");

    rig.patch("a", with_data("ignored", "")).await;
    rig.create("b", json!({})).await;
    assert_eq!(runs.next().await, "b");
    outside.unbounded_send(key("c")).unwrap();
    assert_eq!(runs.next().await, "c");
}

#[tokio::test]
async fn a_key_does_not_run_again_until_the_caches_show_its_writes() {
    let rig = Rig::new().await;
    rig.create("writer", json!({})).await;
    rig.create("idler", json!({})).await;
    rig.faults.watches::<Secret>().hold();
    let mut manager = rig.manager();
    let (controller, secrets) = (Controller::new("test", &manager.cache::<ConfigMap>()), manager.cache::<Secret>());
    let (note, mut runs) = Journal::new();
    manager.add(controller, move |key: Key, client: Client| {
        let seen = secrets.list().len();
        _ = note.send((key.name().to_owned(), seen));
        async move {
            if key.name() == "writer" && seen == 0 {
                client.create(secret(json!({"generateName": "child-", "namespace": "default"}))).await?;
            }
            Ok(Outcome::RequeueAfter(Duration::from_millis(1)))
        }
    });
    start(manager);

    // The idler shows that the only worker is free, and that the writer has had every chance.
    let mut early_runs = 0;
    for _ in 0..50 {
        early_runs += usize::from(runs.next().await.0 == "writer");
    }
    rig.faults.watches::<Secret>().release();
    while runs.next().await != ("writer".into(), 1) {}

    assert_eq!(early_runs, 1);
    assert_eq!(rig.api::<Secret>().list(&Default::default()).await.unwrap().items.len(), 1);
}

#[tokio::test]
async fn an_error_or_a_panic_is_retried_but_a_terminal_error_is_not() {
    let rig = Rig::new().await;
    rig.create("hopeless", json!({})).await;
    let mut manager = rig.manager();
    let controller = Controller::new("test", &manager.cache::<ConfigMap>());
    let ((note, mut runs), attempts) = (Journal::new(), AtomicUsize::new(0));
    manager.add(controller, move |key: Key, _: Client| {
        _ = note.send(key.name().to_owned());
        let attempt = (key.name() == "flaky").then(|| attempts.fetch_add(1, Ordering::SeqCst));
        async move {
            match attempt {
                None => Err(ReconcileError::terminal("no retry helps")),
                Some(0 | 1) => Err("not yet".into()),
                Some(2) => panic!("on purpose"),
                Some(_) => Ok(Outcome::Done),
            }
        }
    });
    start(manager);
    assert_eq!(runs.next().await, "hopeless");

    rig.create("flaky", json!({})).await;

    for _ in 0..4 {
        assert_eq!(runs.next().await, "flaky");
    }
}

#[tokio::test]
async fn a_predicate_for_all_sources_drops_changes_and_generic_events_of_any_kind() {
    let rig = Rig::new().await;
    let mut manager = rig.manager();
    let (outside, secrets) = mpsc::unbounded();
    let is_wanted = |object: &DynamicObject| object.name_any().starts_with("wanted");
    let not_the_first = Predicate::on_generic(|secret: &Secret| secret.name_any() != "wanted-first");
    let controller = Controller::new("test", &manager.cache::<ConfigMap>())
        .watches(Source::stream(secrets).filter(not_the_first), |secret| [key(&secret.name_any())])
        .filter_all(Predicate::on_create(is_wanted).and(Predicate::on_generic(is_wanted)));
    let mut runs = note_runs(&mut manager, controller);
    start(manager);

    for name in ["other", "wanted-map"] {
        rig.create(name, json!({})).await;
    }
    assert_eq!(runs.next().await, "wanted-map");
    for name in ["other", "wanted-first", "wanted-second"] {
        outside.unbounded_send(secret(json!({"name": name}))).unwrap();
    }
    assert_eq!(runs.next().await, "wanted-second");
}

#[tokio::test]
async fn a_fresh_change_goes_ahead_of_the_first_list() {
    let rig = Rig::new().await;
    for name in ["listed-1", "listed-2", "listed-3"] {
        rig.create(name, json!({})).await;
    }
    let mut manager = rig.manager();
    let (maps, (note, mut runs), gate) = (manager.cache::<ConfigMap>(), Journal::new(), Arc::new(Semaphore::new(0)));
    let passes = gate.clone();
    manager.add(Controller::new("test", &maps), move |key: Key, _: Client| {
        _ = note.send(key.name().to_owned());
        let passes = passes.clone();
        async move { Ok(passes.acquire().await.map(|_| Outcome::Done)?) }
    });
    start(manager);
    runs.next().await;

    rig.create("fresh", json!({})).await;
    until("the map is cached", async || maps.get(&key("fresh")).is_some()).await;
    gate.add_permits(1);

    assert_eq!(runs.next().await, "fresh");
}

#[tokio::test]
async fn a_key_runs_again_if_what_it_created_is_deleted_before_any_watch_shows_it() {
    let rig = Rig::new().await;
    let mut manager = rig.manager();
    let (maps, secrets) = (manager.cache::<ConfigMap>(), manager.cache::<Secret>());
    let cached = secrets.clone();
    manager.add(Controller::new("test", &maps).owns(&secrets), move |key: Key, client: Client| {
        let is_due = cached.get(&key).is_none();
        async move {
            if is_due {
                let secret = json!({"metadata": {"namespace": "default", "name": key.name()}});
                client.create::<Secret>(serde_json::from_value(secret)?).await?;
            }
            Ok(Outcome::Done)
        }
    });
    let watches = rig.faults.watches::<Secret>();
    watches.hold();
    start(manager);
    rig.create("a", json!({})).await;
    let exists = async || rig.api::<Secret>().get_opt("a").await.unwrap().is_some();
    until("the Secret is created", exists).await;

    rig.api::<Secret>().delete("a", &Default::default()).await.unwrap();
    watches.expire();
    watches.release();

    until("it is created again", exists).await;
}
