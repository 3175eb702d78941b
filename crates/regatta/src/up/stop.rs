//! What becomes of the games when an installation stops.
//!
//! The controllers and the allocator have stopped by now, and only the API runs, for the games to write to. So nothing
//! is handed out or replaced, and no Fleet is changed: however this ends, the next start has nothing to undo.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use regatta_api::{EndReason, GameServer, GameServerState, keys};
use regatta_node::RunningPod;
use regatta_orchestrator::terminate;
use regatta_runtime::{Cache, Client, Error, Key, Manager};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::warn;

use super::data_dir::DataDir;
use crate::{
    say,
    signals::{Received, Signals},
};

const POLL: Duration = Duration::from_millis(50);
/// Longer, since it reads a file for each game.
const EXIT_POLL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const PARALLEL_WRITES: usize = 64;

/// What to do with the games, from the mildest on.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum StopMode {
    KeepRunning,
    /// Stop the unused ones, and each match's when it is over.
    Drain,
    /// As `Drain`, but the next Ctrl-C ends the matches.
    DrainUntilCtrlC,
    /// Send them all SIGTERM, and SIGKILL after their grace period.
    Terminate,
    Kill,
}

impl StopMode {
    pub(super) fn first(signal: Received, keep_games: bool) -> Self {
        Self::KeepRunning.after(signal, !keep_games)
    }

    fn after(self, signal: Received, ctrl_c_stops_games: bool) -> Self {
        match (signal, self) {
            (Received::Termination, _) => Self::KeepRunning,
            (Received::CtrlC, _) if !ctrl_c_stops_games => Self::KeepRunning,
            (Received::CtrlC, Self::KeepRunning | Self::Drain) => Self::DrainUntilCtrlC,
            (Received::CtrlC, Self::DrainUntilCtrlC) => Self::Terminate,
            (Received::CtrlC, _) => Self::Kill,
            (Received::Down, Self::KeepRunning) => Self::Drain,
            (Received::DownNow, _) if self < Self::Terminate => Self::Terminate,
            (Received::Down | Received::DownNow, _) => self,
        }
    }

    fn drains(self) -> bool {
        matches!(self, Self::Drain | Self::DrainUntilCtrlC)
    }

    fn how_to_end(self, ctrl_c_stops_games: bool) -> &'static str {
        match self {
            _ if !ctrl_c_stops_games => "Run `regatta down --now`",
            Self::DrainUntilCtrlC => "Press Ctrl-C again",
            _ => "Press Ctrl-C twice",
        }
    }
}

pub(super) struct Stop<'a> {
    pub(super) data: &'a DataDir,
    pub(super) signals: &'a mut Signals,
    /// Otherwise Ctrl-C leaves the games, as SIGTERM does.
    pub(super) ctrl_c_stops_games: bool,
}

impl Stop<'_> {
    /// Returns whether the games have stopped. Further signals change the mode.
    pub(super) async fn run(&mut self, mut mode: StopMode, kube: kube::Client) -> anyhow::Result<bool> {
        if mode.drains() {
            let (advice, how_to_end) = watch::channel(mode.how_to_end(self.ctrl_c_stops_games));
            let mut draining = pin!(drain(self.data, kube, how_to_end));
            while mode.drains() {
                advice.send_replace(mode.how_to_end(self.ctrl_c_stops_games));
                mode = tokio::select! {
                    drained = &mut draining => drained.map(|()| StopMode::Terminate)?,
                    next = self.next_mode(mode) => next,
                };
            }
        }
        self.end(mode).await
    }

    /// The part of a stop that needs no API.
    pub(super) async fn end(&mut self, mut mode: StopMode) -> anyhow::Result<bool> {
        let dir = self.data.node_dir()?;
        while mode >= StopMode::Terminate {
            if mode == StopMode::Terminate {
                let hint = if self.ctrl_c_stops_games { " Ctrl-C kills them." } else { "" };
                say(&format!("Stopping the games.{hint}"));
            }
            let max_grace = if mode == StopMode::Terminate { Duration::MAX } else { Duration::ZERO };
            mode = tokio::select! {
                stopped = regatta_node::stop_pods(&dir, max_grace) => return Ok(stopped.map(|()| true)?),
                next = self.next_mode(mode) => next,
            };
        }
        say("Leaving the games running. The next start adopts them, and `regatta down` stops them.");
        Ok(false)
    }

    async fn next_mode(&mut self, mode: StopMode) -> StopMode {
        loop {
            let next = mode.after(self.signals.receive().await, self.ctrl_c_stops_games);
            if next != mode {
                return next;
            }
        }
    }
}

/// A running Pod, and the name of its server.
struct Game {
    pod: RunningPod,
    server: Key,
    /// The one that holds the game.
    container: String,
}

impl Game {
    fn has_exited(&self) -> bool {
        self.pod.has_exited(&self.container)
    }
}

#[derive(Debug, PartialEq)]
enum StopAction {
    WaitForMatch,
    /// Store this state, on condition that the server is unchanged: its game can allocate itself at any moment.
    EndServer(GameServerState),
    StopPod,
}

fn plan(server: &GameServer) -> StopAction {
    match server.state() {
        state if state.is_final() || server.is_leaving() => StopAction::StopPod,
        state if state.is_in_use() => StopAction::WaitForMatch,
        // Nothing would make it again, so it must not be deleted.
        _ if server.owner_references().is_empty() => StopAction::EndServer(GameServerState::Unhealthy),
        _ => StopAction::EndServer(GameServerState::Shutdown),
    }
}

/// The servers of these Pods that are in use.
pub(super) async fn matches(kube: kube::Client, pods: Vec<RunningPod>) -> anyhow::Result<Vec<GameServer>> {
    if pods.is_empty() {
        return Ok(Vec::new());
    }
    let servers = Api::<GameServer>::all(kube.clone()).list(&ListParams::default()).await?;
    let mut servers: HashMap<_, _> = servers.into_iter().map(|server| (Key::of(&server), server)).collect();
    let running = games(kube, pods).await?.into_iter().filter(|game| !game.has_exited());
    let running = running.filter_map(|game| servers.remove(&game.server));
    Ok(running.filter(|server| plan(server) == StopAction::WaitForMatch).collect())
}

pub(super) fn waiting_for(matches: usize) -> String {
    format!("Waiting for {matches} {} to end.", if matches == 1 { "match" } else { "matches" })
}

/// Other Pods are left out, and so stop last: the matches may need them.
async fn games(kube: kube::Client, pods: Vec<RunningPod>) -> anyhow::Result<Vec<Game>> {
    let listed = Api::<Pod>::all(kube).list_metadata(&ListParams::default()).await?;
    let of_servers = listed.iter().filter(|pod| pod.owner_references().iter().any(|owner| owner.kind == "GameServer"));
    let by_uid: HashMap<_, _> = of_servers.filter_map(|pod| Some((pod.uid()?, pod))).collect();
    let game = |pod: RunningPod| {
        let stored = *by_uid.get(pod.uid())?;
        let container = stored.annotations().get(keys::CONTAINER).cloned().unwrap_or_default();
        Some(Game { pod, server: Key::of(stored), container })
    };
    Ok(pods.into_iter().filter_map(game).collect())
}

/// Returns once every game has ended or been told to.
async fn drain(data: &DataDir, kube: kube::Client, how_to_end: watch::Receiver<&'static str>) -> anyhow::Result<()> {
    let pods = data.running_pods().await?;
    // A game that allocated itself while the API was away must not look unused.
    RunningPod::flush_sdks(&pods).await;
    let games = games(kube.clone(), pods).await?;

    let mut manager = Manager::new(kube);
    let servers = manager.cache();
    let client = manager.client("regatta-stop");
    Ok(manager.run(stop_when_unused(games, &servers, &client, how_to_end)).await?)
}

async fn stop_when_unused(
    mut games: Vec<Game>,
    servers: &Cache<GameServer>,
    client: &Client,
    how_to_end: watch::Receiver<&'static str>,
) {
    servers.synced().await;
    let mut announced = None;
    let mut next_exit_poll = Instant::now();
    while !games.is_empty() {
        if next_exit_poll <= Instant::now() {
            // No controller runs to end the server of a game that has exited.
            games.extract_if(.., |game| game.has_exited()).for_each(|game| game.pod.stop());
            next_exit_poll = Instant::now() + EXIT_POLL;
        }
        let mut unused = Vec::new();
        games.retain(|game| {
            let Some(server) = servers.get(&game.server).filter(|_| game.pod.is_running()) else { return false };
            match plan(&server) {
                StopAction::WaitForMatch => {}
                StopAction::EndServer(state) => unused.push((server, state)),
                StopAction::StopPod => {
                    game.pod.stop();
                    return false;
                }
            }
            true
        });
        let matches = games.len() - unused.len();
        let how_to_end = *how_to_end.borrow();
        if matches > 0 && announced != Some((matches, how_to_end)) {
            say(&format!("{} {how_to_end} to end all play.", waiting_for(matches)));
            announced = Some((matches, how_to_end));
        }
        if let Err(error) = end_servers(client, unused).await {
            warn!(%error, "cannot stop the unused servers yet. {how_to_end} to end all games");
            sleep(RETRY_INTERVAL).await;
        }
        sleep(POLL).await;
    }
}

/// A conflict is no error: the next pass sees what has become of that server.
async fn end_servers(client: &Client, servers: Vec<(Arc<GameServer>, GameServerState)>) -> Result<(), Error> {
    let end = async |(server, state): (Arc<GameServer>, GameServerState)| {
        let ended = client.edit(&*server, |server| terminate(server, state, EndReason::Removed, "Regatta was stopped"));
        ended.await.err().filter(|error| !error.is_conflict() && !error.is_not_found())
    };
    let errors: Vec<_> = stream::iter(servers).map(end).buffer_unordered(PARALLEL_WRITES).collect().await;
    errors.into_iter().flatten().next().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use GameServerState::{Allocated, Ready, RequestReady, Reserved, Scheduled, Shutdown, Unhealthy};
    use Received::{CtrlC, Down, DownNow, Termination};

    use super::*;

    fn server(state: GameServerState) -> GameServer {
        let mut server = GameServer::default();
        server.metadata.owner_references = Some(vec![Default::default()]);
        server.status.get_or_insert_default().state = Some(state);
        server
    }

    #[test]
    fn only_a_second_ctrl_c_or_now_ends_a_match() {
        for (signals, keep_games, expected) in [
            (&[Termination][..], false, StopMode::KeepRunning),
            (&[CtrlC], false, StopMode::DrainUntilCtrlC),
            (&[Down, CtrlC], false, StopMode::DrainUntilCtrlC),
            (&[Down, CtrlC, CtrlC], false, StopMode::Terminate),
            (&[CtrlC, DownNow], false, StopMode::Terminate),
            (&[CtrlC, Termination], false, StopMode::KeepRunning),
            (&[CtrlC, CtrlC], false, StopMode::Terminate),
            (&[CtrlC, CtrlC, CtrlC], false, StopMode::Kill),
            (&[CtrlC, Down, Down], false, StopMode::DrainUntilCtrlC),
            (&[Down, DownNow, DownNow, Down], false, StopMode::Terminate),
            (&[CtrlC], true, StopMode::KeepRunning),
            (&[Down], true, StopMode::Drain),
            (&[Down, CtrlC], true, StopMode::KeepRunning),
            (&[DownNow], true, StopMode::Terminate),
        ] {
            let first = StopMode::first(signals[0], keep_games);
            let mode = signals[1..].iter().fold(first, |mode, signal| mode.after(*signal, !keep_games));
            assert_eq!(mode, expected, "{signals:?}, {keep_games}");
        }
    }

    #[test]
    fn a_pod_is_stopped_only_once_its_server_can_no_longer_be_taken() {
        for (states, step) in [
            (&[Allocated, Reserved][..], StopAction::WaitForMatch),
            (&[Scheduled, RequestReady, Ready], StopAction::EndServer(Shutdown)),
            (&[Shutdown, Unhealthy], StopAction::StopPod),
        ] {
            states.iter().for_each(|state| assert_eq!(plan(&server(*state)), step, "{state}"));
        }
        let mut alone = server(Ready);
        alone.metadata.owner_references = None;
        assert_eq!(plan(&alone), StopAction::EndServer(Unhealthy));
    }

    #[tokio::test]
    async fn a_server_that_allocated_itself_since_it_was_seen_is_not_ended() {
        let api = regatta_apiserver::ApiServer::builder().crds(regatta_api::crds()).start().await.unwrap();
        let client = Manager::new(api.client()).client("test");
        let spec = json!({"template": {"spec": {"containers": [{"name": "game", "image": "game"}]}}});
        let ready =
            json!({"metadata": {"name": "a", "namespace": "default"}, "spec": spec, "status": {"state": Ready}});
        let seen: GameServer = client.create(serde_json::from_value(ready).unwrap()).await.unwrap();
        client.patch(&seen, json!({"status": {"state": Allocated}})).await.unwrap();

        end_servers(&client, vec![(seen.clone().into(), Shutdown)]).await.unwrap();

        assert_eq!(client.get_live::<GameServer>(&Key::of(&seen)).await.unwrap().unwrap().state(), Allocated);
    }
}
