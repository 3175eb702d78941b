use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use GameServerState::{Allocated, Creating, Ready, Scheduled};
use futures::StreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt};
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use regatta_apiserver::{Verb, wait::until};
use serde_json::json;

use crate::{
    fakes::HANGING_BUILD,
    rig::{FLEET, Orchestrator, Rig, condition, is_watch, settings},
};

/// A Fleet whose servers are Ready, but for the Allocated ones.
pub(crate) async fn fleet_of(replicas: usize, allocated: usize) -> (Rig, Orchestrator) {
    let rig = Rig::with_cast().await;
    let orchestrator = rig.orchestrator();
    rig.create_fleet(replicas).await;
    if allocated > 0 {
        orchestrator.take(allocated, json!({})).await;
    }
    rig.settles(&[("1", Ready, replicas - allocated), ("1", Allocated, allocated)]).await;
    (rig, orchestrator)
}

pub(crate) async fn roll(rig: &Rig, build: &str) {
    rig.patch::<Fleet>(FLEET, json!({"spec": {"template": {"metadata": {"labels": {"build": build}}}}})).await;
}

pub(crate) async fn scale(rig: &Rig, replicas: usize) {
    rig.patch::<Fleet>(FLEET, json!({"spec": {"replicas": replicas}})).await;
}

async fn pause(rig: &Rig, is_paused: bool) {
    rig.patch::<Fleet>(FLEET, json!({"metadata": {"annotations": {keys::PAUSED: is_paused.to_string()}}})).await;
}

async fn take_of(orchestrator: &Orchestrator, count: usize, build: &str) {
    orchestrator.take(count, json!({"selectors": [{"matchLabels": {"build": build}}]})).await;
}

async fn set_sizes(rig: &Rig) -> Vec<i32> {
    let mut sizes: Vec<_> = rig.list::<GameServerSet>().await.iter().map(|set| set.spec.replicas).collect();
    sizes.sort_unstable();
    sizes
}

#[tokio::test]
async fn ten_ready_servers_among_ninety_matches_outlast_a_build_that_never_turns_ready() {
    let (rig, orchestrator) = fleet_of(100, 90).await;
    let before = rig.server_names().await;

    roll(&rig, HANGING_BUILD).await;

    rig.settles(&[("1", Ready, 10), ("1", Allocated, 90), (HANGING_BUILD, Scheduled, 10)]).await;
    assert_eq!(condition(&rig.fleet().await, "Progressing").0, "AwaitingFirstReady");
    assert!(orchestrator.take(10, json!({})).await.iter().all(|name| before.contains(name)));
}

#[tokio::test]
async fn an_old_set_with_matches_loses_its_last_ready_server_and_reaches_zero() {
    let (rig, orchestrator) = fleet_of(10, 3).await;

    roll(&rig, "2").await;
    take_of(&orchestrator, 4, "2").await;

    rig.settles(&[("1", Allocated, 3), ("2", Allocated, 4), ("2", Ready, 3)]).await;
    assert_eq!(set_sizes(&rig).await, [0, 7]);
}

#[tokio::test]
async fn after_two_rolls_under_an_autoscaler_only_the_newest_set_has_ready_servers() {
    let (rig, orchestrator) = fleet_of(10, 5).await;
    rig.create_autoscaler(json!({"type": "Buffer", "buffer": {"bufferSize": 10, "maxReplicas": 99}})).await;

    roll(&rig, "2").await;
    rig.settles(&[("1", Allocated, 5), ("2", Ready, 10)]).await;
    take_of(&orchestrator, 1, "2").await;
    roll(&rig, "3").await;

    rig.settles(&[("1", Allocated, 5), ("2", Allocated, 1), ("3", Ready, 10)]).await;
}

#[tokio::test]
async fn scaling_below_the_matches_of_two_builds_and_back_gives_the_right_count() {
    let (rig, orchestrator) = fleet_of(10, 1).await;
    roll(&rig, "2").await;
    take_of(&orchestrator, 3, "2").await;

    scale(&rig, 2).await;
    rig.settles(&[("1", Allocated, 1), ("2", Allocated, 3)]).await;
    scale(&rig, 10).await;

    rig.settles(&[("1", Allocated, 1), ("2", Allocated, 3), ("2", Ready, 6)]).await;
}

#[tokio::test]
async fn the_younger_of_two_sets_with_one_template_drains() {
    let (rig, _orchestrator) = fleet_of(2, 0).await;
    let original = rig.list::<GameServerSet>().await.remove(0);
    let metadata = json!({"name": "twin", "ownerReferences": original.owner_references()});
    let twin = serde_json::from_value(json!({"metadata": metadata, "spec": original.spec})).unwrap();

    rig.api::<GameServerSet>().create(&Default::default(), &twin).await.unwrap();

    until("one set is left", async || set_sizes(&rig).await == [2]).await;
    assert_eq!(rig.list::<GameServerSet>().await[0].uid(), original.uid());
    rig.settles(&[("1", Ready, 2)]).await;
}

#[tokio::test]
async fn a_paused_fleet_scales_its_old_build_and_rolls_when_it_resumes() {
    let (rig, _orchestrator) = fleet_of(2, 0).await;
    pause(&rig, true).await;

    roll(&rig, "2").await;
    scale(&rig, 3).await;
    rig.settles(&[("1", Ready, 3)]).await;
    assert_eq!(condition(&rig.fleet().await, "Progressing").0, "Paused");

    pause(&rig, false).await;
    rig.settles(&[("2", Ready, 3)]).await;
}

#[tokio::test]
async fn a_paused_rollout_stays_on_its_old_build_through_a_scale_to_zero() {
    let (rig, _orchestrator) = fleet_of(4, 0).await;
    roll(&rig, HANGING_BUILD).await;
    let servers = rig.settles(&[("1", Ready, 4), (HANGING_BUILD, Scheduled, 1)]).await;
    pause(&rig, true).await;
    until("the rollout is paused", async || condition(&rig.fleet().await, "Progressing").0 == "Paused").await;
    let trial = servers.iter().find(|server| server.state() == Scheduled).unwrap().name_any();
    rig.patch::<GameServer>(&trial, json!({"status": {"state": "RequestReady"}})).await;
    rig.settles(&[("1", Ready, 4), (HANGING_BUILD, Ready, 1)]).await;

    scale(&rig, 0).await;
    rig.settles(&[]).await;
    scale(&rig, 3).await;

    rig.settles(&[("1", Ready, 3)]).await;
}

fn creates<K: Resource<DynamicType = ()>>(request: &http::Request<kube::client::Body>) -> bool {
    request.method() == http::Method::POST && request.uri().path().ends_with(&*K::plural(&()))
}

#[tokio::test(flavor = "multi_thread")]
async fn delayed_watches_make_no_surplus_of_five_hundred_servers() {
    let rig = Rig::new().await;
    // Nothing binds these Pods, and a set makes only so many ahead of the scheduler for each node.
    for number in 3..=10 {
        let node = serde_json::from_value(json!({"metadata": {"name": format!("n{number}")}})).unwrap();
        rig.nodes().create(&Default::default(), &node).await.unwrap();
    }
    let made = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let counted = made.clone();
    let _orchestrator = rig.orchestrator_behind(move |direct, request| {
        let (counted, creates_server) = (counted.clone(), creates::<GameServer>(&request));
        counted[1].fetch_add(creates::<Pod>(&request).into(), SeqCst);
        let is_watch = is_watch(&request);
        let late = move |chunks: Vec<kube::Result<_>>| async move {
            tokio::time::sleep(Duration::from_millis(if is_watch { 200 } else { 0 })).await;
            futures::stream::iter(chunks).map(|chunk| chunk.map(Frame::data))
        };
        async move {
            let reply = direct.send(request).await?;
            // A random name may be taken.
            counted[0].fetch_add((creates_server && reply.status().is_success()).into(), SeqCst);
            Ok(reply
                .map(|body| StreamBody::new(body.into_data_stream().ready_chunks(999).then(late).flatten().boxed())))
        }
    });
    rig.create_fleet(0).await;

    scale(&rig, 500).await;

    rig.settles(&[("1", Creating, 500)]).await;
    assert_eq!(made.each_ref().map(|count| count.load(SeqCst)), [500, 500]);
}

#[tokio::test]
async fn a_fleet_whose_servers_cannot_be_made_for_a_while_says_so_and_recovers_untouched() {
    let rig = Rig::with_cast().await;
    let is_broken = Arc::new(AtomicBool::new(true));
    let broken = is_broken.clone();
    let _orchestrator = rig.orchestrator_behind(move |direct, request| {
        let fails = creates::<GameServer>(&request) && broken.load(SeqCst);
        async move { if fails { Err("the webhook is down".into()) } else { Ok(direct.send(request).await?) } }
    });
    rig.create_fleet(5).await;
    until("the Fleet is degraded", async || {
        condition(&rig.fleet().await, "Degraded").1.contains("the webhook is down")
    })
    .await;

    is_broken.store(false, SeqCst);

    rig.settles(&[("1", Ready, 5)]).await;
    until("the Fleet recovers", async || condition(&rig.fleet().await, "Degraded").0 == "AsExpected").await;
}

#[tokio::test]
async fn a_new_leader_that_has_never_heard_of_a_match_does_not_delete_its_set() {
    let rig = Rig::with_cast().await;
    let replica = |client, name: &str| {
        let replica = Orchestrator::replica(name, client, settings());
        (replica.leadership.clone(), replica)
    };
    let (leadership, old) = replica(rig.0.client(), "old");
    until("it leads", async || leadership.is_leader()).await;
    let (lagging, faults) = rig.0.faulty_client();
    faults.watches::<GameServer>().hold();
    let (_, new) = replica(lagging, "new");
    new.dry_run().await;
    rig.create_fleet(1).await;
    let playing = old.take(1, json!({})).await.remove(0);
    scale(&rig, 0).await;
    roll(&rig, "2").await;
    until("both sets are empty", async || set_sizes(&rig).await == [0, 0]).await;

    old.stop().await;

    // It lists the servers to fill its cache, to learn the request ids, and then before each deletion.
    let lists = faults.requests::<GameServer>(Verb::List);
    until("it has listed the servers", async || lists.count() >= 4 || set_sizes(&rig).await.len() < 2).await;
    assert_eq!(set_sizes(&rig).await, [0, 0]);
    faults.watches::<GameServer>().release();
    assert_eq!(rig.settles(&[("1", Allocated, 1)]).await[0].name_any(), playing);
}
