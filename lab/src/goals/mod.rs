//! What a goal gives: beside the best buffers that hindsight finds, with real games, and how long a replay takes.

pub(crate) mod hindsight;
pub(crate) mod ramp;
pub(crate) mod week;

use regatta_api::{FleetAutoscaler, keys};
use regatta_orchestrator::replay::{Request, Trace};
use serde_json::{Value, json};

const GOAL_PERCENT: f64 = 99.0;

fn autoscaler(fleet: &str, buffer_size: Value, has_goal: bool) -> anyhow::Result<FleetAutoscaler> {
    let annotations = if has_goal { json!({keys::GOAL: format!("{GOAL_PERCENT}%")}) } else { json!({}) };
    let policy = json!({"type": "Buffer", "buffer": {"bufferSize": buffer_size, "maxReplicas": 100_000}});
    let metadata = json!({"name": fleet, "annotations": annotations});
    Ok(serde_json::from_value(json!({"metadata": metadata, "spec": {"fleetName": fleet, "policy": policy}}))?)
}

/// Requests at random, by Lewis and Shedler's thinning. `rate_at` never exceeds `peak`. Matches last 5 to 15 minutes.
fn random_trace(seed: u64, seconds: f64, peak: f64, rate_at: fn(f64) -> f64) -> Trace {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut requests = Vec::new();
    let mut at = 0.0;
    while at < seconds {
        if dice.f64() * peak < rate_at(at) {
            requests.push(Request { at, match_length: 300.0 + 600.0 * dice.f64() });
        }
        at -= (1.0 - dice.f64()).ln() / peak;
    }
    Trace { start: jiff::Timestamp::UNIX_EPOCH, requests }
}

/// From 0.5 requests a second at midnight to 5 at noon.
fn day_curve(second: f64) -> f64 {
    2.75 - 2.25 * (second / 86_400.0 * std::f64::consts::TAU).cos()
}
