//! How the daemon's CPU for one more waiting request grows with the queue, beside autoscalers that it does not concern.

use std::{str, time::Duration};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use super::{
    client::{Call, Client},
    cpu,
    fleets::{self, Fleets},
};
use crate::up::Up;

const FLEET: &str = "wanted";
/// So far apart that the work for two requests is not coalesced.
const GAP: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, value_name = "N", default_value_t = 9000)]
    waiting: usize,
    /// Each has an empty Fleet that nobody asks for.
    #[arg(long, value_name = "N", default_value_t = 200)]
    autoscalers: usize,
    /// How many requests to measure, with the queue and without.
    #[arg(long, value_name = "N", default_value_t = 16)]
    requests: u32,
    /// Give the Fleet that they wait for an autoscaler too, which is at its bound.
    #[arg(long)]
    autoscaled: bool,
}

pub(super) async fn run(up: &Up, Options { waiting, autoscalers, requests, autoscaled }: Options) -> Result<Value> {
    let (fleets, client) = (Fleets::of(up).await?, Client::of(up)?);
    for fleet in (0..autoscalers).map(|number| format!("idle-{number}")) {
        fleets.add_empty(&fleet).await?;
        fleets.add_autoscaler(&fleet).await?;
    }
    fleets.add_empty(FLEET).await?;
    client.connect(1).await?;
    let request = client.grpc_allocation(fleets::waiting_for(FLEET))?;
    if autoscaled {
        fleets.add_autoscaler(FLEET).await?;
        request.send().await?;
    }

    let mut queue = Queue { request, metrics: client.get(&up.metrics_url()?)?, sent: JoinSet::new() };
    let alone_ms = cost_of_one_more(up, &mut queue, requests).await?;
    (queue.sent.len()..waiting).for_each(|_| queue.add());
    let behind_ms = cost_of_one_more(up, &mut queue, requests).await?;
    Ok(json!({
        "no_queue": {"cpu_ms": alone_ms},
        "behind": {"cpu_ms": behind_ms},
        "times_no_queue": behind_ms / alone_ms,
    }))
}

/// The mean over so many requests. It includes what the daemon spends anyway, which varies too much to be taken off.
async fn cost_of_one_more(up: &Up, queue: &mut Queue, requests: u32) -> Result<f64> {
    queue.all_wait().await?;
    cpu::settle(up).await?;
    let arrivals = async {
        for _ in 0..requests {
            queue.add();
            sleep(GAP).await;
        }
    };
    let (cpu_ms, ()) = cpu::cpu_ms_during(up, arrivals).await?;
    queue.all_wait().await?;
    Ok(cpu_ms / f64::from(requests))
}

struct Queue {
    request: Call,
    metrics: Call,
    sent: JoinSet<Result<Bytes>>,
}

impl Queue {
    fn add(&mut self) {
        let request = self.request.clone();
        self.sent.spawn(async move { request.send().await });
    }

    /// Until the daemon counts every request that was sent.
    async fn all_wait(&mut self) -> Result<()> {
        loop {
            if let Some(answer) = self.sent.try_join_next() {
                bail!("a request stopped waiting: {:?}", answer?);
            }
            let page = self.metrics.send().await?;
            let gauges = str::from_utf8(&page)?.lines().filter(|line| line.starts_with("regatta_waiting_requests{"));
            let counted: f64 = gauges.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum();
            ensure!(counted as usize <= self.sent.len(), "more requests wait than were sent");
            if counted as usize == self.sent.len() {
                return Ok(());
            }
            sleep(GAP).await;
        }
    }
}
