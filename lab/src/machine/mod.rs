//! Experiments on one machine. Each starts the `regatta` that it is given, so that two builds meet the same client.

mod allocations;
mod client;
mod commit;
mod cpu;
mod etcd;
mod fleets;
mod joins;
mod queue;
mod restart;
mod wake;
mod writes;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::Value;
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::up::{GAME_PORTS, Up};

const TIMEOUT: Duration = Duration::from_mins(8);

#[derive(Subcommand)]
pub(crate) enum Experiment {
    /// Count bare durable writes to the embedded API, and to etcd alone.
    Writes(On<writes::Options>),
    /// Start real games, and time allocations: singly, beside a bare SQLite commit, and in bursts.
    Allocations(On<allocations::Options>),
    /// Kill the daemon while games run, and time its start until the first allocation.
    Restart(On<restart::Options>),
    /// Time an allocation that wakes a Fleet from zero, beside the game's own start.
    Wake(On<wake::Options>),
    /// Measure the daemon's CPU for a join to a long list, and to a short one.
    Joins(On<joins::Options>),
    /// Measure the daemon's CPU for one more waiting request, behind a queue and with none.
    Queue(On<queue::Options>),
}

#[derive(Args)]
pub(crate) struct On<Options: Args> {
    /// The program to measure.
    regatta: PathBuf,
    #[command(flatten)]
    options: Options,
}

pub(crate) fn run(experiment: Experiment) -> Result<Value> {
    match experiment {
        Experiment::Writes(on) => measure(&on.regatta, &[], async |up| writes::run(up, on.options).await),
        Experiment::Allocations(on) => measure(&on.regatta, &[], async |up| allocations::run(up, on.options).await),
        Experiment::Restart(on) => measure(&on.regatta, &[], async |up| restart::run(up, on.options).await),
        Experiment::Wake(on) => measure(&on.regatta, &[], async |up| wake::run(up, on.options).await),
        Experiment::Joins(on) => measure(&on.regatta, &[], async |up| joins::run(up, on.options).await),
        Experiment::Queue(on) => {
            measure(&on.regatta, &["--metrics-port=0"], async |up| queue::run(up, on.options).await)
        }
    }
}

fn measure(regatta: &Path, flags: &[&str], experiment: impl AsyncFnOnce(&mut Up) -> Result<Value>) -> Result<Value> {
    // One thread, since the client shares its cores with the daemon.
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let listen = |kind| runtime.block_on(async { signal(kind) });
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut up = Up::start(regatta, &[&[GAME_PORTS], flags].concat())?;
    let figures = runtime.block_on(async {
        tokio::select! {
            figures = timeout(TIMEOUT, experiment(&mut up)) => figures?,
            _ = interrupt.recv() => bail!("interrupted"),
            _ = terminate.recv() => bail!("terminated"),
        }
    });
    // This closes the connections, for which a daemon that stops would wait.
    drop(runtime);
    figures
}
