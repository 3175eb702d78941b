//! Named joins beside anonymous ones, and how the time to find a player grows with their number.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{Api, api::PostParams};
use regatta_api::{
    GameServerAllocation,
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};
use regatta_bench::{Bench, Timing};
use serde_json::{Map, Value, json};
use tokio::time::sleep;

/// As in `regatta bench`.
const JOINS: usize = 1000;
const CLIENTS: usize = 20;
const ROOM_SIZES: [usize; 3] = [10, 100, 1000];
const POPULATIONS: [usize; 2] = [1000, 100_000];
const PLAYERS_PER_ROOM: usize = 100;
const LOOKUPS: usize = 500;
/// What one case leaves to do must not be charged to the next.
const SETTLE_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn run(client: kube::Client, image: &str) -> anyhow::Result<Value> {
    let mut figures = Map::new();
    for size in ROOM_SIZES {
        figures.insert(format!("anonymous_{size}"), json!(joins(&client, image, size, false).await?));
        figures.insert(format!("named_{size}"), json!(joins(&client, image, size, true).await?));
    }
    for players in POPULATIONS {
        figures.insert(format!("among_{players}"), lookups(&client, image, players).await?);
    }
    Ok(figures.into())
}

/// Fills rooms of real games, whose SDK servers follow each write.
async fn joins(client: &kube::Client, image: &str, size: usize, is_named: bool) -> anyhow::Result<Timing> {
    let mut template = if is_named { room(image, size) } else { game(image) };
    if !is_named {
        template["spec"]["counters"] = json!({"players": {"capacity": size}});
    }
    let bench = start(client, template, JOINS / size).await?;
    let fleet = bench.fleet_name();
    let join = async |number| {
        let spec = if is_named { seats_for(fleet, [number]) } else { anonymous_join(fleet) };
        time(client, spec, false).await
    };
    let began = Instant::now();
    let times = stream::iter(0..JOINS).map(join).buffer_unordered(CLIENTS).try_collect().await?;
    let timing = Timing::of(times, began.elapsed());
    bench.clean_up().await?;
    Ok(timing)
}

/// Asks again for one player at a time. A dry run only finds the seat, and a real request also renews it.
async fn lookups(client: &kube::Client, image: &str, players: usize) -> anyhow::Result<Value> {
    // Rooms with no Pod, so that no seat expires.
    let mut template = room(image, PLAYERS_PER_ROOM);
    template["metadata"]["annotations"][keys::DEV_ADDRESS] = "192.0.2.1".into();
    template["spec"]["ports"] = json!([{"portPolicy": "Static", "containerPort": 7654, "hostPort": 7654}]);
    let bench = start(client, template, players / PLAYERS_PER_ROOM).await?;
    let fleet = bench.fleet_name();
    let parties = (0..players).step_by(PLAYERS_PER_ROOM).map(|first| seats_for(fleet, first..first + PLAYERS_PER_ROOM));
    stream::iter(parties)
        .map(Ok)
        .try_for_each_concurrent(CLIENTS, async |spec| time(client, spec, false).await.map(drop))
        .await?;

    // Every room is full, so only a player's own seat can be the answer.
    let mut figures = Map::new();
    for (name, dry_run) in [("find", true), ("return", false)] {
        sleep(SETTLE_TIME).await;
        let began = Instant::now();
        let lookups =
            stream::iter(0..LOOKUPS).then(|_| time(client, seats_for(fleet, [fastrand::usize(..players)]), dry_run));
        figures.insert(name.into(), json!(Timing::of(lookups.try_collect().await?, began.elapsed())));
    }
    bench.clean_up().await?;
    Ok(figures.into())
}

fn game(image: &str) -> Value {
    let pod = json!({"spec": {"containers": [{"name": "game", "image": image}]}});
    json!({"spec": {"health": {"disabled": true}, "ports": [{"containerPort": 7654}], "template": pod}})
}

fn room(image: &str, size: usize) -> Value {
    let mut template = game(image);
    template["metadata"] = json!({"annotations": {keys::SEATS: "players"}});
    template["spec"]["lists"] = json!({"players": {"capacity": size}});
    template
}

async fn start(client: &kube::Client, template: Value, servers: usize) -> anyhow::Result<Bench> {
    let model = serde_json::from_value(json!({"metadata": {}, "spec": {"template": template}}))?;
    let mut bench = Bench::new(client.clone(), "default", model, servers);
    bench.start().await?;
    sleep(SETTLE_TIME).await;
    Ok(bench)
}

fn anonymous_join(fleet: &str) -> Value {
    let labels = json!({keys::FLEET: fleet});
    let running =
        json!({"gameServerState": "Allocated", "matchLabels": labels, "counters": {"players": {"minAvailable": 1}}});
    json!({"selectors": [running, {"matchLabels": labels}], "counters": {"players": {"action": "Increment", "amount": 1}}})
}

fn seats_for(fleet: &str, players: impl IntoIterator<Item = usize>) -> Value {
    let labels = json!({keys::FLEET: fleet});
    let names: Vec<_> = players.into_iter().map(|number| format!("player-{number:06}")).collect();
    let selectors = json!([{"gameServerState": "Allocated", "matchLabels": labels}, {"matchLabels": labels}]);
    json!({"selectors": selectors, "lists": {"players": {"addValues": names}}})
}

async fn time(client: &kube::Client, spec: Value, dry_run: bool) -> anyhow::Result<Duration> {
    let allocation = GameServerAllocation::new("", serde_json::from_value(spec)?);
    let began = Instant::now();
    let answer = Api::default_namespaced(client.clone())
        .create(&PostParams { dry_run, field_manager: None }, &allocation)
        .await?;
    let GameServerAllocationStatus { state, .. } = answer.status.context("the answer has no status")?;
    ensure!(state == AllocationState::Allocated, "a request was answered with {state:?}");
    Ok(began.elapsed())
}
