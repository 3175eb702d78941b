use std::time::Instant;

use regatta_api::{Fleet, GameServer, GameServerState};
use regatta_apiserver::wait::{self, until};
use serde_json::json;
use tokio::time::timeout;

use super::{assert_leaves_gracefully, machines};
use crate::{
    cluster::{
        control_script, healthy_pair, protect_from_eviction, run,
        traffic::{FLEET, SERVERS, Traffic},
        world,
    },
    scenarios::play_match,
    world::{assert_answers, tell},
};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn draining_the_leaders_node_ends_no_match_and_finishes_when_its_matches_do() {
    let Some(_) = control_script() else { return };
    let ((_scratch, world), [machine, ..]) = (world().await, machines().await);
    protect_from_eviction(&world).await;
    let traffic = Traffic::toward(&world, &machine).await;
    // After an earlier test has cut its node off, a replica's status may have been stale until now.
    healthy_pair().await;

    let (mut drain, cordoned_at) = traffic
        .during(async {
            let (drain, cordoned_at) = (machine.drain().await, Instant::now());
            assert_leaves_gracefully(&world, &traffic, "node.kubernetes.io/unschedulable", cordoned_at).await;
            // The leader is evicted too.
            healthy_pair().await;
            (drain, cordoned_at)
        })
        .await;
    traffic.assert_nothing_failed(cordoned_at);
    traffic.assert_matches_go_on().await;
    assert_eq!(drain.try_wait().unwrap(), None, "the drain did not wait for the matches");

    for server in &traffic.matches[..2] {
        tell(server, "EXIT").await;
    }
    let ended_at = Instant::now();
    assert!(timeout(wait::TIMEOUT, drain.wait()).await.expect("the drain did not finish").unwrap().success());
    eprintln!("the drain finished {:.2?} after its last match", ended_at.elapsed());
    machine.uncordon().await;
    world.settles(FLEET, SERVERS - 1, 1).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn ready_servers_on_a_cordoned_node_serve_on_until_they_have_somewhere_to_go() {
    let (_scratch, world) = world().await;
    healthy_pair().await;
    let node = world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await[0].node_name().unwrap().to_owned();
    let pinned = json!({"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}});
    let template = json!({"metadata": {"labels": {"build": "pinned"}}, "spec": pinned});
    world.patch::<Fleet>("arena", json!({"spec": {"template": template}})).await;
    play_match(&world, "pinned").await;
    until("the Fleet is pinned", async || {
        world.settles("arena", 2, 0).await.iter().all(|server| json!(server.spec).to_string().contains("nodeSelector"))
    })
    .await;

    run("kubectl", &["cordon", &node]).await;
    let cause = world.condition::<Fleet>("arena", "Degraded", "Unschedulable").await;
    let ready = world.list::<GameServer>().await.into_iter().filter(|server| server.state() == GameServerState::Ready);
    let ready = ready.count();
    let server = world.allocate("arena").await;
    run("kubectl", &["uncordon", &node]).await;

    assert!(ready == 2 && cause.contains("unschedulable"), "{ready} Ready; {cause}");
    world.settles("arena", 1, 1).await;
    assert_answers(&server).await;
}
