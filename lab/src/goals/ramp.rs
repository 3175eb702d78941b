//! A load that rises tenfold in a minute, on real games that load for 10 s, and then its replay.

use std::{collections::HashSet, path::Path, pin::pin, time::Duration};

use anyhow::{Context, anyhow, ensure};
use futures::{TryStreamExt, future::try_join_all};
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};
use regatta_api::{
    FleetAutoscaler, GameServer, GameServerAllocation, GameServerState, allocation::AllocationState, keys,
};
use regatta_bench::Bench;
use regatta_orchestrator::replay::{Game, Request, Trace, replay};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::autoscaler;

const LOAD_TIME: Duration = Duration::from_secs(10);
const MAX_WAIT: Duration = Duration::from_secs(50);
const FLOOR: usize = 2;
const REQUESTS: u32 = 86;

/// `regatta` is the program whose demo game is played. The kubeconfig must reach a `regatta up` of this machine.
pub(crate) async fn run(client: kube::Client, regatta: &Path) -> anyhow::Result<Value> {
    let script = format!("sleep {}; exec \"$0\" demo-game", LOAD_TIME.as_secs());
    let pod =
        json!({"spec": {"containers": [{"name": "game", "image": "local", "command": ["sh", "-c", script, regatta]}]}});
    let spec = json!({"health": {"disabled": true}, "ports": [{"containerPort": 7654}], "template": pod});
    let model = serde_json::from_value(json!({"metadata": {}, "spec": {"template": {"spec": spec}}}))?;
    let mut bench = Bench::new(client.clone(), "default", model, FLOOR);
    bench.start().await?;
    let autoscaler = autoscaler(bench.fleet_name(), json!(FLOOR), true)?;
    let autoscalers = Api::<FleetAutoscaler>::default_namespaced(client.clone());
    autoscalers.create(&Default::default(), &autoscaler).await?;

    let times: Vec<_> = (1..=REQUESTS).map(time_of).collect();
    let zero = Instant::now();
    let instants: Vec<_> = times.iter().map(|time| zero + Duration::from_secs_f64(*time)).collect();
    let requests = try_join_all(instants.iter().map(|due| wait_of(&client, bench.fleet_name(), *due)));
    let (waits, idle) =
        tokio::try_join!(requests, idle_server_seconds(&client, instants[0], instants[instants.len() - 1]))?;
    autoscalers.delete(bench.fleet_name(), &Default::default()).await?;
    bench.clean_up().await?;

    let requests = times.iter().map(|&at| Request { at, match_length: 3600.0 }).collect();
    let game = Game { load_time: LOAD_TIME, max_wait: MAX_WAIT, is_reused: false };
    let replayed =
        replay(&autoscaler, &Trace { start: jiff::Timestamp::now(), requests }, game).map_err(|why| anyhow!(why))?;
    let figures = |waits: &[Option<f32>], idle: f64| {
        let slow = times.iter().zip(waits).filter(|(_, wait)| wait.is_none_or(|wait| wait > 1.0));
        let later = slow.clone().filter(|(time, _)| **time > LOAD_TIME.as_secs_f64());
        json!({"waited_over_1_s": slow.count(), "after_first_load_time": later.count(), "idle_server_seconds": idle})
    };
    Ok(json!({"real": figures(&waits, idle), "replayed": figures(&replayed.waits, replayed.idle_server_seconds)}))
}

/// When so many requests have come, at a rate that rises evenly from 0.2 a second to 2 in a minute, and stays there.
fn time_of(count: u32) -> f64 {
    match f64::from(count) {
        count @ ..66.0 => ((0.04 + 0.06 * count).sqrt() - 0.2) / 0.03,
        count => 60.0 + (count - 66.0) / 2.0,
    }
}

async fn wait_of(client: &kube::Client, fleet: &str, due: Instant) -> anyhow::Result<Option<f32>> {
    let waits = json!({"annotations": {keys::WAIT: format!("{}s", MAX_WAIT.as_secs())}});
    let spec = json!({"selectors": [{"matchLabels": {keys::FLEET: fleet}}], "metadata": waits});
    let allocation = GameServerAllocation::new("", serde_json::from_value(spec)?);
    sleep_until(due).await;
    let answer = Api::default_namespaced(client.clone()).create(&Default::default(), &allocation).await?;
    let state = answer.status.context("the answer has no status")?.state;
    Ok((state == AllocationState::Allocated).then(|| due.elapsed().as_secs_f32()))
}

/// As a watch shows the servers.
async fn idle_server_seconds(client: &kube::Client, from: Instant, until: Instant) -> anyhow::Result<f64> {
    let mut events = pin!(watcher::watcher(Api::<GameServer>::default_namespaced(client.clone()), Default::default()));
    let (mut ready, mut counted_until, mut total) = (HashSet::new(), from, 0.0);
    while counted_until < until {
        let event = tokio::select! {
            event = events.try_next() => event?,
            () = sleep_until(until) => None,
        };
        let now = Instant::now().clamp(from, until);
        total += (now - counted_until).as_secs_f64() * ready.len() as f64;
        counted_until = now;
        match event {
            Some(Event::Apply(server) | Event::InitApply(server)) if server.state() == GameServerState::Ready => {
                ready.insert(server.name_any());
            }
            Some(Event::Apply(server) | Event::Delete(server)) => _ = ready.remove(&server.name_any()),
            _ => {}
        }
    }
    ensure!(total > 0.0, "no server was ever Ready");
    Ok(total)
}
