use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{api::Patch, client::Body};
use parking_lot::Mutex;
use regatta_api::{GameServer, GameServerState, keys};
use regatta_apiserver::{Verb, wait::until};
use regatta_orchestrator::Settings;
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::{
    allocation::rig_with,
    rig::{LEASE, Orchestrator, is_watch, request},
};

fn with_id(id: &str) -> Value {
    json!({"metadata": {"annotations": {keys::REQUEST_ID: id}}})
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_still_gives_the_caller_its_server() {
    let rig = rig_with(1).await;
    let orchestrator = rig.orchestrator_behind(|direct, request| async move {
        let is_write = request.method() == http::Method::PATCH;
        let reply = direct.send(request).await?;
        if is_write { Err("the connection broke".into()) } else { Ok(reply) }
    });

    assert_eq!(orchestrator.allocate(json!({})).await.game_server_name, "n1-0");
    assert_eq!(orchestrator.allocate(json!({})).await.game_server_name, "n2-0");
}

#[tokio::test]
async fn a_write_that_was_given_up_cannot_land_later() {
    let rig = rig_with(1).await;
    let (is_first, stuck) = (AtomicBool::new(true), Arc::new(Mutex::new(None)));
    let held = stuck.clone();
    let orchestrator = rig.orchestrator_behind(move |direct, request| {
        let (held, gets_stuck) =
            (held.clone(), request.method() == http::Method::PATCH && is_first.swap(false, SeqCst));
        async move {
            if gets_stuck {
                *held.lock() = Some(request);
                return Err("the connection broke".into());
            }
            Ok(direct.send(request).await?)
        }
    });

    assert_eq!(orchestrator.allocate(json!({})).await.game_server_name, "n1-0");

    let late = stuck.lock().take().unwrap();
    assert_eq!(rig.0.client().send(late).await.unwrap().status(), 409);
}

#[tokio::test]
async fn a_new_leader_whose_cache_lags_answers_an_id_with_the_server_that_the_old_one_gave() {
    let rig = rig_with(2).await;
    rig.patch::<GameServer>("n1-0", json!({"status": {"state": "Reserved"}})).await;
    let replica = |client, name: &str| {
        let replica = Orchestrator::replica(name, client, Settings::default());
        (replica.leadership.clone(), replica)
    };
    let (old_leadership, old) = replica(rig.0.client(), "old");
    until("the old replica leads", async || old_leadership.is_leader()).await;
    let (lagging, faults) = rig.0.faulty_client();
    faults.watches::<GameServer>().hold();
    let (new_leadership, new) = replica(lagging, "new");
    let refusal = new.allocator.allocate(request(with_id("x")).into()).await.unwrap_err();
    assert_eq!(refusal.code, 503);

    // The new leader will still see `n1-0` as Reserved, and would pick another without a conflict.
    rig.patch::<GameServer>("n1-0", json!({"status": {"state": "Ready", "counters": {"first": {}}}})).await;
    let mut spec = with_id("x");
    spec["priorities"] = json!([{"type": "Counter", "key": "first"}]);
    let mut dry_run = request(spec.clone());
    dry_run.dry_run = true;
    let pick = async || old.allocator.allocate(dry_run.clone().into()).await.unwrap().status;
    until("n1-0 is picked", async || pick().await.game_server_name == "n1-0").await;
    assert_eq!(old.allocate(spec.clone()).await.game_server_name, "n1-0");
    old.stop().await;
    until("the new replica leads", async || new_leadership.is_leader()).await;

    let (retry, ()) = tokio::join!(biased; new.allocate(spec), async {
        rig.list::<GameServer>().await;
        faults.watches::<GameServer>().release();
    });
    assert_eq!(retry.game_server_name, "n1-0");
    let allocated = rig.list::<GameServer>().await.into_iter().filter(|server| server.state().is_in_use());
    assert_eq!(allocated.count(), 1);
}

#[tokio::test]
async fn a_leader_whose_write_lands_after_it_was_deposed_tells_nobody_of_that_server() {
    let rig = rig_with(1).await;
    let (direct, turnstile) = (rig.0.client(), Arc::new(Barrier::new(2)));
    let held = turnstile.clone();
    let slow = tower::service_fn(move |request: http::Request<Body>| {
        let (direct, held) = (direct.clone(), held.clone());
        async move {
            if request.method() == http::Method::PATCH {
                held.wait().await;
                held.wait().await;
            }
            direct.send(request).await
        }
    });
    let old = Orchestrator::replica("old", kube::Client::new(slow, "default"), Settings::default());
    let leadership = &old.leadership;
    until("it leads", async || leadership.is_leader()).await;

    let (answer, ()) = tokio::join!(old.allocator.allocate(request(with_id("x")).into()), async {
        turnstile.wait().await;
        rig.patch::<Lease>(LEASE, json!({"spec": {"holderIdentity": "new"}})).await;
        until("it no longer leads", async || !leadership.is_leader()).await;
        turnstile.wait().await;
    });

    assert_eq!(answer.unwrap_err().code, 500);
    rig.reaches("n1-0", GameServerState::Allocated).await;
    assert_eq!(rig.orchestrator().allocate(with_id("x")).await.game_server_name, "n1-0");
}

#[tokio::test]
async fn a_server_that_has_turned_ready_again_no_longer_answers_for_an_id() {
    let rig = rig_with(1).await;
    let orchestrator = rig.orchestrator();
    let name = orchestrator.allocate(with_id("x")).await.game_server_name;
    let turn = async |state| {
        let patch = Patch::Merge(json!({"status": {"state": state}}));
        rig.api::<GameServer>().patch(&name, &Default::default(), &patch).await.unwrap()
    };

    turn(GameServerState::RequestReady).await;
    rig.reaches(&name, GameServerState::Ready).await;
    turn(GameServerState::Allocated).await;

    until("n2-0 is allocated", async || orchestrator.allocate(with_id("x")).await.game_server_name == "n2-0").await;
}

#[tokio::test]
async fn after_a_conflict_the_allocator_lets_a_sidecar_that_asked_for_its_turn_write_first() {
    let rig = rig_with(1).await;
    let (client, faults) = rig.0.faulty_client();
    faults.watches::<GameServer>().hold();
    let orchestrator = Orchestrator::start(client, Settings::default());
    orchestrator.dry_run().await;
    let turn = |value| json!({"metadata": {"annotations": {keys::SDK_TURN: value}}});
    rig.patch::<GameServer>("n1-0", turn(Some("1"))).await;

    let allocating = tokio::spawn(async move { orchestrator.allocate(json!({})).await });

    // One read follows any conflict. A second shows that the allocator is waiting.
    until("it has read twice", async || {
        faults.requests::<GameServer>(Verb::Get).count() >= 2 || allocating.is_finished()
    })
    .await;
    assert!(faults.requests::<GameServer>(Verb::Get).count() >= 2);
    assert_eq!(allocating.await.unwrap().game_server_name, "n1-0");
}

#[tokio::test]
async fn after_a_restore_of_the_api_a_server_is_what_the_new_list_says() {
    let rig = rig_with(1).await;
    let backup = rig.api::<GameServer>().list(&Default::default()).await.unwrap();
    let (client, faults) = rig.0.faulty_client();
    let is_restored = Arc::new(AtomicBool::new(false));
    let lists_backup = is_restored.clone();
    let orchestrator = rig.orchestrator_behind(move |_, request| {
        let is_list = request.uri().path().ends_with("gameservers") && !is_watch(&request);
        let backup = (is_list && lists_backup.load(SeqCst)).then(|| json!(backup).to_string().into_bytes());
        let client = client.clone();
        async move {
            match backup {
                Some(list) => Ok(http::Response::new(list.into())),
                None => Ok(client.send(request).await?),
            }
        }
    });
    // The cache stays at the backup's versions, so the new list is no change to it.
    faults.watches::<GameServer>().hold();
    orchestrator.take(2, json!({})).await;

    is_restored.store(true, SeqCst);
    faults.watches::<GameServer>().expire();

    let pick = async || orchestrator.dry_run().await;
    until("n1-0 is picked", async || pick().await.game_server_name == "n1-0").await;
}
