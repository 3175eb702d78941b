//! A goal beside the smallest fixed and percentage buffers that meet it on the same traces.

use std::{ops::Range, time::Duration};

use anyhow::anyhow;
use regatta_api::FleetAutoscaler;
use regatta_orchestrator::replay::{Game, Trace, replay};
use serde_json::{Map, Value, json};

use super::{GOAL_PERCENT, autoscaler, day_curve, random_trace};

/// The forecast's constants were chosen on other seeds.
const FIRST_SEED: u64 = 1001;
const SPIKE_AT: f64 = 3600.0;
const MAX_FIXED: u32 = 2048;

struct Shape {
    name: &'static str,
    seconds: f64,
    peak: f64,
    rate_at: fn(f64) -> f64,
    seeds: u64,
    load_seconds: &'static [u64],
}

const SHAPES: [Shape; 4] = [
    Shape { name: "day", seconds: 86_400.0, peak: 5.0, rate_at: day_curve, seeds: 3, load_seconds: &[2, 30, 120] },
    Shape { name: "launch", seconds: 1800.0, peak: 5.0, rate_at: launch, seeds: 20, load_seconds: &[2, 30, 120] },
    Shape { name: "spike", seconds: 5400.0, peak: 5.0, rate_at: spike, seeds: 20, load_seconds: &[2, 30, 120] },
    Shape { name: "trickle", seconds: 86_400.0, peak: 0.01, rate_at: |_| 0.01, seeds: 20, load_seconds: &[2, 30, 120] },
];

fn launch(second: f64) -> f64 {
    (second / 120.0).min(5.0)
}

fn spike(second: f64) -> f64 {
    if second < SPIKE_AT { 1.0 } else { 5.0 }
}

pub(crate) fn run() -> anyhow::Result<Value> {
    let mut figures = Map::new();
    for shape in SHAPES {
        let trace = |seed| random_trace(FIRST_SEED + seed, shape.seconds, shape.peak, shape.rate_at);
        let traces: Vec<_> = (0..shape.seeds).map(trace).collect();
        for &load in shape.load_seconds {
            let game =
                Game { load_time: Duration::from_secs(load), max_wait: Duration::from_secs(50), is_reused: false };
            let with_goal = autoscaler("a", json!(1), true)?;
            let mut row = json!({
                "goal": Score::of(&with_goal, &traces, game, 0.0..f64::MAX)?.figures(),
                "fixed": smallest(MAX_FIXED, |size| json!(size), &traces, game)?,
                "percentage": smallest(99, |size| json!(format!("{size}%")), &traces, game)?,
            });
            if shape.name == "spike" {
                let [from, until] = [2.0, 3.0].map(|load_times| SPIKE_AT + load_times * load as f64);
                row["third_load_time"] = Score::of(&with_goal, &traces, game, from..until)?.found_percent.into();
            }
            figures.insert(format!("{}_{load}", shape.name), row);
        }
    }
    Ok(figures.into())
}

struct Score {
    found_percent: f64,
    idle_servers: f64,
}

impl Score {
    /// Over all traces. Only the requests of these seconds count as found or not.
    fn of(autoscaler: &FleetAutoscaler, traces: &[Trace], game: Game, counted: Range<f64>) -> anyhow::Result<Self> {
        let (mut requests, mut found, mut idle, mut seconds) = (0, 0, 0.0, 0.0);
        for trace in traces {
            let outcome = replay(autoscaler, trace, game).map_err(|why| anyhow!(why))?;
            for (_, wait) in trace.requests.iter().zip(&outcome.waits).filter(|(it, _)| counted.contains(&it.at)) {
                requests += 1;
                found += u32::from(*wait == Some(0.0));
            }
            idle += outcome.idle_server_seconds;
            seconds += outcome.samples.iter().map(|sample| sample.seconds).sum::<f64>();
        }
        Ok(Self { found_percent: 100.0 * f64::from(found) / f64::from(requests), idle_servers: idle / seconds })
    }

    fn figures(&self) -> Value {
        json!({"found_percent": self.found_percent, "idle_servers": self.idle_servers})
    }
}

/// By bisection. If none meets the goal, it is the largest.
fn smallest(largest: u32, size_of: fn(u32) -> Value, traces: &[Trace], game: Game) -> anyhow::Result<Value> {
    let score = |size| Score::of(&autoscaler("a", size_of(size), false)?, traces, game, 0.0..f64::MAX);
    let (mut too_small, mut enough) = (0, largest);
    while enough - too_small > 1 {
        let middle = too_small.midpoint(enough);
        *(if score(middle)?.found_percent >= GOAL_PERCENT { &mut enough } else { &mut too_small }) = middle;
    }
    let mut figures = score(enough)?.figures();
    figures["size"] = size_of(enough);
    Ok(figures)
}
