use bytes::Bytes;
use http_body_util::Full;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerState, keys};
use rustix::process::Signal;
use serde_json::json;
use tonic::{Code, Status, body::Body};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tower::ServiceExt;

use crate::{
    daemon::Daemon,
    matchmaker::{Matchmaker, request},
    world::{World, assert_answers},
};

pub(super) async fn with_service(flags: &[&str]) -> (Daemon, World, Matchmaker) {
    let (daemon, world) = Daemon::started(&[&["--allocator-port=0"], flags].concat()).await;
    let matchmaker = Matchmaker::of(&daemon).await;
    (daemon, world, matchmaker)
}

#[tokio::test]
async fn grpc_and_rest_each_get_a_game_and_then_hear_that_none_is_left() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;
    let wanted = json!({
        "namespace": "default",
        "gameServerSelectors": [{"matchLabels": {keys::FLEET: "arena"}}],
        "metadata": {"labels": {"mode": "duel"}},
    });

    let by_grpc = json!(matchmaker.grpc(request(wanted.clone())).await.unwrap());
    let by_rest = matchmaker.rest(&wanted).await.into_body();

    assert_ne!(by_grpc["gameServerName"], by_rest["gameServerName"]);
    for answer in [by_grpc, by_rest] {
        let server = world.get::<GameServer>(answer["gameServerName"].as_str().unwrap()).await;
        let status = json!(server.status);
        assert_eq!((server.state(), server.labels()["mode"].as_str()), (GameServerState::Allocated, "duel"));
        for field in ["address", "addresses", "ports", "nodeName"] {
            assert_eq!(answer[field], status[field]);
        }
        assert_eq!([&answer["source"], &answer["metadata"]["labels"]["mode"]], ["local", "duel"]);
        assert_answers(&server).await;
    }
    assert_eq!(matchmaker.grpc(request(wanted.clone())).await.unwrap_err().code(), Code::ResourceExhausted);
    let refusal = matchmaker.rest(&wanted).await;
    assert_eq!(refusal.status(), 429);
    assert_eq!(*refusal.body(), json!({"code": 8, "message": "no server matches the request", "details": []}));
}

#[tokio::test]
async fn a_request_that_waits_for_a_misspelt_fleet_hears_that_no_fleet_matches() {
    let (_daemon, _world, matchmaker) = with_service(&[]).await;
    let wanted = json!({
        "namespace": "default",
        "gameServerSelectors": [{"matchLabels": {keys::FLEET: "arnea"}}],
        "metadata": {"annotations": {keys::WAIT: "10ms"}},
    });

    let by_grpc = matchmaker.grpc(request(wanted.clone())).await.unwrap_err();
    let by_rest = matchmaker.rest(&wanted).await;

    assert_eq!((by_grpc.code(), by_rest.status().as_u16()), (Code::ResourceExhausted, 429));
    for message in [by_grpc.message(), by_rest.body()["message"].as_str().unwrap()] {
        assert!(message.contains("no Fleet matches") && message.contains(r#""arnea""#), "{message}");
    }
}

#[tokio::test]
async fn counters_lists_priorities_and_a_request_id_work_through_the_service() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    for (name, capacity) in [("small", 2), ("large", 9)] {
        let capacities = json!({"counters": {"rooms": {"capacity": capacity}}, "lists": {"players": {"capacity": 4}}});
        world.ready_server(name, world.demo_spec(capacities)).await;
    }
    world.dev_server("plain", json!({"tallies": "none"})).await;
    let wanted = |amount| {
        json!({
            "namespace": "default",
            "gameServerSelectors": [{"counters": {"rooms": {"minAvailable": 2}}, "lists": {"players": {"minAvailable": 1}}}],
            "priorities": [{"type": "Counter", "key": "rooms", "order": "Descending"}],
            "counters": {"rooms": {"action": "Increment", "amount": amount}},
            "lists": {"players": {"addValues": ["ann"]}},
            "metadata": {"annotations": {keys::REQUEST_ID: "match-1"}},
        })
    };

    let first = json!(matchmaker.grpc(request(wanted(2))).await.unwrap());
    let retry = matchmaker.rest(wanted(2)).await.into_body();

    for answer in [first, retry] {
        assert_eq!(answer["gameServerName"], "large");
        assert_eq!(answer["counters"], json!({"rooms": {"count": "2", "capacity": "9"}}));
        assert_eq!(answer["lists"], json!({"players": {"values": ["ann"], "capacity": "4"}}));
    }
    let reused = matchmaker.grpc(request(wanted(1))).await.unwrap_err();
    // Another cluster knows this refusal by the annotation's name.
    assert!(reused.code() == Code::InvalidArgument && reused.message().contains(keys::REQUEST_ID), "{reused}");
}

#[tokio::test]
async fn a_request_that_passes_its_deadline_while_waiting_takes_nothing() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    matchmaker.assert_leaving_takes_nothing(&world).await;
}

#[tokio::test]
async fn a_bad_request_gets_an_error_that_names_the_cause_and_takes_nothing() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    world.dev_server("only", json!({})).await;
    let oversized = json!({"namespace": "default", "metadata": {"annotations": {"note": "x".repeat(8 << 20)}}});
    let invalid = json!({"namespace": "default", "metadata": {"labels": {"mode": "no spaces"}}});

    for (body, cause) in [(&oversized, "larger than 1 MiB"), (&invalid, "spec.metadata.labels")] {
        let error = matchmaker.grpc(request(body.clone())).await.unwrap_err();
        assert!(error.code() == Code::InvalidArgument && error.message().contains(cause), "{error}");
    }
    let cases = [
        ("POST", "/gameserverallocation", oversized.to_string(), 400, "larger than 1 MiB"),
        ("POST", "/gameserverallocation", invalid.to_string(), 400, "spec.metadata.labels"),
        ("POST", "/gameserverallocation", r#"{"namespace": "default""#.into(), 400, "as JSON"),
        ("POST", "/gameserverallocation", r#"{"namespace": "default", "scheduling": "Tight"}"#.into(), 400, "Packed"),
        ("POST", "/gameserverallocation", r#"{"namespace": "default", "selectors": [{}]}"#.into(), 400, "selectors: "),
        ("POST", "/gameserverallocation", String::new(), 429, "no namespace"),
        ("GET", "/gameserverallocation", String::new(), 501, "POST"),
        ("POST", "/allocate", r#"{"namespace": "default"}"#.into(), 404, "/gameserverallocation"),
    ];
    for (method, path, body, code, cause) in cases {
        let reply = matchmaker.send(method, path, body).await.unwrap();
        assert!(reply.status() == code && reply.body()["message"].as_str().unwrap().contains(cause), "{reply:?}");
    }
    let garbled =
        http::Request::post("/allocation.AllocationService/Allocate").header("content-type", "application/grpc");
    let garbled = garbled.body(Body::new(Full::new(Bytes::from_static(&[0, 0, 0, 0, 1, 0xff])))).unwrap();
    let reply = matchmaker.channel().await.unwrap().oneshot(garbled).await.unwrap();
    assert!(Status::from_header_map(reply.headers()).unwrap().message().contains("failed to decode"));

    assert_eq!(world.get::<GameServer>("only").await.state(), GameServerState::Ready);
    let careless = matchmaker.rest(json!({"namespace": "default", "selectors": []})).await;
    assert_eq!(careless.headers()["warning"], r#"299 - "unknown field \"selectors\"""#);
}

#[tokio::test]
async fn the_code_for_no_server_is_a_setting() {
    for (http, grpc) in [(503, Code::Unavailable), (200, Code::Ok)] {
        let (_daemon, _, matchmaker) = with_service(&[&format!("--unallocated-status-code={http}")]).await;
        assert_eq!(matchmaker.rest(json!({"namespace": "default"})).await.status(), http);
        assert_eq!(matchmaker.grpc(request(json!({}))).await.map_or_else(|error| error.code(), |_| Code::Ok), grpc);
    }
}

#[tokio::test]
async fn health_is_serving_until_the_daemon_stops() {
    let (mut daemon, _, matchmaker) = with_service(&[]).await;
    let mut health = HealthClient::new(matchmaker.channel().await.unwrap());
    let of = |service: &str| HealthCheckRequest { service: service.into() };

    for service in ["", "allocation.AllocationService"] {
        assert_eq!(health.check(of(service)).await.unwrap().get_ref().status(), ServingStatus::Serving);
    }
    assert_eq!(health.check(of("other")).await.unwrap_err().code(), Code::NotFound);
    let mut watch = health.watch(of("")).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);

    assert!(daemon.stop(Signal::TERM).await.success());
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
}

#[tokio::test]
async fn grpc_and_rest_give_a_player_one_seat_and_ticket_and_refuse_to_split_a_party() {
    let (_daemon, world, matchmaker) = with_service(&[]).await;
    let spec = world.demo_spec(json!({"lists": {"players": {"capacity": 1}}}));
    let template = json!({"metadata": {"annotations": {keys::SEATS: "players"}}, "spec": spec});
    world.create::<Fleet>("rooms", json!({"replicas": 1, "template": template})).await;
    world.can_allocate(json!({})).await;
    let party = |players: &[&str]| json!({"namespace": "default", "lists": {"players": {"addValues": players}}});

    let by_grpc = json!(matchmaker.grpc(request(party(&["ann"]))).await.unwrap());
    let by_rest = matchmaker.rest(party(&["ann"])).await.into_body();

    let [first, again] = [by_grpc, by_rest].map(|answer| answer["metadata"]["annotations"][keys::TICKETS].clone());
    assert!(first.as_str().unwrap().ends_with(r#":ann"}"#) && first == again, "{first} {again}");
    assert_eq!(matchmaker.grpc(request(party(&["ann", "bob"]))).await.unwrap_err().code(), Code::AlreadyExists);
    assert_eq!(matchmaker.rest(party(&["ann", "bob"])).await.status(), 409);
}
