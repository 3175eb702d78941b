use std::fs;

use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, keys};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use crate::{
    daemon::Daemon,
    terminal::{ROOT, Ran, Running, Terminal},
};

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn prometheus_scrapes_and_the_board_and_the_alerts_find_data() {
    let (daemon, world) = Daemon::started(&["--metrics-port=0"]).await;
    let line = daemon.printed("Metrics are at").await;
    let terminal = Terminal::new();
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [format!("{ROOT}/deploy/alerts.yaml")],
        "scrape_configs": [{"job_name": "regatta", "static_configs": [{"targets": [line.split('/').nth(2)]}]}],
    });
    terminal.write("prometheus.yml", config.to_string());
    let mut command = terminal.program("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]);
    let mut prometheus = Running::start(command);
    let line = prometheus.printed(&["Listening on"]).await;
    let address = format!("http://{}", line.rsplit("address=").next().unwrap());
    let has_data = async |query: &str| {
        let mut promtool = terminal.program("promtool");
        promtool.args(["query", "instant", "--format=json", &address, query]);
        Ran::of(promtool).await.out.contains("value")
    };

    world.ready_fleet("arena", 2, world.demo_spec(json!({"counters": {"players": {"capacity": 8}}}))).await;
    world.autoscale("arena", json!({"type": "Buffer", "buffer": {"bufferSize": 2, "maxReplicas": 9}})).await;
    world.patch::<Fleet>("arena", json!({"metadata": {"annotations": {keys::MAX_ALLOCATED_TIME: "1s"}}})).await;
    world.gone::<GameServer>(&world.allocate("arena").await.name_any()).await;
    let broken = world.demo_spec(json!({"template": {"spec": {"containers": [world.idle_container("game", 0)]}}}));
    world.create::<Fleet>("broken", json!({"replicas": 1, "template": {"spec": broken}})).await;

    let board: Value = serde_json::from_slice(&fs::read(format!("{ROOT}/deploy/grafana.json")).unwrap()).unwrap();
    let targets = board["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let filled =
        |query: &str| query.replace("$namespace", ".*").replace("$fleet", ".*").replace("$__rate_interval", "1m");
    let alerts =
        ["FleetDegraded", "FleetExhausted", "MatchesLeak"].map(|name| format!("ALERTS{{alertname='Regatta{name}'}}"));
    let back_off = "regatta_fleet_backoff_seconds{fleet_name='broken'} >= 2".to_owned();
    for query in targets.map(|target| filled(target["expr"].as_str().unwrap())).chain(alerts).chain([back_off]) {
        until(&format!("{query} has data"), async || has_data(&query).await).await;
    }

    let waiting = world.request(json!({
        "selectors": [{"matchLabels": {keys::FLEET: "broken"}}],
        "metadata": {"annotations": {keys::WAIT: "50s"}},
    }));
    tokio::select! {
        answer = waiting => panic!("the request was not seen waiting: {answer:?}"),
        () = until("a request waits", async || has_data("regatta_waiting_requests == 1").await) => {}
    }

    world.api::<Fleet>().delete("arena", &Default::default()).await.unwrap();
    until("the series go", async || !has_data("{fleet_name='arena', __name__!~'.*autoscalers.*|ALERTS.*'}").await)
        .await;
    assert!(has_data("agones_gameservers_total{fleet_name='broken'}").await);
}
