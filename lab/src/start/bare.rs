//! The baseline for a container: the same game under `runc run`, with no orchestrator.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::UdpSocket,
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use regatta_api::keys;
use serde_json::{Value, json};
use xtask::command;

use super::game::{COMMAND, Game};

const SDK_PORT: u16 = 18_000;
const GAME_PORT: u16 = 18_001;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct BareRuntime {
    bundle: PathBuf,
    /// `regatta sdk --local`. The game opens its port only once it has heard from an SDK server.
    sdk: Child,
}

impl BareRuntime {
    pub(super) fn start(regatta: &Path, game: &Game, bundle: &Path) -> Result<Self> {
        command::run(Command::new("runc").args(["spec", "--bundle"]).arg(bundle))?;
        let file = bundle.join("config.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
        let variables = [format!("{}={SDK_PORT}", keys::GRPC_PORT_VARIABLE), format!("PORT={GAME_PORT}")];
        let process = json!({"terminal": false, "args": COMMAND, "env": variables});
        json_patch::merge(&mut config, &json!({"root": {"path": game.root}, "process": process}));
        // runc connects no network, so in one of its own the game would reach no SDK server and no player.
        let namespaces = config["linux"]["namespaces"].as_array_mut().context("runc's spec lists no namespaces")?;
        namespaces.retain(|namespace| namespace["type"] != "network");
        fs::write(file, config.to_string())?;

        let mut sdk = Command::new(regatta);
        sdk.args(["sdk", "--local", "--address=127.0.0.1", "--http-port=0"]).arg(format!("--grpc-port={SDK_PORT}"));
        Ok(Self { bundle: bundle.into(), sdk: sdk.stdout(Stdio::null()).stderr(Stdio::null()).spawn()? })
    }

    /// From the start of runc until the game, which has called `Ready` by then, answers a player.
    pub(super) fn time_start(&self) -> Result<Duration> {
        let player = UdpSocket::bind("127.0.0.1:0")?;
        player.connect(("127.0.0.1", GAME_PORT))?;
        player.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut runc = Command::new("runc");
        runc.arg("--root").arg(self.bundle.join("state")).args(["run", "--bundle"]).arg(&self.bundle);
        runc.arg(format!("regatta-lab-{}", process::id())).stdin(Stdio::null()).stdout(Stdio::piped());

        let began = Instant::now();
        let mut runc = runc.spawn().context("cannot run runc")?;
        let mut lines = BufReader::new(runc.stdout.take().context("runc has no output")?).lines();
        lines.next().context("the game ended before it had opened its port")??;
        player.send(b"QUIT")?;
        player.recv(&mut [0; 512]).context("the game does not answer")?;
        let elapsed = began.elapsed();

        ensure!(runc.wait()?.success(), "runc failed");
        Ok(elapsed)
    }
}

impl Drop for BareRuntime {
    fn drop(&mut self) {
        // It may have exited already.
        _ = self.sdk.kill();
        _ = self.sdk.wait();
    }
}
