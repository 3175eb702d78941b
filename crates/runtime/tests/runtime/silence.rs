//! Connections that die without a word, on a paused clock.

use std::{
    future::pending,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use k8s_openapi::api::core::v1::{self, ConfigMap};
use kube::client::Body;
use regatta_apiserver::wait::until;
use regatta_runtime::{Error, Event, Manager, Scope};
use serde_json::json;
use tokio::time::{pause, resume, sleep};

use crate::rig::{Journal, Rig, key, start};

/// A manager whose first request that `is_lost` picks is never answered. The journal tells of its loss.
fn losing(rig: &Rig, is_lost: fn(&http::Request<Body>) -> bool) -> (Manager, Journal<()>) {
    let (direct, is_first, (note, losses)) = (rig.client(), AtomicBool::new(true), Journal::new());
    let service = tower::service_fn(move |request| {
        let (direct, note, is_lost) = (direct.clone(), note.clone(), is_lost(&request) && is_first.swap(false, SeqCst));
        async move {
            if is_lost {
                _ = note.send(());
                pending::<()>().await;
            }
            direct.send(request).await
        }
    });
    (Manager::new(kube::Client::new(service, "default")), losses)
}

fn is_watch(request: &http::Request<Body>) -> bool {
    request.uri().query().is_some_and(|query| query.contains("watch=true"))
}

async fn skip_the_silence() {
    pause();
    sleep(Duration::from_secs(65)).await;
    resume();
}

#[tokio::test]
async fn a_cache_gets_past_a_list_or_a_watch_that_is_never_answered() {
    let kinds: [fn(&http::Request<Body>) -> bool; 2] = [|request| !is_watch(request), is_watch];
    for is_lost in kinds {
        let rig = Rig::new().await;
        let (mut manager, mut losses) = losing(&rig, is_lost);
        let maps = manager.cache::<ConfigMap>();
        start(manager);
        losses.next().await;
        rig.create("a", json!({})).await;

        skip_the_silence().await;

        until("a is cached", async || maps.get(&key("a")).is_some()).await;
    }
}

#[tokio::test]
async fn every_kind_of_call_fails_when_it_is_never_answered() {
    let rig = Rig::new().await;
    let map = rig.create("a", json!({})).await;
    let client = || losing(&rig, |_| true).0.client("test");
    pause();

    let calls = async {
        [
            client().get_live::<ConfigMap>(&key("a")).await.map(drop),
            client().list_live::<ConfigMap>(Scope::all()).await.map(drop),
            client().patch(&map, json!({})).await.map(drop),
            client().scale(&map, 1).await,
            client().delete(&map).await,
        ]
    };

    for outcome in tokio::time::timeout(Duration::from_secs(5 * 66), calls).await.unwrap() {
        assert!(matches!(outcome, Err(Error::Transport(_))), "{outcome:?}");
    }
}

#[tokio::test]
async fn an_event_that_is_never_answered_does_not_hold_up_the_next_for_good() {
    let rig = Rig::new().await;
    let map = rig.create("a", json!({})).await;
    let (manager, mut losses) = losing(&rig, |_| true);
    let client = manager.client("test");
    start(manager);
    ["Lost", "Next"].into_iter().for_each(|reason| client.record(&map, Event::normal(reason, "")));
    losses.next().await;

    skip_the_silence().await;

    until("the Event is stored", async || {
        rig.api::<v1::Event>().list(&Default::default()).await.unwrap().items.len() == 1
    })
    .await;
}
