//! What a sidecar costs while it idles, and how soon it stores what its game says.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use kube::{Api, ResourceExt, api::WatchEvent};
use regatta_api::GameServer;
use regatta_bench::Timing;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    demo_fleet::{self, Player, seats_taken},
    processes::{Process, total},
};

const SERVERS: usize = 20;
/// For the work of starting to end, and then for each probe to come a few times.
const SETTLING: Duration = Duration::from_secs(5);
const IDLING: Duration = Duration::from_secs(15);
const WRITE_GAP: Duration = Duration::from_millis(100);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn run(client: kube::Client, image: &str) -> anyhow::Result<Value> {
    let bench = demo_fleet::start(&client, image, SERVERS).await?;

    sleep(SETTLING).await;
    let sidecars =
        Process::in_pods(&client, "default", |name| ["sdk-server", "regatta-sidecar"].contains(&name)).await?;
    ensure!(sidecars.len() == SERVERS, "{} sidecars run, for {SERVERS} servers", sidecars.len());
    let cpu_before = total(&sidecars, Process::cpu_seconds)?;
    sleep(IDLING).await;
    let idle_cpu = total(&sidecars, Process::cpu_seconds)? - cpu_before;
    let figures = json!({
        "idle_millicores": 1000.0 * idle_cpu / IDLING.as_secs_f64() / SERVERS as f64,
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
    let player = Player::new().await?;
    let start = Instant::now();
    let mut times = Vec::new();
    for server in &servers {
        sleep(WRITE_GAP).await;
        let sent_at = Instant::now();
        player.ask_for_seat(server).await?;
        let shown = async {
            while let Some(change) = changes.try_next().await? {
                if let WatchEvent::Modified(seen) = change
                    && seen.uid() == server.uid()
                    && seats_taken(&seen) == 1
                {
                    return Ok(());
                }
            }
            bail!("the watch ended")
        };
        timeout(WRITE_TIMEOUT, shown).await.context("a game's write never showed")??;
        times.push(sent_at.elapsed());
    }
    Ok(Timing::of(times, start.elapsed()))
}
