//! Nodes that leave, die or are emptied. `cargo xtask e2e --thorough` runs those tests that CI has no time for.

mod cut_off;
mod drain;
mod placement;
mod taints;

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_apiserver::wait::until;

use super::{
    Machine, SYSTEM, healthy_pair,
    traffic::{SERVERS, Traffic},
    world_in,
};
use crate::world::World;

fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().unwrap().node_name.as_deref().unwrap()
}

/// The nodes of the leader, of the standby and of neither.
async fn machines() -> [Machine; 3] {
    let mut machines = Machine::all().await;
    for machine in &machines {
        machine.recovers().await;
    }
    let mut pair = healthy_pair().await;
    // They only prefer to be apart.
    if node_of(&pair[0]) == node_of(&pair[1]) {
        eprintln!("both replicas were on {}", node_of(&pair[0]));
        world_in(SYSTEM).await.api::<Pod>().delete(&pair[1].name_any(), &Default::default()).await.unwrap();
        pair = healthy_pair().await;
    }
    machines.sort_by_key(|machine| pair.each_ref().map(|replica| node_of(replica) != machine.name));
    machines.try_into().ok().expect("the cluster has three nodes")
}

/// Waits until the game of each long match on the busiest node has printed what its SDK watch says of that node.
async fn games_hear(world: &World, traffic: &Traffic<'_>, news: &str) {
    for server in &traffic.matches[..2] {
        let (name, line) = (server.name_any(), format!("node leaving: {news}\n"));
        until(&format!("{name} has heard {news}"), async || world.logs(&name, "game").await.contains(&line)).await;
    }
}

/// Follows the busiest node from the moment `since`, when `key` marked it as leaving, until only its matches are left.
async fn assert_leaves_gracefully(world: &World, traffic: &Traffic<'_>, key: &str, since: Instant) {
    games_hear(world, traffic, key).await;
    let heard_after = since.elapsed();
    until("its unused servers have moved", async || {
        let (here, elsewhere) = traffic.serving().await;
        assert!(here.len() + elsewhere.len() >= SERVERS, "a server went before its replacement was Ready");
        here.len() == 2
    })
    .await;
    let moved_after = since.elapsed();
    traffic.await_requests(10, Instant::now()).await;

    let last_landing = traffic.landings().pop().unwrap().saturating_duration_since(since);
    eprintln!(
        "{key}: the last new match there came after {last_landing:.2?}, its games had heard after {heard_after:.2?}, \
         and its unused servers had moved after {moved_after:.2?}"
    );
    assert!(last_landing <= Duration::from_secs(1));
    assert!(!world.logs(&traffic.matches[2].name_any(), "game").await.contains("node leaving"));
    traffic.assert_matches_go_on().await;
}
