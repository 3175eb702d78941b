//! How long nobody gets a server after the daemon has crashed.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    client::Client,
    cpu,
    fleets::{self, Fleets},
};
use crate::up::Up;

const RETRY_PAUSE: Duration = Duration::from_millis(5);
const ALLOCATION_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, value_name = "N", default_value_t = 1000)]
    games: usize,
}

pub(super) async fn run(up: &mut Up, Options { games }: Options) -> Result<Value> {
    let fleets = Fleets::of(up).await?;
    let fleet = fleets.start(fleets::game(), games).await?;
    let servers = fleets.server_names(&fleet).await?;
    let allocation = Client::of(up)?.allocation(fleets::any_of(&fleet))?;
    cpu::settle(up).await?;

    let began = up.restart()?;
    let until_up = began.elapsed();
    while let Err(error) = allocation.send().await {
        ensure!(began.elapsed() < ALLOCATION_TIMEOUT, error);
        sleep(RETRY_PAUSE).await;
    }
    let (elapsed, cpu_seconds) = (began.elapsed(), up.process().cpu_seconds()?);

    cpu::settle(up).await?;
    let fleets = Fleets::of(up).await?;
    ensure!(fleets.server_names(&fleet).await? == servers, "servers did not outlive the restart");
    fleets.verify_allocated(&fleet, 1).await?;
    Ok(json!({"seconds": elapsed.as_secs_f64(), "up_seconds": until_up.as_secs_f64(), "cpu_seconds": cpu_seconds}))
}
