use futures::{FutureExt, future::join_all};
use kube::api::Patch;
use regatta_api::allocation::AllocationState;
use regatta_apiserver::wait::until;
use regatta_model::outage::RECOVERY_DELAY;
use serde_json::json;
use tokio::{sync::watch, task::coop::unconstrained, time::Instant};

use crate::rig::Rig;

/// Ready servers named after their nodes, and no orchestrator running.
pub(crate) async fn rig_with(servers_per_node: usize) -> Rig {
    let rig = Rig::new().await;
    let orchestrator = rig.orchestrator();
    for (node, number) in
        ["n1", "n2"].into_iter().flat_map(|node| (0..servers_per_node).map(move |number| (node, number)))
    {
        rig.ready_server(&format!("{node}-{number}"), node).await;
    }
    orchestrator.stop().await;
    rig
}

#[tokio::test]
async fn packed_gathers_on_one_node_and_distributed_spreads() {
    for (scheduling, expected) in [("Packed", ["n1", "n1", "n1", "n2"]), ("Distributed", ["n1", "n1", "n2", "n2"])] {
        let rig = rig_with(3).await;
        let orchestrator = rig.orchestrator();

        let answers = join_all((0..4).map(|_| orchestrator.allocate(json!({"scheduling": scheduling})))).await;

        let mut nodes: Vec<_> = answers.into_iter().map(|answer| answer.node_name).collect();
        nodes.sort();
        assert_eq!(nodes, expected, "{scheduling}");
    }
}

#[tokio::test]
async fn two_allocators_that_know_nothing_of_each_other_never_share_a_server() {
    let rig = rig_with(10).await;
    let orchestrators = [rig.orchestrator(), rig.orchestrator()];

    let answers = join_all((0..30).map(|number| orchestrators[number % 2].allocate(json!({})))).await;

    let granted = answers.into_iter().filter(|answer| answer.state == AllocationState::Allocated);
    let mut names: Vec<_> = granted.map(|answer| answer.game_server_name).collect();
    names.sort();
    assert_eq!(names, rig.server_names().await);
}

#[tokio::test]
async fn requests_that_time_out_while_they_are_queued_take_no_server() {
    let rig = rig_with(40).await;
    let (open, gate) = watch::channel(false);
    let orchestrator = rig.orchestrator_behind(move |direct, request| {
        let (mut gate, is_write) = (gate.clone(), request.method() == http::Method::PATCH);
        async move {
            gate.wait_for(|is_open| *is_open || !is_write).await?;
            Ok(direct.send(request).await?)
        }
    });
    orchestrator.dry_run().await;

    // One poll brings a request to the scheduler. The first 64 begin their writes, and the rest queue.
    let mut requests: Vec<_> = (0..80).map(|_| Box::pin(unconstrained(orchestrator.allocate(json!({}))))).collect();
    until("every request waits", async || requests.iter_mut().all(|request| request.now_or_never().is_none())).await;
    requests.truncate(64);
    open.send_replace(true);
    join_all(requests).await;

    let later = join_all((0..20).map(|_| orchestrator.allocate(json!({})))).await;
    assert_eq!(later.iter().filter(|answer| answer.state == AllocationState::Allocated).count(), 16);
}

#[tokio::test]
async fn a_server_whose_node_is_not_ready_is_the_last_resort() {
    let rig = rig_with(1).await;
    let silent = Patch::Merge(json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    rig.nodes().patch_status("n1", &Default::default(), &silent).await.unwrap();

    assert_eq!(rig.orchestrator().take(2, json!({})).await, ["n2-0", "n1-0"]);
}

#[tokio::test]
async fn a_server_whose_node_is_deleted_is_not_handed_out() {
    let rig = rig_with(1).await;
    rig.nodes().delete("n1", &Default::default()).await.unwrap();
    let orchestrator = rig.orchestrator();

    assert_eq!(orchestrator.allocate(json!({})).await.game_server_name, "n2-0");
    assert_eq!(orchestrator.allocate(json!({})).await.state, AllocationState::UnAllocated);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_finds_the_storage_working_again_waits_for_the_games_and_gets_a_server() {
    let rig = rig_with(1).await;
    let orchestrator = rig.orchestrator();
    orchestrator.dry_run().await;
    orchestrator.allocator.note_storage(true);
    let asked_at = Instant::now();

    let answer = orchestrator.allocate(json!({})).await;

    assert_eq!(answer.state, AllocationState::Allocated);
    assert!(asked_at.elapsed() >= RECOVERY_DELAY);
}
