//! How long a real game waits for a seat that it claims through its SDK, beside bare writes to the same servers.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use kube::{Api, ResourceExt, api::Patch};
use regatta_api::GameServer;
use regatta_bench::Timing;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::demo_fleet::{self, Player, seats_taken};

const SERVERS: usize = 10;
const SINGLES_PER_SERVER: usize = 5;
/// Far more than the burst that the limit on a game's other writes allows.
const IN_A_ROW: usize = 64;
/// For the work that follows a write to end, and for the SDK server to hear of it.
const GAP: Duration = Duration::from_millis(100);
const CLAIM_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Times {
    single: Vec<Duration>,
    in_a_row: Vec<Duration>,
}

pub(crate) async fn run(client: kube::Client, image: &str) -> anyhow::Result<Value> {
    let bench = demo_fleet::start(&client, image, SERVERS).await?;
    let api = Api::<GameServer>::default_namespaced(client);
    let player = Player::new().await?;
    let start = Instant::now();
    let mut claims = Times::default();
    let mut bare_writes = Times::default();
    for server in api.list(&Default::default()).await? {
        let claim = async || {
            player.ask_for_seat(&server).await?;
            timeout(CLAIM_TIMEOUT, player.wait_for_reply()).await.context("a game does not answer")?
        };
        let bare_write = async || {
            let mark = json!({"metadata": {"annotations": {"bench": start.elapsed().as_nanos().to_string()}}});
            api.patch(&server.name_any(), &Default::default(), &Patch::Merge(mark)).await?;
            Ok(())
        };
        for _ in 0..SINGLES_PER_SERVER {
            claims.single.push(time(1, claim).await?);
            bare_writes.single.push(time(1, bare_write).await?);
        }
        claims.in_a_row.push(time(IN_A_ROW, claim).await?);
        let stored = usize::try_from(seats_taken(&api.get(&server.name_any()).await?))?;
        ensure!(stored == SINGLES_PER_SERVER + IN_A_ROW, "{stored} seats are stored after the last answer");
        bare_writes.in_a_row.push(time(IN_A_ROW, bare_write).await?);
    }
    let span = start.elapsed();
    bench.clean_up().await?;

    let figures =
        |times: Times| json!({"single": Timing::of(times.single, span), "in_a_row": Timing::of(times.in_a_row, span)});
    Ok(json!({"claim": figures(claims), "bare_write": figures(bare_writes)}))
}

async fn time(count: usize, write: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<Duration> {
    sleep(GAP).await;
    let start = Instant::now();
    for _ in 0..count {
        write().await?;
    }
    Ok(start.elapsed())
}
