use std::time::Duration;

use GameServerState::{Ready, Shutdown};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{DemandRecord, Fleet, GameServer, GameServerState, keys};
use regatta_apiserver::{Verb, wait::until};
use regatta_orchestrator::Settings;
use serde_json::json;

use crate::rig::{FLEET, Orchestrator, Rig, settings};

fn writing_every(interval: Duration, client: kube::Client) -> Orchestrator {
    Orchestrator::start(client, Settings { demand_write_interval: interval, ..settings() })
}

/// The requests, and the matches that started and ended. A test may run across the turn of an hour.
async fn totals(rig: &Rig) -> [i64; 3] {
    let specs = rig.list::<DemandRecord>().await.into_iter().map(|record| record.spec);
    specs.fold([0; 3], |[requests, started, ended], spec| {
        let more = i64::from(spec.requests.iter().sum::<i32>());
        [requests + more, started + spec.matches.started, ended + spec.matches.ended]
    })
}

/// Asks a Fleet that has no server.
async fn ask(orchestrator: &Orchestrator, ids: &[&str]) {
    orchestrator.dry_run().await;
    for id in ids {
        let status = orchestrator.allocate(json!({"metadata": {"annotations": {keys::REQUEST_ID: id}}})).await;
        assert_eq!(status.game_server_name, "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_match_is_recorded_with_the_load_time_and_its_record_goes_with_the_fleet() {
    let rig = Rig::with_cast().await;
    let _orchestrator = writing_every(Duration::from_millis(100), rig.0.client());
    rig.create_fleet(1).await;
    let name = rig.settles(&[("1", Ready, 1)]).await[0].name_any();

    rig.patch::<GameServer>(&name, json!({"status": {"state": "Allocated"}})).await;
    until("its start is recorded", async || totals(&rig).await == [1, 1, 0]).await;
    rig.patch::<GameServer>(&name, json!({"status": {"state": Shutdown}})).await;
    until("its end is recorded", async || totals(&rig).await == [1, 1, 1]).await;

    let record = rig.list::<DemandRecord>().await.remove(0);
    assert!(record.spec.load_millis.is_some() && record.labels()[keys::FLEET] == FLEET, "{record:?}");
    rig.api::<Fleet>().delete(FLEET, &Default::default()).await.unwrap();
    until("the record is gone", async || rig.list::<DemandRecord>().await.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_writes_as_it_stops_and_the_next_adds_to_that() {
    let rig = Rig::new().await;
    rig.create_fleet(0).await;
    for (ids, total) in [(&[][..], 0), (&["a", "b", "a"], 2), (&["c"], 3)] {
        let orchestrator = writing_every(Duration::from_secs(86_400), rig.0.client());
        ask(&orchestrator, ids).await;
        orchestrator.stop().await;
        assert_eq!(totals(&rig).await, [total, 0, 0]);
        assert_eq!(rig.list::<DemandRecord>().await.is_empty(), total == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_and_lost_replies_neither_lose_demand_nor_double_it() {
    let rig = Rig::new().await;
    rig.create_fleet(0).await;
    let (client, faults) = rig.0.faulty_client();
    faults.requests::<DemandRecord>(Verb::List).fail(usize::MAX, 404);
    let creates = faults.requests::<DemandRecord>(Verb::Create);
    creates.fail(usize::MAX, 403);
    faults.requests::<DemandRecord>(Verb::Patch).lose_reply(1);
    let orchestrator = writing_every(Duration::from_millis(100), client);

    ask(&orchestrator, &["a"]).await;
    until("a write is refused twice", async || creates.count() >= 2).await;
    creates.heal();
    until("the first is recorded", async || totals(&rig).await == [1, 0, 0]).await;
    ask(&orchestrator, &["b"]).await;
    until("the second is recorded", async || totals(&rig).await == [2, 0, 0]).await;

    orchestrator.stop().await;
    assert_eq!(totals(&rig).await, [2, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn records_go_after_a_week() {
    let rig = Rig::new().await;
    for (name, hours) in [("future", -100), ("old", 8 * 24), ("recent", 7 * 24 - 1)] {
        let start = Timestamp::now() - SignedDuration::from_hours(hours);
        let metadata = json!({"name": name, "labels": {"regatta.dev/day": start.strftime("%F").to_string()}});
        let record = serde_json::from_value(json!({"metadata": metadata, "spec": {"start": start}})).unwrap();
        rig.api::<DemandRecord>().create(&Default::default(), &record).await.unwrap();
    }

    let _orchestrator = rig.orchestrator();

    let names = async || Vec::from_iter(rig.list::<DemandRecord>().await.iter().map(ResourceExt::name_any));
    until("only the old one is gone", async || names().await == ["future", "recent"]).await;
}
