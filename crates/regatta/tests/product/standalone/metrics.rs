use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, keys};
use regatta_apiserver::wait::until;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{daemon::Daemon, terminal::Terminal};

pub(super) async fn scrape(daemon: &Daemon) -> String {
    let line = daemon.printed("Metrics are at").await;
    let mut stream = TcpStream::connect(line.split('/').nth(2).unwrap()).await.unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).await.unwrap();
    page
}

#[tokio::test]
async fn a_match_that_outstays_its_limit_is_ended_and_counted() {
    let (daemon, world) = Daemon::started(&["--metrics-port=0"]).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    world.patch::<Fleet>("arena", json!({"metadata": {"annotations": {keys::MAX_ALLOCATED_TIME: "2s"}}})).await;

    let name = world.request(json!({})).await.game_server_name;

    world.gone::<GameServer>(&name).await;
    assert_ne!(world.settles("arena", 1, 0).await[0].name_any(), name);
    let page = scrape(&daemon).await;
    let labels = r#"namespace="default",fleet_name="arena",limit="max-allocated-time""#;
    assert!(page.contains(&format!("regatta_leak_limit_endings_total{{{labels}}} 1\n")), "{page}");
}

#[tokio::test]
async fn control_codes_reach_neither_the_metrics_nor_what_get_prints() {
    let (daemon, world) = Daemon::started(&["--metrics-port=0"]).await;
    let codes = ['\x1b', '\u{9b}', '\u{202e}'];
    world.create_dev_fleet("arena", 1, json!({"counters": {String::from_iter(codes): {"capacity": 1}}})).await;

    until("the counter has a series", async || scrape(&daemon).await.contains(r#""\\u{1b}\\u{9b}\\u{202e}""#)).await;

    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    for format in ["json", "yaml"] {
        let printed = terminal.ok(&format!("get servers -o {format}")).await;
        assert!(printed.contains(r#""\u001b\u009b\u202e""#) && !printed.contains(codes), "{printed:?}");
    }
}
