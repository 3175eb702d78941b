//! Bare durable writes, from clients that each have a GameServer of their own, and as large puts to etcd.

use std::{
    num::NonZeroUsize,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::future::try_join_all;
use regatta_api::keys;
use regatta_bench::Timing;
use serde_json::{Value, json};

use super::{
    client::{Call, Client},
    cpu,
    etcd::Etcd,
    fleets::{self, Fleets},
};
use crate::up::Up;

const WARM_UP: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, value_name = "N", default_value = "50")]
    clients: NonZeroUsize,
    /// How long they write.
    #[arg(long, value_name = "N", default_value_t = 3)]
    seconds: u64,
    /// Run a game for each server, which hears of every write.
    #[arg(long)]
    games: bool,
    /// Measure this `etcd` too.
    #[arg(long, value_name = "FILE")]
    etcd: Option<PathBuf>,
}

pub(super) async fn run(up: &Up, Options { clients, seconds, games, etcd }: Options) -> Result<Value> {
    let (fleets, client, span) = (Fleets::of(up).await?, Client::of(up)?, Duration::from_secs(seconds));
    let mut template = fleets::game();
    if !games {
        template["metadata"] = json!({"annotations": {keys::DEV_ADDRESS: "127.0.0.1"}});
        template["spec"]["ports"] = json!([{"portPolicy": "Static", "containerPort": 7654, "hostPort": 7654}]);
    }
    let servers = fleets.server_names(&fleets.start(template, clients.get()).await?).await?;
    let server = client.write(&servers[0], 0)?.send().await?;

    let writes = |values: [usize; 2]| -> Result<Vec<Vec<Call>>> {
        servers.iter().map(|name| values.iter().map(|value| client.write(name, *value)).collect()).collect()
    };
    repeat(&writes([1, 2])?, WARM_UP).await?;
    let (cpu_ms, api) = cpu::cpu_ms_for(up, repeat(&writes([3, 4])?, span)).await?;
    let mut figures = json!({"bytes": server.len(), "api": api, "cpu_ms": cpu_ms / api.succeeded as f64});

    if let Some(program) = etcd {
        let etcd = Etcd::beside(up, &program)?;
        // etcd stores a new revision even if the value is the same.
        let puts =
            servers.iter().map(|name| Ok(vec![etcd.put(&client, name, &server)?])).collect::<Result<Vec<_>>>()?;
        repeat(&puts, WARM_UP).await?;
        let etcd = repeat(&puts, span).await?;
        figures["times_etcd"] = (api.per_second / etcd.per_second).into();
        figures["etcd"] = json!(etcd);
    }
    Ok(figures)
}

/// Each client sends its own calls in turn, over and over.
async fn repeat(clients: &[Vec<Call>], span: Duration) -> Result<Timing> {
    let began = Instant::now();
    let client = async |calls: &Vec<Call>| {
        let mut times = Vec::new();
        for call in calls.iter().cycle().take_while(|_| began.elapsed() < span) {
            times.push(call.time().await?);
        }
        anyhow::Ok(times)
    };
    let times = try_join_all(clients.iter().map(client)).await?.concat();
    Ok(Timing::of(times, began.elapsed()))
}
