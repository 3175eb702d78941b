//! `regatta down`: has the daemon stop, and then stops whatever games are left without one.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use clap::Parser;
use regatta_ctl::{kubeconfig, local};
use regatta_node::Machine;
use rustix::process::{Pid, geteuid, kill_process};
use tokio::time::sleep;
use tracing::debug;

use super::{
    api::{self, Backends},
    data_dir::{self, DataDir, running_pods_in},
    stop::{self, Stop, StopMode},
};
use crate::{
    cli, say,
    signals::{DOWN, DOWN_NOW, Signals},
};

const POLL: Duration = Duration::from_millis(50);

pub(crate) async fn run(cli::Down { now, data_dir }: cli::Down) -> anyhow::Result<()> {
    let is_named = data_dir.is_some();
    let folder = data_dir::locate(data_dir)?;
    if !is_in_use(&folder).await? {
        if is_named {
            ensure!(folder.join(local::LOCK).exists(), "{} is no data folder of Regatta", folder.display());
        } else {
            data_dir::ensure_none_elsewhere(&folder, others_in_use().await?)?;
        }
        // With `--now`, it goes on to look for processes that have lost their supervisor too.
        if !now || !folder.join(local::LOCK).exists() {
            say(&format!("Nothing runs in {}.", folder.display()));
            return Ok(());
        }
    }

    let mut signals = Signals::listen()?;
    say(&format!("Stopping Regatta in {}.", folder.display()));
    if local::is_locked(&folder) {
        tokio::select! {
            stopped = stop_daemon(&folder, now) => stopped?,
            () = signals.next() => bail!("interrupted; the daemon goes on stopping"),
        }
    }
    // The daemon may have been killed while it waited.
    if now || !running_pods_in(&folder).await?.is_empty() {
        ensure!(stop_games(folder, now, &mut signals).await?, "interrupted");
    }
    say("Regatta and its games have stopped.");
    Ok(())
}

async fn is_in_use(folder: &Path) -> anyhow::Result<bool> {
    Ok(local::is_locked(folder) || !running_pods_in(folder).await?.is_empty())
}

async fn others_in_use() -> anyhow::Result<Vec<PathBuf>> {
    let mut in_use = Vec::new();
    for folder in local::other_data_dirs() {
        if is_in_use(&folder).await? {
            in_use.push(folder);
        }
    }
    Ok(in_use)
}

async fn stop_daemon(folder: &Path, now: bool) -> anyhow::Result<()> {
    let daemon = data_dir::lock_holder_pid(folder).filter(|pid| has_lock_open(*pid, folder));
    let daemon = daemon.context("cannot tell which process the daemon is; send it SIGTERM, and repeat this command")?;
    // Counted first, since a daemon that has none is gone at once. It is only for show.
    let matches = match now {
        true => 0,
        false => count_matches(folder).await.inspect_err(|error| debug!("cannot count: {error:#}")).unwrap_or(0),
    };
    let sent = kill_process(daemon, if now { DOWN_NOW } else { DOWN });
    sent.with_context(|| format!("cannot signal the daemon, process {}", daemon.as_raw_pid()))?;
    if matches > 0 {
        say(&format!("{} Run `regatta down --now` to end all play.", stop::waiting_for(matches)));
    }
    while local::is_locked(folder) && data_dir::lock_holder_pid(folder) == Some(daemon) {
        sleep(POLL).await;
    }
    ensure!(!local::is_locked(folder), "another daemon has started in {}; is it a service?", folder.display());
    Ok(())
}

/// The number may be stale, or from another PID namespace, and the signal would end an ordinary process.
fn has_lock_open(pid: Pid, folder: &Path) -> bool {
    let identity = |path: PathBuf| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let descriptors = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).into_iter().flatten().flatten();
    let mut open = descriptors.filter_map(|descriptor| identity(descriptor.path()));
    identity(folder.join(local::LOCK)).is_some_and(|lock| open.any(|file| file == lock))
}

async fn count_matches(folder: &Path) -> anyhow::Result<usize> {
    let client = kubeconfig::client(local::config(folder)?)?;
    Ok(stop::matches(client, running_pods_in(folder).await?).await?.len())
}

/// Returns whether they have stopped. Ctrl-C only ends the wait, as it does while a daemon runs.
async fn stop_games(folder: PathBuf, now: bool, signals: &mut Signals) -> anyhow::Result<bool> {
    // Or the folder would get files that its daemon cannot read.
    let is_own = fs::metadata(&folder)?.uid() == geteuid().as_raw();
    ensure!(is_own, "{} belongs to another user; run this command as that user", folder.display());
    let data = DataDir::open(Some(folder))?;
    let mut stop = Stop { data: &data, signals, ctrl_c_stops_games: false };
    if now {
        return stop.end(StopMode::Terminate).await;
    }

    // Only the API knows which servers are in use, and only through it can a game say that its match is over.
    let backends = Backends::default();
    backends.stop_allocating();
    // This API starts no Pod, so it need not know the machine.
    let server =
        api::start(&cli::Up::try_parse_from(["up", "--api-port=0"])?, &Machine::ideal(), &data, &backends).await?;
    data.write_kubeconfig(&server.kubeconfig())?;
    regatta_node::announce_api(&data.node_dir()?, &server.url(), server.ca_pem())?;
    let stopped = stop.run(StopMode::Drain, server.client()).await;
    server.shutdown().await;
    stopped
}
