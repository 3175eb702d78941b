//! Each autoscaler marks a node with a taint of its own, and with no cordon.

use std::time::Instant;

use super::{assert_leaves_gracefully, games_hear, machines};
use crate::cluster::{control_script, traffic::Traffic, world};

async fn assert_heeded(key: &str) {
    let Some(_) = control_script() else { return };
    let ((_scratch, world), [.., machine]) = (world().await, machines().await);
    let traffic = Traffic::toward(&world, &machine).await;

    let tainted_at = traffic.during(async {
        machine.taint(key).await;
        let tainted_at = Instant::now();
        assert_leaves_gracefully(&world, &traffic, key, tainted_at).await;

        machine.untaint(key).await;
        games_hear(&world, &traffic, "no").await;
        tainted_at
    });
    traffic.assert_nothing_failed(tainted_at.await);
    traffic.assert_matches_go_on().await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn karpenters_ends_no_match_and_sends_new_ones_elsewhere() {
    assert_heeded("karpenter.sh/disrupted").await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_cluster_autoscalers_ends_no_match_and_sends_new_ones_elsewhere() {
    assert_heeded("ToBeDeletedByClusterAutoscaler").await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_aws_termination_handlers_ends_no_match_and_sends_new_ones_elsewhere() {
    assert_heeded("aws-node-termination-handler/spot-itn").await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn gkes_ends_no_match_and_sends_new_ones_elsewhere() {
    assert_heeded("cloud.google.com/impending-node-termination").await;
}
