use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use regatta_api::keys;
use rustix::process::Signal;
use serde_json::json;

use crate::{daemon::Daemon, matchmaker::Matchmaker, terminal::Ran};

/// No resolver knows it, and nothing here looks it up.
const NAME: &str = "play.invalid";

#[tokio::test]
async fn players_and_certificates_get_the_name_and_pods_an_ip_address() {
    let mut daemon = Daemon::new();
    std::fs::write(daemon.path("regatta.yaml"), "address: Play.Invalid.\nallocator-port: 0\n").unwrap();
    let world = daemon.start(&["--config", "regatta.yaml", "--demo"]).await;
    daemon.printed(&format!(" at {NAME}:")).await;
    daemon.printed("which ends the match").await;

    world.can_allocate(json!({"selectors": [{"matchLabels": {keys::FLEET: "demo"}}]})).await;
    let server = world.allocate("demo").await;
    let pod = world.get::<Pod>(&server.name_any()).await.status.unwrap();
    assert_eq!(server.status.unwrap().address, NAME);
    for ip in [pod.host_ip, pod.pod_ip] {
        assert!(!ip.unwrap().parse::<IpAddr>().unwrap().is_unspecified());
    }

    let kubeconfig = Kubeconfig::read_from(daemon.kubeconfig()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    let matchmaker = Matchmaker::of(&daemon).await;
    for (name, is_valid) in [(NAME, true), ("other.invalid", false)] {
        config.tls_server_name = Some(name.into());
        let client = kube::Client::try_from(config.clone());
        assert_eq!(client.unwrap().apiserver_version().await.is_ok(), is_valid);
        assert_eq!(Matchmaker { server_name: name.into(), ..matchmaker.clone() }.is_admitted().await, is_valid);
    }

    daemon.stop(Signal::TERM).await;
    Ran::of(daemon.command(&["--address", "localhost"])).await.assert(1, &[&format!("pass --address {NAME}")]);
    daemon.start(&["--address", NAME]).await;
}
