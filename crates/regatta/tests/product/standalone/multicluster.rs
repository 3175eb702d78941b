use std::{
    fs,
    time::{Duration, Instant},
};

use regatta_allocator_service::proto::allocation_service_client::AllocationServiceClient;
use regatta_api::{GameServer, GameServerAllocation, GameServerState, allocation::AllocationState, keys};
use regatta_apiserver::wait::until;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tonic::Code;

use super::{allocator::with_service, stand_in::StandIn};
use crate::{
    matchmaker::{Matchmaker, request},
    world::{faulty_fields, merged},
};

/// The same on every route, with `options` as its annotations.
fn anywhere(options: Value) -> Value {
    json!({"multiClusterSetting": {"enabled": true}, "metadata": {"annotations": options}})
}

/// The server's name and its source.
async fn allocate(matchmaker: &Matchmaker, options: Value) -> (String, String) {
    let answer = matchmaker.grpc(request(anywhere(options))).await.unwrap();
    (answer.game_server_name, answer.source)
}

#[tokio::test]
async fn two_instances_fail_over_to_each_other() {
    let ((east, east_world, east_client), (mut west, west_world, west_client)) =
        tokio::join!(with_service(&[]), with_service(&[]));
    for (world, other) in [(&east_world, &west_client), (&west_world, &east_client)] {
        world.policy("home", 1, None).await;
        world.policy("away", 2, Some(other)).await;
    }

    east_world.dev_server("east-1", json!({})).await;
    west_world.dev_server("west-1", json!({})).await;
    assert_eq!(allocate(&east_client, json!({})).await, ("east-1".into(), "local".into()));
    assert_eq!(allocate(&east_client, json!({"map": "ice"})).await, ("west-1".into(), west_client.address.clone()));
    assert_eq!(west_world.get::<GameServer>("west-1").await.metadata.annotations.unwrap()["map"], "ice");

    east_world.dev_server("east-2", json!({})).await;
    let answer = west_world.request(anywhere(json!({}))).await;
    assert_eq!((answer.game_server_name.as_str(), answer.ports[0].port), ("east-2", 7654));
    assert_eq!(answer.source, east_client.address);
    assert_eq!(west_world.request(anywhere(json!({}))).await.state, AllocationState::UnAllocated);

    west.stop(Signal::KILL).await;
    east_world.policy("preferred", 0, Some(&west_client)).await;
    east_world.dev_server("east-3", json!({})).await;
    assert_eq!(allocate(&east_client, json!({})).await.0, "east-3");
    east.printed(&format!("cannot reach the allocator at {}", west_client.address)).await;
}

#[tokio::test]
async fn an_unreachable_cluster_costs_a_bounded_wait_once_and_then_the_next_answers() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = mute.local_addr().unwrap().to_string();
    world.policy("mute", 1, Some(&Matchmaker { address, ..matchmaker.clone() })).await;
    world.policy("home", 2, None).await;

    for (name, limit) in [("first", 35), ("second", 10)] {
        world.dev_server(name, json!({})).await;
        let start = Instant::now();
        let reply = matchmaker.rest(json!(request(anywhere(json!({}))))).await;
        assert!(start.elapsed() < Duration::from_secs(limit), "{name} took {:?}", start.elapsed());
        assert_eq!(reply.body()["gameServerName"], name);
        assert!(reply.headers()["warning"].to_str().unwrap().contains("took nothing"), "{reply:?}");
    }
}

#[tokio::test]
async fn a_cluster_that_distrusts_the_certificate_is_named_until_it_is_given_the_root() {
    let ((_east, world, matchmaker), (west, west_world, west_client)) =
        tokio::join!(with_service(&[]), with_service(&[]));
    west_world.dev_server("west-1", json!({})).await;
    world.policy("west", 1, Some(&Matchmaker { identity: matchmaker.identity.clone(), ..west_client })).await;

    let error = matchmaker.grpc(request(anywhere(json!({})))).await.unwrap_err();
    assert!(error.code() == Code::Unavailable && error.message().contains("client certificate"), "{error}");

    fs::write(west.path("data/allocator/client-ca/east.crt"), matchmaker.server_ca.as_ref().unwrap()).unwrap();
    until("the west allocates", async || matchmaker.grpc(request(anywhere(json!({})))).await.is_ok()).await;
    assert_eq!(west_world.get::<GameServer>("west-1").await.state(), GameServerState::Allocated);
}

#[tokio::test]
async fn an_invalid_request_a_dry_run_and_an_unselected_policy_call_nobody() {
    let (_daemon, world, _) = with_service(&[]).await;
    let remote = StandIn::start(&world).await;
    world.policy("remote", 1, Some(&remote.access)).await;
    let post = async |query, changes| {
        world.post::<GameServerAllocation>(query, json!({"spec": merged(anywhere(json!({})), changes)})).await
    };

    let invalid = post("", json!({"scheduling": "Tight"})).await.unwrap_err();
    assert_eq!(faulty_fields(&invalid), ["spec.scheduling"]);
    assert_eq!(post("dryRun=All", json!({})).await.unwrap().status.unwrap().state, AllocationState::UnAllocated);
    let unselected = json!({"multiClusterSetting": {"policySelector": {"matchLabels": {"name": "other"}}}});
    assert!(post("", unselected).await.unwrap_err().message.contains("no GameServerAllocationPolicy"));
    assert!(remote.has_no_call());
}

#[tokio::test]
async fn an_id_that_a_different_request_has_used_here_goes_to_no_other_cluster() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    let remote = StandIn::start(&world).await;
    world.policy("remote", 1, Some(&remote.access)).await;
    world.dev_server("near", json!({})).await;
    let first = world.request(json!({"metadata": {"annotations": {keys::REQUEST_ID: "7"}}})).await;
    assert_eq!(first.game_server_name, "near");

    let different = request(anywhere(json!({keys::REQUEST_ID: "7", "map": "ice"})));

    assert_eq!(matchmaker.grpc(different).await.unwrap_err().code(), Code::InvalidArgument);
    assert!(remote.has_no_call());
}

#[tokio::test]
async fn a_lost_answer_is_asked_for_again_only_with_an_id_and_is_never_kept_quiet() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    let mut remote = StandIn::start(&world).await;
    world.policy("remote", 1, Some(&remote.access)).await;
    world.policy("home", 2, None).await;
    world.dev_server("spare", json!({})).await;

    let (answer, ()) = tokio::join!(allocate(&matchmaker, json!({keys::REQUEST_ID: "7"})), async {
        remote.call().await.fail(500);
        remote.call().await.give(Some("far"));
    });
    assert_eq!(answer.0, "far");

    let body = json!(request(anywhere(json!({}))));
    let (reply, ()) = tokio::join!(matchmaker.rest(&body), async { remote.call().await.fail(500) });
    assert_eq!(reply.body()["gameServerName"], "spare");
    assert!(reply.headers()["warning"].to_str().unwrap().contains("may have allocated"), "{reply:?}");

    let (reply, ()) = tokio::join!(matchmaker.rest(&body), async { remote.call().await.fail(500) });
    assert_eq!(reply.status(), 504);
}

#[tokio::test]
async fn a_lost_answer_is_asked_for_again_though_another_endpoint_has_no_server() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    let (mut first, mut second) = (StandIn::start(&world).await, StandIn::start(&world).await);
    // Only for its Secret, which suits both.
    world.policy("unused", 2, Some(&first.access)).await;
    let connection = json!({
        "clusterName": "remote",
        "namespace": "default",
        "allocationEndpoints": [first.access.address, second.access.address],
        "secretName": "unused",
        "serverCa": first.access.server_ca.clone().map(k8s_openapi::ByteString),
    });
    world.policy_with("remote", 1, connection).await;

    let (answer, ()) = tokio::join!(allocate(&matchmaker, json!({keys::REQUEST_ID: "7"})), async {
        first.call().await.fail(500);
        second.call().await.give(None);
        first.call().await.give(Some("far"));
    });

    assert_eq!(answer.0, "far");
    assert!(second.has_no_call());
}

#[tokio::test]
async fn a_retry_goes_to_the_cluster_that_had_its_id_though_an_earlier_one_has_a_server_now() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    let mut remote = StandIn::start(&world).await;
    world.policy("home", 1, None).await;
    world.policy("remote", 2, Some(&remote.access)).await;
    let options = json!({keys::REQUEST_ID: "7"});

    tokio::select! {
        answer = allocate(&matchmaker, options.clone()) => panic!("{answer:?}"),
        call = remote.call() => call,
    }
    .withdrawn()
    .await;
    world.dev_server("late", json!({})).await;

    let (answer, ()) = tokio::join!(allocate(&matchmaker, options), async {
        let call = remote.call().await;
        assert_eq!(call.request.id(), Some("7"));
        call.give(Some("far"));
    });
    assert_eq!(answer.0, "far");
    assert_eq!(world.get::<GameServer>("late").await.state(), GameServerState::Ready);
}

#[tokio::test]
async fn a_request_waits_in_the_first_cluster_only_when_no_other_has_a_server() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    let mut remote = StandIn::start(&world).await;
    world.policy("remote", 1, Some(&remote.access)).await;
    world.policy("home", 2, None).await;
    world.dev_server("spare", json!({})).await;
    let patient = async || allocate(&matchmaker, json!({keys::WAIT: "40s"})).await.0;

    let (answers, ()) = tokio::join!(async { [patient().await, patient().await] }, async {
        for (seconds, server) in [(0..1, None), (0..1, None), (20..40, Some("far"))] {
            let call = remote.call().await;
            assert!(seconds.contains(&call.request.wait().as_secs()), "{:?}", call.request);
            call.give(server);
        }
    });

    assert_eq!(answers, ["spare", "far"]);
}

#[tokio::test]
async fn a_caller_that_leaves_by_any_route_withdraws_its_request_from_the_other_cluster() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    let mut remote = StandIn::start(&world).await;
    world.policy("remote", 1, Some(&remote.access)).await;
    let message = request(anywhere(json!({})));
    // The connection stays, so that only the stream is cancelled.
    let mut client = AllocationServiceClient::new(matchmaker.channel().await.unwrap());

    for route in ["gRPC", "REST", "Kubernetes"] {
        let call = tokio::select! {
            answer = client.allocate(message.clone()), if route == "gRPC" => panic!("{answer:?}"),
            answer = matchmaker.rest(json!(message)), if route == "REST" => panic!("{answer:?}"),
            answer = world.request(anywhere(json!({}))), if route == "Kubernetes" => panic!("{answer:?}"),
            call = remote.call() => call,
        };
        call.withdrawn().await;
    }

    // This client states a deadline, but does not enforce it.
    let mut hurried = tonic::Request::new(message);
    hurried.set_timeout(Duration::from_secs(3));
    let (answer, ()) = tokio::join!(client.allocate(hurried), async { remote.call().await.withdrawn().await });
    assert_eq!(answer.unwrap_err().code(), Code::DeadlineExceeded);
}
