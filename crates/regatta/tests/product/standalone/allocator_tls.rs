use std::{fs, os::unix::fs::PermissionsExt};

use regatta_allocator_service::proto::allocation_service_client::AllocationServiceClient;
use regatta_api::{GameServer, GameServerState};
use regatta_apiserver::wait::until;
use rustix::process::Signal;
use serde_json::json;
use tonic::Code;

use super::allocator::with_service;
use crate::matchmaker::{Matchmaker, request, sha1_authority};

#[tokio::test]
async fn a_client_with_no_certificate_or_another_authoritys_is_refused() {
    let ((_daemon, world, ours), (_other, _, theirs)) = tokio::join!(with_service(&[]), with_service(&[]));
    world.dev_server("only", json!({})).await;
    let unauthenticated = [
        Matchmaker { identity: None, ..ours.clone() },
        Matchmaker { identity: theirs.identity, ..ours.clone() },
        Matchmaker { identity: Some(sha1_authority()), ..ours.clone() },
        Matchmaker { server_ca: None, ..ours.clone() },
    ];

    for client in unauthenticated {
        client.grpc(request(json!({}))).await.unwrap_err();
        client.send("POST", "/gameserverallocation", json!({"namespace": "default"}).to_string()).await.unwrap_err();
    }

    assert_eq!(world.get::<GameServer>("only").await.state(), GameServerState::Ready);
    assert_eq!(ours.grpc(request(json!({}))).await.unwrap().game_server_name, "only");
}

#[tokio::test]
async fn the_certificates_are_private_and_last_until_the_authoritys_key_is_removed() {
    let (mut daemon, _, first) = with_service(&[]).await;
    for name in ["", "ca.key", "client.key"] {
        let mode = fs::metadata(daemon.path("data/allocator").join(name)).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
    let key = daemon.path("data/allocator/ca.key");
    let mut restart = async || {
        daemon.stop(Signal::TERM).await;
        daemon.start(&["--allocator-port=0"]).await;
        Matchmaker::of(&daemon).await
    };

    let second = restart().await;
    assert!(second.identity == first.identity && second.server_ca == first.server_ca && second.is_admitted().await);

    fs::remove_file(key).unwrap();
    let third = restart().await;
    assert!(third.is_admitted().await);
    assert!(!Matchmaker { identity: first.identity, ..third }.is_admitted().await);
}

#[tokio::test]
async fn a_client_root_is_trusted_while_its_file_is_there_even_on_an_open_connection() {
    let (daemon, _, own) = with_service(&[]).await;
    let guest = Matchmaker { identity: Some(sha1_authority()), ..own.clone() };
    let file = daemon.path("data/allocator/client-ca/guest.pem");

    fs::write(daemon.path("data/allocator/client-ca/broken.crt"), "no certificate").unwrap();
    fs::write(&file, sha1_authority().certificate).unwrap();
    until("the guest is let in", async || guest.is_admitted().await).await;
    daemon.printed("broken.crt holds no PEM certificate").await;

    let mut clients = Vec::new();
    for matchmaker in [&guest, &own] {
        clients.push(AllocationServiceClient::new(matchmaker.channel().await.unwrap()));
    }
    let mut is_answered = async |client: usize| {
        clients[client].allocate(request(json!({}))).await.unwrap_err().code() == Code::ResourceExhausted
    };
    assert!(is_answered(0).await && is_answered(1).await);

    fs::remove_file(file).unwrap();
    until("the guest's connection is closed", async || !is_answered(0).await).await;
    assert!(is_answered(1).await && !guest.is_admitted().await);
}

#[tokio::test]
async fn a_studios_certificate_is_served_without_a_restart_and_a_broken_one_is_not() {
    let (daemon, _, before) = with_service(&[]).await;
    let after = Matchmaker { server_ca: Some(sha1_authority().certificate), ..before.clone() };

    fs::write(daemon.path("data/allocator/tls.crt"), sha1_authority().certificate).unwrap();
    daemon.printed("tls.key holds no unencrypted PEM key").await;
    assert!(before.is_admitted().await);

    fs::write(daemon.path("data/allocator/tls.key"), sha1_authority().key).unwrap();
    until("the new certificate is served", async || after.is_admitted().await).await;
    assert!(!before.is_admitted().await);
}

#[tokio::test]
async fn client_certificates_or_all_of_tls_can_be_turned_off() {
    for (mode, has_tls) in [("server", true), ("off", false)] {
        let (_daemon, _, own) = with_service(&["--allocator-tls", mode]).await;
        let anonymous = Matchmaker { identity: None, ..own };
        assert_eq!(anonymous.server_ca.is_some(), has_tls);
        assert_eq!(anonymous.grpc(request(json!({}))).await.unwrap_err().code(), Code::ResourceExhausted);
        assert_eq!(anonymous.rest("{}").await.status(), 429);
    }
}
