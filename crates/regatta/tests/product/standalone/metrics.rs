use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, keys};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::daemon::Daemon;

#[tokio::test]
async fn a_match_that_outstays_its_limit_is_ended_and_counted() {
    let (daemon, world) = Daemon::started(&["--metrics-port=0"]).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    world.patch::<Fleet>("arena", json!({"metadata": {"annotations": {keys::MAX_ALLOCATED_TIME: "2s"}}})).await;

    let name = world.request(json!({})).await.game_server_name;

    world.gone::<GameServer>(&name).await;
    assert_ne!(world.settles("arena", 1, 0).await[0].name_any(), name);
    let line = daemon.printed("Metrics are at").await;
    let mut stream = TcpStream::connect(line.split('/').nth(2).unwrap()).await.unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).await.unwrap();
    let labels = r#"namespace="default",fleet_name="arena",limit="max-allocated-time""#;
    assert!(page.contains(&format!("regatta_leak_limit_endings_total{{{labels}}} 1\n")), "{page}");
}
