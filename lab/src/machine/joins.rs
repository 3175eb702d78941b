//! How the daemon's CPU for a join grows with the list that it adds to.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use regatta_api::keys;
use serde_json::{Value, json};

use super::{
    client::Client,
    cpu,
    fleets::{self, Fleets},
};
use crate::up::Up;

/// Only the last seats of each room are measured, so that its list is nearly as long as it gets.
const JOINS_PER_ROOM: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The lengths of the lists. The figure `times_first` compares the last with the first.
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "100,1000")]
    lengths: Vec<usize>,
    /// How many real games there are for each length. Each takes ten joins.
    #[arg(long, value_name = "N", default_value_t = 100)]
    rooms: usize,
    /// With more than one, joins share writes.
    #[arg(long, value_name = "N", default_value_t = 1)]
    clients: usize,
    /// Make the list one of named seats, which the first release does not know.
    #[arg(long)]
    named: bool,
}

pub(super) async fn run(up: &Up, options: Options) -> Result<Value> {
    let mut figures = json!({});
    let mut costs = Vec::new();
    for &length in &options.lengths {
        let joins = fill(up, &options, length).await?;
        costs.extend(joins["cpu_ms"].as_f64());
        figures[format!("list_{length}")] = joins;
    }
    figures["times_first"] = costs.last().zip(costs.first()).map(|(last, first)| last / first).into();
    Ok(figures)
}

async fn fill(up: &Up, &Options { rooms, clients, named, .. }: &Options, length: usize) -> Result<Value> {
    let seated = length.checked_sub(JOINS_PER_ROOM).context("a list is too short")?;
    let (fleets, client) = (Fleets::of(up).await?, Client::of(up)?);
    let mut template = fleets::game();
    template["spec"]["lists"] = json!({"players": {"capacity": length}});
    if named {
        template["metadata"] = json!({"annotations": {keys::SEATS: "players"}});
    }
    let fleet = fleets.start(template, rooms).await?;
    let seat = |state: &str, players: Range<usize>| {
        let lists = json!({"players": {"minAvailable": 1}});
        let selector = json!({"gameServerState": state, "matchLabels": {keys::FLEET: fleet}, "lists": lists});
        let names: Vec<_> = players.map(|number| format!("player-{length:04}-{number:06}")).collect();
        client.allocation(json!({"selectors": [selector], "lists": {"players": {"addValues": names}}}))
    };
    for room in 0..rooms {
        seat("Ready", room * seated..(room + 1) * seated)?.send().await?;
    }

    let joins = (rooms * seated..rooms * length).map(|player| seat("Allocated", player..player + 1));
    client.connect(clients).await?;
    let figures = cpu::burst(up, &joins.collect::<Result<Vec<_>>>()?, clients).await?;

    let servers = fleets.servers(&fleet).await?;
    let lists = servers.iter().filter_map(|server| server.status.as_ref()?.lists.get("players"));
    ensure!(lists.filter(|list| list.values.len() == length).count() == rooms, "a join was not stored");
    Ok(figures)
}
