//! `cargo xtask e2e --upgrade` installs the last release for this.

use std::{collections::BTreeSet, time::Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerSet};
use serde_json::json;

use super::{
    CHART, Machine, SYSTEM, healthy_pair, run,
    traffic::{FLEET, SERVERS, Traffic},
    world,
};
use crate::world::{Namespaced, World, assert_answers, tell};

const OLD_TAG: &str = ":last-release";

async fn uids<K: Namespaced>(world: &World) -> BTreeSet<Option<String>> {
    world.list::<K>().await.iter().map(ResourceExt::uid).collect()
}

fn is_old(pod: &Pod) -> bool {
    json!(pod.spec).to_string().contains(&format!("{OLD_TAG}\""))
}

#[tokio::test]
#[ignore = "needs a cluster with the last release"]
async fn an_upgrade_of_the_chart_ends_no_match_and_rolls_no_fleet() {
    let (_scratch, world) = world().await;
    assert!(healthy_pair().await.iter().all(is_old));
    let traffic = Traffic::toward(&world, &Machine::all().await[0]).await;
    // The other Fleet is Distributed, and has a template that is far from the defaults.
    world.ready_fleet("plain", 2, world.demo_spec(json!({}))).await;
    let objects =
        async || [uids::<GameServerSet>(&world).await, uids::<GameServer>(&world).await, uids::<Pod>(&world).await];
    let before = objects().await;

    let began = Instant::now();
    traffic
        .during(async {
            // As the manual says, but for the tag that the test had to pin.
            let flags = ["--reset-then-reuse-values", "--set=agones.image.tag=", "--wait"];
            run("helm", &[&["upgrade", "regatta", CHART, "-n", SYSTEM], &flags[..]].concat()).await;
            assert!(!healthy_pair().await.iter().any(is_old));
            // A Fleet that was to roll would do so before it grew.
            world.patch::<Fleet>("plain", json!({"spec": {"replicas": 3}})).await;
            world.settles("plain", 3, 0).await;
            traffic.await_requests(25, Instant::now()).await;
        })
        .await;

    traffic.assert_nothing_failed(began);
    traffic.assert_matches_go_on().await;
    let after = objects().await;
    assert!(before.iter().zip(&after).all(|(before, after)| before.is_subset(after)), "something was replaced");
    assert_eq!([0, 1, 2].map(|kind| after[kind].len() - before[kind].len()), [0, 1, 1]);
    assert_eq!(world.list::<Pod>().await.iter().filter(|pod| is_old(pod)).count(), SERVERS + 2);

    tell(&traffic.matches[0], "EXIT").await;
    world.gone::<GameServer>(&traffic.matches[0].name_any()).await;
    for server in world.settles(FLEET, SERVERS - 2, 2).await {
        assert_answers(&server).await;
    }
}
