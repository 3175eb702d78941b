//! A `regatta up` whose servers are timed and weighed.

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use kube::{Api, ResourceExt, api::WatchEvent};
use regatta_api::{GameServer, GameServerState};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::game::{COMMAND, Game};
use crate::{processes::Process, up::Up};

/// PSS divides shared pages among their users, so it is measured with as many servers as a small machine has.
const WEIGHED_SERVERS: usize = 20;
const READY_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

pub(super) struct Daemon {
    servers: Api<GameServer>,
    up: Up,
}

impl Daemon {
    pub(super) async fn start(program: &Path, game: &Game, ports: &str) -> Result<Self> {
        let up = Up::start(program, &["--port-range", ports, &game.image_flag()])?;
        Ok(Self { servers: Api::namespaced(up.kube().await?, "default"), up })
    }

    pub(super) async fn time_start(&self, container: &Value) -> Result<Duration> {
        let elapsed = self.add_server(container).await?;
        self.remove_servers().await?;
        Ok(elapsed)
    }

    /// For one server, the PSS in MB of each program that runs for it but is not the game.
    pub(super) async fn memory_beside_game(&self, container: &Value) -> Result<BTreeMap<String, f64>> {
        for _ in 0..WEIGHED_SERVERS {
            self.add_server(container).await?;
        }
        let is_game = |process: &Process| process.words().get(1).is_some_and(|word| word == COMMAND[1]);
        let (games, others): (Vec<_>, Vec<_>) = self.up.pod_processes()?.into_iter().partition(is_game);
        ensure!(games.len() == WEIGHED_SERVERS, "{} games run, for {WEIGHED_SERVERS} servers", games.len());

        let mut by_program = BTreeMap::new();
        for process in others {
            *by_program.entry(process.name()?).or_default() += process.proportional_mb()? / WEIGHED_SERVERS as f64;
        }
        self.remove_servers().await?;
        Ok(by_program)
    }

    /// Gives the time from sending the request until a watch shows the server as Ready.
    async fn add_server(&self, container: &Value) -> Result<Duration> {
        let spec = json!({"ports": [{"containerPort": 7654}], "template": {"spec": {"containers": [container]}}});
        let server = serde_json::from_value(json!({"metadata": {"generateName": "timed-"}, "spec": spec}))?;
        let version = self.servers.list_metadata(&Default::default()).await?.metadata.resource_version;
        let mut changes = self.servers.watch(&Default::default(), &version.unwrap_or_default()).await?.boxed();
        // This opens the second connection, whose handshake is no part of a start.
        self.servers.list_metadata(&Default::default()).await?;

        let began = Instant::now();
        let name = self.servers.create(&Default::default(), &server).await?.name_any();
        let ready = async {
            while let Some(change) = changes.try_next().await? {
                if let WatchEvent::Modified(seen) = change
                    && seen.name_any() == name
                {
                    match seen.state() {
                        GameServerState::Ready => return Ok(began.elapsed()),
                        state => ensure!(state.is_before_ready(), "a server is {state}: {:?}", seen.annotations()),
                    }
                }
            }
            bail!("the watch ended")
        };
        timeout(READY_TIMEOUT, ready).await.with_context(|| format!("a server of {container} never turned Ready"))?
    }

    async fn remove_servers(&self) -> Result<()> {
        self.servers.delete_collection(&Default::default(), &Default::default()).await?;
        while !self.servers.list_metadata(&Default::default()).await?.items.is_empty() {
            sleep(POLL).await;
        }
        Ok(())
    }
}
