//! How long a request waits for a Fleet that is scaled to zero, and how much of that is not the game's own start.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use regatta_bench::Timing;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    client::Client,
    commit::BareDatabase,
    cpu,
    fleets::{self, Fleets},
};
use crate::{
    bare_game::{LocalSdk, VARIABLES},
    up::Up,
};

/// The game and the commit begin on an idle machine, as the request does.
const GAP: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, value_name = "N", default_value_t = 21)]
    wakes: usize,
}

pub(super) async fn run(up: &Up, Options { wakes: count }: Options) -> Result<Value> {
    let (fleets, client, sdk) = (Fleets::of(up).await?, Client::of(up)?, LocalSdk::start(&up.program)?);
    let mut game = Command::new(&up.program);
    game.arg("demo-game").envs(VARIABLES.map(|(name, port)| (name, port.to_string())));

    // These fill the page cache, and open the connection.
    wake(up, &fleets, &client, "first").await?;
    sdk.time_start(&mut game)?;
    let mut database = BareDatabase::beside(up, serde_json::to_vec(&fleets.servers("first").await?)?.len())?;

    let began = Instant::now();
    let [mut wakes, mut starts, mut commits] = [const { Vec::new() }; 3];
    for round in 0..count {
        wakes.push(wake(up, &fleets, &client, &format!("fleet-{round}")).await?);
        sleep(GAP).await;
        starts.push(sdk.time_start(&mut game)?);
        sleep(GAP).await;
        commits.push(database.time_commit()?);
    }
    let [wake, start, commit] = [wakes, starts, commits].map(|times| Timing::of(times, began.elapsed()));
    let own_ms = wake.p50_ms - start.p50_ms;
    Ok(json!({"wake": wake, "game": start, "commit": commit, "own_ms": own_ms, "commits": own_ms / commit.p50_ms}))
}

/// Each wake has a new Fleet, since the status updates of one that has just been busy are held back.
async fn wake(up: &Up, fleets: &Fleets, client: &Client, fleet: &str) -> Result<Duration> {
    fleets.add_empty(fleet).await?;
    fleets.add_autoscaler(fleet).await?;
    cpu::settle(up).await?;
    let elapsed = client.allocation(fleets::waiting_for(fleet))?.time().await?;
    fleets.remove_autoscaler(fleet).await?;
    Ok(elapsed)
}
