//! What a sidecar costs while it idles, and how soon it stores what its game says.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt};
use kube::{Api, ResourceExt, api::WatchEvent};
use regatta_api::GameServer;
use regatta_bench::{Bench, Timing};
use serde_json::{Value, json};
use tokio::{
    net::UdpSocket,
    time::{sleep, timeout},
};

use crate::processes::{Process, total};

const SERVERS: usize = 20;
/// For the work of starting to end, and then for each probe to come a few times.
const SETTLING: Duration = Duration::from_secs(5);
const IDLING: Duration = Duration::from_secs(15);
const WRITE_GAP: Duration = Duration::from_millis(100);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn run(client: kube::Client, image: &str) -> anyhow::Result<Value> {
    let game = json!({"name": "game", "image": image, "args": ["demo-game"]});
    let spec = json!({"ports": [{"containerPort": 7654}], "counters": {"notes": {}}, "template": {"spec": {"containers": [game]}}});
    let model = serde_json::from_value(json!({"metadata": {}, "spec": {"template": {"spec": spec}}}))?;
    let mut bench = Bench::new(client.clone(), "default", model, SERVERS);
    bench.start().await?;

    sleep(SETTLING).await;
    let sidecars =
        Process::in_pods(&client, "default", |name| ["sdk-server", "regatta-sidecar"].contains(&name)).await?;
    ensure!(sidecars.len() == SERVERS, "{} sidecars run, for {SERVERS} servers", sidecars.len());
    let cpu = total(&sidecars, Process::cpu_seconds)?;
    sleep(IDLING).await;
    let figures = json!({
        "idle_millicores": 1000.0 * (total(&sidecars, Process::cpu_seconds)? - cpu) / IDLING.as_secs_f64() / SERVERS as f64,
        "private_mb": total(&sidecars, Process::private_mb)? / SERVERS as f64,
        "sdk_write": sdk_writes(Api::default_namespaced(client)).await?,
    });
    bench.clean_up().await?;
    Ok(figures)
}

/// From a player's packet until a watch shows the counter that the game then raised.
async fn sdk_writes(api: Api<GameServer>) -> anyhow::Result<Timing> {
    let servers = api.list(&Default::default()).await?;
    let mut changes =
        api.watch(&Default::default(), servers.metadata.resource_version.as_deref().unwrap_or("0")).await?.boxed();
    let (player, start, mut times) = (UdpSocket::bind("0.0.0.0:0").await?, Instant::now(), Vec::new());
    for server in &servers {
        sleep(WRITE_GAP).await;
        let status = server.status.as_ref().context("a server has no status")?;
        let port = status.ports.first().context("a server has no port")?.port;
        let sent_at = Instant::now();
        player.send_to(b"COUNT notes 1", (status.address.as_str(), port)).await?;
        let shows_it =
            |seen: &GameServer| seen.uid() == server.uid() && json!(seen.status)["counters"]["notes"]["count"] == 1;
        let shown = async {
            while !matches!(changes.try_next().await?.context("the watch ended")?, WatchEvent::Modified(seen) if shows_it(&seen))
            {
            }
            anyhow::Ok(())
        };
        timeout(WRITE_TIMEOUT, shown).await.context("a game's write never showed")??;
        times.push(sent_at.elapsed());
    }
    Ok(Timing::of(times, start.elapsed()))
}
