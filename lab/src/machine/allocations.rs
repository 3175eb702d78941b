//! What it costs to start real games, and to allocate them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use regatta_bench::Timing;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    client::Client,
    commit::BareDatabase,
    cpu,
    fleets::{self, Fleets},
};
use crate::up::Up;

/// So far apart that each finds the daemon and the disk idle.
const GAP: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Half of them go in the burst over gRPC, and those that are left in one through the API.
    #[arg(long, value_name = "N", default_value_t = 2000)]
    games: usize,
    /// How many single allocations to time on each route.
    #[arg(long, value_name = "N", default_value_t = 51)]
    singles: usize,
    /// How many clients a burst has.
    #[arg(long, value_name = "N", default_value_t = 50)]
    clients: usize,
}

pub(super) async fn run(up: &Up, Options { games, singles, clients }: Options) -> Result<Value> {
    ensure!(games > 4 * singles.max(1), "--games must be more than four times --singles");
    let (fleets, client) = (Fleets::of(up).await?, Client::of(up)?);
    let start = async {
        let began = Instant::now();
        Ok((fleets.start(fleets::game(), games).await?, began.elapsed()))
    };
    let (cpu_ms, (fleet, elapsed)) = cpu::cpu_ms_for(up, start).await?;
    let resident_mb = up.process().resident_mb()?;
    let servers = fleets.server_names(&fleet).await?;

    let mut figures = one_at_a_time(up, &client, &fleet, &servers[0], singles).await?;
    figures["start"] =
        json!({"seconds": elapsed.as_secs_f64(), "cpu_ms": cpu_ms / games as f64, "resident_mb": resident_mb});

    client.connect(clients).await?;
    let writes = servers.iter().take(games / 2).map(|server| client.write(server, usize::MAX));
    let bursts = [
        ("bare_burst", writes.collect::<Result<_>>()?),
        ("grpc_burst", vec![client.grpc_allocation(fleets::any_of(&fleet))?; games / 2]),
        ("burst", vec![client.allocation(fleets::any_of(&fleet))?; games - games / 2 - 2 * singles]),
    ];
    for (name, calls) in bursts {
        figures[name] = cpu::burst(up, &calls, clients).await?;
    }
    fleets.verify_allocated(&fleet, games).await?;
    Ok(figures)
}

/// The cases take turns, so that a slow moment of the disk slows all alike.
async fn one_at_a_time(up: &Up, client: &Client, fleet: &str, server: &str, count: usize) -> Result<Value> {
    let mut database = BareDatabase::beside(up, client.write(server, 0)?.send().await?.len())?;
    let (to_api, to_service) =
        (client.allocation(fleets::any_of(fleet))?, client.grpc_allocation(fleets::any_of(fleet))?);
    client.connect(1).await?;
    cpu::settle(up).await?;

    let began = Instant::now();
    let [mut commits, mut writes, mut allocations, mut grpc_allocations] = [const { Vec::new() }; 4];
    for round in 1..=count {
        let write = client.write(server, round)?;
        for (call, times) in [(&to_api, &mut allocations), (&write, &mut writes), (&to_service, &mut grpc_allocations)]
        {
            sleep(GAP).await;
            times.push(call.time().await?);
        }
        sleep(GAP).await;
        commits.push(database.time_commit()?);
    }
    let [commit, write, allocation, grpc] =
        [commits, writes, allocations, grpc_allocations].map(|times| Timing::of(times, began.elapsed()));
    Ok(json!({
        "commit": commit,
        "bare_write": write,
        "allocation": allocation,
        "grpc_allocation": grpc,
        "over_commit_ms": allocation.p50_ms - commit.p50_ms,
        "grpc_over_commit_ms": grpc.p50_ms - commit.p50_ms,
    }))
}
