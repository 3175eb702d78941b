use futures::future::join_all;
use regatta_api::allocation::AllocationState;
use serde_json::json;

use crate::rig::Rig;

/// Ready servers named after their nodes, and no orchestrator running.
async fn rig_with(servers_per_node: usize) -> Rig {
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
