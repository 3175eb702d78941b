//! The baseline for a container: the same game under `runc run`, with no orchestrator.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{self, Command},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::command;

use super::game::{COMMAND, Game};
use crate::bare_game::{LocalSdk, VARIABLES};

pub(super) struct BareRuntime {
    bundle: PathBuf,
    sdk: LocalSdk,
}

impl BareRuntime {
    pub(super) fn start(regatta: &Path, game: &Game, bundle: &Path) -> Result<Self> {
        command::run(Command::new("runc").args(["spec", "--bundle"]).arg(bundle))?;
        let file = bundle.join("config.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
        let variables = VARIABLES.map(|(name, port)| format!("{name}={port}"));
        let process = json!({"terminal": false, "args": COMMAND, "env": variables});
        json_patch::merge(&mut config, &json!({"root": {"path": game.root}, "process": process}));
        // runc connects no network, so in one of its own the game would reach no SDK server and no player.
        let namespaces = config["linux"]["namespaces"].as_array_mut().context("runc's spec lists no namespaces")?;
        namespaces.retain(|namespace| namespace["type"] != "network");
        fs::write(file, config.to_string())?;
        Ok(Self { bundle: bundle.into(), sdk: LocalSdk::start(regatta)? })
    }

    pub(super) fn time_start(&self) -> Result<Duration> {
        let mut runc = Command::new("runc");
        runc.arg("--root").arg(self.bundle.join("state")).args(["run", "--bundle"]).arg(&self.bundle);
        self.sdk.time_start(runc.arg(format!("regatta-lab-{}", process::id())))
    }
}
