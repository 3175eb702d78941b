//! Matches, joins, rollouts and watchers come and go, and the daemon must not grow.
//!
//! `REGATTA_CHURN_MINUTES` sets the length.

mod trend;
pub(super) mod usage;

use std::{collections::VecDeque, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Event;
use regatta_api::{Fleet, GameServer, allocation::AllocationState, keys};
use regatta_apiserver::wait::eventually;
use serde_json::{Value, json};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval};

use self::{trend::Trend, usage::MEASURES};
use crate::{
    daemon::Daemon,
    world::{World, merged, tell},
};

const MATCH_INTERVAL: Duration = Duration::from_secs(2);
const MATCHES_AT_ONCE: usize = 3;
const JOINS_PER_MATCH: usize = 3;
const ROLLOUT_INTERVAL: Duration = Duration::from_secs(30);
const WATCHER_INTERVAL: Duration = Duration::from_secs(2);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

/// Memory rises until the watch history spans its five minutes, so only a warm-up beyond that can judge it.
const MEMORY_WARM_UP: Duration = Duration::from_mins(8);
const MAX_EVENTS: usize = 10_000;

#[tokio::test]
#[ignore = "takes minutes"]
async fn memory_descriptors_threads_and_files_stay_flat() {
    let minutes = std::env::var("REGATTA_CHURN_MINUTES").map_or(2, |minutes| minutes.parse().unwrap());
    let length = Duration::from_mins(minutes);
    let warm_up = length / 3;
    let judges_memory = warm_up >= MEMORY_WARM_UP;
    let (daemon, world) = Daemon::started(&[]).await;
    let spec = json!({"counters": {"players": {"capacity": 8}}, "health": {"failureThreshold": 60}});
    world.ready_fleet("arena", 2, world.demo_spec(spec)).await;
    world.autoscale("arena", json!({"type": "Buffer", "buffer": {"bufferSize": 2, "maxReplicas": 10}})).await;

    let start = Instant::now();
    let clock = |period| Clock::new(period, start + length);
    let filling = async {
        if judges_memory {
            fill_events(&world).await;
            assert!(start.elapsed() < warm_up, "the Events reached their bound only after the warm-up");
        }
    };
    let (matches, rollouts, watchers, samples, ()) = tokio::join!(
        play_matches(&world, clock(MATCH_INTERVAL)),
        roll_out(&world, clock(ROLLOUT_INTERVAL)),
        watch(&daemon, clock(WATCHER_INTERVAL)),
        sample(&daemon, start, clock(SAMPLE_INTERVAL)),
        filling,
    );

    println!("{matches} matches, {} joins, {rollouts} rollouts, {watchers} watchers", matches * JOINS_PER_MATCH);
    let mut growing = Vec::new();
    for (column, measure) in MEASURES.iter().enumerate() {
        let settled: Vec<_> = samples.iter().filter(|(at, _)| *at >= warm_up).map(|(_, row)| row[column]).collect();
        let trend = Trend::of(&settled);
        let verdict = match trend.is_flat(measure.slack) {
            _ if measure.name == usage::MEMORY && !judges_memory => "not judged in so short a run",
            true => "flat",
            false => {
                growing.push(measure.name);
                "GROWS"
            }
        };
        println!("{}: from {} to {}, {verdict}", measure.name, trend.early, trend.late);
    }
    assert_eq!(growing, [""; 0]);
}

struct Clock {
    ticks: Interval,
    end: Instant,
    count: usize,
}

impl Clock {
    fn new(period: Duration, end: Instant) -> Self {
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self { ticks, end, count: 0 }
    }

    /// The tick's number, until the run is over.
    async fn tick(&mut self) -> Option<usize> {
        self.ticks.tick().await;
        (Instant::now() < self.end).then(|| {
            self.count += 1;
            self.count
        })
    }
}

async fn play_matches(world: &World, mut clock: Clock) -> usize {
    let mut running = VecDeque::new();
    while let Some(number) = clock.tick().await {
        let labels = json!({"match": number.to_string()});
        let name = allocate(world, format!("match-{number}"), json!({"metadata": {"labels": labels}})).await;
        for player in 0..JOINS_PER_MATCH {
            let join = json!({
                "selectors": [{"gameServerState": "Allocated", "matchLabels": labels}],
                "counters": {"players": {"action": "Increment", "amount": 1}},
            });
            assert_eq!(allocate(world, format!("join-{number}-{player}"), join).await, name);
        }
        running.push_back(world.get::<GameServer>(&name).await);
        if running.len() > MATCHES_AT_ONCE {
            tell(&running.pop_front().unwrap(), if number % 10 == 0 { "CRASH" } else { "EXIT" }).await;
        }
    }
    clock.count
}

async fn allocate(world: &World, id: String, spec: Value) -> String {
    let request = merged(spec, json!({"metadata": {"annotations": {keys::REQUEST_ID: id, keys::WAIT: "20s"}}}));
    eventually("there is a server", async || {
        let answer = world.request(request.clone()).await;
        (answer.state == AllocationState::Allocated).then_some(answer.game_server_name)
    })
    .await
}

async fn roll_out(world: &World, mut clock: Clock) -> usize {
    while let Some(number) = clock.tick().await {
        let mut game = world.demo_container("game");
        game["env"] = json!([{"name": "BUILD", "value": number.to_string()}]);
        let template = json!({"spec": {"template": {"spec": {"containers": [game]}}}});
        world.patch::<Fleet>("arena", json!({"spec": {"template": template}})).await;
    }
    clock.count
}

/// Each has a connection of its own, reads one event, and leaves without a word a few ticks later.
async fn watch(daemon: &Daemon, mut clock: Clock) -> usize {
    let mut open = VecDeque::new();
    while clock.tick().await.is_some() {
        let servers = daemon.connect().await.api::<GameServer>();
        let mut events = servers.watch(&Default::default(), "0").await.unwrap().boxed();
        events.next().await.unwrap().unwrap();
        open.push_back(events);
        open.drain(..open.len().saturating_sub(4));
    }
    clock.count
}

/// The churn alone would take most of an hour to bring Events to their bound. These are the size of its own.
async fn fill_events(world: &World) {
    let post = async |number| {
        let name = format!("arena-00000-{number:05}");
        let event = json!({
            "metadata": {"name": format!("{name}.0123456789abcdef")},
            "involvedObject": {
                "apiVersion": "agones.dev/v1", "kind": "GameServer", "namespace": "default", "name": name,
                "uid": "00000000-0000-0000-0000-000000000000",
            },
            "type": "Normal", "reason": "Filler", "message": "It takes the place of an earlier match's",
            "source": {"component": "gameserver-controller"}, "count": 1,
            "firstTimestamp": "2030-01-01T00:00:00Z", "lastTimestamp": "2030-01-01T00:00:00Z",
        });
        world.post::<Event>("", event).await.unwrap();
    };
    stream::iter(0..MAX_EVENTS).for_each_concurrent(8, post).await;
}

async fn sample(daemon: &Daemon, start: Instant, mut clock: Clock) -> Vec<(Duration, [u64; MEASURES.len()])> {
    println!("seconds\t{}", MEASURES.map(|measure| measure.name).join("\t"));
    let mut samples = Vec::new();
    while clock.tick().await.is_some() {
        let at = start.elapsed();
        let row = MEASURES.map(|measure| (measure.take)(daemon));
        println!("{}\t{}", at.as_secs(), row.map(|value| value.to_string()).join("\t"));
        samples.push((at, row));
    }
    samples
}
