//! The CPU time that the daemon spends.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::client::{self, Call};
use crate::up::Up;

/// Longer than the pause between coalesced status updates.
const WINDOW: Duration = Duration::from_millis(250);
/// A daemon that uses less of one core than this has nothing left to do.
const QUIET_SHARE: f64 = 0.04;
const MAX_WINDOWS: usize = 80;

/// Waits for what earlier requests have left to do, such as Events and totals.
pub(super) async fn settle(up: &Up) -> Result<()> {
    for _ in 0..MAX_WINDOWS {
        if cpu_ms_during(up, sleep(WINDOW)).await?.0 < QUIET_SHARE * WINDOW.as_millis() as f64 {
            return Ok(());
        }
    }
    eprintln!("warning: the daemon does not come to rest, so its figures include other work");
    Ok(())
}

pub(super) async fn cpu_ms_during<T>(up: &Up, work: impl Future<Output = T>) -> Result<(f64, T)> {
    let before = up.process().cpu_seconds()?;
    let outcome = work.await;
    Ok((1000.0 * (up.process().cpu_seconds()? - before), outcome))
}

/// With all that `work` leaves to do, and nothing that came before it.
pub(super) async fn cpu_ms_for<T>(up: &Up, work: impl Future<Output = Result<T>>) -> Result<(f64, T)> {
    settle(up).await?;
    let (cpu_ms, outcome) = cpu_ms_during(up, async {
        let outcome = work.await?;
        settle(up).await.map(|()| outcome)
    })
    .await?;
    Ok((cpu_ms, outcome?))
}

/// Its timing, and the daemon's CPU for each call.
pub(super) async fn burst(up: &Up, calls: &[Call], clients: usize) -> Result<Value> {
    let (cpu_ms, timing) = cpu_ms_for(up, client::burst(calls, clients)).await?;
    let mut figures = json!(timing);
    figures["cpu_ms"] = (cpu_ms / calls.len() as f64).into();
    Ok(figures)
}
