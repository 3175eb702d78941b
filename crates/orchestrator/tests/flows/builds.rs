//! Builds that start well, with the test as the game that crashes.

use GameServerState::{Allocated, Ready};
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use regatta_apiserver::wait::{eventually, until};
use regatta_orchestrator::Settings;
use serde_json::{Value, json};

use crate::{
    rig::{FLEET, Orchestrator, Rig, condition},
    rollouts::{fleet_of, roll, scale},
};

async fn annotate(rig: &Rig, key: &str, value: Value) {
    rig.patch::<Fleet>(FLEET, json!({"metadata": {"annotations": {key: value}}})).await;
}

async fn reaches_stage(rig: &Rig, stage: &str) {
    until(stage, async || condition(&rig.fleet().await, "Progressing").0 == stage).await;
}

/// Plays a match that ends in `state`, and gives its build.
async fn play(rig: &Rig, orchestrator: &Orchestrator, spec: Value, state: GameServerState) -> String {
    let name = orchestrator.take(1, spec).await.remove(0);
    rig.patch::<GameServer>(&name, json!({"status": {"state": state}})).await.labels()["build"].clone()
}

/// A Fleet of 4 whose build 2 has replaced build 1, and has then lost three matches.
async fn fallen_back() -> (Rig, Orchestrator) {
    let (rig, orchestrator) = fleet_of(4, 0).await;
    roll(&rig, "2").await;
    rig.settles(&[("2", Ready, 4)]).await;
    until("the old set is gone", async || rig.list::<GameServerSet>().await.len() == 1).await;
    for _ in 0..3 {
        play(&rig, &orchestrator, json!({}), GameServerState::Unhealthy).await;
    }
    rig.settles(&[("1", Ready, 4), ("2", Ready, 1)]).await;
    (rig, orchestrator)
}

#[tokio::test]
async fn a_fallback_outlasts_a_restart_and_ends_with_an_undo_that_replaces_no_server() {
    let (rig, orchestrator) = fallen_back().await;
    let fleet = rig.fleet().await;
    assert_eq!(json!(fleet.spec.template)["metadata"]["labels"]["build"], "2");
    assert_eq!(condition(&fleet, "Degraded").0, "LosingMatches");

    orchestrator.stop().await;
    rig.orchestrator().take(3, json!({})).await;
    let before = rig.settles(&[("1", Allocated, 3), ("1", Ready, 1), ("2", Ready, 1)]).await;
    let _orchestrator = rig.orchestrator();
    annotate(&rig, keys::UNDO, "previous".into()).await;

    let after = rig.settles(&[("1", Allocated, 3), ("1", Ready, 1)]).await;
    assert!(after.iter().all(|server| before.iter().any(|earlier| earlier.uid() == server.uid())));
    reaches_stage(&rig, "Complete").await;
    assert_eq!(rig.fleet().await.status.unwrap().undo_revision, None);
}

/// Gives the Fleet once its status is of the new template.
async fn rolled(rig: &Rig, build: &str) -> Fleet {
    roll(rig, build).await;
    let is_observed = |fleet: &Fleet| fleet.status.as_ref().unwrap().observed_generation == fleet.metadata.generation;
    eventually("the template is observed", async || Some(rig.fleet().await).filter(is_observed)).await
}

#[tokio::test]
async fn a_fallback_outlasts_a_template_that_is_taken_back_during_a_pause() {
    let (rig, orchestrator) = fallen_back().await;
    annotate(&rig, keys::PAUSED, "true".into()).await;

    let status = rolled(&rig, "1").await.status.unwrap();

    assert_eq!((status.fallback.map(|it| it.failed_revision), status.serving_revision), (Some(2), Some(1)));
    assert_eq!(play(&rig, &orchestrator, json!({}), GameServerState::Shutdown).await, "1");
    annotate(&rig, keys::PAUSED, Value::Null).await;
    rig.settles(&[("1", Ready, 4)]).await;
}

#[tokio::test]
async fn the_serving_build_keeps_the_number_of_its_set_through_edits_during_a_pause() {
    let (rig, _orchestrator) = fleet_of(4, 1).await;
    annotate(&rig, keys::PAUSED, "true".into()).await;

    for build in ["2", "1"] {
        rolled(&rig, build).await;
    }
    let status = rolled(&rig, "3").await.status.unwrap();

    // Otherwise the set would not be known for the stable one, and would be emptied if the next build failed.
    let [set] = &rig.list::<GameServerSet>().await[..] else { panic!("a pause makes no set") };
    assert_eq!(set.annotations()[keys::REVISION], status.undo_revision.unwrap().to_string());
}

#[tokio::test]
async fn the_warm_pool_follows_requests_that_only_the_failed_build_matches() {
    let (rig, orchestrator) = fallen_back().await;

    for _ in 0..13 {
        play(&rig, &orchestrator, json!({"selectors": [{"matchLabels": {"build": "2"}}]}), GameServerState::Shutdown)
            .await;
    }

    rig.settles(&[("2", Ready, 4), ("1", Ready, 1)]).await;
}

#[tokio::test]
async fn a_fleet_goes_forward_when_the_older_build_crashes_too() {
    let (rig, orchestrator) = fallen_back().await;

    for _ in 0..3 {
        assert_eq!(play(&rig, &orchestrator, json!({}), GameServerState::Unhealthy).await, "1");
    }

    rig.settles(&[("2", Ready, 4)]).await;
    let has_event = async || rig.list::<Event>().await.iter().any(|it| it.reason.as_deref() == Some("WentForward"));
    until("the Event is stored", has_event).await;
}

#[tokio::test]
async fn until_a_build_is_trusted_the_old_one_keeps_its_servers_and_gets_the_matches() {
    let (rig, first) = fleet_of(4, 0).await;
    first.stop().await;
    let patient = Settings { min_ready: std::time::Duration::MAX, ..Settings::default() };
    let orchestrator = Orchestrator::start(rig.0.client(), patient);

    roll(&rig, "2").await;
    reaches_stage(&rig, "AwaitingTrust").await;
    rig.settles(&[("1", Ready, 4), ("2", Ready, 1)]).await;
    // Each replacement turns Ready after the new build's server did.
    for _ in 0..8 {
        assert_eq!(play(&rig, &orchestrator, json!({}), GameServerState::Shutdown).await, "1");
        rig.settles(&[("1", Ready, 4), ("2", Ready, 1)]).await;
    }

    orchestrator.take(1, json!({"selectors": [{"matchLabels": {"build": "2"}}]})).await;
    rig.settles(&[("2", Allocated, 1), ("2", Ready, 3)]).await;
}

/// `REGATTA_MATCHES=1000` plays more.
#[tokio::test(flavor = "multi_thread")]
async fn a_canary_gets_its_share_of_the_matches_until_it_is_promoted() {
    let matches: usize = std::env::var("REGATTA_MATCHES").map_or(60, |count| count.parse().unwrap());
    let (rig, orchestrator) = fleet_of(10, 0).await;
    annotate(&rig, keys::CANARY, "10".into()).await;
    roll(&rig, "2").await;
    reaches_stage(&rig, "Canary").await;
    scale(&rig, 0).await;
    rig.settles(&[]).await;
    scale(&rig, 20).await;
    rig.settles(&[("1", Ready, 18), ("2", Ready, 7)]).await;

    let mut on_canary = 0;
    for _ in 0..matches {
        on_canary += usize::from(play(&rig, &orchestrator, json!({}), GameServerState::Shutdown).await == "2");
    }

    println!("{on_canary} of {matches} matches went to the canary");
    // Matches end faster than servers start, and a canary may lead by a few when the stable build is short.
    assert!(on_canary.abs_diff(matches / 10) <= (matches / 50).max(3));
    let played = async || rig.fleet().await.status.unwrap().builds.iter().map(|build| build.total.played).sum::<i64>();
    until("each match is counted", async || played().await == matches as i64).await;
    annotate(&rig, keys::CANARY, Value::Null).await;
    rig.settles(&[("2", Ready, 20)]).await;
}
