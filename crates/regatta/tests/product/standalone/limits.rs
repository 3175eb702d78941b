use regatta_api::{Fleet, GameServer};
use regatta_apiserver::wait;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tonic::Code;

use super::script;
use crate::{
    daemon::Daemon,
    matchmaker::{Matchmaker, request},
};

/// One more than a port keeps.
const SILENT_CLIENTS: usize = 2049;

#[tokio::test]
async fn silent_clients_keep_nobody_out_of_any_port() {
    regatta_http::allow_many_connections();
    let (daemon, world) = Daemon::started(&["--metrics-port=0", "--allocator-port=0", "--allocator-tls=off"]).await;
    let address = async |text| daemon.printed(text).await.split(['/', ',']).nth(2).unwrap().to_owned();
    let (matchmaker, metrics) = (Matchmaker::of(&daemon).await, address("Metrics are at").await);

    for port in [&address("Regatta is up at").await, &matchmaker.address, &metrics] {
        let mut silent = Vec::new();
        for _ in 0..SILENT_CLIENTS {
            silent.push(TcpStream::connect(port).await.unwrap());
        }
        // The allocator service would by itself wait for longer than this.
        assert_eq!(timeout(wait::TIMEOUT / 2, silent[0].read(&mut [0])).await.unwrap().unwrap(), 0);

        assert!(world.list::<Fleet>().await.is_empty() && matchmaker.is_admitted().await);
        let mut probe = TcpStream::connect(&metrics).await.unwrap();
        probe.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
        let mut reply = String::new();
        probe.read_to_string(&mut reply).await.unwrap();
        assert!(reply.ends_with("ok\n"), "{reply}");
    }
}

#[tokio::test]
async fn an_allocation_with_too_many_conditions_is_refused() {
    let (daemon, _) = Daemon::started(&["--allocator-port=0"]).await;
    let matchmaker = Matchmaker::of(&daemon).await;
    for (count, code) in [(1000, Code::ResourceExhausted), (1001, Code::InvalidArgument)] {
        let selectors = json!({"namespace": "default", "gameServerSelectors": vec![json!({}); count]});
        assert_eq!(matchmaker.grpc(request(selectors)).await.unwrap_err().code(), code);
    }
}

#[tokio::test]
async fn variables_that_keep_doubling_fail_their_container_by_name() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let mut env = vec![json!({"name": "A", "value": "$(A)$(A)"}); 64];
    env[0]["value"] = "x".into();
    world.create::<GameServer>("greedy", script("sleep 600", json!({"env": env}))).await;
    let event = world.event::<GameServer>("greedy", "Unhealthy").await;
    assert!(event.contains("$(A) takes the command and its variables past 2 MiB"), "{event}");
}
