//! The file that describes the local GameServer.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, bail};
use regatta_manifest::Document;
use regatta_sidecar::Manifest;
use tracing::{info, warn};

/// Polling also sees what inotify misses: a file that an editor replaces, or one on a shared folder.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct ServerFile {
    path: PathBuf,
    loaded: Option<Version>,
}

type Version = (SystemTime, u64);

impl ServerFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, loaded: None }
    }

    pub(super) fn load(&mut self) -> anyhow::Result<Manifest> {
        self.loaded = self.version();
        self.read().context("cannot load a GameServer")
    }

    /// Objects of other kinds may stand beside it.
    fn read(&self) -> anyhow::Result<Manifest> {
        let documents = regatta_manifest::read_file(&self.path)?;
        let is_server = |document: &&Document| document.value().get("kind").is_none_or(|kind| kind == "GameServer");
        let mut servers = documents.iter().filter(is_server);
        match (servers.next().or(documents.first()), servers.next()) {
            (Some(server), None) => Ok(server.decode()?),
            (_, Some(second)) => bail!(second.refuse("a second GameServer begins, and only one can be served")),
            // As it is for a moment while it is being written.
            (None, None) => bail!("{} is empty", self.path.display()),
        }
    }

    pub(super) async fn follow(mut self, on_change: impl Fn(Manifest)) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.version() == self.loaded {
                continue;
            }
            match self.load() {
                Ok(manifest) => {
                    on_change(manifest);
                    info!("loaded {} again", self.path.display());
                }
                Err(error) => warn!("keeping the GameServer as it was: {error:#}"),
            }
        }
    }

    fn version(&self) -> Option<Version> {
        let metadata = fs::metadata(&self.path).ok()?;
        Some((metadata.modified().ok()?, metadata.len()))
    }
}
