use GameServerState::{Allocated, Unhealthy};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch},
};
use regatta_api::{GameServer, GameServerAllocation, GameServerState, allocation::AllocationState};
use regatta_apiserver::wait::until;
use serde_json::json;

use super::{SYSTEM, healthy_pair, replicas, run, world};
use crate::world::assert_answers;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn pods_that_went_or_failed_while_no_replica_ran_make_their_servers_unhealthy() {
    let (_scratch, world) = world().await;
    healthy_pair().await;
    let member = world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await[0].name_any();
    for name in ["deleted", "evicted", "rejected"] {
        world.ready_server(name, world.demo_spec(json!({}))).await;
    }
    run("kubectl", &["-n", SYSTEM, "scale", "deployment/regatta", "--replicas=0"]).await;
    until("the replicas are gone", async || replicas().await.is_empty()).await;

    for name in [member.as_str(), "deleted"] {
        world.api::<Pod>().delete(name, &DeleteParams::default()).await.unwrap();
        world.gone::<Pod>(name).await;
    }
    for (name, reason) in [("evicted", "Evicted"), ("rejected", "OutOfpods")] {
        let failed = Patch::Merge(json!({"status": {"phase": "Failed", "reason": reason}}));
        world.api::<Pod>().patch_status(name, &Default::default(), &failed).await.unwrap();
    }
    run("kubectl", &["-n", SYSTEM, "scale", "deployment/regatta", "--replicas=2"]).await;

    world.gone::<GameServer>(&member).await;
    world.settles("arena", 1, 0).await;
    for name in ["deleted", "evicted", "rejected"] {
        assert!(!world.reaches(name, Unhealthy).await.is_leaving());
    }
    healthy_pair().await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_match_outlives_a_short_loss_of_the_nodes_address() {
    let (_scratch, world) = world().await;
    healthy_pair().await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let server = world.allocate("arena").await;
    let is_offered = async || {
        let again = json!({"spec": {"selectors": [{"gameServerState": "Allocated"}]}});
        let answer = world.post::<GameServerAllocation>("dryRun=All", again).await;
        answer.is_ok_and(|answer| answer.status.unwrap().state == AllocationState::Allocated)
    };

    // The allocator passes the server over for as long as Regatta sees the loss. The kubelet mends it.
    let nodes = Api::<Node>::all(world.client.clone());
    let lost = Patch::Merge(json!({"status": {"addresses": []}}));
    until("the loss is seen", async || {
        nodes.patch_status(server.node_name().unwrap(), &Default::default(), &lost).await.unwrap();
        !is_offered().await
    })
    .await;
    until("the address is back", is_offered).await;

    assert_eq!(world.get::<GameServer>(&server.name_any()).await.state(), Allocated);
    assert_answers(&server).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_namespace_with_games_finishes_terminating() {
    let (scratch, world) = world().await;
    healthy_pair().await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;

    drop(scratch);

    let namespaces = Api::<Namespace>::all(world.client.clone());
    until("the namespace is gone", async || namespaces.get_opt(&world.namespace).await.unwrap().is_none()).await;
}
