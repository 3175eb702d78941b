use std::time::{Duration, Instant};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerAllocation, GameServerState, allocation::AllocationState};
use regatta_apiserver::wait::{eventually, until};
use serde_json::json;
use tokio::net::TcpStream;

use super::{SYSTEM, config, control_script, healthy_pair, load, run, upgrade, world, world_in};
use crate::world::{assert_answers, tell};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn deleting_either_replica_fails_no_request() {
    let ((_scratch, world), system) = (world().await, world_in(SYSTEM).await);
    healthy_pair().await;

    let report = load::during(&world, async {
        // The standby, and then the leader.
        for position in [1, 0] {
            let name = healthy_pair().await[position].name_any();
            system.api::<Pod>().delete(&name, &Default::default()).await.unwrap();
            system.gone::<Pod>(&name).await;
        }
        healthy_pair().await;
    });

    assert_eq!(report.await.failures, [""; 0]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_helm_upgrade_fails_no_request() {
    let (_scratch, world) = world().await;
    let before = healthy_pair().await.map(|pod| pod.name_any());

    let report = load::during(&world, async {
        upgrade(&format!("agones.controller.annotations.test={}", world.namespace)).await;
        assert!(healthy_pair().await.iter().all(|pod| !before.contains(&pod.name_any())));
    });

    assert_eq!(report.await.failures, [""; 0]);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn after_the_leader_is_killed_allocating_and_reconciling_go_on() {
    let Some(cluster) = control_script() else { return };
    let (_scratch, world) = world().await;
    let [leader, _] = healthy_pair().await;
    world.dev_server("witness", json!({"witness": ""})).await;

    let report = load::during(&world, async {
        let killed_at = Instant::now();
        run(&cluster, &["signal", &leader.name_any(), "KILL"]).await;
        world.patch::<GameServer>("witness", json!({"status": {"state": "RequestReady"}})).await;
        world.reaches("witness", GameServerState::Ready).await;
        eprintln!("reconciling went on after {:.2?}", killed_at.elapsed());
        assert!(killed_at.elapsed() < Duration::from_secs(20));
        healthy_pair().await;
    });

    let report = report.await;
    assert!(report.longest_gap < Duration::from_secs(2), "{report:?}");
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_game_rides_out_an_api_outage_and_loses_no_write() {
    let Some(cluster) = control_script() else { return };
    let (_scratch, world) = world().await;
    let server = world.ready_server("solo", world.demo_spec(json!({"counters": {"seats": {"capacity": 2}}}))).await;
    let spare = world.ready_server("spare", world.demo_spec(json!({}))).await;
    tell(&server, "ALLOCATE").await;
    let api = config().await.cluster_url.authority().unwrap().to_string();

    run(&cluster, &["stop-api"]).await;
    assert!(TcpStream::connect(api).await.is_err(), "the API server still holds its port");
    assert!(tell(&server, "COUNT seats 1; COUNT seats 1").await.contains("heard"));
    assert!(tell(&server, "COUNT seats 1").await.contains("out of range"));
    assert!(tell(&spare, "ALLOCATE").await.contains("the API server does not answer"));
    assert_answers(&server).await;
    let with_room = json!({"gameServerState": "Allocated", "counters": {"seats": {"minAvailable": 1}}});
    let join = GameServerAllocation::new("", serde_json::from_value(json!({"selectors": [with_room]})).unwrap());
    let first_answer =
        eventually("a join is answered", async || world.api().create(&Default::default(), &join).await.ok());
    let (_, first_answer) = tokio::join!(run(&cluster, &["start-api"]), first_answer);

    assert_eq!(first_answer.status.unwrap().state, AllocationState::UnAllocated);
    assert_eq!(world.get::<GameServer>("solo").await.status.unwrap().counters["seats"].count, 2);
    assert_eq!(world.get::<GameServer>("spare").await.state(), GameServerState::Ready);
    healthy_pair().await;
    tell(&server, "EXIT").await;
    world.gone::<GameServer>("solo").await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_leader_that_loses_its_lease_leaves_without_failing_a_request() {
    let ((_scratch, world), system) = (world().await, world_in(SYSTEM).await);
    let [leader, _] = healthy_pair().await;
    let restarts = |pod: &Pod| json!(pod.status)["containerStatuses"][0]["restartCount"].take();

    let report = load::during(&world, async {
        system.patch::<Lease>("agones-controller-lock", json!({"spec": {"holderIdentity": "usurper"}})).await;
        until("it has restarted", async || restarts(&system.get(&leader.name_any()).await) != restarts(&leader)).await;
        healthy_pair().await;
    });

    assert_eq!(report.await.failures, [""; 0]);
}
